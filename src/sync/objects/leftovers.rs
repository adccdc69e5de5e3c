//! What we have made, and the source has renamed or dropped since.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::obstacles::Scene;
use super::progress::{BUDGET, Progress};
use super::roles;
use crate::pg::{Diagnostic, quote_ident};
use crate::sync::inventory::Object;
use crate::sync::model::{ObjectKey, ObjectKind, Result, Standing};
use crate::sync::target::provide_schema;

/// Whether anything depends on an object, or on an extension's members. Even a DROP that fails for
/// that would first lock those dependents.
const IS_IN_USE: &str = "WITH RECURSIVE part (classid, objid) AS (
        SELECT $1::oid, $2::oid UNION SELECT d.classid, d.objid FROM part JOIN pg_depend d
        ON (refclassid, refobjid) = (part.classid, part.objid) WHERE deptype IN ('e', 'i', 'a'))
    SELECT EXISTS (SELECT FROM part JOIN pg_depend d ON (refclassid, refobjid) = (part.classid, part.objid)
        WHERE deptype = 'n' AND (d.classid, d.objid) NOT IN (TABLE part))";

/// Each of our objects, with the source's that it was made of if that has another key now.
fn successors<'a>(
    scene: &'a Scene<'_>,
    progress: &Progress<'_>,
) -> BTreeMap<&'a ObjectKey, (&'a Object, &'a Object)> {
    let by_oid =
        HashMap::from_iter(scene.wanted.objects.values().map(|it| ((it.kind(), it.oid()), it)));
    let pairs =
        progress.ledger.records.values().filter(|record| record.source_oid != 0).filter_map(
            |record| {
                let (key, actual) = scene.present.objects.get_key_value(&record.key)?;
                let wanted = *by_oid.get(&(key.kind, record.source_oid))?;
                (wanted.key != *key).then_some((key, (actual, wanted)))
            },
        );
    pairs.collect()
}

/// Renames routines and views in place, so that what tables and users have built on them stays. What
/// cannot be renamed is dropped and made again.
pub async fn rename(scene: &Scene<'_>, progress: &mut Progress<'_>) -> Result<()> {
    let is_renamed = |(actual, wanted): &(&Object, &Object)| {
        let kind = actual.kind();
        (kind.is_routine() || kind.is_relation() && kind != ObjectKind::Table)
            && actual.key.name != wanted.key.name
    };
    let moves = successors(scene, progress).into_values().filter(is_renamed);
    let moves =
        Vec::from_iter(moves.map(|(actual, wanted)| (actual, &wanted.key.name)).take(BUDGET));
    let ddl = progress.maker.ddl;
    let schemas = async {
        for (_, name) in &moves {
            provide_schema(ddl, &name.schema).await?;
        }
        Ok(())
    };
    if moves.is_empty() {
        return Ok(());
    }
    let outcome = progress.maker.attempt(schemas).await;
    match outcome.and(progress.maker.rename(&moves).await) {
        Err(error) if error.needs_restart() => Err(error),
        _ => Ok(()),
    }
}

/// Drops them, the dependent kinds first, and returns how those stand that stay and that a read can name.
/// `standings` are those of the last round.
pub async fn drop(
    scene: &Scene<'_>,
    progress: &mut Progress<'_>,
    standings: &BTreeMap<ObjectKey, Standing>,
) -> Result<BTreeMap<ObjectKey, Standing>> {
    let mut left = excess_memberships(scene, progress);
    let is_over = |key: &&ObjectKey| !scene.wanted.objects.contains_key(key);
    let keys = Vec::from_iter(progress.ledger.records.keys().rev().filter(is_over).cloned());
    let successors = successors(scene, progress);
    for key in keys {
        let Some(actual) = scene.present.objects.get(&key) else { continue };
        if key.kind == ObjectKind::Table {
            continue;
        }
        // Those would have to go with it, and could not be made again yet.
        let dependents = scene
            .present
            .objects
            .iter()
            .filter(|(_, it)| it.needs.contains(&key))
            .map(|(key, _)| key);
        let mut others = dependents.chain(successors.get(&key).map(|(_, wanted)| &wanted.key));
        let is_awaited = others.any(|other| {
            scene.wanted.objects.contains_key(other)
                && standings.get(other).is_none_or(Standing::is_waiting)
        });
        let standing = match progress.verdicts.get(&key) {
            Some(standing) => Some(standing.clone()),
            None if is_awaited => Some(Standing::Waiting("it is about to be dropped".into())),
            None => drop_one(scene, progress, actual).await?,
        };
        let is_listed = key.kind.class().is_some() || key.kind == ObjectKind::Membership;
        left.extend(standing.filter(|_| is_listed).map(|standing| (key, standing)));
    }
    Ok(left)
}

