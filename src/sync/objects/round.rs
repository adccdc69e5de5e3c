//! Takes each followed object one step toward the source's: makes it, or gives it its rights.
//!
//! A round works from one listing of the target, which its own statements outdate. So rounds are
//! repeated until one has found nothing to do, and only that one's standings count.

use std::collections::{BTreeMap, BTreeSet};

use tokio_postgres::error::SqlState;

use super::obstacles::Scene;
use super::ownership::{self, Claim};
use super::progress::Progress;
use super::{outdated_indexes, policies, purity, roles, setbacks};
use crate::pg::Lsn;
use crate::sync::inventory::{Object, Rights};
use crate::sync::model::{ObjectKey, ObjectKind, Result, Standing, SyncError};

pub struct Round<'a, 'p> {
    pub scene: &'a Scene<'a>,
    pub progress: &'a mut Progress<'p>,
}

impl Round<'_, '_> {
    pub async fn run(&mut self) -> Result<BTreeMap<ObjectKey, Standing>> {
        let (scene, mut standings) = (self.scene, BTreeMap::new());
        for wanted in scene.wanted.in_order() {
            let actual = scene.present.objects.get(&wanted.key);
            let known = self.progress.verdicts.get(&wanted.key).cloned();
            let standing = match known.or_else(|| scene.obstacle(wanted, &standings)) {
                Some(standing) => standing,
                None => match self.advance(wanted, actual).await {
                    Ok(standing) => standing,
                    Err(error) => {
                        setbacks::judge(scene, self.progress, (wanted, actual), error).await?
                    }
                },
            };
            if let Some(actual) = actual {
                setbacks::fail_closed(scene, self.progress, (wanted, actual), &standing).await?;
            }
            standings.insert(wanted.key.clone(), standing);
        }
        Ok(standings)
    }

    async fn advance(&mut self, wanted: &Object, actual: Option<&Object>) -> Result<Standing> {
        let (scene, key) = (self.scene, &wanted.key);
        let claim = ownership::claim(scene, self.progress, wanted, actual).await?;
        let is_current = match claim {
            Claim::Ours => self.progress.ledger.is_current(wanted, actual),
            Claim::Shared => true,
            Claim::Theirs(standing) => {
                self.progress.verdicts.insert(key.clone(), standing.clone());
                return Ok(standing);
            }
        };
        let Some(actual) = actual.filter(|_| is_current) else {
            return match self.delay(wanted) {
                Some(delay) => Ok(delay),
                None => self.make(wanted, actual).await,
            };
        };
        if key.kind == ObjectKind::Role
            && let Some(unfit) = scene.unfit_role(wanted, actual)
        {
            return Ok(unfit);
        }
        if self.progress.made.contains(key) && !means_the_same(wanted, actual) {
            return Err(SyncError::refused(
                SqlState::AMBIGUOUS_FUNCTION,
                "on the target, it would call other functions or operators than on the source",
                "Look for a namesake that only the target has, or for a cast that is in Error.",
            ));
        }
        if key.kind == ObjectKind::Type && self.progress.unchecked.remove(key) {
            self.progress.maker.add_checks(wanted).await?;
            self.progress.ledger.note_made(wanted, false);
        }
        let standing = self.entitle(wanted, actual).await?;
        self.keep_local_grants(&wanted.key, actual).await?;
        let is_filled = actual.facts.copied_contents.as_ref() == Some(&wanted.facts.contents)
            && actual.facts.is_populated == wanted.facts.is_populated;
        if key.kind == ObjectKind::MaterializedView && standing == Standing::Active && !is_filled {
            let filled = self.progress.past.fills.get(key).filter(|_| actual.facts.is_populated);
            return Ok(Standing::Filling(filled.map_or(Lsn::ZERO, |fill| fill.position)));
        }
        Ok(standing)
    }

