//! What a frozen leader leaves on the source.

use crate::engine::rig::until_value;
use crate::support::{Pair, Signal, Sql, connect};

#[tokio::test]
async fn the_successor_ends_a_frozen_leaders_sessions_and_nobody_elses() {
    let pair = Pair::start().await;
    let source = pair.source.connect().await;
    let tables = "CREATE TABLE ours (id int PRIMARY KEY); INSERT INTO ours VALUES (1);
        CREATE TABLE theirs (id int PRIMARY KEY); INSERT INTO theirs VALUES (1)";
    source.run(tables).await;
    pair.target.connect().await.run("CREATE DATABASE other").await;
    let readers = |table: &str| {
        format!(
            "SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
            WHERE relation = '{table}'::regclass AND query ~ '^COPY'"
        )
    };
    let in_copy = || pair.freshgate().env("FAILPOINTS", "load-during-copy=pause");
    let other_target = pair.target.url_for("postgres", "other");
    let _other_instance = in_copy().target(&other_target).tables("theirs").start().await;
    until_value(&source, &readers("theirs"), "1").await;
    let leader = in_copy().tables("ours").start().await;
    until_value(&source, &readers("ours"), "1").await;
    let successor = pair.freshgate().tables("ours").start().await;
    let application = connect(&(pair.source.url() + "?application_name=freshgate%20copy")).await;
    let with_xmin = "FROM pg_stat_activity
        WHERE backend_xmin IS NOT NULL AND application_name ~ '^freshgate (copy|load) '";

    leader.signal(Signal::STOP);
    successor.wait_for_state("public.ours", "Active").await;
    application.run("SET lock_timeout = '5s'; ALTER TABLE ours ADD v int DEFAULT 2").await;
    assert_eq!(successor.waiting_client(30).await.value("TABLE ours").await, "1|2");
    assert_eq!(source.value(&readers("theirs")).await, "1");
    let owners = format!("SELECT count(DISTINCT split_part(application_name, ' ', 3)) {with_xmin}");
    until_value(&source, &owners, "1").await;
}
