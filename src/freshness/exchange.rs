//! A gate's state as the leader hands it to its followers, in JSON that releases have in common.
//!
//! Watermarks are facts, so an old copy never lets a stale read through a table that it lists. What
//! an old copy can lack is a table that has been added since, or a stop. So a follower *revalidates*
//! its copy for each read: it fetches the state anew after the read has arrived.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::waiters::deadlock;
use super::watermarks::{Goal, Holdup, Relayed, Watermarks};
use super::{Feed, Pending, Precondition, Revision, Scope, Sighting, Stall, TableEntry, TableId};
use crate::pg::{Lsn, TableName};

/// When we see one report of stalls, the next may be on its way already, and the third may be its
/// successor from just before. Only the fourth is surely newer than that moment.
const REPORTS_IN_FLIGHT: usize = 4;

/// The part that changes seldom.
#[derive(Debug, Serialize, Deserialize)]
pub struct TableList {
    running: bool,
    /// Each with the leader's generation in which older snapshots came to lack it.
    tables: Vec<(TableId, TableEntry, u64, Lsn)>,
    /// `None` if no table is added by itself.
    arriving: Option<Vec<TableName>>,
    whole_from: Lsn,
    #[serde(rename = "premise")]
    pub precondition: Option<Precondition>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    ends_readers: bool,
}

/// The part that changes with every commit.
#[derive(Debug, Serialize, Deserialize)]
pub struct Positions {
    /// The capture position, or why there is none.
    captured: Result<(Lsn, Duration), String>,
    #[serde(rename = "holds")]
    pending: Vec<(TableId, Lsn, Duration)>,
    arrival: Option<Lsn>,
    generation: u64,
    stalls: Vec<Stall>,
    stall_reports: u64,
    /// The catalog that the leader has last accepted, and the position past the changes that it found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    compared: Option<(Sighting, Lsn)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    holdup: Option<String>,
}

/// The state at one moment. The list of tables is left out if its revision is `known`.
pub fn export(feed: &Feed, known: Option<u64>) -> (Revision, Option<TableList>, Positions) {
    feed.gate().read(|watermarks| {
        let (revision, generation) = (watermarks.revision(), feed.gate().generation());
        let Relayed { precondition, stalls, stall_reports } = watermarks.relayed();
        let tables = (known != Some(revision.tables)).then(|| TableList {
            running: watermarks.is_running(),
            tables: (watermarks.tables().iter())
                .map(|(id, t)| (*id, t.entry.clone(), t.enabled_in, t.whole_from))
                .collect(),
            arriving: watermarks.arriving().map(<[_]>::to_vec),
            whole_from: watermarks.whole_from(&Goal::Read(Scope::All)),
            precondition: precondition.clone(),
            ends_readers: watermarks.ends_readers(),
        });
        let (pending, arrival) = watermarks.pending();
        let captured = (watermarks.captured(), watermarks.capture_lag());
        let held = watermarks.comparisons.held_tables().map(|id| (id, Lsn::ZERO, Duration::ZERO));
        let positions = Positions {
            captured: watermarks.withdrawn().map_or(Ok(captured), |cause| Err(cause.into())),
            pending: pending
                .iter()
                .map(|(id, it)| (*id, it.position, it.since.elapsed()))
                // Of two entries for a table, the later counts.
                .chain(held)
                .collect(),
            arrival,
            generation,
            stalls: stalls.clone(),
            stall_reports: *stall_reports,
            compared: watermarks.comparisons.accepted.clone(),
            holdup: watermarks.holdup().map(str::to_owned),
        };
        (Revision { any: revision.any + generation, ..revision }, tables, positions)
    })
}

/// Brings a follower's gate to the state of one leader, in one epoch.
#[derive(Default)]
pub struct Importer {
    enabled_in: BTreeMap<TableId, u64>,
    generation: Option<u64>,
    /// The numbers of the last reports of stalls, and when each was first seen.
    reports: VecDeque<(u64, Instant)>,
}

