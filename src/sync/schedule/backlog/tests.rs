use super::*;

fn push(backlog: &mut Backlog, start: u64, tables: &[i32]) {
    push_after(backlog, start, tables, &[]);
}

fn push_after(backlog: &mut Backlog, start: u64, tables: &[i32], after: &[i32]) {
    let shares: Vec<_> =
        tables.iter().map(|id| (TableId(*id), OpenPart::new(&backlog.spool))).collect();
    let tracks: Vec<_> = tables.iter().map(|id| Track::Table(TableId(*id))).collect();
    let after: Vec<_> = after.iter().copied().map(TableId).collect();
    let heading = Heading { position: Lsn(start), ..Heading::default() };
    let (aborted, since) = (&Aborted::default(), Instant::now());
    let committed = Committed { heading, end: Lsn(start + 1), aborted, since, cut: None };
    backlog.push(committed, shares, Place { tracks: &tracks, after: &after }, |_, _| {});
}

fn start(backlog: &mut Backlog) -> Option<(BatchId, Vec<i32>)> {
    let (id, batch, _) = backlog.start_next(|_, _| true)?;
    Some((id, batch.tables.keys().map(|id| id.0).collect()))
}

#[test]
fn only_a_shared_transaction_makes_tables_wait_together() {
    let backlog = &mut Backlog::new(Spool::new(std::env::temp_dir(), 1 << 20));
    push(backlog, 10, &[1]);
    let (blocked, _) = start(backlog).unwrap();
    push(backlog, 20, &[1, 2]);
    push(backlog, 30, &[3]);
    push(backlog, 40, &[2]);
    assert_eq!(start(backlog).unwrap().1, [3]);
    assert_eq!(start(backlog), None);
    assert_eq!(
        Vec::from_iter(backlog.delayed_by(blocked)),
        [(TableId(1), Lsn(10)), (TableId(2), Lsn(20))]
    );

    assert_eq!(backlog.finish(blocked), [(TableId(1), Lsn(11))]);
    assert_eq!(backlog.pending(TableId(1)).unwrap().position, Lsn(20));
    assert_eq!(start(backlog).unwrap().1, [1, 2]);
}

#[test]
fn a_blocked_table_delays_none_that_it_comes_after_and_stays_one_batch() {
    let backlog = &mut Backlog::new(Spool::new(std::env::temp_dir(), 1 << 20));
    push(backlog, 0, &[2]);
    let (blocked, _) = start(backlog).unwrap();
    for commit in 1..100 {
        push(backlog, commit * 10, &[1]);
        push_after(backlog, commit * 10 + 5, &[2], &[1]);
        let (id, tables) = start(backlog).unwrap();
        assert_eq!(tables, [1]);
        backlog.finish(id);
    }
    backlog.finish(blocked);
    assert_eq!((start(backlog).unwrap().1, backlog.batches.len()), (vec![2], 1));
}

#[test]
fn tables_that_come_after_each_other_do_not_take_a_batch_for_each_transaction() {
    let backlog = &mut Backlog::new(Spool::new(std::env::temp_dir(), 1 << 20));
    for commit in 0..300 {
        push_after(backlog, commit as u64 * 10, &[commit % 3], &[(commit + 2) % 3]);
    }
    assert!(backlog.batches.len() < 10, "{}", backlog.batches.len());
}

#[test]
fn any_transactions_are_all_applied_and_none_before_one_that_it_depends_on() {
    use rand::{RngExt, SeedableRng};
    for seed in 0..200 {
        let rng = &mut rand::rngs::StdRng::seed_from_u64(seed);
        let backlog = &mut Backlog::new(Spool::new(std::env::temp_dir(), 1 << 20));
        // The pending transactions: where each commits, its tables, and those that it comes after.
        let (mut pending, mut running) =
            (Vec::<(u64, Vec<i32>, Vec<i32>)>::new(), Vec::<(BatchId, _)>::new());
        for step in 0..400 {
            if step < 100 {
                let mut some = |odds| Vec::from_iter((0..5).filter(|_| rng.random_bool(odds)));
                let (tables, after) = (some(0.25), some(0.3));
                if !tables.is_empty() {
                    push_after(backlog, step * 10, &tables, &after);
                    pending.push((step * 10, tables, after));
                }
            }
            if step >= 100 || rng.random_bool(0.2) {
                running.extend(start(backlog));
            }
            for table in 0..5 {
                let oldest = pending.iter().find(|(_, tables, _)| tables.contains(&table));
                let found = backlog.pending(TableId(table)).map(|it| it.position.0);
                assert_eq!(found, oldest.map(|(commit, ..)| *commit), "seed {seed}");
            }
            if !running.is_empty() && step < 100 && rng.random_bool(0.1) {
                backlog.put_back(running.swap_remove(0).0, Instant::now());
            }
            if !running.is_empty() && (step >= 100 || rng.random_bool(0.2)) {
                let (id, _) = running.swap_remove(rng.random_range(0..running.len()));
                let ends = BTreeMap::from_iter(backlog.finish(id));
                let is_applied =
                    |commit: u64, table| ends.get(&TableId(table)) > Some(&Lsn(commit));
                let applied =
                    pending.extract_if(.., |(commit, tables, _)| is_applied(*commit, tables[0]));
                for (commit, tables, after) in Vec::from_iter(applied) {
                    assert!(tables.iter().all(|table| is_applied(commit, *table)), "seed {seed}");
                    let mut earlier = pending.iter().filter(|(other, ..)| *other < commit);
                    let matters = |table: &i32| tables.contains(table) || after.contains(table);
                    assert!(!earlier.any(|(_, of, _)| of.iter().any(matters)), "seed {seed}");
                }
            }
        }
        assert_eq!(pending, [], "seed {seed}");
    }
}

#[test]
fn discarding_a_table_frees_those_that_waited_with_it() {
    let backlog = &mut Backlog::new(Spool::new(std::env::temp_dir(), 1 << 20));
    push(backlog, 10, &[1]);
    let (blocked, _) = start(backlog).unwrap();
    push(backlog, 20, &[1, 2]);
    backlog.discard(TableId(1));
    assert!(backlog.is_winding_down());
    assert_eq!(start(backlog).unwrap().1, [2]);
    backlog.put_back(blocked, Instant::now());
    assert_eq!((start(backlog), backlog.pending(TableId(1))), (None, None));
}
