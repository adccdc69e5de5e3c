//! Whatever makes the stream miss changes is noticed before a read passes, and RELOAD repairs it.

use tokio::process::Command;

use super::control::{dump, restore};
use super::{TWO_TABLES, assert_mentions, set_system};
use crate::engine::rig::{Rig, until_value};
use crate::support::{Cluster, Sql, connect, eventually, run_command};

const MISSED: &str = "UPDATE a SET v = gen_random_uuid()";

/// The very first read fails.
async fn assert_gap(rig: &Rig, cause: &str) {
    rig.assert_refused("a", "55W02").await;
    assert_mentions(&rig.error_of("public.a").await, cause);
    rig.console.run("RELOAD TABLE public.*").await;
    rig.assert_follows("a").await;
}

#[tokio::test]
async fn a_slot_that_was_dropped_recreated_advanced_or_invalidated() {
    let mut rig = Rig::start(TWO_TABLES).await;
    let slot = rig.status("slot").await;
    let drop = format!("SELECT pg_drop_replication_slot('{slot}')");
    let create = format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')");
    let advance = format!("SELECT pg_replication_slot_advance('{slot}', pg_current_wal_lsn())");
    for (statement, cause) in [
        (drop.clone(), "slot was dropped"),
        (format!("{drop}; {create}"), "recreated or advanced"),
        (advance, "recreated or advanced"),
    ] {
        rig.kill().await;
        rig.source.run(MISSED).await;
        rig.source.run(&statement).await;
        rig.start_again().await;
        assert_gap(&rig, cause).await;
    }

    rig.kill().await;
    set_system(&rig.source, "max_slot_wal_keep_size", "0").await;
    let burn = format!("{MISSED}; SELECT pg_switch_wal(); CHECKPOINT");
    let status = format!("{burn}; SELECT wal_status FROM pg_replication_slots");
    eventually("the slot is lost", async || rig.source.lines(&status).await[1] == "lost").await;
    set_system(&rig.source, "max_slot_wal_keep_size", "-1").await;
    rig.start_again().await;
    assert_gap(&rig, "invalidated").await;
}

#[tokio::test]
async fn a_publication_that_is_dropped_or_altered_and_put_back() {
    let rig = Rig::start(TWO_TABLES).await;
    let name = rig.status("slot").await;
    let publish = |what| format!("ALTER PUBLICATION {name} SET (publish = '{what}')");
    let everything = publish("insert, update, delete, truncate");
    for statements in [
        vec![format!("DROP PUBLICATION {name}"), MISSED.into()],
        vec![format!("{}; {MISSED}; {everything}", publish("insert"))],
    ] {
        for statement in statements {
            rig.source.run(&statement).await;
        }
        assert_gap(&rig, "publication").await;
    }
}

#[tokio::test]
async fn a_publication_that_is_left_without_updates_is_set_right() {
    let rig = Rig::start(TWO_TABLES).await;
    let name = rig.status("slot").await;
    rig.source.run(&format!("ALTER PUBLICATION {name} SET (publish = 'insert')")).await;
    rig.source.run(MISSED).await;
    assert_gap(&rig, "publication").await;
}

#[tokio::test]
async fn a_table_that_left_the_publication_while_we_were_away() {
    let mut rig = Rig::start(TWO_TABLES).await;
    let alter = format!("ALTER PUBLICATION {}", rig.status("slot").await);
    for change in [
        format!("{alter} DROP TABLE a; {MISSED}; {alter} ADD TABLE a"),
        format!("{alter} SET TABLE a WHERE (id > 0), b; {MISSED}"),
    ] {
        rig.kill().await;
        rig.source.run(&change).await;
        rig.start_again().await;
        rig.assert_follows("b").await;
        assert_gap(&rig, "publication").await;
    }
}

#[tokio::test]
async fn a_target_from_an_older_backup_and_another_source() {
    let mut rig = Rig::start(TWO_TABLES).await;
    let backup = dump(&rig.pair.target).await;
    rig.source.run(MISSED).await;
    rig.until_wal_is_released().await;
    rig.kill().await;
    restore(&rig.pair.target, "app", &backup).await;
    rig.start_again().await;
    assert_gap(&rig, "older backup").await;

    rig.kill().await;
    rig.target.run("CREATE DATABASE other").await;
    let other = rig.pair.target.url_for("postgres", "other");
    rig.freshgate.set_env("FRESHGATE_SOURCE", &other);
    let source = connect(&other).await;
    source.run(TWO_TABLES).await;
    rig.start_again().await;
    rig.source = source;
    assert_gap(&rig, "another cluster or database").await;
}

/// Copies the source's files, then lets the target have a commit that the copy lacks.
async fn lose_a_commit(rig: &mut Rig) {
    let data = rig.pair.source.data_directory();
    rig.pair.source.stop().await;
    let mut copy = Command::new("cp");
    run_command(copy.arg("-a").arg(&data).arg(data.with_extension("copy")), "").await.success();
    rig.pair.source.start_again().await;
    rig.reconnect().await;
    rig.source.run("SELECT pg_switch_wal()").await;
    rig.source.run("UPDATE a SET v = 'lost'").await;
    until_value(&rig.target, "SELECT v FROM a", "lost").await;
}

async fn put_back(source: &mut Cluster) {
    let data = source.data_directory();
    source.crash().await;
    std::fs::remove_dir_all(&data).unwrap();
    std::fs::rename(data.with_extension("copy"), &data).unwrap();
    source.start_again().await;
}

#[tokio::test]
async fn a_source_that_is_put_back_from_a_copy_of_its_disk() {
    let mut rig = Rig::start(TWO_TABLES).await;
    lose_a_commit(&mut rig).await;
    put_back(&mut rig.pair.source).await;
    rig.reconnect().await;
    assert_gap(&rig, "restored from a backup").await;
}

#[tokio::test]
async fn a_table_that_leaves_the_publication_while_we_stream() {
    let rig = Rig::start(TWO_TABLES).await;
    let publication = rig.status("slot").await;
    rig.source.run(&format!("ALTER PUBLICATION {publication} DROP TABLE a; {MISSED}")).await;
    assert_gap(&rig, "publication").await;
}
