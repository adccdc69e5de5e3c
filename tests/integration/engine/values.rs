//! Types and values arrive exactly.

use super::rig::{Rig, until_value};
use crate::support::{Cluster, Pair, Sql};

const TYPES: &str = r#"
    CREATE SCHEMA kinds; CREATE EXTENSION citext SCHEMA kinds; CREATE EXTENSION hstore; CREATE EXTENSION pg_trgm;
    CREATE TYPE kinds.mood AS ENUM ('sad', 'it''s ok', 'glad');
    CREATE DOMAIN kinds.code AS varchar(5) NOT NULL CHECK (VALUE <> '');
    CREATE TYPE kinds.pair AS (moods kinds.mood[], code kinds.code);
    CREATE TYPE kinds.span AS RANGE (subtype = float8, subtype_diff = float8mi);
    CREATE COLLATION kinds.plain (locale = 'C');
    CREATE TABLE "Odd ""Name""" (
        "the key" kinds.citext PRIMARY KEY, pair kinds.pair[], spans kinds.span_multirange, tags hstore,
        sorted text COLLATE kinds.plain, f4 float4, f8 float8, n numeric, d date, ts timestamp, tz timestamptz,
        i interval, b bytea, m money, j json, x xml, bits bit(3), c char(4), grid int[], pt point,
        twice numeric GENERATED ALWAYS AS (n * 2) STORED, serial_no serial, ident int GENERATED ALWAYS AS IDENTITY);
    CREATE INDEX ON "Odd ""Name""" USING gin (sorted gin_trgm_ops)"#;

fn insert(key: &str) -> String {
    format!(
        r#"INSERT INTO "Odd ""Name""" VALUES ('{key}', ARRAY[('{{glad,"it''s ok"}}', 'a,b')::kinds.pair], '{{[0.1,0.3)}}',
            'k=>NULL', E'tab\tline\n\\N é', 1.1234567e-30, 0.1::float8 + 0.2, 1.500, '2024-02-03', '0044-03-15 BC',
            '2024-02-03 04:05:06.789+05:45', '-1 year +2 days -03:04:05', '\x00ff5c', 12.34, '{{"a":  1}}', 'text<a/>', '101', 'ab',
            '[0:1][2:2]={{{{1}},{{NULL}}}}', '(1.5,2)');
        INSERT INTO "Odd ""Name""" ("the key", f8, d) VALUES ('{key} empty', '-0', 'infinity')"#
    )
}