impl Importer {
    /// Withholds the watermarks until [`Self::positions`] brings those that go with this list.
    pub fn tables(&mut self, feed: &Feed, list: TableList) {
        feed.update(Watermarks::withhold);
        let before = std::mem::replace(
            &mut self.enabled_in,
            list.tables.iter().map(|(id, _, at, _)| (*id, *at)).collect(),
        );
        // Any table may have been rewritten before this importer's first list.
        let outdated = self.enabled_in.iter().filter(|(id, at)| before.get(id) != Some(*at));
        let outdated: Vec<TableId> = outdated.map(|(id, _)| *id).collect();
        if !outdated.is_empty() {
            feed.outdate_snapshots(outdated, list.whole_from);
        }
        let whole_from: Vec<_> =
            list.tables.iter().map(|(id, .., position)| (*id, *position)).collect();
        // A name must count as arriving until its table is registered, so the old list stays as long.
        let (arrival, old) =
            feed.gate().read(|it| (it.pending().1, it.arriving().unwrap_or_default().to_vec()));
        if let Some(names) = list.arriving.as_ref().filter(|names| **names != old) {
            feed.expect_tables(arrival, [&old[..], names].concat());
        }
        feed.replace_tables(list.tables.into_iter().map(|(id, entry, ..)| (id, entry)).collect());
        whole_from.into_iter().for_each(|(id, position)| feed.set_whole_from(id, position));
        if let Some(names) = list.arriving {
            feed.expect_tables(arrival, names);
        }
        feed.set_running(list.running);
        feed.set_ends_readers(list.ends_readers);
    }

    /// `shares_backends` says whether our readers' locks are on the server that the leader writes.
    pub fn positions(&mut self, feed: &Feed, positions: Positions, shares_backends: bool) {
        let Positions {
            captured,
            pending,
            arrival,
            generation,
            stalls,
            stall_reports,
            compared,
            holdup,
        } = positions;
        if self.generation.replace(generation) != Some(generation) {
            feed.catalog_changed();
        }
        let (now, has_stalls) = (Instant::now(), captured.is_ok() && !stalls.is_empty());
        let pending = pending.into_iter().map(|(id, position, age)| {
            (id, Pending { position, since: now.checked_sub(age).unwrap_or(now) })
        });
        feed.update(|watermarks| match captured {
            Ok((position, lag)) => {
                watermarks.replace_pending(pending.collect(), arrival);
                watermarks.comparisons.accepted = compared;
                watermarks.set_holdup(Holdup::Leader, holdup.map(|cause| (cause, Instant::now())));
                watermarks.set_captured(position, lag);
            }
            // Not twice: the reads would fetch new fences, and have this read again, without end.
            Err(cause) if watermarks.withdrawn() == Some(&cause) => {}
            Err(cause) => watermarks.withdraw(cause),
        });
        if shares_backends && has_stalls {
            self.break_deadlocks(feed, stall_reports, stalls);
        }
    }

    /// Spares the reads that may be younger than the report: their backends may have let go since.
    fn break_deadlocks(&mut self, feed: &Feed, report: u64, mut stalls: Vec<Stall>) {
        if self.reports.back().is_some_and(|(last, _)| *last == report) {
            return;
        }
        self.reports.push_back((report, Instant::now()));
        if self.reports.len() == REPORTS_IN_FLIGHT
            && let Some((_, seen)) = self.reports.pop_front()
        {
            feed.gate().with_waiters(|waiters| {
                let older = waiters.all().filter(|(_, waiter)| waiter.since < seen);
                let older: BTreeSet<i32> =
                    older.filter_map(|(_, waiter)| waiter.reader.pid()).collect();
                stalls
                    .iter_mut()
                    .for_each(|stall| stall.blockers.retain(|pid| older.contains(pid)));
                deadlock::break_all(waiters, &stalls);
            });
        }
    }
}
