//! From the start of a write on the source until a read on the target has seen it.
//!
//! Freshgate gets one waiting read. A subscription is polled until it shows the write.

use std::time::{Duration, Instant};

use super::{NEAR, at_distance};
use crate::datasets::{self, Dataset};
use crate::delay::ping;
use crate::pgbench::Pgbench;
use crate::plan::Plan;
use crate::replica::{Replica, execute};
use crate::report::{Goal, Row, Samples};
use crate::wire::Wire;

const SECONDS: u64 = 3;
const WARM_UP_WRITES: usize = 5;
/// Lets the servers finish with one write before the next.
const PAUSE: Duration = Duration::from_millis(2);
const WRITE: &str = "UPDATE marker SET v = v + 1 WHERE id = 1 RETURNING v";
const READ: &str = "SELECT v FROM marker WHERE id = 1";

pub async fn idle(plan: &Plan, round_trip: Duration) -> Vec<Row> {
    let replicas = Replica::both(plan, &Dataset::default(), round_trip).await;
    let mut times = Times::default();
    for turn in plan.turns(2) {
        times.push(turn, write_and_read(plan, &replicas[turn]));
    }
    let work = at_distance(round_trip, "Write, then read; source idle");
    if round_trip == NEAR {
        return times.rows(&work, Goal::AtMost(1.6));
    }
    let [ours, native] = replicas.each_ref().map(|replica| {
        let mut pings = Samples::default();
        (0..plan.rounds).for_each(|_| pings.push(milliseconds(ping(replica.source_port))));
        pings
    });
    let relay =
        Row::new(at_distance(round_trip, "The relay's round trip"), "ms", ours, Goal::Reported);
    [relay.against("native", native)].into_iter().chain(times.rows(&work, Goal::Reported)).collect()
}

pub async fn busy(plan: &Plan) -> Vec<Row> {
    let (replicas, mut times) =
        (Replica::both(plan, &datasets::tpcb(plan), NEAR).await, Times::default());
    for turn in plan.turns(2) {
        let replica = &replicas[turn];
        let load = Pgbench::new(replica.pair.source.port(), 4, "prepared").flag("--rate=1000");
        let running = tokio::spawn(load.run(plan.duration(SECONDS)));
        times.push(turn, write_and_read(plan, replica));
        running.await.unwrap();
        replica.settle().await;
    }
    for replica in &replicas {
        replica.assert_agrees().await;
    }
    times.rows("Write, then read; 1,000 TPC-B transactions/s", Goal::AtMost(2.0))
}

pub async fn behind_large_update(plan: &Plan) -> Vec<Row> {
    let replicas = Replica::both(plan, &datasets::big(plan.size(1_000_000, 2000)), NEAR).await;
    let mut times: [Samples; 2] = Default::default();
    for turn in plan.turns(2) {
        let replica = &replicas[turn];
        let (mut writer, mut reader) = (Wire::open(replica.pair.source.port()), replica.reader());
        execute(&replica.source, "UPDATE big SET v = v + 1").await;
        let began = Instant::now();
        replica.read_fresh(&mut reader, READ, &writer.value(WRITE), PAUSE);
        times[turn].push(began.elapsed().as_secs_f64());
        replica.assert_agrees().await;
        replica.tidy().await;
    }
    let [ours, native] = times;
    let work = "Write and read a small table just after 1M rows of another were updated";
    vec![Row::new(work, "s", ours, Goal::Faster(4.0)).against("native", native)]
}

/// The milliseconds of each write with its read, over one turn.
pub fn write_and_read(plan: &Plan, replica: &Replica) -> Samples {
    let (mut writer, mut reader) = (Wire::open(replica.pair.source.port()), replica.reader());
    let mut once = || {
        std::thread::sleep(PAUSE);
        let began = Instant::now();
        replica.read_fresh(&mut reader, READ, &writer.value(WRITE), Duration::ZERO);
        milliseconds(began.elapsed())
    };
    let (end, mut times) = (Instant::now() + plan.duration(SECONDS), Samples::default());
    for _ in 0..WARM_UP_WRITES {
        once();
    }
    loop {
        times.push(once());
        if Instant::now() >= end {
            return times;
        }
    }
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

/// For Freshgate and for the subscription.
#[derive(Default)]
struct Times {
    medians: [Samples; 2],
    tails: [Samples; 2],
}

impl Times {
    fn push(&mut self, turn: usize, times: Samples) {
        self.medians[turn].push(times.median());
        self.tails[turn].push(times.percentile(99));
    }

    fn rows(self, work: &str, goal: Goal) -> Vec<Row> {
        let row = |figure, [ours, native]: [Samples; 2], goal| {
            Row::new(format!("{work}; {figure}"), "ms", ours, goal).against("native", native)
        };
        vec![row("median", self.medians, goal), row("p99", self.tails, Goal::Reported)]
    }
}
