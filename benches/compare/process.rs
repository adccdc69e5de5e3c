//! What a process uses, from Linux's /proc.

use std::time::{Duration, Instant};

use crate::support::Cluster;

pub const MEGABYTE: f64 = (1 << 20) as f64;

/// The share of one core, in percent, that a process takes over the next `period`.
pub async fn cpu_percent(pid: u32, period: Duration) -> f64 {
    let (began, before) = (Instant::now(), cpu_nanos(pid));
    tokio::time::sleep(period).await;
    100.0 * cpu_nanos(pid).saturating_sub(before) as f64 / began.elapsed().as_nanos() as f64
}

/// That of all of a server's processes so far, also those that have ended.
pub fn server_cpu_seconds(server: &Cluster) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let file = std::fs::read_to_string(server.data_directory().join("postmaster.pid")).unwrap();
    let pid = file.lines().next().unwrap();
    // A process's own user and system time, then those of the children that it has waited for.
    let ticks = |pid: &str| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(4);
        times.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()
    };
    // A backend that is ending could be counted twice, or not at all.
    std::thread::sleep(Duration::from_millis(50));
    let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    children.split_whitespace().chain([pid]).filter_map(ticks).sum::<f64>() / TICKS_PER_SECOND
}

pub fn resident_kilobytes(pid: u32) -> f64 {
    let totals = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let line = totals.lines().find_map(|line| line.strip_prefix("Rss:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

/// The scheduler's count for each thread, which unlike `stat` is finer than a clock tick.
pub fn cpu_nanos(pid: u32) -> u64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let nanos = |thread: std::fs::DirEntry| {
        let counts = std::fs::read_to_string(thread.path().join("schedstat")).ok()?;
        counts.split(' ').next()?.parse::<u64>().ok()
    };
    threads.filter_map(nanos).sum()
}
