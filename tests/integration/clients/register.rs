//! Setting the register and reading it back.

use super::raw::*;
use super::{COUNT, Shop};
use crate::support::{Sql, try_connect};

const SET: &str = "SET CURRENT QUERY WAITFORDATA";

async fn value(client: &mut Raw) -> String {
    let gist = client.query("SHOW freshgate.waitfordata").await;
    gist.split(['[', ']']).nth(1).unwrap_or(&gist).to_owned()
}

#[tokio::test]
async fn it_belongs_to_the_connection() {
    let shop = Shop::with_config("waitfordata = 7").await;
    assert_eq!(value(&mut shop.raw().await).await, "7.0");
    let option = [("options", "-c freshgate.waitfordata=2.5")];
    let mut client = Raw::connect(shop.freshgate.port(), &option).await;
    for (text, replies, after) in [
        ("VALUES CURRENT QUERY WAITFORDATA", "T [2.5] SELECT 1 ZI", "2.5"),
        (&format!("BEGIN;{SET} 1;ROLLBACK"), "BEGIN SET ROLLBACK ZI", "1.0"),
        (&format!("{SET} = 3601"), "22023 ZI", "1.0"),
        (&format!("{SET} = 1,5"), "42601 ZI", "1.0"),
        (&format!("{SET} = $1"), "42P02 ZI", "1.0"),
        (&format!("{SET} = 2; {SET} = 'x'; {SET} = 3"), "SET 22P02 ZI", "2.0"),
        (&format!("TABLE nowhere; {SET} = 3"), "42P01 ZI", "2.0"),
        (&format!("{SET} = 3; SELEC"), "42601 ZI", "2.0"),
        ("SET freshgate.wait_for_data = 3", "42704 ZI", "2.0"),
        ("/* waitfordata=-1 */ TABLE t", "22023 ZI", "2.0"),
        ("/* waitfordata=9 */ TABLE t", "T [1] SELECT 1 ZI", "2.0"),
        ("BEGIN; SET LOCAL freshgate.waitfordata = 4", "BEGIN SET ZT", "4.0"),
        ("TABLE nowhere", "42P01 ZE", "25P02 ZE"),
        (&format!("{SET} = 5"), "25P02 ZE", "25P02 ZE"),
        ("ROLLBACK", "ROLLBACK ZI", "2.0"),
        ("RESET ALL", "RESET ZI", "2.5"),
        (&format!("{SET} TO 6; SHOW freshgate.waitfordata"), "T [6.0] SHOW ZI", "6.0"),
        ("RESET freshgate.waitfordata", "RESET ZI", "2.5"),
        ("SET freshgate.waitfordata TO '6'", "SET ZI", "6.0"),
        ("DISCARD ALL", "DISCARD ALL ZI", "2.5"),
        (&format!("{SET} = 0; {COUNT}; {SET} = DEFAULT"), "T [1] SELECT 1 SET ZI", "2.5"),
    ] {
        assert_eq!(client.query(text).await, replies, "{text}");
        assert_eq!(value(&mut client).await, after, "after {text}");
    }

    let option = [("options", "-c freshgate.waitfordata=soon")];
    let refused = Raw::connect(shop.freshgate.port(), &option).await;
    assert_eq!(refused.greeting[0].field(b'C'), "22P02");
}

#[tokio::test]
async fn the_spelling_with_acceleration_is_the_same_register() {
    const NAME: &str = "CURRENT QUERY ACCELERATION WAITFORDATA";
    let shop = Shop::open().await;
    let mut client = shop.raw().await;
    shop.lag("t").await;
    for (text, replies, after) in [
        (format!("SET {NAME} 2.5; VALUES {NAME}"), "T [2.5] SELECT 1 ZI", "2.5"),
        (format!("SET {NAME} = 3601"), "22023 ZI", "2.5"),
        (format!("RESET {NAME}"), "RESET ZI", "0.0"),
    ] {
        assert_eq!(client.query(&text).await, replies, "{text}");
        assert_eq!(value(&mut client).await, after, "after {text}");
    }
    let set = parse("", format!("SET {NAME} = $1"));
    let bound = [set, bind("", "", &["0.05"]), execute("", 0), sync()];
    assert_eq!(client.exchange(&bound, "Z").await, "1 2 SET ZI");
    assert_eq!(client.query(COUNT).await, "57W01 ZI");
}

