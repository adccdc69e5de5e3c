//! One comparison of the two catalogs, and all that follows from it, in one transaction on the target.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::done::Done;
use super::ledger::Ledger;
use super::maker::Maker;
use super::obstacles::{Scene, Stage};
use super::progress::{Past, Progress};
use super::round::Round;
use super::tables::Tables;
use super::wanted::Wanted;
use super::{leftovers, new_grants, purity};
use crate::pg::Session;
use crate::sync::inventory::Catalog;
use crate::sync::model::{ObjectKey, ObjectKind, Result, SyncError};
use crate::sync::shared::{Passing, Shared};
use crate::sync::tables::Redefinition;
use crate::sync::target::Ddl;

/// Making, giving rights and checking take three rounds, and each layer of setbacks one more.
const MAX_ROUNDS: usize = 32;

/// A lane plans for rows, not for catalogs. A body may name what is made after it.
const SETTINGS: &str = "SET LOCAL check_function_bodies = off; SET LOCAL enable_seqscan = on;
    SET LOCAL enable_hashjoin = on; SET LOCAL enable_mergejoin = on; SET LOCAL plan_cache_mode = force_generic_plan";

/// What comes once, before the rounds.
enum Step {
    Disarm,
    Rename,
}

/// Runs in the open transaction of `ddl`, which may have changed the tables `at_hand`.
pub async fn run(
    shared: &Shared,
    source: &Session,
    ddl: Ddl<'_>,
    (at_hand, passing): (&[Redefinition], &mut Passing),
) -> Result<Done> {
    let (pair, target) = (&shared.pair, ddl.session);
    let Passing { source_lister, target_lister, newcomers, table_rights, .. } = passing;
    // The tables first: one that the listing lacks is then dropped, and not just new.
    let (mut tables, past) = shared.tables.read(|view| {
        let standings =
            view.objects.last.statuses.iter().map(|(key, it)| (key.clone(), it.standing.clone()));
        (
            Tables::read(view, at_hand),
            Past { standings: standings.collect(), fills: view.objects.fills.clone() },
        )
    });
    target.batch_execute(SETTINGS).await?;
    let (listed, mut present, mut ledger) = tokio::try_join!(
        source_lister.snapshot(source),
        target_lister.read(target),
        Ledger::read(target)
    )?;
    fail::fail_point!("objects-after-listing");
    tables.expect(&listed, pair, newcomers);
    let lagging =
        new_grants::find_lagging(shared, (source, &listed), &tables, table_rights).await?;
    let names = source_names(&listed, &tables);
    locate(&mut present, &names, &mut ledger)?;
    let wanted = Wanted::select(listed, (pair, &tables), (target, &present, &ledger)).await?;
    ledger.save(target).await?;
    let maker =
        Maker { source, ddl: Ddl { attempts: Some(1), way: None, ..ddl }, has_acted: false };
    let mut progress = Progress::new(maker, ledger, past);
    let stage = Stage {
        pair,
        wanted: &wanted,
        tables: &tables,
        lagging: &lagging,
        may_replace_own: shared.settings.replace_own_objects,
        is_same_cluster: is_same_cluster(source, target, (&wanted.source, &present)).await?,
    };
    let (mut scene, mut standings, mut has_changed) =
        (Scene::new(stage, present), BTreeMap::new(), false);
    note_local_grants(&scene, &mut progress.ledger);
    let mut steps = [Step::Disarm, Step::Rename].into_iter();
    for _ in 0..MAX_ROUNDS {
        match steps.next() {
            Some(Step::Disarm) => disarm_impure(&scene, &mut progress).await?,
            Some(Step::Rename) => leftovers::rename(&scene, &mut progress).await?,
            None => {
                let left = leftovers::drop(&scene, &mut progress, &standings).await?;
                if !progress.maker.has_acted {
                    let now = Round { scene: &scene, progress: &mut progress }.run().await?;
                    // Otherwise, what was left for its dependents' sake may be able to go now.
                    let is_settled =
                        std::mem::replace(&mut standings, now) == standings || left.is_empty();
                    if is_settled && !progress.maker.has_acted {
                        progress.ledger.save(target).await?;
                        progress.maker.sweep().await?;
                        standings.extend(left);
                        return Ok(Done::of(&scene, &progress, &standings, has_changed));
                    }
                }
            }
        }
        if std::mem::take(&mut progress.maker.has_acted) {
            has_changed = true;
            let mut present = target_lister.read(target).await?;
            locate(&mut present, &names, &mut progress.ledger)?;
            progress.ledger.save(target).await?;
            scene = Scene::new(stage, present);
        }
    }
    Err(SyncError::later("the target's objects keep changing"))
}

/// Whether the two databases have their roles in common. A physical copy has the same system identifier.
async fn is_same_cluster(
    source: &Session,
    target: &Session,
    catalogs: (&Catalog, &Catalog),
) -> Result<bool> {
    if catalogs.0.login.system != catalogs.1.login.system {
        return Ok(false);
    }
    let started = "SELECT pg_postmaster_start_time()::text";
    let (one, other) =
        tokio::try_join!(source.query_one(started, &[]), target.query_one(started, &[]))?;
    Ok(one.get::<_, &str>(0) == other.get::<_, &str>(0))
}

/// The source's names of the synchronized tables, by their OIDs on the target. One that the source has
/// dropped gets a name that no other has.
fn source_names(source: &Catalog, tables: &Tables) -> HashMap<u32, ObjectKey> {
    let alive = HashMap::from_iter(source.of_kind(ObjectKind::Table).map(|it| (it.oid(), &it.key)));
    let mirrors = tables.by_source.iter().filter(|(_, table)| table.definition.has_mirror());
    let named = mirrors.map(|(oid, table)| {
        let dropped = || ObjectKey::global(ObjectKind::Table, &table.id.0.to_string());
        (table.target_oid, alive.get(oid).map_or_else(dropped, |key| (*key).clone()))
    });
    named.collect()
}

/// Files the target's tables under the source's `names`, leaves out its other tables, and finds our records' objects.
fn locate(
    present: &mut Catalog,
    names: &HashMap<u32, ObjectKey>,
    ledger: &mut Ledger,
) -> Result<()> {
    let all = std::mem::take(&mut present.objects).into_iter();
    let filed = all.filter_map(|(key, object)| match key.kind {
        ObjectKind::Table => Some((names.get(&object.oid())?.clone(), object)),
        _ => Some((key, object)),
    });
    present.objects = filed.collect();
    ledger.locate(present)
}

/// A user may have made some since the last pass.
fn note_local_grants(scene: &Scene<'_>, ledger: &mut Ledger) {
    for (key, actual) in &scene.present.objects {
        let grants = scene.clerk().local_grants(actual, ledger);
        ledger.initial.entry(key.clone()).and_modify(|record| record.local_grants = grants);
    }
}

/// Comes first: once what they call has been replaced, they could run anything as our role.
async fn disarm_impure(scene: &Scene<'_>, progress: &mut Progress<'_>) -> Result<()> {
    let impure = BTreeSet::from_iter(scene.wanted.impure.keys().map(|(_, key)| key));
    for actual in scene.present.of_kind(ObjectKind::Function).filter(|it| it.is_immutable()) {
        let is_unfit = impure.contains(&actual.key)
            || purity::is_bound(actual) && scene.wanted.is_unfit_for_tables(&actual.key);
        if is_unfit && progress.ledger.records.contains_key(&actual.key) {
            progress.ledger.note_unfit(&actual.key);
            progress.taken_up.insert(actual.key.clone());
            progress.maker.disarm(actual, &scene.present).await?;
        }
    }
    Ok(())
}
