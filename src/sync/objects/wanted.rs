//! What the target should have of the source's objects, and in which order those can be made.

use std::collections::{BTreeMap, BTreeSet};

use super::ledger::Ledger;
use super::purity::{self, Impure, Version};
use super::roles;
use super::tables::Tables;
use crate::pg::{Session, quote_literal};
use crate::sync::inventory::{Catalog, Object, Power};
use crate::sync::model::{ObjectKey, ObjectKind, Pair, Result, search_path};

pub struct Wanted {
    /// All that the source has.
    pub source: Catalog,
    /// What is followed of it.
    pub objects: BTreeMap<ObjectKey, Object>,
    /// For some functions, the options of ALTER FUNCTION in which the target's differ.
    pub adjustments: BTreeMap<ObjectKey, String>,
    pub impure: Impure,
    pub powers: BTreeMap<String, Power>,
}

impl Wanted {
    /// `target` is the session in which `present` was read.
    pub async fn select(
        source: Catalog,
        (pair, tables): (&Pair, &Tables),
        (target, present, ledger): (&Session, &Catalog, &Ledger),
    ) -> Result<Self> {
        let is_followed = |object: &&Object| match object.kind() {
            ObjectKind::Role | ObjectKind::Membership | ObjectKind::Setting => false,
            ObjectKind::Table => tables.include(object),
            ObjectKind::View | ObjectKind::MaterializedView => !pair.excludes(&object.key.name),
            _ => true,
        };
        let others = || source.objects.values().filter(is_followed);
        let accounts = roles::select(&source, others(), (present, ledger));
        let objects = others().cloned().chain(accounts).map(|it| (it.key.clone(), it)).collect();
        let (adjustments, impure, powers) =
            (BTreeMap::new(), Impure::new(), roles::powers(&source));
        let mut wanted = Self { source, objects, adjustments, impure, powers };
        let new =
            wanted.objects.values().filter_map(|it| Version::of(it, wanted.is_trusted(it), false));
        let old = ledger.records.iter().filter_map(|(key, record)| {
            Version::of(present.objects.get(key)?, record.is_trusted, true)
        });
        wanted.impure = purity::judge(target, new.chain(old).collect()).await?;
        wanted.adjust();
        wanted.name_database_owner();
        Ok(wanted)
    }

    /// Whether its owner is a superuser of the source, or our own role there.
    pub fn is_trusted(&self, object: &Object) -> bool {
        let owner = object.rights.owner.as_deref();
        owner.is_some_and(|owner| owner == self.source.login.role || self.is_superuser(owner))
    }

    pub fn is_superuser(&self, role: &str) -> bool {
        self.source.role(role).is_some_and(|role| role.facts.power == Power::Superuser)
    }

    /// Why the source's version may not run in our sessions.
    pub fn impurity(&self, key: &ObjectKey) -> Option<&String> {
        self.impure.get(&(false, key.clone()))
    }

    /// Whether the source has a version of the function that tables may not use.
    pub fn is_unfit_for_tables(&self, key: &ObjectKey) -> bool {
        self.objects.get(key).is_some_and(|it| !it.is_immutable()) || self.impurity(key).is_some()
    }

    /// The role that owns the source's database.
    pub fn database_owner(&self) -> Option<&String> {
        self.source.of_kind(ObjectKind::Database).find_map(|it| it.rights.owner.as_ref())
    }

    /// The followed objects that have to be in place before it: its needs, its schema and its owner.
    pub fn prerequisites<'a>(&'a self, object: &'a Object) -> impl Iterator<Item = &'a ObjectKey> {
        let schema = match object.kind() {
            ObjectKind::Extension => object.facts.members.first(),
            _ => Some(&object.key.name.schema),
        };
        let schema = schema.map(|name| ObjectKey::global(ObjectKind::Schema, name));
        let owner =
            object.rights.owner.as_ref().map(|name| ObjectKey::global(ObjectKind::Role, name));
        let implied =
            schema.into_iter().chain(owner).filter_map(|key| Some(&self.objects.get(&key)?.key));
        object.needs.iter().filter(|need| need.kind != ObjectKind::Table).chain(implied)
    }

    /// Each object after its prerequisites, and roles first. Those in a circle come last.
    pub fn in_order(&self) -> Vec<&Object> {
        let (mut missing, mut dependents) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (key, object) in &self.objects {
            let before = self.prerequisites(object).filter(|need| self.objects.contains_key(need));
            let before = BTreeSet::from_iter(before);
            missing.insert(key, before.len());
            before.into_iter().for_each(|need| dependents.entry(need).or_default().push(key));
        }
        let mut ready =
            BTreeSet::from_iter(missing.iter().filter(|(_, n)| **n == 0).map(|(key, _)| *key));
        let mut order = Vec::new();
        while let Some(key) = ready.pop_first() {
            missing.remove(key);
            order.push(key);
            for dependent in dependents.remove(key).unwrap_or_default() {
                let left = missing.entry(dependent).and_modify(|left| *left -= 1).or_default();
                ready.extend((*left == 0).then_some(dependent));
            }
        }
        order.into_iter().chain(missing.into_keys()).map(|key| &self.objects[key]).collect()
    }

    /// The target's database has another owner, so policies for that predefined role name the source's.
    fn name_database_owner(&mut self) {
        let Some(owner) = self.database_owner().cloned() else { return };
        let names_it = |it: &&mut Object| {
            it.facts.policy_roles.iter().any(|role| role == roles::DATABASE_OWNER)
        };
        for table in self.objects.values_mut().filter(names_it) {
            table.needs.insert(ObjectKey::global(ObjectKind::Role, &owner));
            table.stamp += &owner;
        }
    }

    /// Our sessions have only `pg_catalog` on their path. So a function that writing a row calls gets
    /// the path that the source's sessions start with, and then its own schema.
    fn adjust(&mut self) {
        let setting = self.objects.get(&ObjectKey::global(ObjectKind::Setting, "search_path"));
        let mut usual = search_path::parse(setting.map_or("public", |it| &it.stamp));
        usual.retain(|schema| schema != "$user" && schema != "pg_temp");
        for object in self.objects.values_mut() {
            let is_candidate = object.kind() == ObjectKind::Function && object.is_immutable();
            let Some(code) = object.facts.code.as_ref().filter(|_| is_candidate) else { continue };
            let adjustment = if self.impure.contains_key(&(false, object.key.clone())) {
                "STABLE".to_owned()
            } else if code.serves_tables
                && !code.has_own_path
                && code.language != "c"
                && code.language != "internal"
            {
                let path =
                    usual.iter().chain([&object.key.name.schema]).map(|it| quote_literal(it));
                format!("SET search_path = {}, pg_temp", Vec::from_iter(path).join(", "))
            } else {
                continue;
            };
            object.stamp += &adjustment;
            self.adjustments.insert(object.key.clone(), adjustment);
        }
    }
}