#[tokio::test]
async fn every_kind_of_type_arrives_whatever_the_servers_settings() {
    let source =
        Cluster::builder().setting("DateStyle", "SQL, DMY").setting("extra_float_digits", "-10");
    let source = source
        .setting("IntervalStyle", "sql_standard")
        .setting("bytea_output", "escape")
        .setting("TimeZone", "UTC+9");
    let target = Cluster::builder()
        .setting("DateStyle", "Postgres, MDY")
        .setting("array_nulls", "off")
        .setting("xmloption", "document");
    let setup = format!("{TYPES}; {}", insert("Loaded"));
    let rig =
        Rig::on(Pair::start_with(source, target).await, &setup, |f| f.tables("public.*")).await;
    let table = r#""Odd ""Name""""#;
    rig.assert_same(table).await;
    for change in
        [insert("Streamed"), format!(r#"UPDATE {table} SET n = 7.0, "the key" = upper("the key")"#)]
    {
        rig.source.run(&change).await;
        rig.assert_same(table).await;
    }
    let structure = format!(
        "SELECT attname, format_type(atttypid, atttypmod), attcollation::regcollation, attnotnull, attgenerated
        FROM pg_attribute WHERE attrelid = '{table}'::regclass ORDER BY attnum;
        SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1"
    );
    assert_eq!(rig.target.lines(&structure).await, rig.source.lines(&structure).await);
}

#[tokio::test]
async fn rows_are_found_by_a_key_of_any_type() {
    let keys = [
        ("some_mood", "'sad'", "'glad'"),
        ("some_mood[]", "'{sad}'", "'{sad,NULL}'"),
        ("some_moods", "'{sad}'", "'{glad}'"),
        ("pair", "'(sad,)'", "'(,1)'"),
        ("some_pair", "'(sad,)'", "'(,1)'"),
        ("some_span", "'[1,2)'", "'empty'"),
        ("int4multirange", "'{[1,2)}'", "'{}'"),
        ("kinds.citext[]", "'{A}'", "'{b}'"),
        ("some_path", "'a.b'", "'a'"),
        ("kinds.isbn13", "'978-0-393-04002-9'", "'978-3-16-148410-0'"),
        ("cidr", "'10/8'", "'10/16'"),
        ("regclass", "0", "'pg_class'"),
        (r#""char""#, "' '", "''"),
    ];
    let mut setup = "CREATE SCHEMA kinds; CREATE EXTENSION citext SCHEMA kinds; CREATE EXTENSION ltree SCHEMA kinds;
        CREATE EXTENSION isn SCHEMA kinds; CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN some_mood AS mood;
        CREATE DOMAIN some_moods AS mood[]; CREATE TYPE pair AS (a some_mood, b int); CREATE DOMAIN some_pair AS pair;
        CREATE DOMAIN some_span AS int4range; CREATE DOMAIN some_path AS kinds.ltree"
        .to_owned();
    for (n, (type_name, first, _)) in keys.iter().enumerate() {
        setup += &format!(
            "; CREATE TABLE t{n} (k {type_name} PRIMARY KEY, v int); INSERT INTO t{n} VALUES ({first}, 0)"
        );
    }
    let rig = Rig::start(&setup).await;
    for (n, (_, first, second)) in keys.iter().enumerate() {
        for change in [
            format!("UPDATE t{n} SET k = {second}; INSERT INTO t{n} VALUES ({first}, 1)"),
            format!("DELETE FROM t{n} WHERE v = 0; UPDATE t{n} SET v = 2"),
        ] {
            rig.source.run(&change).await;
            rig.assert_same(&format!("t{n}")).await;
        }
    }
    assert_eq!(rig.loaded_rows().await, keys.len() as f64);
}

#[tokio::test]
async fn oid_aliases_arrive_or_the_missing_object_is_named() {
    let rig = Rig::start(
        "CREATE VIEW loaded AS SELECT 1 AS one; CREATE DOMAIN relations AS regclass[];
        CREATE TABLE t (id int PRIMARY KEY, r regclass, many relations, ty regtype, p regproc, o regoper, c regconfig);
        INSERT INTO t VALUES (1, 'loaded', '{t}', 'int', 'now', 0, 'english')",
    )
    .await;
    for change in [
        "INSERT INTO t VALUES (2, 0, '{-}', 0, 0, 0, 0), (3, 4000000000, NULL, 4000000000, NULL, NULL, NULL)",
        "CREATE SCHEMA s; CREATE VIEW s.streamed AS SELECT; UPDATE t SET many = '{s.streamed}'",
        "CREATE TABLE new (id int PRIMARY KEY); INSERT INTO t VALUES (4, 'new')",
    ] {
        rig.source.run(change).await;
        rig.assert_same("t").await;
    }
    let error = rig.target.error("SELECT count(*) FROM loaded").await;
    assert!(error.message().contains("Freshgate does not copy public.loaded"), "{error:?}");
    rig.target.run("CREATE OR REPLACE VIEW loaded AS SELECT 1 AS one").await;

    let function = "CREATE FUNCTION f() RETURNS int RETURN 1";
    rig.source.run(&format!("{function}; UPDATE t SET p = 'f'")).await;
    let cause = rig.error_of("public.t").await;
    assert!(cause.contains("regproc column p names public.f, which the target lacks"), "{cause}");
    rig.target.run(function).await;
    rig.console.run("RELOAD TABLE t").await;
    rig.assert_same("t").await;
}

#[tokio::test]
async fn a_table_without_columns_is_refreshed() {
    let rig = Rig::empty(
        "CREATE TABLE bare (); CREATE TABLE computed (g int GENERATED ALWAYS AS (7) STORED);
        INSERT INTO bare SELECT FROM generate_series(1, 3); INSERT INTO computed DEFAULT VALUES",
    )
    .await;
    rig.console.run("ADD TABLE bare, computed WITH (refresh = 'full')").await;
    until_value(&rig.target, "SELECT count(*), sum(g) FROM bare, computed", "3|21").await;
}

#[tokio::test]
async fn an_extensions_table_is_left_to_it_unless_it_is_named() {
    let member = |name: &str| {
        format!("CREATE TABLE {name} (id int PRIMARY KEY); ALTER EXTENSION citext ADD TABLE {name}")
    };
    let setup = format!(
        "CREATE EXTENSION citext; {}; INSERT INTO own VALUES (1); CREATE TABLE t (k citext PRIMARY KEY)",
        member("own")
    );
    let rig = Rig::start(&setup).await;
    rig.source.run(&format!("{}; CREATE TABLE u (id int PRIMARY KEY)", member("later"))).await;
    rig.assert_same("u").await;
    let tables = "SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_tables WHERE schemaname = 'public'";
    assert_eq!(rig.target.value(tables).await, "t u");
    rig.console.run("ADD TABLE own").await;
    rig.assert_same("own").await;
}

#[tokio::test]
async fn a_gist_key_is_built_after_a_large_load() {
    let pair = Pair::start().await;
    let version = pair.source.connect().await.value("SHOW server_version_num").await;
    // Before 18, an exclusion constraint is the nearest thing.
    let key = match version.as_str() >= "18" {
        true => "PRIMARY KEY (id, during WITHOUT OVERLAPS)",
        false => "PRIMARY KEY (id, during), EXCLUDE USING gist (id WITH =, during WITH &&)",
    };
    let setup = format!(
        "CREATE EXTENSION btree_gist; CREATE TABLE t (id int, during int4range, pad text, {key}) WITH (fillfactor = 10);
        INSERT INTO t SELECT n / 2, int4range(n, n + 1), repeat('x', 500) FROM generate_series(1, 1200) n; ANALYZE t"
    );
    let rig = Rig::on(pair, &setup, |freshgate| freshgate.tables("t")).await;
    rig.assert_same("t").await;
    rig.source
        .run("UPDATE t SET during = int4range(upper(during) + 9, upper(during) + 10) WHERE id < 9")
        .await;
    rig.assert_same("t").await;
    let keys =
        "SELECT string_agg(pg_get_constraintdef(oid), ', ' ORDER BY contype) FROM pg_constraint
        WHERE conrelid = 't'::regclass AND contype <> 'n'";
    until_value(&rig.target, keys, key).await;
}
