//! Decides whether an object that the target has already is ours to change.

use super::maker::definition;
use super::obstacles::Scene;
use super::progress::Progress;
use super::{policies, roles};
use crate::pg::as_typed;
use crate::sync::inventory::{Object, Power};
use crate::sync::model::{ObjectKind, Result, Standing};

pub enum Claim {
    /// We make it, and give it its rights.
    Ours,
    /// It is a type that tables keep in step. We only give it its rights.
    Shared,
    /// We leave it as it is, and so it stands.
    Theirs(Standing),
}

pub async fn claim(
    scene: &Scene<'_>,
    progress: &mut Progress<'_>,
    wanted: &Object,
    actual: Option<&Object>,
) -> Result<Claim> {
    if scene.tables.keep(wanted) {
        return Ok(of_tables_type(scene, progress, wanted, actual));
    }
    if scene.is_same_cluster && matches!(wanted.kind(), ObjectKind::Role | ObjectKind::Membership) {
        return Ok(Claim::Theirs(Standing::Active));
    }
    let Some(actual) = actual else { return Ok(Claim::Ours) };
    let (kind, may_replace) = (wanted.kind(), scene.may_replace_own);
    if kind == ObjectKind::Table {
        return of_policies(scene, progress, wanted, actual).await;
    } else if progress.ledger.records.contains_key(&wanted.key) {
        return Ok(Claim::Ours);
    }
    let is_ours = match kind {
        ObjectKind::Database | ObjectKind::Schema => true,
        ObjectKind::Membership => wanted.stamp == actual.stamp || may_replace,
        ObjectKind::Setting => roles::value(wanted) == roles::value(actual) || may_replace,
        ObjectKind::Role => may_replace && scene.power(&actual.key.name.name) == Power::Ordinary,
        _ => actual.facts.is_marked || may_replace,
    };
    if is_ours {
        let record = progress.ledger.adopt(wanted, Some(actual));
        // Making these again could need a privilege that we lack, or drop what depends on them.
        let is_same = match kind {
            ObjectKind::Membership | ObjectKind::Setting => wanted.stamp == actual.stamp,
            ObjectKind::Type => {
                actual.facts.is_marked && wanted.facts.members == actual.facts.members
            }
            _ => false,
        };
        if is_same {
            record.source = wanted.digest();
        }
        // What clears the way for it has to know that it is ours.
        progress.ledger.save(progress.maker.ddl.session).await?;
        return Ok(Claim::Ours);
    }
    let is_alike = match kind {
        ObjectKind::Role => {
            return Ok(Claim::Theirs(scene.unfit_role(wanted, actual).unwrap_or(Standing::Active)));
        }
        ObjectKind::Extension => wanted.facts.members == actual.facts.members,
        ObjectKind::Membership | ObjectKind::Setting | ObjectKind::MaterializedView => false,
        _ => is_alike(scene, progress, wanted, actual).await?,
    };
    Ok(Claim::Theirs(if is_alike { Standing::Active } else { in_the_way(&kind.to_string()) }))
}

/// Whether a user's own object gives every role the answers of the source's.
async fn is_alike(
    scene: &Scene<'_>,
    progress: &mut Progress<'_>,
    wanted: &Object,
    actual: &Object,
) -> Result<bool> {
    let (clerk, kind) = (scene.clerk(), wanted.kind());
    let wants = clerk.wanted(wanted, actual);
    let has = clerk.actual(&wanted.key, actual, &wants, &progress.ledger);
    let owner_counts = kind.is_relation() || kind.is_routine();
    if has.grants != wants.grants || owner_counts && has.owner != wants.owner {
        return Ok(false);
    }
    let part = if kind == ObjectKind::Configuration { "mappings".into() } else { kind.to_string() };
    let (source, target) = (progress.maker.source, progress.maker.ddl.session);
    let theirs = progress.maker.attempt(definition(target, actual, &part)).await?;
    Ok(definition(source, wanted, &part).await? == theirs)
}

/// A user's policy under the name of one of the source's becomes ours if the two are alike.
async fn of_policies(
    scene: &Scene<'_>,
    progress: &mut Progress<'_>,
    wanted: &Object,
    actual: &Object,
) -> Result<Claim> {
    let ours = progress.ledger.records.get(&wanted.key).map(|record| record.policies.clone());
    let mut namesakes = &wanted.facts.policies & &actual.facts.policies;
    namesakes.retain(|name| !ours.as_ref().is_some_and(|ours| ours.contains(name)));
    if namesakes.is_empty() {
        return Ok(Claim::Ours);
    }
    if !scene.may_replace_own {
        let (source, target) = (progress.maker.source, progress.maker.ddl.session);
        let theirs = progress.maker.attempt(policies::read(target, actual.oid())).await?;
        let wanted = policies::read(source, wanted.oid()).await?;
        if let Some(other) =
            theirs.iter().find(|it| namesakes.contains(&it.name) && !wanted.contains(it))
        {
            return Ok(Claim::Theirs(in_the_way(&format!("policy {}", as_typed(&other.name)))));
        }
    }
    progress.ledger.adopt(wanted, Some(actual)).policies.extend(namesakes);
    Ok(Claim::Ours)
}

fn of_tables_type(
    scene: &Scene<'_>,
    progress: &mut Progress<'_>,
    wanted: &Object,
    actual: Option<&Object>,
) -> Claim {
    // An enum cannot lose labels, so the target's may have more.
    let members = &wanted.facts.members;
    let fits = |actual: &&Object| {
        actual.facts.members.iter().filter(|it| members.contains(it)).eq(members)
    };
    match actual.filter(fits).filter(|_| !scene.tables.have_yet_to_relax(wanted)) {
        Some(actual) if actual.facts.is_marked => {
            let record = progress.ledger.adopt(wanted, Some(actual));
            (record.source_oid, record.source, record.target) =
                (wanted.oid(), wanted.digest(), actual.digest());
            Claim::Shared
        }
        Some(_) => Claim::Theirs(Standing::Active),
        None if scene.tables.are_moving
            || !progress
                .past
                .standings
                .get(&wanted.key)
                .is_some_and(|it| *it != Standing::Active) =>
        {
            Claim::Theirs(Standing::Waiting("a table that uses it has yet to be altered".into()))
        }
        None => Claim::Theirs(Standing::failed(
            "it has changed on the source, and no table that uses it has followed",
            "Enable or reload the tables that use it.",
        )),
    }
}

fn in_the_way(what: &str) -> Standing {
    Standing::failed(
        format!("the target has a {what} of its own, which differs from the source's"),
        "Drop or rename the target's, or set sync.replace_own_objects = true.",
    )
}
