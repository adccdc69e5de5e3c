//! Seeded runs of changes, whose net effect has to lead to the table that they lead to one by one.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

/// A key and a value.
type Pair = [u8; 2];

fn layout() -> Layout {
    Layout {
        width: 2,
        padding: 0,
        carried: vec![0, 1],
        key: vec![0],
        operands: Vec::new(),
        has_key: true,
        has_whole_rows: true,
    }
}

fn row(pair: &Option<Pair>) -> Vec<Cell<'_>> {
    pair.iter().flatten().map(|byte| Cell::Text(std::slice::from_ref(byte))).collect()
}

/// An unchanged value is `None`.
fn values(encoded: &[u8]) -> Vec<Option<u8>> {
    let byte = |cell| if let Cell::Text(text) = cell { Some(text[0]) } else { None };
    cells(encoded).map(|cell| byte(cell.unwrap())).collect()
}

fn op(old: Option<Pair>, new: Option<Pair>) -> Option<RowOp> {
    match (old, new) {
        (None, new) => new.map(|_| RowOp::Insert),
        (_, None) => Some(RowOp::Delete),
        _ => Some(RowOp::Update),
    }
}

#[test]
fn rows_are_traced_through_new_keys_and_values_that_are_not_sent() {
    for seed in 0..1000 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut target = BTreeMap::from_iter((0..4).map(|key| (key, rng.random::<u8>())));
        let (mut source, mut merge) = (target.clone(), Merge::default());
        for _ in 0..rng.random_range(1..40) {
            let key = rng.random_range(0..8);
            let old = source.remove(&key).map(|value| [key, value]);
            let key =
                Some(rng.random_range(0..8)).filter(|it| !source.contains_key(it)).unwrap_or(key);
            let kept = old.filter(|_| rng.random_bool(0.5)).map(|[_, value]| value);
            let new = rng.random_bool(0.8).then(|| [key, kept.unwrap_or(rng.random())]);
            source.extend(new.map(|[key, value]| (key, value)));
            let Some(op) = op(old, new) else { continue };
            // The source sends an old key only if it has changed, and no old value.
            let mut tuples = Tuples { old: row(&old), new: row(&new) };
            tuples.old.iter_mut().skip(1).for_each(|cell| *cell = Cell::Null);
            if tuples.old.first() == tuples.new.first() {
                tuples.old.clear();
            }
            tuples
                .new
                .iter_mut()
                .skip(1)
                .for_each(|it| *it = kept.map_or(*it, |_| Cell::Unchanged));
            merge.add(&layout(), true, op, tuples, 0).unwrap();
        }
        let net = merge.finish();
        let mut take = |key: &Cells| target.remove(&values(key)[0].unwrap()).expect("a row");
        net.deletes.iter().for_each(|(key, _)| _ = take(key));
        let updated = Vec::from_iter(net.updates.iter().map(|(key, new)| (new, Some(take(key)))));
        for (new, before) in updated.into_iter().chain(net.inserts.iter().map(|new| (new, None))) {
            let (key, value) = (values(new)[0].unwrap(), values(new)[1].or(before).unwrap());
            assert_eq!(target.insert(key, value), None, "seed {seed}");
        }
        assert_eq!(target, source, "seed {seed}");
    }
}

#[test]
fn without_a_strict_key_equal_rows_are_counted() {
    for seed in 0..1000 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let pair = |rng: &mut StdRng| [rng.random_range(0..2), rng.random_range(0..2)];
        let mut target = Vec::from_iter((0..6).map(|_| pair(rng)));
        let (mut source, mut merge) = (target.clone(), Merge::default());
        for _ in 0..rng.random_range(1..40) {
            let at = rng.random_range(0..source.len() + 2);
            let old = (at < source.len()).then(|| source.swap_remove(at));
            let new = rng.random_bool(0.7).then(|| pair(rng));
            source.extend(new);
            let Some(op) = op(old, new) else { continue };
            merge.add(&layout(), false, op, Tuples { old: row(&old), new: row(&new) }, 0).unwrap();
        }
        let net = merge.finish();
        let pair = |cells: &Cells| [0, 1].map(|at| values(cells)[at].unwrap());
        for gone in net.deletes.iter().flat_map(|(row, count)| (0..*count).map(|_| pair(row))) {
            target.swap_remove(target.iter().position(|row| *row == gone).expect("a row"));
        }
        target.extend(net.inserts.iter().map(pair));
        [&mut source, &mut target].into_iter().for_each(|rows| rows.sort_unstable());
        assert_eq!((target, net.updates.len()), (source, 0), "seed {seed}");
    }
}
