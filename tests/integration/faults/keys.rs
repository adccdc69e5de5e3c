//! Which key a table gets, and the replica identity that goes with it.

use super::assert_mentions;
use crate::engine::rig::Rig;
use crate::support::Sql;

#[tokio::test]
async fn each_kind_of_key_gets_its_replica_identity_and_keeps_it() {
    let rig = Rig::empty(
        "CREATE TABLE keyed (id int PRIMARY KEY, v text UNIQUE);
        CREATE TABLE indexed (id int NOT NULL UNIQUE, v text UNIQUE);
        CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, v text);
        CREATE TABLE nothing (id int PRIMARY KEY, v text); ALTER TABLE nothing REPLICA IDENTITY NOTHING;
        CREATE TABLE whole (id int PRIMARY KEY, v text); ALTER TABLE whole REPLICA IDENTITY FULL;
        CREATE TABLE declared (id int, v text)",
    )
    .await;
    rig.console.run("ADD TABLE declared WITH (key = 'id'); ADD TABLE IF NOT EXISTS public.*").await;
    let tables = ["declared", "deferred", "indexed", "keyed", "nothing", "whole"];
    for table in tables {
        rig.assert_follows(table).await;
        let key = rig.freshgate.table_column(&format!("public.{table}"), "key").await;
        assert_eq!(key.unwrap(), "id", "{table}");
    }

    let identities = "SELECT relreplident FROM pg_class
        WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' ORDER BY relname";
    let published =
        "SELECT tablename FROM pg_publication_tables WHERE schemaname = 'public' ORDER BY 1";
    assert_eq!(rig.source.lines(identities).await, ["f", "f", "f", "d", "d", "f"]);
    assert_eq!(rig.source.lines(published).await, tables);
    rig.console.run("DISABLE TABLE public.*").await;
    assert_eq!(rig.source.lines(identities).await, ["f", "f", "f", "d", "d", "f"]);
    assert_eq!(rig.source.lines(published).await, [""; 0]);
}

#[tokio::test]
async fn an_unfit_table_is_refused_with_the_reason_and_left_as_it_was() {
    let rig = Rig::empty(
        "CREATE TABLE nullable (id int UNIQUE);
        CREATE TABLE partial (id int NOT NULL); CREATE UNIQUE INDEX ON partial (id) WHERE id > 0;
        CREATE TABLE twins (id int, v text); INSERT INTO twins VALUES (1, 'a'), (1, 'b');
        CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY)",
    )
    .await;
    for (what, why) in [
        ("nullable", "no unique index on NOT NULL columns"),
        ("partial", "no unique index on NOT NULL columns"),
        ("twins WITH (key = 'id')", "is not unique"),
        ("twins WITH (key = 'missing')", "no ordinary column missing"),
        ("scratch", "unlogged"),
    ] {
        assert_mentions(rig.console.error(&format!("ADD TABLE {what}")).await.message(), why);
    }
    let listed = rig.console.records("SHOW SOURCE TABLES LIKE 'SCRA'").await;
    assert_eq!(listed.len(), 1);
    assert_mentions(listed[0].get("unfit").unwrap(), "SET LOGGED");

    let touched = "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace
        AND relkind = 'r' AND (relreplident <> 'd' OR oid IN (SELECT prrelid FROM pg_publication_rel))";
    assert_eq!(rig.source.lines(touched).await, [""; 0]);
    assert_eq!(
        rig.target.value("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").await,
        "0"
    );
}
