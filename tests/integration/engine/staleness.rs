//! `freshgate.max_staleness`: what a read may miss, and what it may not.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::sleep;
use tokio_postgres::Client;

use super::rig::Rig;
use crate::support::{Sql, connect, try_connect};

const SETUP: &str = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)";
const READ: &str = "SELECT n FROM t";
const WRITE: &str = "UPDATE t SET n = n + 1 RETURNING n";
const PROBES: &str = "freshgate_fence_probes_total";

async fn tolerant(rig: &Rig, period: &str, bound: &str) -> Client {
    let client = connect(&rig.freshgate.url()).await;
    client
        .run(&format!(
            "SET freshgate.waitfordata = {period}; SET freshgate.max_staleness = {bound}"
        ))
        .await;
    client
}

async fn code(client: &Client, sql: &str) -> String {
    client.error(sql).await.code().code().to_owned()
}

#[tokio::test]
async fn no_read_misses_a_commit_older_than_its_bound() {
    let rig = Rig::start(SETUP).await;
    let end = Instant::now() + Duration::from_secs(6);
    let writing = async {
        let mut commits = Vec::new();
        while Instant::now() < end {
            commits.push((rig.source.value(WRITE).await.parse::<u32>().unwrap(), Instant::now()));
            sleep(Duration::from_millis(3)).await;
        }
        commits
    };
    let lagging = async {
        while Instant::now() < end {
            let blocker = rig.block("t").await;
            sleep(Duration::from_millis(900)).await;
            blocker.run("COMMIT").await;
            sleep(Duration::from_millis(200)).await;
        }
    };
    let reading = async |milliseconds: u64| {
        let (bound, mut reads) = (Duration::from_millis(milliseconds), Vec::new());
        let client = tolerant(&rig, "60", &bound.as_secs_f64().to_string()).await;
        while Instant::now() < end {
            reads.push((Instant::now(), client.value(READ).await.parse::<u32>().unwrap()));
            sleep(Duration::from_millis(2)).await;
        }
        (bound, reads)
    };
    let (commits, (), readers) =
        tokio::join!(writing, lagging, join_all([0, 20, 150, 500].map(reading)));
    let last_before = |moment: Instant| commits.partition_point(|(_, at)| *at < moment) as u32;
    assert_eq!(commits.last().unwrap().0 as usize, commits.len());
    for (bound, reads) in readers {
        let beyond = reads.iter().filter(|(sent, seen)| *seen < last_before(*sent - bound));
        assert_eq!(beyond.count(), 0, "of {} reads within {bound:?}", reads.len());
        let has_missed = reads.iter().any(|(sent, seen)| *seen < last_before(*sent));
        assert!(has_missed || bound.as_millis() < 500, "no read was stale, so this proves nothing");
    }
}

#[tokio::test]
async fn a_recent_fence_serves_many_reads_and_then_expires() {
    let rig = Rig::start(SETUP).await;
    let client = tolerant(&rig, "60", "3600").await;
    client.run(READ).await;
    let (probes, _blocker) = (rig.freshgate.metric(PROBES).await, rig.block("t").await);
    rig.source.run(WRITE).await;
    for _ in 0..200 {
        assert_eq!(client.value(READ).await, "0");
    }
    assert!(rig.freshgate.metric(PROBES).await < probes + 20.0);

    client.run("SET freshgate.waitfordata = 0.3").await;
    sleep(Duration::from_millis(100)).await;
    assert_eq!(code(&client, &format!("/* max_staleness=0.05 */ {READ}")).await, "57W01");
    assert_eq!(code(&client, &format!("{READ}; /* max_staleness=0 */ {READ}")).await, "57W01");
    assert_eq!(
        code(&client, &format!("{READ}; RESET freshgate.max_staleness; {READ}")).await,
        "57W01"
    );

    client.run("SET freshgate.max_staleness = 3600; BEGIN ISOLATION LEVEL REPEATABLE READ").await;
    assert_eq!(client.value(READ).await, "0");
    assert_eq!(client.value(READ).await, "0");
    assert_eq!(code(&client, &format!("/* max_staleness=1 */ {READ}")).await, "25001");
    client.run("ROLLBACK").await;

    rig.console.run("STOP SYNC").await;
    assert_eq!(code(&client, READ).await, "55W01");
}

#[tokio::test]
async fn it_is_set_as_the_other_registers_are() {
    let rig = Rig::start_with(SETUP, |it| it.config("max_staleness = 7")).await;
    let url = rig.freshgate.url();
    let shown = async |client: &Client| client.value("SHOW freshgate.max_staleness").await;
    let client = connect(&url).await;
    assert_eq!(shown(&client).await, "7.0");
    for (sql, value) in [
        ("SET freshgate.max_staleness = 0.57", "0.57"),
        ("BEGIN; SET LOCAL freshgate.max_staleness TO '2'::float8", "2.0"),
        ("COMMIT", "0.57"),
        ("SET freshgate.max_staleness = 0.0009", "0.0"),
        ("RESET ALL", "7.0"),
    ] {
        client.run(sql).await;
        assert_eq!(shown(&client).await, value, "{sql}");
    }
    for (value, expected) in [("-1", "22023"), ("3601", "22023"), ("'5s'", "22P02")] {
        let error = client.error(&format!("SET freshgate.max_staleness = {value}")).await;
        assert_eq!(error.code().code(), expected);
        assert!(error.message().contains("max_staleness"), "{error}");
    }
    assert_eq!(
        code(&client, "SELECT set_config('freshgate.max_staleness', '0', false)").await,
        "0A000"
    );

    let with_option = async |option: &str| {
        let mut config: tokio_postgres::Config = url.parse().unwrap();
        let (client, connection) =
            config.options(option).connect(tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        shown(&client).await
    };
    rig.target.run("ALTER ROLE postgres SET freshgate.max_staleness = 0").await;
    assert_eq!(with_option("-c freshgate.waitfordata=5").await, "0.0");
    rig.target.run("ALTER ROLE postgres SET freshgate.max_staleness = 'soon'").await;
    assert!(try_connect(&url).await.is_err());
    assert_eq!(with_option("-c freshgate.max_staleness=1").await, "1.0");
}
