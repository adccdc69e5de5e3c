//! What the target works out for itself agrees with the source, or the table is refused.

use super::rig::Rig;
use crate::support::{Cluster, Pair, Sql, connect, released};

const ENGLISH: &str = "LOCALE_PROVIDER icu ICU_LOCALE 'en-US' LOCALE 'C'";

async fn recreate(cluster: &Cluster, options: &str) {
    let server = connect(&cluster.url_for("postgres", "postgres")).await;
    server.run("DROP DATABASE app").await;
    server.run(&format!("CREATE DATABASE app TEMPLATE template0 {options}")).await;
}

async fn assert_not_added(rig: &Rig, command: &str, reason: &str) {
    let error = rig.console.error(&format!("ADD TABLE {command}")).await;
    assert!(error.message().contains(reason), "{command}: {error:?}");
    assert_eq!(error.code().code(), "0A000", "{command}: {error:?}");
}

fn generated(table: &str, type_name: &str, expression: &str) -> String {
    format!(
        "CREATE TABLE {table} (id int PRIMARY KEY, name text, j jsonb, g {type_name} GENERATED ALWAYS AS ({expression}) STORED);
        INSERT INTO {table} VALUES (1, 'ÉMILE', '{{\"k\": \"É\"}}');"
    )
}

#[tokio::test]
async fn what_depends_on_another_default_collation_is_refused() {
    let computed = [
        ("text", "lower(name)"),
        ("text", "upper(j ->> 'k')"),
        ("bool", "name ILIKE 'é%'"),
        ("text", r"substring(name FROM '\w+')"),
        ("bool", "name < 'a'"),
        ("text", "least(name, 'a')"),
        ("bool", "(id, name) > (1, 'a')"),
        ("bool", r#"j @? '$.k ? (@ like_regex "é" flag "i")'"#),
        ("oid", "tableoid"),
    ];
    let mut setup = String::new();
    for (n, (type_name, expression)) in computed.iter().enumerate() {
        setup += &generated(&format!("refused{n}"), type_name, expression);
    }
    setup += &generated(
        "t",
        "text",
        r#"lower(name COLLATE "en-x-icu") || replace(btrim(name), 'E', md5(name))"#,
    );
    setup += r#"CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN moods AS mood[];
        CREATE TYPE words AS RANGE (subtype = text); CREATE TABLE spans (w words PRIMARY KEY);
        CREATE TABLE hashed (k moods PRIMARY KEY) PARTITION BY HASH (k);
        CREATE TABLE hashed0 PARTITION OF hashed FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        CREATE TABLE ranged (k varchar PRIMARY KEY) PARTITION BY RANGE (k);
        CREATE TABLE ranged0 PARTITION OF ranged FOR VALUES FROM ('a') TO ('m'); INSERT INTO ranged VALUES ('B');
        CREATE TABLE listed (k text) PARTITION BY LIST (lower(k));
        CREATE COLLATION english (provider = icu, locale = 'en');
        CREATE TABLE fine (k text, m mood) PARTITION BY RANGE (m, k COLLATE english);
        CREATE TABLE fine0 PARTITION OF fine (PRIMARY KEY (k)) FOR VALUES FROM ('sad', 'a') TO ('sad', 'm');
        INSERT INTO fine VALUES ('B', 'sad');
        CREATE DOMAIN letters AS text CHECK (VALUE ~ '^[[:alpha:]]+$') CHECK (VALUE <> '');
        CREATE TABLE checked (id int PRIMARY KEY, v letters); CREATE UNIQUE INDEX ON checked ((id / 10)) WHERE v < 'a';
        CREATE UNIQUE INDEX kept ON checked (btrim(v)); INSERT INTO checked VALUES (1, 'É')"#;
    let pair = Pair::start().await;
    recreate(&pair.source, ENGLISH).await;
    let rig = Rig::on(pair, &setup, |freshgate| freshgate).await;

    for n in 0..computed.len() {
        assert_not_added(&rig, &format!("refused{n}"), "its generated column g depends on").await;
    }
    let only_history = "refused0 WITH (history = 'log.h', mirror = false)";
    assert_not_added(&rig, only_history, "depends on the database's default collation").await;
    assert_not_added(&rig, "spans", "its range type public.words depends on").await;
    assert_not_added(&rig, "hashed", "its partitioning by HASH (k) depends on OIDs").await;
    assert_not_added(&rig, "ranged", "its partitioning by RANGE (k) depends on").await;
    assert_not_added(&rig, "listed", "its partitioning by LIST (lower(k)) depends on").await;

    // The remedies work, and so does all that does not depend on the default.
    rig.source.run("ALTER TABLE refused0 ALTER g DROP EXPRESSION").await;
    rig.console.run("ADD TABLE t, fine, checked, refused0, ranged0, hashed0").await;
    rig.freshgate.wait_until_active().await;
    rig.source.run("INSERT INTO checked VALUES (2, 'B'), (3, 'C'), (4, 'é')").await;
    for table in ["t", "fine", "checked", "refused0", "ranged0"] {
        rig.assert_same(table).await;
    }
    let kept =
        "SELECT to_regclass('kept'), string_agg(pg_get_constraintdef(oid), ', ') FROM pg_constraint
        WHERE contypid = 'letters'::regtype";
    assert_eq!(rig.target.value(kept).await, "kept|CHECK ((VALUE <> ''::text))");

    rig.source.run("ALTER TABLE t ADD k text GENERATED ALWAYS AS (lower(name)) STORED").await;
    let cause = rig.error_of("public.t").await;
    assert!(cause.contains("its generated column k depends on"), "{cause}");

    // The database that the hint describes takes them all.
    let hint = rig.console.error("ADD TABLE ranged").await.hint().unwrap().to_owned();
    let pair = Pair { source: rig.pair.source, target: Cluster::start().await };
    recreate(&pair.target, hint.split_once("template0").unwrap().1).await;
    let rig = Rig::on(pair, "", |freshgate| freshgate.tables("t, ranged, refused4")).await;
    for table in ["t", "ranged", "refused4"] {
        rig.assert_same(table).await;
    }
}

#[tokio::test]
async fn generated_columns_keep_their_collation_in_a_history_and_are_verified() {
    let rig = Rig::empty(
        r#"CREATE DOMAIN turkish AS text COLLATE "tr-x-icu" NOT NULL;
        CREATE TABLE t (id int PRIMARY KEY, a text COLLATE "tr-x-icu", b turkish,
            g text GENERATED ALWAYS AS (lower(a) || ' ' || lower(b)) STORED)"#,
    )
    .await;
    rig.console.run("ADD TABLE t WITH (history = 'log.t', image = 'both')").await;
    rig.freshgate.wait_until_active().await;
    rig.source
        .run("INSERT INTO t VALUES (1, 'IŞIK', 'İZ'), (2, 'I', 'I'); DELETE FROM t WHERE id = 2")
        .await;
    rig.assert_same("t").await;
    let history = rig.target.lines("SELECT g, _before_g FROM log.t ORDER BY _seq").await;
    assert_eq!(history, ["ışık iz|", "ı ı|", "|ı ı"]);

    assert!(rig.console.value("VERIFY TABLE t").await.contains("Equal"));
    rig.target.run("ALTER TABLE t DROP g, ADD g text GENERATED ALWAYS AS (a) STORED").await;
    assert!(!rig.console.value("VERIFY TABLE t").await.contains("Equal"));
}

#[tokio::test]
async fn a_collation_that_is_made_anew_sorts_the_new_way() {
    let create = |locale: &str| format!("CREATE COLLATION c (provider = icu, locale = '{locale}')");
    let rig = Rig::start(&format!(
        "{}; CREATE TABLE t (id int PRIMARY KEY, v text COLLATE c); INSERT INTO t VALUES (1, 'z'), (2, 'ä')",
        create("de")
    ))
    .await;
    for (step, expected) in [
        (
            format!(
                "ALTER TABLE t DROP v; DROP COLLATION c; {}; ALTER TABLE t ADD v text COLLATE c;
                UPDATE t SET v = substr('zä', id, 1)",
                create("sv")
            ),
            "zä",
        ),
        (
            format!(
                "ALTER COLLATION c RENAME TO old; {}; ALTER TABLE t ALTER v TYPE text COLLATE c",
                create("de")
            ),
            "äz",
        ),
        ("ALTER TABLE t ALTER v TYPE text COLLATE old".to_owned(), "zä"),
        ("ALTER TABLE t ADD g text GENERATED ALWAYS AS (upper(v)) STORED".to_owned(), "zä"),
        ("ALTER COLLATION old RENAME TO swedish; ALTER TABLE t ADD w int".to_owned(), "zä"),
    ] {
        rig.source.run(&step).await;
        let order = rig.reader.value("SELECT string_agg(v, '' ORDER BY v) FROM t").await;
        assert_eq!(order, expected, "after {step}");
    }
}

#[tokio::test]
async fn a_table_that_the_first_release_gave_wrong_values_goes_to_error_at_the_upgrade() {
    let pair = Pair::start().await;
    recreate(&pair.source, ENGLISH).await;
    recreate(&pair.target, "LOCALE 'C'").await;
    let setup = generated("wrong", "text", "lower(name)") + &generated("t", "text", "name || '!'");
    let mut rig = Rig::on(pair, &setup, |it| it.program(released()).tables("public.*")).await;
    assert_eq!(rig.reader.value("SELECT g FROM wrong").await, "Émile");

    rig.freshgate.kill().await;
    rig.freshgate.upgrade().await;
    rig.reconnect().await;
    assert_eq!(rig.reader.error("SELECT g FROM wrong").await.code().code(), "55W02");
    assert!(rig.error_of("public.wrong").await.contains("generated column g"));
    rig.assert_same("t").await;
}
