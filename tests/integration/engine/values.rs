//! Types and values arrive exactly.

use super::rig::Rig;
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
