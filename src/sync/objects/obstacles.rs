//! What keeps the target from having an object, before any statement is tried. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use super::reach::Reach;
use super::rights::Clerk;
use super::tables::Tables;
use super::wanted::Wanted;
use super::{purity, roles};
use crate::freshness::{Fix, TableId};
use crate::sync::inventory::{Catalog, Object, Power};
use crate::sync::model::{Life, ObjectKey, ObjectKind, Pair, Standing, spare_name};
use crate::sync::target::citus;

const ON_THE_TARGET: &str =
    "Read it on the source, or leave the views that need it out with --exclude.";

/// What stays the same throughout a pass.
#[derive(Clone, Copy)]
pub struct Stage<'a> {
    pub pair: &'a Pair,
    pub wanted: &'a Wanted,
    pub tables: &'a Tables,
    /// The tables that lack commits from before their grants, and so let no more roles in.
    pub lagging: &'a BTreeSet<TableId>,
    pub may_replace_own: bool,
    /// Then a change to a role or a membership would be a change to the source's.
    pub is_same_cluster: bool,
}

/// All that is known at one listing of the target.
pub struct Scene<'a> {
    stage: Stage<'a>,
    /// The target's objects. Its only tables are the synchronized ones, under the source's names.
    pub present: Catalog,
    powers: BTreeMap<String, Power>,
}

impl<'a> Deref for Scene<'a> {
    type Target = Stage<'a>;

    fn deref(&self) -> &Stage<'a> {
        &self.stage
    }
}

impl<'a> Scene<'a> {
    pub fn new(stage: Stage<'a>, present: Catalog) -> Self {
        Self { stage, powers: roles::powers(&present), present }
    }

