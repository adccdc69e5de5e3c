//! Seeded runs against a model that looks at every read and every table after each step.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::freshness::{Pending, Stall, TableEntry, TableState};
use crate::pg::TableName;

fn enter(waiters: &mut Waiters, pid: i32, goal: Goal) -> oneshot::Receiver<Verdict> {
    let (verdict, delivered) = oneshot::channel();
    let reader = Arc::new(Reader::new(Some(pid), String::new(), String::new()));
    let (ticket, since, period) = (waiters.fences.ticket(), Instant::now(), Duration::ZERO);
    waiters.enter(Waiter {
        goal,
        ticket,
        fence: None,
        reader,
        server: None,
        since,
        period,
        staleness: Duration::ZERO,
        verdict,
    });
    delivered
}

fn set(waiters: &mut Waiters, id: i32, state: TableState, pending: Option<u64>) {
    let entry = TableEntry::new(TableName::new("s", id.to_string()), 0, state);
    waiters.update(|it| it.set_entry(TableId(id), Some(entry), 0));
    let pending = pending.map(|at| Pending { position: Lsn(at), since: Instant::now() });
    waiters.update(|it| it.set_pending(TableId(id), pending));
}

#[derive(Default)]
struct Model {
    tables: BTreeMap<i32, (TableState, Option<u64>)>,
    captured: u64,
    is_stopped: bool,
}

impl Model {
    /// Whether the read goes ahead or is refused, if it need not wait.
    fn verdict(&self, ids: &[i32], fence: Option<u64>) -> Option<bool> {
        let tables = ids.iter().filter_map(|id| self.tables.get(id));
        let tables = Vec::from_iter(tables.filter(|(state, _)| *state != TableState::Disabled));
        if tables.is_empty() {
            return Some(true);
        }
        if self.is_stopped || tables.iter().any(|(state, _)| *state == TableState::Error) {
            return Some(false);
        }
        let is_current = |(state, pending): &&(TableState, Option<u64>)| {
            let watermark = pending.unwrap_or(u64::MAX).min(self.captured);
            *state == TableState::Active && fence.is_some_and(|fence| fence <= watermark)
        };
        tables.iter().all(is_current).then_some(true)
    }
}

#[test]
fn a_read_is_let_go_in_the_very_step_that_makes_its_tables_current() {
    use TableState::*;
    let (mut passed, mut refused) = (0, 0);
    for seed in 0..300 {
        let (rng, mut model) = (&mut StdRng::seed_from_u64(seed), Model::default());
        let waiters = &mut Waiters::new(Arc::default());
        // Each read's tables, the first probe that may serve it, its fence, and its verdict.
        let (mut reads, mut in_flight) = (Vec::<(Vec<i32>, u64, Option<u64>, _)>::new(), None);
        for now in 1..300 {
            let (id, recent) = (rng.random_range(1..5), now - rng.random_range(0..now.min(10)));
            let (state, pending) = model.tables.get(&id).copied().unwrap_or((Active, None));
            match rng.random_range(0..40) {
                0..8 => {
                    let ids = Vec::from_iter((1..5).filter(|_| rng.random_bool(0.5)));
                    let listed = Scope::Tables(ids.iter().copied().map(TableId).collect());
                    let scope = if ids.len() == 4 { Scope::All } else { listed };
                    reads.push((
                        ids,
                        waiters.fences.ticket(),
                        None,
                        enter(waiters, 0, Goal::Read(scope)),
                    ));
                }
                8..16 => match in_flight.take() {
                    None => in_flight = Some((waiters.fences.count_probe(), now)),
                    Some((probe, position)) => {
                        waiters.take_fence(Fence {
                            probe,
                            position: Lsn(position),
                            sent: Instant::now(),
                        });
                        for (_, _, fence, _) in reads.iter_mut().filter(|read| read.1 <= probe) {
                            fence.get_or_insert(position);
                        }
                    }
                },
                16..24 => {
                    model.captured = model.captured.max(recent);
                    waiters.update(|it| it.set_captured(Lsn(model.captured), Duration::ZERO));
                }
                step @ 24..38 => {
                    let states = [Active, Active, Active, Active, Loading, Disabled, Error];
                    let table = match step {
                        24..34 => (state, rng.random_bool(0.5).then_some(recent)),
                        _ => (states[rng.random_range(0..states.len())], pending),
                    };
                    model.tables.insert(id, table);
                    set(waiters, id, table.0, table.1);
                }
                38 => {
                    model.captured = 0;
                    waiters.update(|it| it.withdraw(String::new()));
                    let ticket = waiters.fences.ticket();
                    reads.iter_mut().for_each(|read| (read.1, read.2) = (ticket, None));
                }
                _ => {
                    model.is_stopped = rng.random_bool(0.3);
                    waiters.update(|it| it.set_running(!model.is_stopped));
                }
            }
            reads.retain_mut(|(ids, _, fence, delivered)| {
                let verdict = delivered.try_recv().ok().map(|verdict| verdict.is_ok());
                assert_eq!(verdict, model.verdict(ids, *fence), "seed {seed}, step {now}");
                passed += usize::from(verdict == Some(true) && fence.is_some());
                refused += usize::from(verdict == Some(false));
                verdict.is_none()
            });
            assert_eq!(waiters.wants_probe(), reads.iter().any(|read| read.2.is_none()));
        }
    }
    assert!(passed > 1000 && refused > 1000, "{passed} {refused}");
}

