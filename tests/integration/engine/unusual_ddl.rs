//! DDL whose effect is easy to miss. No row is written after it, so only its notice can tell.

use tokio_postgres::{Client, SimpleQueryMessage};

use super::rig::{Rig, until_value};
use crate::support::{Cluster, Pair, Sql, programs};

/// Its statements run in a schema of its own. Those that begin with `target:` run on the target.
struct Case {
    name: &'static str,
    setup: &'static str,
    steps: &'static [&'static str],
    /// The source and a waiting read must agree on this after each step.
    query: &'static str,
}

const PLAIN: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 10), (2, 20)";
const CHILD: &str =
    "CREATE TABLE base (id int PRIMARY KEY, v int); INSERT INTO base VALUES (1, 10);
    CREATE TABLE t (PRIMARY KEY (id)) INHERITS (base); INSERT INTO t VALUES (2, 20)";
const ENUM: &str = "CREATE TYPE e AS ENUM ('a', 'b'); CREATE TABLE t (id int PRIMARY KEY, v e);
    INSERT INTO t VALUES (1, 'a'), (2, 'b')";
const BY_ID: &str = "SELECT * FROM t ORDER BY id";
const BY_VALUE: &str = "SELECT * FROM t ORDER BY v";

const COLUMNS: &[Case] = &[
    Case {
        name: "added_on_the_target_first",
        setup: PLAIN,
        steps: &["target: ALTER TABLE t ADD w int", "ALTER TABLE t ADD w int DEFAULT 5"],
        query: BY_ID,
    },
    Case {
        name: "default_stored_by_another_rewrite",
        setup: PLAIN,
        steps: &[
            "CREATE ACCESS METHOD second TYPE TABLE HANDLER heap_tableam_handler",
            "ALTER TABLE t ADD w int DEFAULT 5, SET ACCESS METHOD second",
        ],
        query: BY_ID,
    },
    Case {
        name: "merged_with_a_column_of_a_child",
        setup: CHILD,
        steps: &["ALTER TABLE t ADD w int DEFAULT 4", "ALTER TABLE base ADD w int"],
        query: "SELECT * FROM base ORDER BY id",
    },
    Case {
        name: "dropped_from_only_the_parent",
        setup: CHILD,
        steps: &["ALTER TABLE base ADD w int; UPDATE t SET w = 7", "ALTER TABLE ONLY base DROP w"],
        query: BY_ID,
    },
    Case {
        name: "dropped_with_a_generated_column",
        setup: "CREATE TABLE t (id int PRIMARY KEY, v int, g int GENERATED ALWAYS AS (v * 2) STORED); INSERT INTO t VALUES (1, 1)",
        steps: &["ALTER TABLE t DROP v CASCADE"],
        query: BY_ID,
    },
    Case {
        name: "twin_indexes",
        setup: PLAIN,
        steps: &[
            "CREATE UNIQUE INDEX CONCURRENTLY one ON t (v)",
            "CREATE UNIQUE INDEX two ON t (v)",
            "DROP INDEX one, two; UPDATE t SET v = 0",
        ],
        query: BY_ID,
    },
    Case {
        name: "renamed_before_a_reload",
        setup: "CREATE TABLE t (id int PRIMARY KEY, v int, g int GENERATED ALWAYS AS (v * 2) STORED); INSERT INTO t VALUES (1, 1)",
        steps: &["ALTER TABLE t ADD r float8 DEFAULT random(); ALTER TABLE t RENAME v TO w"],
        query: BY_ID,
    },
];

