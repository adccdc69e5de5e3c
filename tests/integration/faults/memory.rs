//! Memory grows with neither a backlog nor a transaction, and neither holds up another table.
//!
//! The ignored tests are the same at full size, and print what they measure.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::{TWO_TABLES, insert_kilobytes};
use crate::engine::rig::Rig;
use crate::support::{Sql, eventually};

const MEGABYTE: u64 = 1 << 20;
const LONG: Duration = Duration::from_secs(600);
const MIN_READS: u32 = 50;
const PAUSE_BETWEEN_READS: Duration = Duration::from_millis(10);
/// Far above the usual few milliseconds, for the sake of a busy machine.
const MAX_MEDIAN_READ: Duration = Duration::from_millis(250);

#[tokio::test]
async fn a_backlog_and_a_large_transaction_stay_on_disk() {
    let rig = Rig::start_with(TWO_TABLES, |f| f.config("sync.queue_megabytes = 2")).await;
    rig.assert_follows("a").await;
    let limit = rig.freshgate.peak_rss_bytes() + 32 * MEGABYTE;
    let mut transactions = megabytes(20);
    transactions.push(insert_kilobytes("a", 1_000_000, 40_000));
    run_behind_a_lock(&rig, &transactions, 50 * MEGABYTE, limit).await;
}

#[tokio::test]
async fn the_memory_for_a_large_row_is_given_back() {
    let rig = Rig::start(TWO_TABLES).await;
    rig.assert_follows("a").await;
    let before = rig.freshgate.memory_bytes("VmRSS");
    let insert = "INSERT INTO a VALUES (-1, repeat('x', 40 << 20))";
    for (client, change) in [(&rig.source, insert), (&rig.console, "RELOAD TABLE a")] {
        client.run(change).await;
        rig.assert_same_answer("SELECT sum(length(v)) FROM a").await;
        let is_back = async || rig.freshgate.memory_bytes("VmRSS") < before + 20 * MEGABYTE;
        eventually("the memory is given back", is_back).await;
    }
    assert!(rig.freshgate.peak_rss_bytes() < before + 140 * MEGABYTE);
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn full_size_backlog() {
    let rig = Rig::start(TWO_TABLES).await;
    run_behind_a_lock(&rig, &megabytes(540), 480 * MEGABYTE, 256 * MEGABYTE).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn full_size_transaction() {
    let rig = Rig::start(TWO_TABLES).await;
    let rows = "INSERT INTO a SELECT n, 'row' FROM generate_series(1, 10000000) n";
    run_behind_a_lock(&rig, &[rows.into()], 200 * MEGABYTE, 256 * MEGABYTE).await;
}

fn megabytes(count: u64) -> Vec<String> {
    (0..count).map(|n| insert_kilobytes("a", 1 + n * 1000, 1000)).collect()
}

/// Queues `transactions` for the blocked table `a`, then lets them through, reading `b` meanwhile.
async fn run_behind_a_lock(rig: &Rig, transactions: &[String], min_spool: u64, max_rss: u64) {
    let blocker = rig.block("a").await;
    let (writer, written) = (rig.pair.source.connect().await, Cell::new(false));
    let writes = async {
        for transaction in transactions {
            writer.batch_execute(transaction).await.unwrap();
        }
        written.set(true);
    };
    let ((), writing) = tokio::join!(writes, read_latencies(rig, async || written.get()));
    let blocked = read_latencies(rig, async || true).await;
    let spooled: u64 = rig.status("spool_bytes").await.parse().unwrap();
    assert!(spooled > min_spool, "only {spooled} bytes are in the spool");

    drop(blocker);
    let applying = read_latencies(rig, async || rig.status("spool_bytes").await == "0").await;
    rig.assert_same_answer("SELECT count(*), sum(id), sum(length(v)) FROM a").await;

    let peak = rig.freshgate.peak_rss_bytes();
    println!("spool: {} MB, peak RSS: {} MB", spooled / MEGABYTE, peak / MEGABYTE);
    println!("reads (median, longest): {writing:?} {blocked:?} {applying:?}");
    assert!(peak < max_rss, "the process grew to {peak} bytes");
    assert!(blocked.0.max(applying.0) < MAX_MEDIAN_READ);
}

/// The median and the longest of waiting reads, each right after a commit that it must see. They
/// go on until one has begun after `is_over`.
async fn read_latencies(rig: &Rig, is_over: impl AsyncFn() -> bool) -> (Duration, Duration) {
    let (mut latencies, deadline) = (Vec::new(), Instant::now() + LONG);
    for n in 1.. {
        let is_last = n >= MIN_READS && is_over().await;
        rig.source.run(&format!("UPDATE b SET v = {n}")).await;
        let began = Instant::now();
        assert_eq!(rig.reader.value("SELECT v FROM b").await, n.to_string());
        latencies.push(began.elapsed());
        if is_last {
            break;
        }
        assert!(began < deadline, "the work on the other table does not end");
        tokio::time::sleep(PAUSE_BETWEEN_READS).await;
    }
    latencies.sort();
    (latencies[latencies.len() / 2], latencies[latencies.len() - 1])
}
