//! The gate's state as one node hands it to another.
//!
//! Watermarks are facts, so an old image never lets a stale read through a table that it lists. What
//! an old image can lack is a table that has been added since, or a stop. So a node that is not the
//! leader has each read *briefed* first: it fetches the image anew after the read has arrived.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::probe::Premise;
use super::{Gate, Hold, Stall, TableEntry, TableId, deadlock};
use crate::pg::{Lsn, TableName};

/// When we see one report of stalls, the next may be on its way already, and the third may be its
/// successor from just before. Only the fourth is surely newer than that moment.
const REPORTS_IN_FLIGHT: usize = 4;

/// The part that changes seldom.
#[derive(Debug, Serialize, Deserialize)]
pub struct Roster {
    running: bool,
    /// Each with the leader's generation in which older snapshots came to lack it.
    tables: Vec<(TableId, TableEntry, u64, Lsn)>,
    /// `None` if no table is added by itself.
    arriving: Option<Vec<TableName>>,
    whole_from: Lsn,
    pub premise: Option<Premise>,
}

/// The part that changes with every commit.
#[derive(Debug, Serialize, Deserialize)]
pub struct Marks {
    /// The capture position, or why there is none.
    captured: Result<(Lsn, Duration), String>,
    holds: Vec<(TableId, Lsn, Duration)>,
    arrival: Option<Lsn>,
    generation: u64,
    stalls: Vec<Stall>,
    stall_reports: u64,
}

/// Counts the changes to the roster, and to anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    pub roster: u64,
    pub any: u64,
}

/// What a follower's reads are waiting for.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Demand {
    pub fence: Lsn,
    /// Tables that advance on demand.
    pub tables: Vec<TableId>,
}

/// For the leader.
impl Gate {
    pub fn revision(&self) -> Revision {
        let revision = self.with_board(|board| board.revision);
        Revision { any: revision.any + self.generation(), ..revision }
    }

    /// Returns when the revision may have changed. For one caller at a time.
    pub async fn revised(&self) {
        self.revised.notified().await;
    }

    /// The state at one moment. The roster is left out if its revision is `known`.
    pub fn export(&self, known: Option<u64>) -> (Revision, Option<Roster>, Marks) {
        self.with_board(|board| {
            let roster = (known != Some(board.revision.roster)).then(|| Roster {
                running: board.running,
                tables: board
                    .tables
                    .iter()
                    .map(|(id, t)| (*id, t.entry.clone(), t.enabled_in, t.whole_from))
                    .collect(),
                arriving: board.expects_tables.then(|| board.arriving.clone()),
                whole_from: board.whole_from,
                premise: board.premise.clone(),
            });
            let marks = Marks {
                captured: board
                    .withdrawn
                    .as_ref()
                    .map_or(Ok((board.captured, board.capture_lag)), |(cause, _)| {
                        Err(cause.clone())
                    }),
                holds: board
                    .holds
                    .iter()
                    .map(|(id, hold)| (*id, hold.position, hold.since.elapsed()))
                    .collect(),
                arrival: board.arrival,
                generation: self.generation(),
                stalls: board.stalls.clone(),
                stall_reports: board.stall_reports,
            };
            (
                Revision { any: board.revision.any + marks.generation, ..board.revision },
                roster,
                marks,
            )
        })
    }

    /// Works toward a follower's demand as if the read were waiting here. `None` ends that.
    pub fn serve_demand(&self, demand: Option<Demand>) {
        self.with_board(|board| {
            let Some(Demand { fence, tables }) = demand else {
                return board.remote_fence = Lsn::ZERO;
            };
            board.remote_fence = board.remote_fence.max(fence);
            if fence <= board.captured {
                board.demands.extend(tables.into_iter().map(|id| (id, fence)));
            }
        });
    }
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
    /// Withholds the watermarks until [`Self::marks`] brings those that go with this roster.
    pub fn roster(&mut self, gate: &Gate, roster: Roster) {
        gate.with_board(|board| board.captured = Lsn::ZERO);
        let before = std::mem::replace(
            &mut self.enabled_in,
            roster.tables.iter().map(|(id, _, at, _)| (*id, *at)).collect(),
        );
        // Any table may have been rewritten before this importer's first roster.
        let outdated = self.enabled_in.iter().filter(|(id, at)| before.get(id) != Some(*at));
        let outdated: Vec<TableId> = outdated.map(|(id, _)| *id).collect();
        if !outdated.is_empty() {
            gate.outdate_snapshots(outdated, roster.whole_from);
        }
        let whole_from: Vec<_> =
            roster.tables.iter().map(|(id, .., position)| (*id, *position)).collect();
        // A name must count as arriving until its table is registered, so the old list stays as long.
        let (arrival, old) = gate.with_board(|board| (board.arrival, board.arriving.clone()));
        if let Some(names) = roster.arriving.as_ref().filter(|names| **names != old) {
            gate.expect_tables(arrival, [&old[..], names].concat());
        }
        gate.replace_tables(roster.tables.into_iter().map(|(id, entry, ..)| (id, entry)).collect());
        whole_from.into_iter().for_each(|(id, position)| gate.set_whole_from(id, position));
        if let Some(names) = roster.arriving {
            gate.expect_tables(arrival, names);
        }
        gate.set_running(roster.running);
    }