#[test]
fn a_wait_for_a_snapshot_ends_when_a_table_has_all_that_its_set_released() {
    let waiters = &mut Waiters::new(Arc::default());
    let mut entry = TableEntry::new(TableName::new("s", "t"), 0, TableState::Active);
    entry.pace = Pace::Until(Lsn(3));
    let pending = |at| Some(Pending { position: Lsn(at), since: Instant::now() });
    waiters.update(|it| it.set_entry(TableId(1), Some(entry), 0));
    waiters.update(|it| it.set_pending(TableId(1), pending(1)));
    waiters.update(|it| it.set_captured(Lsn(9), Duration::ZERO));
    let mut delivered = enter(waiters, 0, Goal::Snapshot);
    waiters.take_fence(Fence { probe: 1, position: Lsn(5), sent: Instant::now() });
    assert!(delivered.try_recv().is_err());
    waiters.update(|it| it.set_pending(TableId(1), pending(4)));
    assert!(matches!(delivered.try_recv(), Ok(Ok(_))));
}

#[test]
fn a_read_that_is_older_than_a_rewrite_does_not_run_amid_it() {
    let waiters = &mut Waiters::new(Arc::default());
    set(waiters, 1, TableState::Active, Some(7));
    set(waiters, 2, TableState::Active, Some(1));
    waiters.update(|it| it.set_captured(Lsn(9), Duration::ZERO));
    let mut delivered =
        enter(waiters, 0, Goal::Read(Scope::Tables([TableId(1), TableId(2)].into())));
    waiters.take_fence(Fence { probe: 1, position: Lsn(5), sent: Instant::now() });
    waiters.update(|it| it.set_rewritten([TableId(1)], 1, Lsn(8)));
    waiters.update(|it| it.set_pending(TableId(2), None));
    assert!(delivered.try_recv().is_err());
    waiters.update(|it| it.set_pending(TableId(1), None));
    assert!(matches!(delivered.try_recv(), Ok(Ok(_))));
}

#[test]
fn no_recent_fence_outlives_a_change_of_the_tables_or_of_the_source() {
    let changes: [fn(&mut Watermarks); 3] = [
        |it| it.set_whole_from(TableId(1), Lsn::ZERO),
        |it| drop(it.set_entry(TableId(1), None, 0)),
        |it| it.withdraw(String::new()),
    ];
    for change in changes {
        let waiters = &mut Waiters::new(Arc::default());
        let has_one = |it: &mut Waiters| it.recent.within(Duration::MAX, Instant::now()).is_some();
        let send = |it: &Waiters| Fence {
            probe: it.fences.count_probe(),
            position: Lsn(5),
            sent: Instant::now(),
        };
        set(waiters, 1, TableState::Active, None);
        waiters.update(|it| it.set_whole_from(TableId(1), Lsn(8)));
        assert!(!has_one(waiters));
        waiters.take_fence(send(waiters));
        assert!(has_one(waiters));
        let in_flight = send(waiters);
        waiters.update(change);
        waiters.take_fence(in_flight);
        assert!(!has_one(waiters));
    }
}

/// Reader `n` waits for table `n`, whose changes wait for the locks of other readers.
#[test]
fn the_youngest_read_of_each_deadlock_fails_and_no_other() {
    let mut failed = 0;
    for seed in 0..500 {
        let (rng, waiters) = (&mut StdRng::seed_from_u64(seed), &mut Waiters::new(Arc::default()));
        let (mut reads, mut stalls) = (Vec::new(), Vec::new());
        let mut edges = [[false; 7]; 7];
        for n in 1..7 {
            set(waiters, n, TableState::Active, Some(1));
            reads.push((
                n as usize,
                enter(waiters, n, Goal::Read(Scope::Tables([TableId(n)].into()))),
            ));
            // A lock that delays only commits above the fence is in no read's way.
            let at = if rng.random_bool(0.8) { 1 } else { 5 };
            let blockers = Vec::from_iter((1..7).filter(|_| rng.random_bool(0.2)));
            blockers.iter().for_each(|pid| edges[n as usize][*pid as usize] = at < 5);
            stalls.push(Stall { tables: [(TableId(n), Lsn(at))].into(), blockers });
        }
        waiters.update(|it| it.set_captured(Lsn(9), Duration::ZERO));
        waiters.take_fence(Fence { probe: 1, position: Lsn(5), sent: Instant::now() });
        deadlock::break_all(waiters, &stalls);
        for (n, mut delivered) in reads.into_iter().rev() {
            let mut reached = edges[n];
            for (from, to) in (0..7 * 49).map(|at| (at / 7 % 7, at % 7)) {
                reached[to] |= reached[from] && edges[from][to];
            }
            let has_failed = matches!(delivered.try_recv(), Ok(Err(Refusal::Deadlock(_))));
            assert_eq!(has_failed, reached[n], "seed {seed}, reader {n}");
            if has_failed {
                (edges[n], failed) = ([false; 7], failed + 1);
            }
        }
    }
    assert!(failed > 500, "{failed}");
}
