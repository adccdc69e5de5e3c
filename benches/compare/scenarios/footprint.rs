//! What Freshgate takes of memory, and of CPU time while nothing is asked of it.

use crate::datasets::{self, Dataset};
use crate::plan::Plan;
use crate::process::{MEGABYTE, cpu_percent, resident_kilobytes};
use crate::replica::{Replica, execute};
use crate::report::{Goal, Row, Samples, count};
use crate::support::Sql;

/// Each client has made one waiting read. Each round has a new process, which has no freed memory
/// to give to them.
pub async fn clients(plan: &Plan, is_pooled: bool) -> Vec<Row> {
    let clients = plan.size(if is_pooled { 5000 } else { 900 }, 10);
    let mut sizes = Samples::default();
    for _ in 0..plan.rounds {
        let replica = match is_pooled {
            true => Replica::pooled(plan, &Dataset::default()).await,
            false => Replica::ours(plan, &Dataset::default()).await,
        };
        let (pid, marker) = (replica.freshgate().pid(), replica.mark().await);
        let connect = |_| {
            let mut client = replica.reader();
            assert_eq!(client.value("SELECT v FROM marker"), marker);
            client
        };
        let _first = connect(0);
        let before = resident_kilobytes(pid);
        let _idle = Vec::from_iter((0..clients).map(connect));
        sizes.push((resident_kilobytes(pid) - before) / clients as f64);
    }
    let place = if is_pooled { " of a pool" } else { "" };
    let work = format!("Memory for each of {} idle clients{place}", count(clients));
    vec![Row::new(work, "KB", sizes, Goal::Within(32.0))]
}

/// How much a new process grows for one row, and what it keeps.
pub async fn large_row(plan: &Plan) -> Vec<Row> {
    let megabytes = plan.size(100, 2);
    let schema = vec!["CREATE TABLE blob (id int PRIMARY KEY, v text)".into()];
    let dataset = Dataset { schema, rows: "".into(), compared: &["blob"] };
    let mut replica = Replica::ours(plan, &dataset).await;
    let (mut peaks, mut kept) = <([Samples; 2], Samples)>::default();
    let insert = format!("INSERT INTO blob VALUES (1, repeat('x', {megabytes} << 20))");
    for _ in 0..plan.rounds {
        let mut most_kept = 0.0_f64;
        for (is_reload, peaks) in [false, true].into_iter().zip(&mut peaks) {
            replica.restart_with("").await;
            let size = |name| replica.freshgate().memory_bytes(name) as f64 / MEGABYTE;
            let before = size("VmRSS");
            match is_reload {
                false => execute(&replica.source, &insert).await,
                true => replica.reload("blob").await,
            }
            replica.assert_agrees().await;
            peaks.push(size("VmHWM") - before);
            most_kept = most_kept.max(size("VmRSS") - before);
            replica.pause().await;
            replica.resume().await;
        }
        kept.push(most_kept);
        replica.source.run("TRUNCATE blob").await;
    }
    let ([applied, reloaded], limit) = (peaks, Goal::Within(3.0 * megabytes as f64));
    vec![
        Row::new(format!("Peak memory for a row of {megabytes} MB"), "MB", applied, limit),
        Row::new("The same in a reload", "MB", reloaded, limit),
        Row::new("What stays of either", "MB", kept, Goal::Within(megabytes as f64 / 10.0)),
    ]
}

pub async fn idle(plan: &Plan) -> Vec<Row> {
    let (replica, mut shares) =
        (Replica::ours(plan, &datasets::big(1000)).await, Samples::default());
    for _ in 0..plan.rounds {
        shares.push(cpu_percent(replica.freshgate().pid(), plan.duration(3)).await);
    }
    replica.assert_agrees().await;
    vec![Row::new("Nothing happening", "% of a core", shares, Goal::Within(1.0))]
}