    /// `shares_backends` says whether our readers' locks are on the server that the leader writes.
    pub fn marks(&mut self, gate: &Gate, marks: Marks, shares_backends: bool) {
        if self.generation.replace(marks.generation) != Some(marks.generation) {
            gate.catalog_changed();
        }
        let (position, lag) = match marks.captured {
            Ok(captured) => captured,
            // Not twice: the reads would fetch new fences, and have the marks read again, without end.
            Err(cause) => {
                return gate.with_board(|board| {
                    if board.withdrawn.as_ref().is_none_or(|(known, _)| *known != cause) {
                        board.withdraw(cause);
                    }
                });
            }
        };
        // Under one lock, and the position last: no read may see it with the old holds.
        gate.with_board(|board| {
            board.captured = board.captured.min(position);
            let mut lifted: BTreeSet<TableId> = board.holds.keys().copied().collect();
            for (id, position, age) in marks.holds {
                lifted.remove(&id);
                board.set_hold(
                    id,
                    Some(Hold {
                        position,
                        since: Instant::now().checked_sub(age).unwrap_or_else(Instant::now),
                    }),
                );
            }
            board.set_arrival(marks.arrival);
            lifted.into_iter().for_each(|id| board.set_hold(id, None));
            board.set_captured(position, lag);
        });
        if shares_backends && !marks.stalls.is_empty() {
            self.break_deadlocks(gate, marks.stall_reports, marks.stalls);
        }
    }

    /// Spares the reads that may be younger than the report: their backends may have let go since.
    fn break_deadlocks(&mut self, gate: &Gate, report: u64, mut stalls: Vec<Stall>) {
        if self.reports.back().is_some_and(|(last, _)| *last == report) {
            return;
        }
        self.reports.push_back((report, Instant::now()));
        if self.reports.len() == REPORTS_IN_FLIGHT
            && let Some((_, seen)) = self.reports.pop_front()
        {
            gate.with_board(|board| {
                let older = board.waiters().filter(|(_, waiter)| waiter.since < seen);
                let older: BTreeSet<i32> =
                    older.map(|(_, waiter)| waiter.reader.backend_pid).collect();
                stalls
                    .iter_mut()
                    .for_each(|stall| stall.blockers.retain(|pid| older.contains(pid)));
                deadlock::break_all(board, &stalls);
            });
        }
    }

    /// Returns when a read has come to wait for the leader. For one caller at a time.
    pub async fn demand_arises(gate: &Gate) {
        while !gate.with_board(|board| std::mem::take(&mut board.has_new_demand)) {
            gate.leader_wanted.notified().await;
        }
    }

    /// What the waiting reads need of the leader, if any waits for it.
    pub fn demand(gate: &Gate) -> Option<Demand> {
        gate.with_board(|board| board.demand())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures_util::FutureExt;

    use super::*;
    use crate::freshness::Reader;
    use crate::freshness::board::Fence;

    #[tokio::test]
    async fn a_read_keeps_its_fence_while_the_leader_has_no_watermarks() {
        let (leader, follower, mut importer) = (Gate::new(), Gate::new(), Importer::default());
        leader.withdraw("the source is away");
        importer.marks(&follower, leader.export(None).2, true);

        let reader = Reader { backend_pid: 1, role: String::new(), client: String::new() };
        let mut wait = follower.begin(Duration::from_secs(30), Arc::new(reader));
        let mut waiting = Box::pin(wait.until_captured());
        assert_eq!(waiting.as_mut().now_or_never(), None);
        let fence = Fence { probe: follower.next_probe().await, position: Lsn(8) };
        follower.with_board(|board| board.answer_probe(fence));

        importer.marks(&follower, leader.export(None).2, true);
        assert_eq!(Importer::demand(&follower).map(|demand| demand.fence), Some(Lsn(8)));
    }
}