const COLUMNS_ON_18: &[Case] = &[
    Case {
        name: "new_expression_and_new_name",
        setup: "CREATE TABLE t (id int PRIMARY KEY, v int, g int GENERATED ALWAYS AS (v * 2) STORED); INSERT INTO t VALUES (1, 1)",
        steps: &["ALTER TABLE t ALTER g SET EXPRESSION AS (v * 3); ALTER TABLE t RENAME id TO key"],
        query: "TABLE t",
    },
    Case {
        name: "virtual_columns",
        setup: PLAIN,
        steps: &[
            "ALTER TABLE t ADD g int GENERATED ALWAYS AS (v + 1); UPDATE t SET v = v + 1",
            "ALTER TABLE t RENAME v TO w; UPDATE t SET w = w + 1",
            "ALTER TABLE t ALTER g TYPE int8",
            "ALTER TABLE t DROP g",
        ],
        query: BY_ID,
    },
    Case {
        name: "named_not_null",
        setup: CHILD,
        steps: &[
            "INSERT INTO t VALUES (3, NULL); ALTER TABLE base ADD CONSTRAINT has_v NOT NULL v NOT VALID",
            "DELETE FROM t WHERE id = 3; ALTER TABLE base VALIDATE CONSTRAINT has_v",
            "ALTER TABLE base DROP CONSTRAINT has_v; INSERT INTO t VALUES (3, NULL)",
            "ALTER TABLE base ADD NOT NULL v NO INHERIT",
        ],
        query: "SELECT * FROM base ORDER BY id",
    },
];

const TYPES: &[Case] = &[
    Case {
        name: "enum_replaced_in_one_transaction",
        setup: ENUM,
        steps: &["ALTER TYPE e RENAME TO old; CREATE TYPE e AS ENUM ('b', 'a');
            ALTER TABLE t ALTER v TYPE e USING v::text::e; DROP TYPE old"],
        query: BY_VALUE,
    },
    Case {
        name: "enum_replaced_twice",
        setup: ENUM,
        steps: &[
            "ALTER TYPE e RENAME TO old",
            "CREATE TYPE e AS ENUM ('a', 'b', 'c'); ALTER TABLE t ALTER v TYPE e USING v::text::e; DROP TYPE old",
            "ALTER TYPE e RENAME TO old",
            "CREATE TYPE e AS ENUM ('c', 'b', 'a'); ALTER TABLE t ALTER v TYPE e USING v::text::e; DROP TYPE old",
        ],
        query: BY_VALUE,
    },
    Case {
        name: "labels_traded_before_a_reload",
        setup: ENUM,
        steps: &[
            "ALTER TABLE t ADD r float8 DEFAULT random(); ALTER TYPE e RENAME VALUE 'a' TO 'x';
            ALTER TYPE e RENAME VALUE 'b' TO 'a'; ALTER TYPE e RENAME VALUE 'x' TO 'b'",
        ],
        query: BY_VALUE,
    },
    Case {
        name: "domain_made_anew",
        setup: "CREATE DOMAIN d AS numeric(9, 1); CREATE TABLE t (id int PRIMARY KEY, v d); INSERT INTO t VALUES (1, 1)",
        steps: &[
            "DROP DOMAIN d CASCADE",
            "CREATE DOMAIN d AS numeric(9, 3); ALTER TABLE t ADD v d DEFAULT 1.234",
        ],
        query: BY_ID,
    },
    Case {
        name: "attribute_dropped_with_its_type",
        setup: "CREATE DOMAIN d AS int; CREATE TYPE c AS (a int, b d);
            CREATE TABLE t (id int PRIMARY KEY, v c); INSERT INTO t VALUES (1, '(1,2)')",
        steps: &["DROP DOMAIN d CASCADE"],
        query: BY_ID,
    },
    Case {
        name: "row_type_of_another_table",
        setup: "CREATE TABLE keyless (a int); CREATE TABLE t (id int PRIMARY KEY, v keyless); INSERT INTO t VALUES (1, '(1)')",
        steps: &["ALTER TABLE keyless ADD b int"],
        query: BY_ID,
    },
];

/// The rows in their order, or the error.
async fn answer(client: &Client, query: &str) -> Result<Vec<String>, String> {
    let cells = |row: &tokio_postgres::SimpleQueryRow| {
        let columns = row.columns().iter().enumerate();
        columns.map(|(at, column)| format!("{}={:?} ", column.name(), row.get(at))).collect()
    };
    let row = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => Some(cells(row)),
        _ => None,
    };
    let messages = client.simple_query(query).await.map_err(|error| format!("{error:?}"))?;
    Ok(messages.iter().filter_map(row).collect())
}

