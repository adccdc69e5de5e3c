//! Deadlocks that PostgreSQL cannot see, because one of their edges is a wait in the proxy.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::{WaiterId, Waiters};
use crate::freshness::refusal::Refusal;
use crate::freshness::{Stall, TableId};

/// Fails waiters, youngest first, until none is in a cycle of waits and locks.
pub fn break_all(waiters: &mut Waiters, stalls: &[Stall]) {
    let mut suspects = BTreeMap::<WaiterId, (i32, Vec<TableId>)>::new();
    let mut waits_for = HashMap::<i32, Vec<i32>>::default();
    for (id, waiter) in waiters.all() {
        let Some(pid) = waiter.reader.pid() else { continue };
        let blocks = stalls.iter().any(|stall| stall.blockers.contains(&pid));
        let Some(fence) = waiter.fence.filter(|_| blocks) else { continue };
        for (table, _) in waiters.obstacles(&waiter.goal, Some(fence)) {
            let in_the_way =
                |stall: &&Stall| stall.tables.get(&table).is_some_and(|at| *at < fence.position);
            for stall in stalls.iter().filter(in_the_way) {
                suspects.entry(id).or_insert((pid, Vec::new())).1.push(table);
                waits_for.entry(pid).or_default().extend(&stall.blockers);
            }
        }
    }
    for (id, (pid, mut tables)) in suspects.into_iter().rev() {
        if waits_for_itself(pid, &waits_for) {
            waits_for.remove(&pid);
            tables.dedup();
            let waiter = waiters.leave(id).expect("a suspect is waiting");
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
