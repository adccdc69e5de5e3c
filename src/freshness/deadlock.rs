//! Deadlocks that PostgreSQL cannot see, because one of their edges is a wait in the proxy.

use foldhash::{HashMap, HashSet};

use super::TableId;
use super::board::{Board, WaiterId};
use super::refusal::Refusal;

/// Changes that are waiting for a lock on the target.
#[derive(Debug)]
pub struct Stall {
    /// The tables that cannot advance until the lock is granted.
    pub tables: Vec<TableId>,
    /// The backends in the way, directly or through others.
    pub blockers: Vec<i32>,
}

/// Fails waiters, youngest first, until none is in a cycle of waits and locks.
pub fn break_all(board: &mut Board, stalls: &[Stall]) {
    let mut suspects: Vec<(WaiterId, i32, Vec<TableId>)> = board
        .waiters()
        .filter(|(_, w)| stalls.iter().any(|s| s.blockers.contains(&w.reader.backend_pid)))
        // Without the capture position at its fence, every table would look stalled to a waiter.
        .filter(|(_, waiter)| waiter.fence.is_some_and(|fence| fence.position <= board.captured))
        .map(|(id, waiter)| {
            let behind = board.obstacles(&waiter.goal, waiter.fence).into_iter().map(|(id, _)| id);
            let stalled = behind.filter(|id| stalls.iter().any(|stall| stall.tables.contains(id)));
            (id, waiter.reader.backend_pid, stalled.collect())
        })
        .collect();
    suspects.sort_by_key(|(id, ..)| std::cmp::Reverse(*id));

    let blockers_of = |tables: &[TableId]| {
        let hit = stalls.iter().filter(|stall| stall.tables.iter().any(|id| tables.contains(id)));
        hit.flat_map(|stall| stall.blockers.iter().copied()).collect()
    };
    let mut waits_for: HashMap<i32, Vec<i32>> =
        suspects.iter().map(|(_, pid, tables)| (*pid, blockers_of(tables))).collect();
    for (id, pid, tables) in suspects {
        if waits_for_itself(pid, &waits_for) {
            waits_for.remove(&pid);
            let waiter = board.leave(id).expect("a suspect is on the board");
            let _ = waiter.verdict.send(Err(Refusal::Deadlock(tables)));
        }
    }
}

fn waits_for_itself(start: i32, waits_for: &HashMap<i32, Vec<i32>>) -> bool {
    let (mut seen, mut next) = (HashSet::default(), vec![start]);
    while let Some(pid) = next.pop() {
        next.extend(waits_for.get(&pid).into_iter().flatten().filter(|pid| seen.insert(**pid)));
    }
    seen.contains(&start)
}