    async fn make(&mut self, wanted: &Object, actual: Option<&Object>) -> Result<Standing> {
        let (all, present, key) = (self.scene.wanted, &self.scene.present, &wanted.key);
        let Progress { maker, ledger, taken_up, .. } = &mut *self.progress;
        let mut policies = BTreeSet::new();
        match (key.kind, actual) {
            (ObjectKind::Role | ObjectKind::Membership | ObjectKind::Setting, _) => {
                match roles::creation(wanted, present) {
                    Ok(statement) => maker.run(&[statement], None).await?,
                    Err(standing) => return Ok(standing),
                }
            }
            (ObjectKind::Table, Some(actual)) => {
                let table = self.scene.tables.mirror_of(wanted);
                // Its load has a lock that these statements would wait for.
                if table.is_some_and(|table| table.is_loading() && !table.is_at_hand) {
                    return Ok(Standing::Waiting("it is loading".into()));
                }
                let wanted_policies = policies::read(maker.source, wanted.oid()).await?;
                policies.extend(
                    wanted_policies.iter().filter(|it| it.is_whole).map(|it| it.name.clone()),
                );
                if policies != wanted.facts.policies {
                    return Err(SyncError::later("its policies were changed as they were read"));
                }
                let ours = &ledger.adopt(wanted, Some(actual)).policies;
                let statements = policies::replacing(
                    (wanted, &wanted_policies),
                    (actual, ours),
                    all.database_owner(),
                );
                maker.run_as_for(wanted, &statements, None).await?;
            }
            (_, Some(actual)) if purity::is_bound(actual) && all.is_unfit_for_tables(key) => {
                return Err(SyncError::refused(
                    SqlState::DEPENDENT_OBJECTS_STILL_EXIST,
                    "a table on the target uses it, and it no longer computes from its arguments alone",
                    "On the source, make it IMMUTABLE and have it do so; or drop the column or index that uses it.",
                ));
            }
            _ => {
                if let Some(actual) = actual
                    && outdated_indexes::drop(maker, present, (wanted, actual)).await?
                {
                    taken_up.insert(key.clone());
                }
                maker.make(wanted, actual, all.adjustments.get(key)).await?
            }
        }
        ledger.note_made(wanted, all.is_trusted(wanted)).policies = policies;
        self.progress.note_made(key);
        Ok(Standing::Active)
    }

    /// Gives it its owner, grants and comments.
    async fn entitle(&mut self, wanted: &Object, actual: &Object) -> Result<Standing> {
        let (clerk, key) = (self.scene.clerk(), &wanted.key);
        let (mut wants, mut standing) = (clerk.wanted(wanted, actual), Standing::Active);
        let has = clerk.actual(key, actual, &wants, &self.progress.ledger);
        if has == wants {
            return Ok(standing);
        } else if let Some(delay) = self.delay(wanted) {
            return Ok(delay);
        }
        // What the source takes away goes at once.
        let table = self.scene.tables.mirror_of(wanted).filter(|_| key.kind == ObjectKind::Table);
        let is_widened = has.owner != wants.owner || !wants.grants.is_subset(&has.grants);
        let lagging =
            table.map(|it| it.id).filter(|id| is_widened && self.scene.lagging.contains(id));
        if lagging.is_some() {
            let grants = wants.grants.intersection(&has.grants).cloned().collect();
            wants = Rights { grants, ..has.clone() };
            standing = Standing::Waiting("its earlier changes are being applied".into());
        }
        let statements = clerk.changes(actual, &has, &wants);
        if !statements.is_empty() && !self.progress.entitled.insert(key.clone()) {
            return Err(SyncError::refused(
                SqlState::INSUFFICIENT_PRIVILEGE,
                "its grants on the target could not be made the source's",
                "On the target, make our role its owner, and revoke what other roles have granted on it.",
            ));
        }
        self.progress.maker.run(&statements, None).await?;
        self.progress.catching_up.extend(lagging);
        self.progress.taken_up.extend(statements.first().map(|_| key.clone()));
        self.progress.ledger.adopt(wanted, Some(actual)).commented =
            wants.comments.into_keys().collect();
        Ok(standing)
    }

    /// Remembers the grants to the target's own roles, and gives them back to an object that is made anew.
    async fn keep_local_grants(&mut self, key: &ObjectKey, actual: &Object) -> Result<()> {
        let (clerk, Progress { maker, ledger, made, .. }) =
            (self.scene.clerk(), &mut *self.progress);
        if made.contains(key)
            && let Some(old) =
                ledger.initial.remove(key).filter(|old| old.address != actual.address)
        {
            maker.run(&clerk.regranting(actual, &old.local_grants), None).await?;
        }
        let grants = clerk.local_grants(actual, ledger);
        ledger.records.entry(key.clone()).and_modify(|record| record.local_grants = grants);
        Ok(())
    }

    /// Why nothing is done for it in this pass.
    fn delay(&mut self, wanted: &Object) -> Option<Standing> {
        // What was in order a moment ago has been dropped in this transaction, and has to come back in it.
        let is_owed = self.progress.past.standings.get(&wanted.key) == Some(&Standing::Active)
            && !self.scene.present.objects.contains_key(&wanted.key);
        self.scene
            .unreadiness(wanted)
            .or_else(|| (!is_owed).then(|| self.progress.overload(&wanted.key))?)
    }
}

/// Whether the names in its definition have found the same functions and operators on both servers.
fn means_the_same(wanted: &Object, actual: &Object) -> bool {
    let called = |object: &Object| {
        let is_called =
            |key: &&ObjectKey| key.kind.is_routine() || key.kind == ObjectKind::Operator;
        BTreeSet::from_iter(object.needs.iter().filter(is_called).cloned())
    };
    match wanted.kind() {
        // A user may have further policies.
        ObjectKind::Table => {
            wanted.bindings.is_subset(&actual.bindings) && called(wanted).is_subset(&called(actual))
        }
        ObjectKind::View | ObjectKind::Function | ObjectKind::Procedure => {
            wanted.bindings == actual.bindings && called(wanted) == called(actual)
        }
        _ => true,
    }
}
