//! Tables, indexes and domain checks that the target does not get.

use serde_json::Value;

use super::{apply, check, until_problems};
use crate::program::{assert_says, invoke, serve};
use crate::support::{Freshgate, Pair, Sql, binary, connect, eventually, run_command};

const FUNCTION: &str = "CREATE FUNCTION public.twice(int) RETURNS int IMMUTABLE RETURN $1 * 2;";

/// Changes with every committed DDL.
const CATALOG: &str = "SELECT md5(string_agg(oid || ' ' || xmin, ' ' ORDER BY oid)) FROM (
    SELECT oid, xmin FROM pg_class UNION ALL SELECT oid, xmin FROM pg_type
    UNION ALL SELECT oid, xmin FROM pg_namespace UNION ALL SELECT oid, xmin FROM pg_enum) objects";

async fn status(freshgate: &Freshgate, flags: &[&str]) -> String {
    let mut command = binary();
    command.args([
        "status",
        "--listen",
        &freshgate.port().to_string(),
        "--target",
        "user=postgres",
    ]);
    run_command(command.args(flags), "").await.success()
}

#[tokio::test]
async fn check_foresees_what_only_the_target_reveals_and_leaves_no_trace() {
    let pair = Pair::start().await;
    let tables = "CREATE SCHEMA s; CREATE TYPE s.mood AS ENUM ('calm');
        CREATE TABLE s.fine (id int PRIMARY KEY, mood s.mood, n int GENERATED ALWAYS AS (id * 2) STORED);
        CREATE TABLE computed (id int PRIMARY KEY, n int GENERATED ALWAYS AS (twice(id)) STORED);
        CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE UNLOGGED TABLE s.part PARTITION OF parted DEFAULT;
        CREATE TABLE bare (id int) PARTITION BY RANGE (id);
        CREATE TYPE size AS ENUM ('small', 'large'); CREATE TABLE sized (id size PRIMARY KEY);
        CREATE TABLE viewed (id int PRIMARY KEY); CREATE TABLE typed (id int PRIMARY KEY);
        CREATE TABLE used (id int PRIMARY KEY); CREATE INDEX ON used (twice(id))";
    pair.source.psql(&format!("{FUNCTION} {tables}")).await.success();
    let target = pair.target.connect().await;
    let in_the_way =
        "CREATE TYPE size AS ENUM ('large', 'small'); CREATE VIEW viewed AS SELECT 1 AS id;
        CREATE TYPE typed AS ENUM (); CREATE TABLE used (id int PRIMARY KEY)";
    target.run(in_the_way).await;
    let before = target.value(CATALOG).await;
    // Building an index on the table itself would have to wait for this.
    target.run("BEGIN; LOCK TABLE used IN EXCLUSIVE MODE").await;

    let report = check(&pair, "*.*").await;
    target.run("COMMIT").await;
    assert_eq!(target.value(CATALOG).await, before);
    let warnings = [
        "public.computed cannot be synchronized: function public.twice(integer) does not exist",
        "public.parted cannot be synchronized: of its part s.part: it is unlogged",
        "public.sized cannot be synchronized: the target's type public.size differs",
        "public.viewed cannot be synchronized: the target has a public.viewed that is not a table",
        r#"public.typed cannot be synchronized: type "typed" already exists"#,
        "table public.used: its index used_twice_idx is left off the target: function",
        "Ready to serve, but not everything reaches the target: see the warnings. Tables that can be synchronized: 2.",
    ];
    assert_says(&report, &warnings);
    let freshgate = pair.freshgate().tables("*.*").start().await;
    let console = freshgate.console().await;
    let added = console.rows("SHOW TABLES").await;
    assert_eq!(Vec::from_iter(added.iter().map(|row| &row[0])), ["public.used", "s.fine"]);

    let kinds = [["skipped_table"; 7].as_slice(), &["missing_index"]].concat();
    let problems = until_problems(&freshgate, &kinds).await;
    let page = status(&freshgate, &[]).await;
    for problem in &problems {
        assert_says(&report, &[&format!("{}\nHINT: {}\n", problem.cause, problem.remedy)]);
        assert_says(&page, &[&format!("{}\n  Remedy: {}\n", problem.cause, problem.remedy)]);
    }
    assert_eq!(freshgate.metric(r#"freshgate_problems{kind="skipped_table"}"#).await, 7.0);

    target.run(FUNCTION).await;
    console.run(problems[1].remedy.split_once("on its console: ").unwrap().1).await;
    freshgate.wait_for_state("public.computed", "Active").await;
    until_problems(&freshgate, &kinds[1..]).await;
}

#[tokio::test]
async fn what_is_left_off_is_listed_everywhere_until_its_remedy_is_applied() {
    let pair = Pair::start().await;
    let tables = "CREATE DOMAIN even AS int CONSTRAINT is_small CHECK (twice(VALUE) < 100) CHECK (VALUE > 0);
        CREATE TABLE t (id int PRIMARY KEY, n even[], CONSTRAINT apart EXCLUDE (twice(id) WITH =));
        CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF parted DEFAULT; CREATE INDEX doubled ON parted (twice(id))";
    pair.source.psql(&format!("{FUNCTION} {tables}")).await.success();
    let foreseen = check(&pair, "public.*").await;
    let mut freshgate = serve(&pair).await;
    for problem in
        until_problems(&freshgate, &["missing_index", "missing_index", "missing_check"]).await
    {
        assert_says(&foreseen, &[&format!("{}\nHINT: {}\n", problem.cause, problem.remedy)]);
    }
    pair.source.psql("CREATE UNIQUE INDEX later ON t (twice(id + 1))").await.success();
    freshgate.waiting_client(60).await.run("TABLE t").await;

    freshgate.restart().await;
    let kinds = ["missing_index", "missing_index", "missing_index", "missing_check"];
    let problems = until_problems(&freshgate, &kinds).await;
    let (report, page) = (check(&pair, "public.*").await, status(&freshgate, &[]).await);
    let json: Value = serde_json::from_str(&status(&freshgate, &["--json"]).await).unwrap();
    assert_eq!(freshgate.metric(r#"freshgate_problems{kind="missing_index"}"#).await, 3.0);
    assert_eq!(
        freshgate.api().column("problems?kind=missing_check", "cause").await,
        [&*problems[3].cause]
    );
    let subjects = [
        ("public.parted", "its index doubled"),
        ("public.t", "its index apart"),
        ("public.t", "its index later"),
        ("", "the check is_small of the domain public.even"),
    ];
    pair.target.psql(FUNCTION).await.success();
    for (place, (problem, (table, subject))) in problems.iter().zip(subjects).enumerate() {
        assert_eq!(problem.table, table);
        assert_says(&problem.cause, &[subject, "function public.twice(integer) does not exist"]);
        assert_says(&report, &[&problem.cause, &problem.remedy]);
        assert_says(&page, &["Problems: 4.", &problem.cause, &problem.remedy]);
        assert_eq!(json["problems"][place]["remedy"], problem.remedy);
        apply(&problem.remedy, &pair.source, &pair.target).await;
    }
    until_problems(&freshgate, &[]).await;

    pair.target.psql("DROP INDEX later").await.success();
    let problem = until_problems(&freshgate, &["missing_index"]).await.remove(0);
    assert_eq!(problem.cause, "its index later is not on the target");
}

#[tokio::test]
async fn no_remedy_adds_what_could_reject_the_sources_rows() {
    let pair = Pair::start().await;
    let icu = "CREATE DATABASE shop TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'";
    pair.source.psql(icu).await.success();
    let url = pair.source.url_for("postgres", "shop");
    let source = connect(&url).await;
    let table = "CREATE DOMAIN letters AS text CHECK (VALUE ~ '^[[:alpha:]]+$');
        CREATE TABLE t (id int PRIMARY KEY, v letters); CREATE UNIQUE INDEX ON t ((id / 10)) WHERE v < 'a'";
    source.run(table).await;
    let report = invoke("check", &url, &pair.target.url(), "t").await.success();
    let freshgate = pair.freshgate().source(&url).tables("t").start().await;
    let problems = until_problems(&freshgate, &["locale", "missing_index", "missing_check"]).await;
    for problem in &problems[1..] {
        assert_says(&problem.cause, &["depends on the database's default collation"]);
        assert_says(&report, &[&problem.cause, &problem.remedy]);
    }
    assert_says(&problems[2].remedy, &["Do not add it"]);

    apply(&problems[1].remedy, &pair.source, &pair.target).await;
    let moved = "ALTER DOMAIN letters DROP CONSTRAINT letters_check;
        ALTER TABLE t ADD CHECK (v ~ '^[[:alpha:]]+$'); INSERT INTO t VALUES (1, 'B'), (2, 'É'), (3, 'C')";
    source.run(moved).await;
    assert_eq!(freshgate.waiting_client(60).await.value("SELECT count(*) FROM t").await, "3");
    until_problems(&freshgate, &["locale"]).await;
}

#[tokio::test]
async fn an_index_that_the_target_spells_otherwise_is_built_once_and_dropped_with_the_original() {
    let pair = Pair::start().await;
    let (source, target) = (pair.source.connect().await, pair.target.connect().await);
    let table = "CREATE TABLE t (id int PRIMARY KEY, n int, state varchar(9));
        CREATE UNIQUE INDEX one_open ON t (n) WHERE state IN ('new', 'paid');
        CREATE INDEX middle ON t (n) WHERE id BETWEEN 1 AND 9 AND n > 0";
    source.run(table).await;
    let freshgate = serve(&pair).await;
    let reader = freshgate.waiting_client(60).await;
    source.run("CREATE INDEX last ON t (state)").await;
    reader.run("TABLE t").await;
    let indexes = "SELECT indexname FROM pg_indexes WHERE tablename = 't' ORDER BY 1";
    assert_eq!(target.lines(indexes).await, ["last", "middle", "one_open", "t_pkey"]);
    assert_says(&check(&pair, "t").await, &["\nReady to serve. "]);

    source.run("DROP INDEX one_open; INSERT INTO t VALUES (1, 1, 'new'), (2, 1, 'new')").await;
    assert_eq!(reader.value("SELECT count(*) FROM t").await, "2");
}

#[tokio::test]
async fn the_remedy_for_a_dropped_table_removes_it() {
    let pair = Pair::start().await;
    let tables = "CREATE TABLE t (id int PRIMARY KEY);
        CREATE TABLE whole (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF whole DEFAULT;
        CREATE TABLE stays (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE SCHEMA s; CREATE TABLE s.part PARTITION OF stays DEFAULT";
    pair.source.psql(tables).await.success();
    let freshgate = serve(&pair).await;
    pair.source.psql("DROP TABLE t, whole; DROP SCHEMA s CASCADE").await.success();
    let problems = until_problems(&freshgate, &["table_error"; 4]).await;
    assert_eq!(problems[1].remedy, "REMOVE TABLE public.t; -- or create it again on the source");

    let console = freshgate.console().await;
    for problem in &problems {
        console.run(&problem.remedy).await;
    }
    eventually("one table is left", async || console.rows("SHOW TABLES").await.len() == 1).await;
    freshgate.wait_for_state("public.stays", "Active").await;
    until_problems(&freshgate, &[]).await;
}
