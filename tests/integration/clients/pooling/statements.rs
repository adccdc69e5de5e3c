//! Prepared statements follow their client.

use crate::clients::Shop;
use crate::clients::raw::*;
use crate::support::Sql;

async fn bound(client: &mut Raw, name: &str) -> String {
    client.exchange(&[bind("", name, &[]), execute("", 0), sync()], "Z").await
}

#[tokio::test]
async fn clients_may_give_one_name_to_different_statements() {
    let shop = Shop::pooled(1, "").await;
    let (mut one, mut two, mut none) = (shop.raw().await, shop.raw().await, shop.raw().await);
    for (client, number) in [(&mut one, 1), (&mut two, 2)] {
        assert_eq!(client.query(&format!("PREPARE p AS SELECT {number}")).await, "PREPARE ZI");
        let text = format!("SELECT {number}");
        assert_eq!(
            client.exchange(&[parse("s", &text), parse("", &text), sync()], "Z").await,
            "1 1 ZI"
        );
    }
    for name in ["", "s", "p"] {
        assert_eq!(bound(&mut one, name).await, "2 [1] SELECT 1 ZI");
        assert_eq!(bound(&mut two, name).await, "2 [2] SELECT 1 ZI");
        assert_eq!(bound(&mut none, name).await, "26000 ZI");
    }
    let listed = "SELECT count(*) FROM pg_prepared_statements";
    assert_eq!([two.value(listed).await, none.value(listed).await], ["2", "0"]);
    assert_eq!(one.value("BEGIN; EXECUTE s; COMMIT").await, "1");
    assert_eq!(two.query("PREPARE s AS SELECT 3").await, "42P05 ZI");
    assert_eq!(one.query("DEALLOCATE p").await, "DEALLOCATE ZI");
    assert_eq!(two.value("EXECUTE p").await, "2");
    assert_eq!(one.query("EXECUTE p").await, "26000 ZI");
    assert_eq!(two.query("DO $$ BEGIN EXECUTE 'EXECUTE s'; END $$").await, "DO ZI");
}

#[tokio::test]
async fn the_unnamed_statement_outlasts_whatever_ends_that_of_its_connection() {
    let shop = Shop::pooled(1, "").await;
    let (mut owner, mut other) = (shop.raw().await, shop.raw().await);
    assert_eq!(owner.exchange(&[parse("", "SELECT 1"), sync()], "Z").await, "1 ZI");
    for (messages, answer) in [
        (vec![query("SELECT 2")], "T [2] SELECT 1 ZI"),
        (vec![query("")], "I ZI"),
        (vec![parse("", "no statement"), sync()], "42601 ZI"),
        (vec![bind("", "", &[]), sync()], "26000 ZI"),
        (vec![parse("", "SELECT 2"), close("S"), sync()], "1 3 ZI"),
    ] {
        assert_eq!(other.exchange(&messages, "Z").await, answer);
        assert_eq!(bound(&mut owner, "").await, "2 [1] SELECT 1 ZI", "after {answer}");
    }
}

#[tokio::test]
async fn an_unnamed_statement_keeps_the_constants_of_its_own_client() {
    let shop = Shop::pooled(1, "").await;
    let (mut owner, mut other) = (shop.raw().await, shop.raw().await);
    let read = run("SELECT extract(epoch FROM '1970-01-02'::timestamptz)::int");
    let zone = run("SELECT set_config('timezone', 'Etc/GMT-1', true)");
    let own = owner.exchange(&[read.clone(), sync()], "Z").await;
    // Each thread shares what it has read, and either client may be on any.
    for _ in 0..20 {
        assert_eq!(owner.exchange(&[read.clone(), sync()], "Z").await, own);
        let theirs = other.exchange(&[zone.clone(), read.clone(), sync()], "Z").await;
        assert!(theirs.ends_with("[82800] SELECT 1 ZI"), "{theirs}");
        assert_eq!(format!("1 {}", bound(&mut owner, "").await), own);
    }
}

