//! Freshgate against itself, with much more to do.

use std::time::Instant;

use super::latency::{milliseconds, write_and_read};
use crate::datasets::{self, Dataset};
use crate::plan::Plan;
use crate::process::{MEGABYTE, cpu_nanos, cpu_percent};
use crate::replica::{Replica, execute};
use crate::report::{Goal, Row, Samples, count};
use crate::support::Sql;

/// A cost counts as flat, or as linear, if it is at most this many times what that would give.
const TOLERANCE: f64 = 1.25;
const LOADS: &str = "freshgate_load_seconds_count";

/// The table is locked on the target until the whole backlog has been captured, which is the worst
/// case for memory.
pub async fn backlog(plan: &Plan) -> Vec<Row> {
    let schema = vec!["CREATE TABLE wide (id serial PRIMARY KEY, filler text)".into()];
    let mut replica =
        Replica::ours(plan, &Dataset { schema, rows: "".into(), compared: &["wide"] }).await;
    let megabytes = [plan.size(500, 3), plan.size(50, 1)];
    let (mut times, mut peaks) = <([Samples; 2], [Samples; 2])>::default();
    for turn in plan.turns(2) {
        replica.pause().await;
        let write = format!(
            "DO $$ BEGIN FOR n IN 1..{} LOOP
                INSERT INTO wide (filler) SELECT repeat('x', 1024) FROM generate_series(1, 128);
                COMMIT;
            END LOOP; END $$",
            megabytes[turn] * 8
        );
        execute(&replica.source, &write).await;
        let marker = replica.mark().await;
        replica.source.run("CHECKPOINT").await;
        replica.target.run("BEGIN; LOCK TABLE wide IN EXCLUSIVE MODE").await;

        let began = Instant::now();
        replica.resume().await;
        assert_eq!(replica.reader().value("SELECT v FROM marker"), marker);
        replica.target.run("COMMIT").await;
        replica.settle().await;
        times[turn].push(began.elapsed().as_secs_f64());
        peaks[turn].push(replica.freshgate().peak_rss_bytes() as f64 / MEGABYTE);

        replica.assert_agrees().await;
        replica.source.run("TRUNCATE wide").await;
        replica.settle().await;
        replica.tidy().await;
    }
    let [large, small] = megabytes.map(|size| format!("{size} MB"));
    let ([time, short_time], [peak, low_peak]) = (times, peaks);
    let memory = format!("Peak memory under a backlog of {large}");
    vec![
        Row::new(memory, "MB", peak.clone(), Goal::Within(256.0)),
        Row::new("The same, against a tenth of it", "MB", peak, Goal::AtMost(TOLERANCE))
            .against(&small, low_peak),
        Row::new("The time to catch that up", "s", time, Goal::AtMost(10.0 * TOLERANCE))
            .against(&small, short_time),
    ]
}

pub async fn tables(plan: &Plan) -> Vec<Row> {
    let counts = [plan.size(plan.tables, 12), plan.size(100, 2)];
    let replicas = [with_tables(plan, counts[0]).await, with_tables(plan, counts[1]).await];
    let (mut reads, mut writes, mut idle) = <([Samples; 2], [Samples; 2], [Samples; 2])>::default();
    for turn in plan.turns(2) {
        let replica = &replicas[turn];
        let (mut reader, mut times) = (replica.reader(), Samples::default());
        let marker = replica.mark().await;
        for _ in 0..plan.size(2000, 5) {
            let began = Instant::now();
            assert_eq!(reader.value("SELECT v FROM marker WHERE id = 1"), marker);
            times.push(milliseconds(began.elapsed()));
        }
        reads[turn].push(times.median());
        writes[turn].push(write_and_read(plan, replica).median());
        idle[turn].push(cpu_percent(replica.freshgate().pid(), plan.duration(2)).await);
    }
    let [many, few] = counts.map(|tables| format!("{} tables", count(tables)));
    let row = |work: &str, unit, [ours, fewer]: [Samples; 2], goal| {
        Row::new(format!("{work}, with {many}"), unit, ours, goal).against(&few, fewer)
    };
    vec![
        row("A waiting read", "ms", reads, Goal::AtMost(TOLERANCE)),
        row("Write, then read", "ms", writes, Goal::AtMost(TOLERANCE)),
        row("Nothing happening", "% of a core", idle, Goal::Within(1.0)),
    ]
}

/// From the commit of the DDL until a waiting read has seen it.
pub async fn partitions(plan: &Plan) -> Vec<Row> {
    let counts = [plan.size(2500, 10), plan.size(250, 1)];
    let start = async |count| Replica::ours(plan, &datasets::partitions(count)).await;
    let replicas = [start(counts[0]).await, start(counts[1]).await];
    let (mut times, mut work) = <([Samples; 2], [Samples; 2])>::default();
    for (at, turn) in plan.turns(2).enumerate() {
        let (replica, pid) = (&replicas[turn], replicas[turn].freshgate().pid());
        let (loaded, before) = (replica.freshgate().metric(LOADS).await, cpu_nanos(pid));
        execute(&replica.source, &format!("ALTER TABLE whole ADD COLUMN c{at} int")).await;
        let began = Instant::now();
        replica.settle().await;
        times[turn].push(began.elapsed().as_secs_f64());
        work[turn].push(cpu_nanos(pid).saturating_sub(before) as f64 / 1e9);
        replica.assert_agrees().await;
        assert_eq!(replica.freshgate().metric(LOADS).await, loaded, "it was reloaded");
    }
    let [many, few] = counts.map(|partitions| format!("{} partitions", count(partitions)));
    let row = |work: String, [ours, fewer]: [Samples; 2]| {
        Row::new(work, "s", ours, Goal::AtMost(10.0 * TOLERANCE)).against(&few, fewer)
    };
    vec![
        row(format!("ADD COLUMN on {many}"), times),
        row("Freshgate's CPU time for that".into(), work),
    ]
}

async fn with_tables(plan: &Plan, tables: u64) -> Replica {
    // The marker is one of them.
    let replica = Replica::ours(plan, &datasets::small_tables(tables - 1)).await;
    let on_target = "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'";
    assert_eq!(replica.target.value(on_target).await, tables.to_string());
    replica.assert_agrees().await;
    replica
}
