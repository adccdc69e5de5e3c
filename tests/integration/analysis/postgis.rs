//! PostGIS's functions wait for nothing, unless they look at a table.

use freshgate::testing::Analyzer;
use tokio_postgres::Client;

use super::oracle::register_tables;
use crate::support::{Cluster, Sql};

const SCHEMA: &str = "CREATE EXTENSION postgis; CREATE EXTENSION postgis_topology;
    CREATE TABLE places (id int, at geometry(Point, 4326)); CREATE INDEX ON places USING gist (at);
    INSERT INTO places VALUES (1, ST_Point(1, 2, 4326)); ANALYZE places";

async fn start() -> (Cluster, Client, Analyzer) {
    let cluster = Cluster::start().await;
    let client = cluster.connect().await;
    client.run(SCHEMA).await;
    let analyzer = Analyzer::start(&cluster.url(), "lookup_timeout_milliseconds = 60000");
    (cluster, client, analyzer)
}

#[tokio::test]
async fn a_call_waits_for_all_that_it_locks_and_little_more() {
    let (_cluster, client, mut analyzer) = start().await;
    let places = client.value("SELECT 'places'::regclass::oid").await.parse().unwrap();
    analyzer.register([("public".into(), "places".into(), places)]);
    let locks = "SELECT count(*) FROM pg_locks
        WHERE pid = pg_backend_pid() AND relation = 'places'::regclass";
    for (statement, expected) in [
        ("SELECT ST_AsText(ST_Transform(ST_Point(1, 2, 4326), 3857))", "nothing"),
        ("SELECT ST_GeneratePoints(ST_Buffer(ST_Point(1, 2), 1), 3)", "nothing"),
        ("SELECT ST_SymmetricDifference(ST_Point(1, 2), ST_Point(2, 1))", "nothing"),
        (
            "SELECT ST_AsGeoJSON(p.*) FROM places p WHERE at && ST_MakeEnvelope(0, 0, 9, 9)",
            "places",
        ),
        (
            "SELECT ST_Collect(at), ST_MakeLine(at), ST_Union(at), ST_Extent(at) FROM places",
            "places",
        ),
        ("SELECT ST_ClusterKMeans(at, 1) OVER () FROM places ORDER BY at <-> at", "places"),
        ("SELECT FROM places WHERE ST_DWithin(at::geography, at::geography, 1)", "places"),
        ("SELECT ST_EstimatedExtent('places', 'at')", "all: function"),
        ("SELECT ST_FindExtent('places', 'at')", "all: function"),
        ("SELECT Find_SRID('public', 'places', 'at')", "all: function"),
        ("SELECT topology.CreateTopology('roads')", "all: function"),
    ] {
        client.run(&format!("BEGIN; {statement}")).await;
        assert!(expected != "nothing" || client.value(locks).await == "0", "{statement}");
        client.run("ROLLBACK").await;
        assert_eq!(analyzer.waits(statement).await, expected, "{statement}");
    }

    register_tables(&mut analyzer, &client).await;
    let transform = "SELECT ST_Transform(ST_Point(1, 2, 4326), 3857)";
    assert_eq!(analyzer.waits(transform).await, "spatial_ref_sys");
}

/// A release of PostGIS that adds such a function fails this, until `trust.rs` lists it.
#[tokio::test]
async fn every_function_in_c_that_may_be_given_a_table_waits_for_all() {
    let (_cluster, client, analyzer) = start().await;
    let functions = "SELECT DISTINCT proname FROM pg_proc p JOIN pg_language l ON l.oid = prolang
        WHERE p.oid >= 16384 AND lanname = 'c' AND provolatile <> 'i' AND proname <> 'st_asgeojson'
          AND proargtypes::regtype[] && '{text, varchar, name, regclass, oid}'
          AND NOT 'internal'::regtype = ANY (proargtypes)";
    let functions = client.lines(functions).await;
    assert!(functions.len() >= 5, "{functions:?}");
    for function in functions {
        let waits = analyzer.waits(format!("SELECT {function}('places')")).await;
        assert_eq!(waits, "all: function", "{function}");
    }
}