#[tokio::test]
async fn a_statement_that_is_prepared_again_must_return_what_it_did() {
    let shop = Shop::pooled(1, "").await;
    shop.target.run("CREATE TABLE local AS SELECT 1 AS v").await;
    let (mut old, mut new) = (shop.raw().await, shop.raw().await);
    old.exchange(&[parse("s", "TABLE local"), sync()], "Z").await;
    shop.target.run("ALTER TABLE local ALTER v TYPE real").await;
    new.exchange(&[parse("s", "TABLE local"), sync()], "Z").await;
    for _ in 0..2 {
        old.send(&[bind("", "s", &[]), execute("", 0), sync()]).await;
        let error = old.replies("Z").await.remove(0);
        assert_eq!([error.field(b'C'), error.field(b'R')], ["0A000", "RevalidateCachedQuery"]);
        assert_eq!(bound(&mut new, "s").await, "2 [1] SELECT 1 ZI");
    }
}

#[tokio::test]
async fn equal_statements_are_shared_only_under_equal_settings() {
    let shop = Shop::pooled(1, "").await;
    let text = "SELECT extract(epoch FROM '1970-01-02'::timestamptz)::int";
    let mut clients = Vec::new();
    for (zone, seconds) in [("UTC", 86400), ("UTC", 86400), ("Etc/GMT-1", 82800)] {
        let mut client = shop.raw().await;
        client.query(&format!("SET TIME ZONE '{zone}'")).await;
        client.exchange(&[parse("s", text), sync()], "Z").await;
        clients.push((client, seconds));
    }
    let mut prepared_at = Vec::new();
    for (client, seconds) in &mut clients {
        assert_eq!(bound(client, "s").await, format!("2 [{seconds}] SELECT 1 ZI"));
        prepared_at
            .push(client.value("SELECT prepare_time::time FROM pg_prepared_statements").await);
    }
    assert_eq!(prepared_at[0], prepared_at[1]);
}

#[tokio::test]
async fn a_statement_is_never_one_that_another_client_has_prepared_earlier() {
    let shop = Shop::pooled(2, "").await;
    shop.target.run("CREATE SCHEMA postgres").await;
    // Each thread shares what it has read, and either client may be on any.
    for (round, name) in ["s", "", "", "", "", "", ""].into_iter().enumerate() {
        let table = format!("local_{round}");
        shop.target
            .run(&format!("CREATE TABLE public.{table} AS SELECT 'hidden'::text AS v"))
            .await;
        let (mut late, mut early, mut third) =
            (shop.raw().await, shop.raw().await, shop.raw().await);
        let read =
            [parse(name, format!("TABLE {table}")), bind("", name, &[]), execute("", 0), sync()];
        for client in [&mut late, &mut early] {
            client.exchange(&[parse("begin", "BEGIN"), parse("end", "END"), sync()], "Z").await;
            bound(client, "begin").await;
        }
        assert_eq!(early.exchange(&read, "Z").await, "1 2 [hidden] SELECT 1 ZT");
        let hiding = format!("CREATE TABLE postgres.{table} AS SELECT 'hiding'::text AS v");
        shop.target.run(&hiding).await;
        assert_eq!(late.exchange(&read, "Z").await, "1 2 [hiding] SELECT 1 ZT");

        // That leaves only the early client's connection.
        bound(&mut late, "end").await;
        third.query("BEGIN; SELECT 1").await;
        bound(&mut early, "end").await;
        assert_eq!(bound(&mut late, name).await, "2 [hiding] SELECT 1 ZI", "round {round}");
        third.query("END").await;
    }
}

#[tokio::test]
async fn sql_that_may_deallocate_finds_all_statements_and_leaves_the_others() {
    let shop = Shop::pooled(1, "").await;
    for (sql, answer, first) in [
        ("DO $$ BEGIN RAISE DEBUG 'deallocate'; END $$", "DO ZI", "2 [1] SELECT 1 ZI"),
        ("DO $$ BEGIN EXECUTE 'DEALLOCATE fir' || 'st'; END $$", "DO ZI", "26000 ZI"),
        ("EXECUTE dropping", "DEALLOCATE ZI", "26000 ZI"),
        ("EXECUTE calling", "T [1] SELECT 1 ZI", "2 [1] SELECT 1 ZI"),
    ] {
        let mut client = shop.raw().await;
        let queries = [parse("first", "SELECT 1"), parse("second", "SELECT 2")];
        let others = [parse("dropping", "DEALLOCATE first"), parse("calling", "EXECUTE first")];
        client.exchange(&[queries.concat(), others.concat(), sync()], "Z").await;
        shop.raw().await.query("SELECT 'this closes them'").await;
        assert_eq!(client.query(sql).await, answer);
        assert_eq!(bound(&mut client, "first").await, first, "after {sql}");
        assert_eq!(bound(&mut client, "second").await, "2 [2] SELECT 1 ZI", "after {sql}");
    }
}