#[tokio::test]
async fn it_can_be_prepared_and_bound() {
    let shop = Shop::open().await;
    let mut client = shop.raw().await;
    let prepare = [parse("set", format!("{SET} = $1")), describe("Sset"), sync()];
    assert_eq!(client.exchange(&prepare, "Z").await, "1 t n ZI");
    for (values, replies, after) in [
        (&["5"][..], "2 SET ZI", "5.0"),
        (&["9999"], "22023 ZI", "5.0"),
        (&[], "08P01 ZI", "5.0"),
        (&["0.001"], "2 SET ZI", "0.001"),
    ] {
        let messages = [bind("", "set", values), execute("", 0), sync()];
        assert_eq!(client.exchange(&messages, "Z").await, replies);
        assert_eq!(value(&mut client).await, after);
    }

    let never_run = [bind("", "set", &["8"]), sync()];
    assert_eq!(client.exchange(&never_run, "Z").await, "2 ZI");
    let skipped = [run("SHOW nothing"), run(format!("{SET} = 8")), sync()];
    assert_eq!(client.exchange(&skipped, "Z").await, "42704 ZI");
    assert_eq!(value(&mut client).await, "0.001");

    let both = parse("", format!("{SET} = $2; {COUNT} WHERE id = $1"));
    let messages = [both, bind("", "", &["1", "30"]), describe("P"), execute("", 0), sync()];
    assert_eq!(client.exchange(&messages, "Z").await, "1 2 T [1] SELECT 1 ZI");
    assert_eq!(value(&mut client).await, "30.0");

    // Preparing it does not wait out the period that it is going to replace.
    shop.lag("t").await;
    let prepare = [parse("both", format!("{SET} = $1; {COUNT}")), describe("Sboth"), sync()];
    assert_eq!(client.exchange(&prepare, "Z").await, "1 t T ZI");
    let messages = [bind("", "both", &["0.01"]), execute("", 0), sync()];
    assert_eq!(client.exchange(&messages, "Z").await, "57W01 ZI");
    assert_eq!(value(&mut client).await, "0.01");
}

#[tokio::test]
async fn an_error_points_at_the_clients_own_text() {
    let shop = Shop::open().await;
    let mut client = shop.raw().await;
    let text = format!("{SET} = 30; SELECT nothing FROM t");
    for messages in [vec![query(&text)], vec![run(&text), sync()]] {
        client.send(&messages).await;
        let position = client.replies("Z").await[0].field(b'P');
        assert_eq!(position, (text.find("nothing").unwrap() + 1).to_string());
    }
}

#[tokio::test]
async fn a_read_of_no_table_sleeps_only_when_asked_to() {
    let shop = Shop::open().await;
    let (sleeps, runs) = ("N T [1] SELECT 1 ZI", "T [1] SELECT 1 ZI");
    let mut client = shop.waiting("0.2").await;
    let started = std::time::Instant::now();
    assert_eq!(client.query("SELECT 1").await, sleeps);
    assert!(started.elapsed().as_secs_f64() >= 0.2);
    assert_eq!(client.query("SELECT 1").await, runs);
    assert_eq!(client.query("SELECT 2 - 1").await, sleeps);

    // Once for each run, and never for preparing.
    assert_eq!(client.exchange(&[parse("s", "SELECT 2 - 1"), sync()], "Z").await, "1 ZI");
    let again = [bind("", "s", &[]), execute("", 0), sync()];
    assert_eq!(client.exchange(&again, "Z").await, "N 2 [1] SELECT 1 ZI");
    let at_once = [run("SELECT 2 - 1"), sync()];
    assert_eq!(client.exchange(&at_once, "Z").await, "N 1 2 [1] SELECT 1 ZI");

    let option = [("freshgate.waitfordata", "3600")];
    let mut client = Raw::connect(shop.freshgate.port(), &option).await;
    assert_eq!(client.query("SELECT 2 - 1").await, runs);
    assert_eq!(client.query("/* waitfordata=0.01 */ SELECT 1").await, sleeps);

    let shop = Shop::with_config("tableless_delay = false").await;
    assert_eq!(shop.waiting("3600").await.query("SELECT 1").await, runs);
}

