//! The part of the walk that finds the relations which a name can mean.

use std::collections::HashSet;

use super::{Goal, Path, Stop, Walk};
use crate::catalog::facts::{Key, Oid, Relation};
use crate::catalog::{Reason, SearchPath};
use crate::freshness::ObjectClass;
use crate::pg::TableName;
use crate::sql::{Access, Doubt, Name};

/// Stands for the OID of a table that the engine has registered and is yet to create.
const NO_OID: Oid = Oid::MAX;

/// A name that more schemas have, as with a schema for each tenant, is looked up only on a path.
const MAX_MEANINGS: usize = 32;

impl Walk<'_> {
    pub(super) fn name(&mut self, name: &Name, access: Access, path: Path) -> Result<(), Stop> {
        // It may hide the table that has the name now, from a schema that is not on the path yet.
        let is_arriving = self.context.gate.is_arriving(name.schema.as_deref(), &name.name);
        let found = match (name.schema.as_ref(), path) {
            (Some(schema), _) if schema != "pg_temp" => {
                self.search(std::slice::from_ref(schema), &name.name, access, path)?
            }
            (Some(_), Some(known)) => {
                self.search(&Vec::from_iter(known.temporary()), &name.name, access, path)?
            }
            (None, Some(known)) => self.search(known.schemas(), &name.name, access, path)?,
            (_, None) => self.search_everywhere(&name.name, access)?,
        };
        if found && !is_arriving { Ok(()) } else { Err(Stop::Unknowable(Reason::UnresolvedName)) }
    }

    fn search(
        &mut self,
        schemas: &[String],
        name: &str,
        access: Access,
        path: Path,
    ) -> Result<bool, Stop> {
        let key = |schema: &String| {
            Key::RelationsNamed(Name { schema: Some(schema.clone()), name: name.to_owned() })
        };
        let facts: Vec<_> = schemas.iter().map(|schema| self.fact(key(schema))).collect();
        let mut found = false;
        for (schema, fact) in schemas.iter().zip(facts) {
            if let Some(relation) = fact?.relations.first() {
                self.relation(relation, access, path)?;
                found = true;
            } else if let Some(table) =
                self.context.names.table_at(NO_OID, &TableName::new(schema, name))
            {
                self.tables.insert(table);
                found = true;
            }
            found |= self.objects_named(ObjectClass::Relation, Some(schema), name);
            if found && !path.is_some_and(SearchPath::includes_hidden) {
                break;
            }
        }
        Ok(found)
    }

    /// Without the session's path, a name may mean any relation that has it.
    fn search_everywhere(&mut self, name: &str, access: Access) -> Result<bool, Stop> {
        let fact = self.fact(Key::RelationsNamed(Name { schema: None, name: name.to_owned() }))?;
        let registered = self.context.names.tables_named(name);
        let is_object = self.objects_named(ObjectClass::Relation, None, name);
        if fact.relations.len() > MAX_MEANINGS && self.goal == Goal::Effects {
            // Those at hand are likely to be like the rest.
            self.effects.suspect(Doubt::UnseenSql);
        } else if fact.relations.len() > MAX_MEANINGS {
            self.tables.extend(registered.iter().map(|(_, table)| table));
            self.depends_on_path = true;
            return Ok(false);
        }
        self.depends_on_path |= fact.relations.len() > 1;
        let (mut meanings, is_proof) = (HashSet::new(), self.goal == Goal::Proof);
        // A session knows its own temporary tables, and never sees another's.
        let is_meant = |it: &&Relation| !(is_proof && it.name.schema.starts_with("pg_temp_"));
        for relation in fact.relations.iter().filter(is_meant) {
            meanings.insert(&relation.name);
            self.relation(relation, access, None)?;
        }
        for (target, table) in &registered {
            if meanings.insert(target) {
                self.tables.insert(*table);
            }
        }
        self.depends_on_path |= meanings.len() > 1;
        Ok(is_object || !meanings.is_empty())
    }
}