/// Those that touch a role of ours become ours to revoke. Returns how the others stand.
fn excess_memberships(
    scene: &Scene<'_>,
    progress: &mut Progress<'_>,
) -> BTreeMap<ObjectKey, Standing> {
    let mut theirs = BTreeMap::new();
    let all = roles::excess(&scene.wanted.source, &scene.wanted.objects, &scene.present);
    for actual @ Object { key, .. } in all.into_iter().filter(|_| !scene.is_same_cluster) {
        let is_ours = |role: &str| {
            progress.ledger.records.contains_key(&ObjectKey::global(ObjectKind::Role, role))
        };
        if scene.may_replace_own || is_ours(&key.name.name) || is_ours(&key.detail) {
            progress.ledger.adopt(actual, Some(actual));
        } else if !progress.ledger.records.contains_key(key) {
            let remedy = format!("On the target, run: {}", roles::removal(key, &scene.present));
            theirs.insert(
                key.clone(),
                Standing::failed("only the target has it, so its member reads more there", remedy),
            );
        }
    }
    theirs
}

async fn drop_one(
    scene: &Scene<'_>,
    progress: &mut Progress<'_>,
    actual: &Object,
) -> Result<Option<Standing>> {
    let (key, (catalog, oid)) = (&actual.key, actual.address);
    let is_plain = key.kind.class().is_some() || key.kind <= ObjectKind::Setting;
    if !is_plain {
        let in_use = progress.maker.ddl.session.query_one(IS_IN_USE, &[&catalog, &oid]).await?;
        if in_use.get(0) || scene.tables.use_name_of(actual) {
            return Ok(None);
        }
    }
    if let Some(overload) = progress.overload(key) {
        return Ok(Some(overload));
    }
    let error = match progress.maker.remove(actual, &scene.present).await {
        Err(error) if error.needs_restart() => return Err(error),
        Err(error) => error,
        Ok(()) => {
            progress.taken_up.insert(key.clone());
            // A role's own setting for all databases shows through once ours is gone.
            if key.kind == ObjectKind::Setting || !progress.discarded.insert(key.clone()) {
                progress.ledger.records.remove(key);
            }
            return Ok(None);
        }
    };
    // It went with another that was dropped in this round, or it owns something until the next.
    if progress.maker.has_acted {
        return Ok(Some(Standing::Waiting("it is about to be dropped".into())));
    }
    if key.kind == ObjectKind::Role && actual.stamp.starts_with("LOGIN") {
        let lock_out = format!("ALTER ROLE {} NOLOGIN", quote_ident(&key.name.name));
        progress
            .maker
            .run(&[lock_out], None)
            .await
            .or_else(|it| if it.needs_restart() { Err(it) } else { Ok(()) })?;
    }
    let is_passing = error.is_passing() || scene.tables.are_moving;
    let cause = format!("it was dropped on the source, but {}", Diagnostic::from(error).message);
    Ok(Some(match is_passing {
        true => Standing::Waiting(cause),
        false => Standing::failed(cause, "Drop what depends on it on the target."),
    }))
}
