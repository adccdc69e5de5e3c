//! Sums a pass up for the engine's state. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::obstacles::Scene;
use super::progress::Progress;
use crate::freshness::TableId;
use crate::pg::{Lsn, TableName};
use crate::sync::model::{Life, ObjectKey, ObjectKind, ObjectStatus, Standing};
use crate::sync::tables::Outcome;

type Standings = BTreeMap<ObjectKey, Standing>;

/// What a pass has done, and has yet to commit.
pub struct Done {
    pub outcome: Outcome,
    pub has_changed: bool,
    /// Whether it has made or dropped something that an index may need.
    pub serves_indexes: bool,
    /// Whether the next pass has more to do at once.
    pub is_unfinished: bool,
}

impl Done {
    pub fn of(
        scene: &Scene<'_>,
        progress: &Progress<'_>,
        standings: &Standings,
        has_changed: bool,
    ) -> Self {
        // A table that takes a dropped one's name stands for that name.
        let all = dropped_tables(scene).chain(statuses(scene, progress, standings));
        let filling = standings.iter().filter(|(_, it)| matches!(it, Standing::Filling(_)));
        let outcome = Outcome {
            statuses: all.map(|status| (status.key.clone(), status)).collect(),
            held: held(scene, progress, standings),
            to_fill: filling
                .map(|(key, _)| (key.clone(), scene.wanted.objects[key].facts.contents.clone()))
                .collect(),
            distrusted: distrusted(scene),
        };
        let is_first_setback = |(key, standing): (&ObjectKey, &Standing)| {
            standing.is_waiting() && progress.past.standings.get(key) != Some(standing)
        };
        let is_code = |key: &ObjectKey| key.kind > ObjectKind::Schema && !key.kind.is_relation();
        Self {
            outcome,
            has_changed,
            serves_indexes: progress.taken_up.iter().any(is_code),
            is_unfinished: progress.is_over_budget
                || progress.verdicts.iter().any(is_first_setback),
        }
    }
}

fn statuses(
    scene: &Scene<'_>,
    progress: &Progress<'_>,
    standings: &Standings,
) -> Vec<ObjectStatus> {
    let mut all = Vec::new();
    for (key, standing) in standings {
        let table = scene.wanted.objects.get(key).filter(|_| key.kind == ObjectKind::Table);
        let mirror = table.and_then(|table| scene.tables.mirror_of(table));
        let fill = progress.past.fills.get(key).filter(|fill| fill.has_failed_twice);
        let status = ObjectStatus {
            key: key.clone(),
            target: mirror.map_or(&key.name, |it| &it.definition.target).clone(),
            is_absent: table.is_none() && !scene.present.objects.contains_key(key),
            standing: match (standing, fill.and_then(|fill| fill.failure.as_ref())) {
                (Standing::Filling(_), Some(cause)) => Standing::failed(
                    format!("its rows could not be copied: {cause}"),
                    "Remove the cause. Our role on the source needs SELECT on it.",
                ),
                _ => standing.clone(),
            },
        };
        all.extend(table.iter().flat_map(|table| &table.facts.policies).map(|name| ObjectStatus {
            key: ObjectKey { kind: ObjectKind::Policy, detail: name.clone(), ..key.clone() },
            ..status.clone()
        }));
        all.push(status);
    }
    all
}

/// A read of a table that the source has dropped waits until it fails as it does there.
fn dropped_tables(scene: &Scene<'_>) -> impl Iterator<Item = ObjectStatus> {
    let alive =
        BTreeSet::from_iter(scene.wanted.source.of_kind(ObjectKind::Table).map(|it| it.oid()));
    let gone = scene
        .tables
        .by_source
        .iter()
        .filter(move |(oid, _)| !alive.contains(oid))
        .map(|(_, it)| it);
    let key = |name: &TableName| ObjectKey {
        kind: ObjectKind::Table,
        name: name.clone(),
        detail: String::new(),
    };
    gone.filter(|it| it.is_enabled() || matches!(it.life, Life::Dropped(_)) && !it.is_staying).map(
        move |table| ObjectStatus {
            key: key(&table.definition.shape.name),
            target: table.definition.target.clone(),
            is_absent: false,
            standing: Standing::Waiting("it is about to be dropped".into()),
        },
    )
}

/// A table whose new access rules wait goes on only through the DDL that they may be waiting for. One
/// that has no record is closed, and need not stop. Nor need one that only lacks grants.
fn held(
    scene: &Scene<'_>,
    progress: &Progress<'_>,
    standings: &Standings,
) -> BTreeMap<TableId, Lsn> {
    let waits = |key: &ObjectKey| {
        standings.get(key).is_some_and(Standing::is_waiting)
            && progress.ledger.records.contains_key(key)
    };
    let waiting = scene.wanted.source.of_kind(ObjectKind::Table).filter(|table| waits(&table.key));
    let limit = Lsn(scene.tables.latest_ddl.0 + 1);
    let waiting = waiting.filter_map(|table| Some((scene.tables.mirror_of(table)?.id, limit)));
    let waiting = waiting.filter(|(id, _)| !progress.catching_up.contains(id));
    waiting.chain(progress.locked.iter().map(|id| (*id, Lsn::ZERO))).collect()
}

fn distrusted(scene: &Scene<'_>) -> BTreeMap<ObjectKey, String> {
    let functions = scene.wanted.source.of_kind(ObjectKind::Function);
    let used = functions
        .filter(|it| it.is_immutable() && it.facts.code.iter().any(|code| code.serves_tables));
    used.filter_map(|it| Some((it.key.clone(), scene.wanted.impurity(&it.key)?.clone()))).collect()
}