    pub fn clerk(&self) -> Clerk<'_> {
        Clerk { wanted: self.wanted, present: &self.present }
    }

    /// `standings` has those of the objects that come before it.
    pub fn obstacle(
        &self,
        object: &'a Object,
        standings: &BTreeMap<ObjectKey, Standing>,
    ) -> Option<Standing> {
        let owner = self.clerk().owner(object).filter(|owner| *owner != self.present.login.role);
        let owns = |need: &ObjectKey| {
            need.kind == ObjectKind::Role && owner.as_ref() == Some(&need.name.name)
        };
        // A role that differs from the source's can still be named. It only gets nothing to own.
        let counts = |need: &&ObjectKey| {
            let is_named = object.needs.contains(need) && !self.present.objects.contains_key(need);
            need.kind != ObjectKind::Role || owns(need) || is_named
        };
        let of_needs = self
            .wanted
            .prerequisites(object)
            .filter(counts)
            .filter_map(|need| self.of_need(need, standings.get(need)));
        let of_tables = self.tables_of(object).filter_map(|table| self.of_table(object, table));
        let all = self.of_itself(object).into_iter().chain(of_needs).chain(of_tables);
        all.min_by_key(|obstacle| !obstacle.is_failed())
    }

    /// Why it cannot be made just now, though it can stay as it is.
    pub fn unreadiness(&self, object: &Object) -> Option<Standing> {
        let own = Some(object).filter(|_| object.kind() == ObjectKind::Table);
        let tables = self
            .tables_of(object)
            .chain(own)
            .filter(|_| object.kind() != ObjectKind::MaterializedView);
        let mut all = tables.filter_map(|table| {
            self.tables.mirror_of(table)?.unreadiness(table, self.present.objects.get(&table.key))
        });
        all.next()
    }

    pub fn power(&self, role: &str) -> Power {
        self.powers.get(role).copied().unwrap_or_default()
    }

    /// Why the target's role, as it is, cannot stand for the source's.
    pub fn unfit_role(&self, wanted: &Object, actual: &Object) -> Option<Standing> {
        let name = &wanted.key.name.name;
        let theirs = self.wanted.powers.get(name).copied().unwrap_or_default();
        let is_us = *name == self.wanted.source.login.role && *name == self.present.login.role;
        roles::unfitness(wanted, actual, (theirs, self.power(name))).filter(|_| !is_us)
    }

    fn tables_of(&self, object: &'a Object) -> impl Iterator<Item = &'a Object> {
        let tables = object.needs.iter().filter(|need| need.kind == ObjectKind::Table);
        tables.filter_map(|key| self.wanted.source.objects.get(key))
    }

    fn of_need(&self, need: &ObjectKey, standing: Option<&Standing>) -> Option<Standing> {
        let needs = format!("it needs {}", need.described());
        match standing {
            Some(Standing::Active | Standing::Filling(_)) => None,
            Some(Standing::Waiting(_)) => {
                Some(Standing::Waiting(format!("{needs}, which is not ready")))
            }
            Some(Standing::Failed { remedy, fix, .. }) => Some(Standing::Failed {
                cause: format!("{needs}, which is in Error"),
                remedy: remedy.clone(),
                fix: fix.clone(),
            }),
            None if self.wanted.objects.contains_key(need) => {
                Some(Standing::failed(format!("{needs}, which needs it in turn"), ON_THE_TARGET))
            }
            None => Some(Standing::failed(
                format!("{needs}, which --exclude leaves out"),
                "Exclude both, or neither.",
            )),
        }
    }

    fn of_table(&self, object: &Object, table: &Object) -> Option<Standing> {
        let (name, is_own) = (&table.key.name, table.key == object.key);
        let cause = |why: &str| format!("it needs the table {name}, which {why}");
        let Some(mirror) = self.tables.mirror_of(table) else {
            return match self.tables.is_arriving(table) {
                true => Some(Standing::Waiting(format!("the table {name} is being added"))),
                false => Some(Standing::mendable(
                    cause("is not synchronized"),
                    Fix::AddTable(name.clone()),
                )),
            };
        };
        let definition = &mirror.definition;
        if is_own {
            None
        } else if matches!(mirror.life, Life::Disabled) {
            Some(Standing::mendable(cause("is disabled"), Fix::EnableTable(name.clone())))
        } else if definition.target != definition.shape.name
            && definition.target.name != spare_name("", mirror.id).name
        {
            let why = format!("is called {} on the target", definition.target);
            Some(Standing::failed(cause(&why), ON_THE_TARGET))
        } else {
            None
        }
    }

    fn of_itself(&self, object: &'a Object) -> Option<Standing> {
        if let Some(lacks) = &object.lacks {
            return Some(Standing::failed(
                format!("it needs the {lacks}, which is not copied"),
                ON_THE_TARGET,
            ));
        }
        let name = &object.key.name.name;
        match object.kind() {
            ObjectKind::Table => self
                .of_table(object, object)
                .or_else(|| self.of_distributed_security(object))
                .or_else(|| self.of_forced_security(object))
                .or_else(|| self.of_missing_rows(object)),
            _ if object.facts.code.as_ref().is_some_and(purity::refuses) => Some(Standing::failed(
                "on the source, it has the body that Freshgate gives a function in Error",
                "If the source is another Freshgate's target, see SHOW OBJECTS there.",
            )),
            ObjectKind::Role => self.of_bypassing(object),
            ObjectKind::MaterializedView => self.of_left_out_values(object),
            ObjectKind::Membership
                if !self.is_same_cluster && self.power(name) > Power::Ordinary =>
            {
                Some(Standing::failed(
                    "on the target, that role can do more than read",
                    "If its member needs the role's grants, give it those directly on the source.",
                ))
            }
            ObjectKind::Cast => {
                let code = object.facts.code.as_ref()?;
                let is_safe = code.is_immutable
                    && !code.serves_tables
                    && self.wanted.impurity(&object.key).is_none();
                (!is_safe).then(|| {
                    Standing::failed(
                        "a cast from or to text, or one that is not immutable, could change how rows are written",
                        "Call its function by name.",
                    )
                })
            }
            _ => None,
        }
    }

    fn of_distributed_security(&self, table: &Object) -> Option<Standing> {
        self.tables.mirror_of(table)?.definition.distribution.as_ref()?;
        let why = table.facts.has_row_security.then(citus::fitness::not_with_row_security)?;
        Some(Standing::failed(why.message, why.hint.unwrap_or_default()))
    }

    fn of_forced_security(&self, table: &Object) -> Option<Standing> {
        let us = self.present.role(&self.present.login.role)?;
        let is_forced = table.facts.has_row_security && table.facts.forces_row_security;
        (is_forced && !us.facts.bypasses_row_security).then(|| {
            Standing::failed(
                "it forces row security, which would keep our role from writing it",
                format!("On the target, run: ALTER {} BYPASSRLS", us.key.sql()),
            )
        })
    }

    fn reach(&self) -> Reach<'a> {
        Reach { pair: self.pair, source: &self.wanted.source, tables: self.tables }
    }

    /// The source has computed a materialized view's rows, also from what the target must not get.
    fn of_left_out_values(&self, view: &'a Object) -> Option<Standing> {
        let through = self.reach().left_out_values(view)?.key.described();
        Some(Standing::failed(
            format!("through {through}, it may have values that are left out of the target"),
            ON_THE_TARGET,
        ))
    }

    /// Without some of the rows that it asks about, a policy could come to show more.
    fn of_missing_rows(&self, table: &'a Object) -> Option<Standing> {
        let through = self.reach().missing_rows(table)?.key.described();
        Some(Standing::failed(
            format!("through {through}, a policy may read rows that are left out of the target"),
            "Add the tables that its policies read without the option where.",
        ))
    }

    /// Only a role that bypasses row security can give that to another.
    fn of_bypassing(&self, role: &Object) -> Option<Standing> {
        let (us, actual) =
            (self.present.role(&self.present.login.role)?, self.present.objects.get(&role.key));
        let is_beyond_us = role.facts.bypasses_row_security && !us.facts.bypasses_row_security;
        (is_beyond_us && actual.is_none()).then(|| {
            Standing::failed(
                "it bypasses row security, which our role cannot give it",
                format!(
                    "On the target, have an administrator run: CREATE {} BYPASSRLS",
                    role.key.sql()
                ),
            )
        })
    }
}