async fn assert_followed(cases: impl Iterator<Item = &'static Case> + Clone) {
    let setup = cases.clone().map(|Case { name, setup, .. }| {
        format!("CREATE SCHEMA {name}; SET search_path = {name}; {setup};")
    });
    let rig = Rig::on(Pair::start().await, &setup.collect::<String>(), |f| f.tables("*.*")).await;
    rig.freshgate.wait_until_active().await;
    let mut failures = Vec::new();
    for Case { name, steps, query, .. } in cases {
        for client in [&rig.source, &rig.target, &rig.reader] {
            client.run(&format!("SET search_path = {name}")).await;
        }
        for step in *steps {
            if let Some(step) = step.strip_prefix("target:") {
                rig.target.run(step).await;
                continue;
            }
            rig.source.run(step).await;
            let (expected, found) =
                (answer(&rig.source, query).await, answer(&rig.reader, query).await);
            if found != expected {
                failures.push(format!("{name}: after {step}: {found:?}, not {expected:?}"));
                break;
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[tokio::test]
async fn columns_get_the_values_that_the_source_has() {
    let version = std::process::Command::new(programs().path("postgres")).arg("-V").output();
    let version = String::from_utf8(version.unwrap().stdout).unwrap();
    let major: u32 = version.split([' ', '.']).find_map(|word| word.parse().ok()).unwrap();
    assert_followed(COLUMNS.iter().chain(COLUMNS_ON_18.iter().filter(move |_| major >= 18))).await;
}

#[tokio::test]
async fn types_that_are_replaced_or_changed_indirectly_are_followed() {
    assert_followed(TYPES.iter()).await;
}

#[tokio::test]
async fn labels_are_traded_once_for_tables_in_different_sets() {
    let rig = Rig::empty(&format!(
        "{ENUM}; CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u TABLE t"
    ))
    .await;
    rig.console.run("CREATE REPLICATION SET late; ADD TABLE t; ADD TABLE u TO late").await;
    rig.freshgate.wait_until_active().await;
    rig.console.run("STOP SYNC late").await;
    let rename = |from: &str, to: &str| format!("ALTER TYPE e RENAME VALUE '{from}' TO '{to}';");
    rig.source.run(&[rename("a", "x"), rename("b", "a"), rename("x", "b")].concat()).await;
    rig.assert_same("t").await;
    rig.console.run("START SYNC late").await;
    rig.assert_same("u").await;
    rig.assert_same("t").await;
}

#[tokio::test]
async fn ddl_that_commits_late_does_not_undo_what_came_between() {
    let rig = Rig::start(ENUM).await;
    let late = rig.pair.source.connect().await;
    for (first, between, table) in [
        ("ALTER INDEX t_pkey RENAME TO t_key", "ALTER TABLE t ADD w int DEFAULT 1", "t"),
        ("CREATE INDEX one ON t (v)", "CREATE INDEX two ON t (w)", "t"),
        ("ALTER TABLE t ADD x int", "ALTER TYPE e RENAME TO f", "t"),
        ("ALTER TABLE t ADD y int", "ALTER SCHEMA public RENAME TO shop", "shop.t"),
    ] {
        late.run(&format!("BEGIN; {first}")).await;
        rig.source.run(between).await;
        late.run("COMMIT").await;
        rig.assert_same(table).await;
        rig.assert_same_answer(&format!(
            "SELECT count(*) FROM {table}, pg_index WHERE indrelid = '{table}'::regclass"
        ))
        .await;
    }
    assert_eq!(rig.loaded_rows().await, 2.0);
}

#[tokio::test]
async fn a_partition_leaves_when_a_concurrent_detach_begins() {
    let rig = Rig::start(
        "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
        CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2); INSERT INTO p VALUES (1), (2)",
    )
    .await;
    let (in_the_way, detacher) = (rig.pair.source.connect().await, rig.pair.source.connect().await);
    in_the_way.run("BEGIN; TABLE p").await;
    let detach = detacher.error("ALTER TABLE p DETACH PARTITION p2 CONCURRENTLY");
    tokio::join!(detach, async {
        until_value(&rig.source, "SELECT count(*) FROM pg_inherits WHERE inhdetachpending", "1")
            .await;
        detacher.cancel_token().cancel_query(tokio_postgres::NoTls).await.unwrap();
    });
    in_the_way.run("COMMIT").await;
    rig.assert_same("p").await;
    rig.source.run("ALTER TABLE p DETACH PARTITION p2 FINALIZE; INSERT INTO p2 VALUES (2) ON CONFLICT DO NOTHING").await;
    rig.assert_same("p").await;
    rig.assert_same("p2").await;
}

#[tokio::test]
async fn no_notice_is_lost_to_a_prepared_transaction_or_a_lock() {
    let source = Cluster::builder().setting("max_prepared_transactions", "2");
    let pair = Pair::start_with(source, Cluster::builder()).await;
    let rig = Rig::on(pair, PLAIN, |freshgate| freshgate.tables("t")).await;
    rig.freshgate.wait_until_active().await;
    rig.source.run("BEGIN; CREATE TABLE other (a int); PREPARE TRANSACTION 'ddl'").await;
    rig.source.run("ALTER TABLE t ADD w int DEFAULT 1").await;
    rig.source.run("COMMIT PREPARED 'ddl'").await;
    rig.assert_same("t").await;
    assert_eq!(rig.loaded_rows().await, 2.0);

    let notices = "SELECT oid::regclass FROM pg_class WHERE relname LIKE '%notices'";
    let (notices, locker) = (rig.source.value(notices).await, rig.pair.source.connect().await);
    locker.run(&format!("BEGIN; LOCK {notices} IN SHARE MODE")).await;
    rig.source.run("ALTER TABLE t ALTER v TYPE int USING v * 100").await;
    locker.run("COMMIT").await;
    rig.assert_same("t").await;
}

#[tokio::test]
async fn constraints_that_a_load_leaves_for_later_do_not_outlive_the_sources() {
    let rig = Rig::start(PLAIN).await;
    let holder = rig.pair.target.connect().await;
    holder.run("BEGIN; LOCK t IN ACCESS SHARE MODE").await;
    rig.console.run("DISABLE TABLE t").await;
    rig.source.run("ALTER TABLE t ALTER v SET NOT NULL").await;
    rig.console.run("ENABLE TABLE t").await;
    rig.freshgate.wait_until_active().await;
    rig.source.run("ALTER TABLE t ALTER v DROP NOT NULL").await;
    rig.assert_same("t").await;
    holder.run("COMMIT").await;
    let loads =
        "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'freshgate%load%'";
    until_value(&rig.target, loads, "0").await;
    rig.source.run("UPDATE t SET v = NULL").await;
    rig.assert_same("t").await;
}

#[tokio::test]
async fn a_childs_own_column_goes_with_what_it_depends_on() {
    let rig = Rig::start(
        "CREATE DOMAIN d AS int; CREATE TABLE base (id int PRIMARY KEY);
        CREATE TABLE child (own d, PRIMARY KEY (id)) INHERITS (base); INSERT INTO child VALUES (1, 2)",
    )
    .await;
    rig.source.run("DROP DOMAIN d CASCADE").await;
    rig.assert_same_answer("TABLE child").await;
}

#[tokio::test]
async fn expressions_follow_the_labels_and_types_that_they_name() {
    let rig = Rig::empty(
        "CREATE TYPE e AS ENUM ('a', 'b'); CREATE TABLE t (id int PRIMARY KEY, e e, k int,
            g bool GENERATED ALWAYS AS (e = 'a') STORED); CREATE UNIQUE INDEX u ON t (k) WHERE e = 'a'",
    )
    .await;
    rig.console.run("ADD TABLE t WITH (history = 'log')").await;
    rig.assert_same("t").await;
    for (from, to) in [("a", "x"), ("b", "a"), ("x", "b")] {
        rig.source.run(&format!("ALTER TYPE e RENAME VALUE '{from}' TO '{to}'")).await;
    }
    rig.source.run("ALTER TYPE e RENAME TO f; INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 1)").await;
    assert_eq!(rig.reader.lines("SELECT e, g FROM log ORDER BY id").await, ["a|f", "b|t"]);
    rig.source.run("DROP INDEX u; INSERT INTO t VALUES (3, 'b', 1)").await;
    rig.assert_same("t").await;
}

#[tokio::test]
async fn domains_keep_their_checks_and_can_be_given_to_a_table_that_has_rows() {
    let rig = Rig::start(
        "CREATE DOMAIN word AS varchar(5) NOT NULL CHECK (VALUE IN ('a', 'b'));
        CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)",
    )
    .await;
    rig.source.run("ALTER TABLE t ADD w word DEFAULT 'a'").await;
    rig.assert_same("t").await;
    assert_eq!(rig.target.error("SELECT 'c'::word").await.code().code(), "23514");
}
