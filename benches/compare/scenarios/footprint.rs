//! What Freshgate takes while nothing is asked of it.

use crate::datasets::{self, Dataset};
use crate::plan::Plan;
use crate::process::{cpu_percent, resident_kilobytes};
use crate::replica::Replica;
use crate::report::{Goal, Row, Samples, count};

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

pub async fn idle(plan: &Plan) -> Vec<Row> {
    let (replica, mut shares) =
        (Replica::ours(plan, &datasets::big(1000)).await, Samples::default());
    for _ in 0..plan.rounds {
        shares.push(cpu_percent(replica.freshgate().pid(), plan.duration(3)).await);
    }
    replica.assert_agrees().await;
    vec![Row::new("Nothing happening", "% of a core", shares, Goal::Within(1.0))]
}