#[tokio::test]
async fn sql_that_may_deallocate_loses_no_statement_if_it_is_refused() {
    let shop = Shop::pooled(1, "").await;
    let mut client = shop.waiting("0.05").await;
    client.exchange(&[parse("s", "SELECT 1"), sync()], "Z").await;
    shop.lag("t").await;
    assert_eq!(client.query("DO $$ BEGIN DEALLOCATE s; END $$").await, "57W01 ZI");
    shop.raw().await.query("SELECT 'this closes it'").await;
    assert_eq!(bound(&mut client, "s").await, "2 [1] SELECT 1 ZI");
}

#[tokio::test]
async fn a_portal_of_an_execute_leaves_what_the_name_stands_for_when_it_runs() {
    let shop = Shop::pooled(1, "").await;
    let (mut client, mut other) = (shop.raw().await, shop.raw().await);
    client.query("BEGIN; PREPARE s AS SELECT ''").await;
    client.exchange(&[parse("", "EXECUTE s"), bind("p", "", &[]), sync()], "Z").await;
    client.query("DEALLOCATE s; PREPARE s AS SELECT set_config('work_mem', '77MB', false)").await;
    client.exchange(&[execute("p", 0), query("COMMIT")], "Z").await;
    assert_eq!(other.value("SHOW work_mem").await, "4MB");
    assert_eq!(client.value("SHOW work_mem").await, "77MB");
}

#[tokio::test]
async fn a_name_that_sql_gives_away_in_a_pipeline_leaves_what_it_has_come_to_stand_for() {
    let shop = Shop::pooled(1, "").await;
    let (mut client, mut other) = (shop.raw().await, shop.raw().await);
    let renaming = run("PREPARE s AS SELECT set_config('work_mem', '77MB', false)");
    let running = [bind("", "s", &[]), execute("", 0), sync()].concat();
    client.exchange(&[parse("s", "SELECT ''"), close("Ss"), renaming, running], "Z").await;
    assert_eq!(other.value("SHOW work_mem").await, "4MB");
    assert_eq!(client.value("SHOW work_mem").await, "77MB");
}

#[tokio::test]
async fn a_function_call_leaves_the_unnamed_statement() {
    let shop = Shop::pooled(1, "").await;
    let mut client = shop.raw().await;
    let oid: u32 = client.value("SELECT 'pi'::regproc::oid").await.parse().unwrap();
    client.exchange(&[parse("", "SELECT 1"), sync()], "Z").await;
    let call = message(b'F', &[&oid.to_be_bytes(), &[0; 6]]);
    assert_eq!(client.exchange(&[call], "Z").await, "V ZI");
    assert_eq!(bound(&mut client, "").await, "2 [1] SELECT 1 ZI");
}

#[tokio::test]
async fn a_statement_that_fails_to_be_prepared_again_pins_nothing() {
    let shop = Shop::pooled(1, "").await;
    shop.target.run("CREATE TABLE local ()").await;
    let (mut client, mut other) = (shop.raw().await, shop.raw().await);
    client.exchange(&[parse("s", "TABLE local"), sync()], "Z").await;
    other.query("DROP TABLE local").await;
    client.query("BEGIN; SAVEPOINT a").await;
    assert_eq!(bound(&mut client, "s").await, "42P01 ZE");
    client.query("ROLLBACK TO a; CREATE TABLE later (); COMMIT").await;
    shop.until_pool("idle pinned", "1 0").await;
}

#[tokio::test]
async fn what_execute_does_to_prepared_statements_reaches_no_other_client() {
    for text in ["DEALLOCATE s", "PREPARE p AS SELECT 2"] {
        let shop = Shop::pooled(1, "").await;
        let (mut client, mut other) = (shop.raw().await, shop.raw().await);
        other.exchange(&[parse("s", "SELECT 1"), sync()], "Z").await;
        client.exchange(&[parse("s", "SELECT 1"), parse("d", text), sync()], "Z").await;
        assert!(client.query("EXECUTE d").await.ends_with("E ZI"));
        drop(client);
        assert_eq!(bound(&mut other, "s").await, "2 [1] SELECT 1 ZI");
        assert_eq!(bound(&mut other, "p").await, "26000 ZI");
    }
}
