//! Finds synchronized tables by their names and OIDs on the target, without the gate's lock.

use std::sync::OnceLock;

use dashmap::DashMap;

use super::{ObjectClass, TableEntry, TableId};
use crate::pg::TableName;

#[derive(Default)]
pub struct Names {
    /// By the name without its schema.
    by_name: DashMap<String, Vec<(TableName, TableId)>>,
    by_oid: DashMap<u32, TableId>,
    /// For a table, the entry that stands for the children that it lacks.
    missing: DashMap<TableId, TableId>,
    /// The entries of objects, by their class and their name without the schema.
    objects: DashMap<(ObjectClass, String), Vec<(String, TableId)>>,
    /// The entry that stands for every table of users, if one does.
    everything: OnceLock<TableId>,
}

impl Names {
    /// The synchronized table, in any state, that has this OID or else this name on the target.
    pub fn table_at(&self, oid: u32, name: &TableName) -> Option<TableId> {
        let any = self.everything.get().copied().filter(|_| oid != 0);
        any.or_else(|| self.by_oid.get(&oid).map(|id| *id)).or_else(|| {
            let namesakes = self.by_name.get(&name.name)?;
            namesakes.iter().find(|(known, _)| known == name).map(|(_, id)| *id)
        })
    }

    /// What a read of a table with its children has to wait for too, if the target lacks some.
    pub fn missing_children(&self, parent: TableId) -> Option<TableId> {
        self.missing.get(&parent).map(|id| *id)
    }

    /// The synchronized tables that have this name on the target, in any schema.
    pub fn tables_named(&self, name: &str) -> Vec<(TableName, TableId)> {
        self.by_name.get(name).map(|namesakes| namesakes.clone()).unwrap_or_default()
    }

    /// The entry for all objects of the source's schema, if those are followed.
    pub fn all_objects(&self) -> Option<TableId> {
        self.objects_named(ObjectClass::All, None, "").pop()
    }

    /// The entries of the objects that have this name: in `schema`, or without one, in any.
    pub fn objects_named(
        &self,
        class: ObjectClass,
        schema: Option<&str>,
        name: &str,
    ) -> Vec<TableId> {
        let Some(namesakes) = self.objects.get(&(class, name.to_owned())) else {
            return Vec::new();
        };
        let fitting = namesakes.iter().filter(|(theirs, _)| schema.is_none_or(|it| it == theirs));
        fitting.map(|(_, id)| *id).collect()
    }

    pub(super) fn stand_for_all(&self, id: TableId) {
        self.everything.get_or_init(|| id);
    }

    pub(super) fn rename(&self, id: TableId, old: Option<TableEntry>, new: Option<TableEntry>) {
        if let Some(parent) = old.iter().chain(&new).find_map(|entry| entry.missing_from) {
            match new {
                Some(_) => self.missing.insert(parent, id),
                None => self.missing.remove(&parent).map(|(_, id)| id),
            };
            return;
        }
        if old.iter().chain(&new).any(|entry| entry.object.is_some()) {
            return self.rename_object(id, old, new);
        }
        let has = |entry: &Option<TableEntry>, name: &TableName| {
            entry.iter().flat_map(TableEntry::names).any(|other| other == name)
        };
        // The new keys go in first, so that a reader never finds the table missing.
        for name in new.iter().flat_map(TableEntry::names).filter(|name| !has(&old, name)) {
            self.by_name.entry(name.name.clone()).or_default().push((name.clone(), id));
        }
        let oid = |entry: &Option<TableEntry>| entry.as_ref().map(|entry| entry.target_oid);
        if let Some(oid) = oid(&new) {
            self.by_oid.insert(oid, id);
        }
        for name in old.iter().flat_map(TableEntry::names).filter(|name| !has(&new, name)) {
            self.by_name.remove_if_mut(&name.name, |_, namesakes| {
                namesakes.retain(|(other, owner)| (other, *owner) != (name, id));
                namesakes.is_empty()
            });
        }
        if let Some(oid) = oid(&old).filter(|old| Some(*old) != oid(&new)) {
            self.by_oid.remove_if(&oid, |_, owner| *owner == id);
        }
    }

    fn rename_object(&self, id: TableId, old: Option<TableEntry>, new: Option<TableEntry>) {
        let place = |entry: Option<TableEntry>| {
            let TableEntry { object, target: TableName { schema, name }, .. } = entry?;
            Some(((object?, name), (schema, id)))
        };
        if let Some((key, namesake)) = place(new) {
            self.objects.entry(key).or_default().push(namesake);
        }
        if let Some((key, namesake)) = place(old) {
            self.objects.remove_if_mut(&key, |_, namesakes| {
                namesakes.retain(|other| *other != namesake);
                namesakes.is_empty()
            });
        }
    }
}