#[tokio::test]
async fn a_default_of_the_role_or_the_database_acts_as_a_connection_option() {
    let shop = Shop::with_config("waitfordata = 7").await;
    shop.target.run("ALTER DATABASE app SET freshgate.waitfordata = 0.05").await;
    shop.lag("t").await;
    let mut client = shop.raw().await;
    assert_eq!(value(&mut client).await, "0.05");
    assert_eq!(client.query(COUNT).await, "57W01 ZI");

    shop.target.run("ALTER ROLE postgres SET freshgate.waitfordata = 3000").await;
    let mut client = shop.raw().await;
    assert_eq!(client.query(&format!("{SET} = 1; RESET ALL")).await, "SET RESET ZI");
    assert_eq!(value(&mut client).await, "3000.0");
    assert_eq!(client.query("SELECT 1 + 1").await, "T [2] SELECT 1 ZI");

    shop.target.run("ALTER ROLE postgres SET freshgate.waitfordata = '5s'").await;
    let refusal = try_connect(&shop.freshgate.url()).await.unwrap_err();
    let refusal = refusal.as_db_error().unwrap();
    assert_eq!(refusal.code().code(), "22P02");
    assert!(refusal.detail().unwrap().contains("ALTER ROLE"), "{refusal}");
    let option = [("options", "-c freshgate.waitfordata=2.5")];
    assert_eq!(value(&mut Raw::connect(shop.freshgate.port(), &option).await).await, "2.5");
}

#[tokio::test]
async fn a_misspelled_connection_option_is_refused() {
    let shop = Shop::open().await;
    let mut config: tokio_postgres::Config = shop.freshgate.url().parse().unwrap();
    let login = config.options("-c freshgate.waitfor=5").connect(tokio_postgres::NoTls).await;
    assert_eq!(login.err().expect("it is refused").code().unwrap().code(), "42704");
}

#[tokio::test]
async fn set_config_is_refused_however_the_name_reaches_it() {
    let shop = Shop::open().await;
    let mut client = shop.raw().await;
    let text = "SELECT set_config($1, $2, false)";
    client.exchange(&[parse("s", text), sync()], "Z").await;
    for (name, replies) in [("Freshgate.WaitForData", "0A000 ZI"), ("a.b", "2 [5] SELECT 1 ZI")] {
        let messages = [bind("", "s", &[name, "5"]), execute("", 0), sync()];
        assert_eq!(client.exchange(&messages, "Z").await, replies);
    }
    for text in [
        "SELECT set_config(n, '5', false) FROM (VALUES ('freshgate.waitfordata')) v (n)",
        "SELECT set_config(CAST('freshgate.waitfordata' AS text), '5', false)",
    ] {
        assert_eq!(client.query(text).await, "0A000 ZI", "{text}");
    }
}

#[tokio::test]
async fn what_psql_asks_of_the_catalog_neither_sleeps_nor_waits() {
    let shop = Shop::open().await;
    shop.target.run("CREATE VIEW v AS TABLE t; CREATE FUNCTION f() RETURNS int RETURN 1").await;
    shop.lag("t").await;
    let commands = r"\d+ \d+ t \d+ v \df+ \dFp+ \dp \du+ \dx+ \l+ \sf f \sf f() \sv v";
    let script = format!("{SET} = 0.05;{}\n", commands.replace('\\', "\n\\"));
    assert_eq!(shop.freshgate.psql(&script).await.stderr, "");
}
