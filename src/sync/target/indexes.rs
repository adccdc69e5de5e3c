//! The DDL that gives a target table the source's indexes, and leaves the user's own. No I/O.

use crate::pg::{TableName, quote_ident};
use crate::sync::model::{Definition, Index, Shape};

/// An index that the target lacks.
pub struct Missing {
    /// Whether apply needs it to find rows. Others are worth only a warning.
    pub is_key: bool,
    pub name: Option<String>,
    pub index: Index,
}

impl Missing {
    /// Whether it can be built without locking readers out.
    pub fn builds_quietly(&self) -> bool {
        let Index { constraint, unique, immediate, method, .. } = &self.index;
        // A key WITHOUT OVERLAPS is unique, but only its constraint can make its GiST index.
        constraint.is_none() || *unique && *immediate && method.starts_with("USING btree")
    }

    /// Makes it an index that rejects no row, and returns whether the table lacks that one too.
    pub fn relax(&mut self, actual: &Shape) -> bool {
        self.index.relax();
        !actual.indexes.iter().any(|found| self.index.is_built_as(found))
    }

    /// Creates the index alone. [`constraints_to_attach`] finishes the job.
    pub fn create_index(&self, table: &TableName) -> String {
        let unique = if self.index.unique { "UNIQUE " } else { "" };
        let name = self.name.as_deref().map(quote_ident).unwrap_or_default();
        format!("CREATE {unique}INDEX {name} ON {} {}", table.sql(), self.index.method)
    }

    /// As [`Self::create`], for an operator: changes are applied while a plain index is built.
    pub fn create_beside_writers(&self, table: &TableName) -> String {
        match self.index.constraint {
            Some(_) => self.create(table),
            None => self.create_index(table).replacen("INDEX ", "INDEX CONCURRENTLY ", 1),
        }
    }

    /// Creates the index with its constraint, if it has one.
    pub fn create(&self, table: &TableName) -> String {
        let Some(constraint) = &self.index.constraint else { return self.create_index(table) };
        let name = self.name.as_ref().map(|name| format!("CONSTRAINT {} ", quote_ident(name)));
        format!("ALTER TABLE {} ADD {}{constraint}", table.sql(), name.unwrap_or_default())
    }
}

pub fn missing(definition: &Definition, actual: &Shape) -> Vec<Missing> {
    let (shape, key) = (definition.target_shape(), &definition.key);
    let mut key_is_served =
        key.columns.is_empty() || actual.indexes.iter().any(|index| index.finds(&key.columns));
    let mut missing = Vec::new();
    for index in shape
        .indexes
        .iter()
        .filter(|index| !actual.indexes.iter().any(|found| index.is_built_as(found)))
    {
        let is_key = index.finds(&key.columns) && !std::mem::replace(&mut key_is_served, true);
        // Under another table name, the source's index names would mislead, or be another table's.
        let name = (definition.target.name == shape.name.name).then(|| index.name.clone());
        let mut index = index.clone();
        if index.primary && actual.indexes.iter().any(|found| found.primary) {
            index.constraint =
                index.constraint.map(|text| text.replacen("PRIMARY KEY", "UNIQUE", 1));
        }
        missing.push(Missing { is_key, name, index });
    }
    if !key_is_served {
        let columns = key.columns.iter().map(|name| quote_ident(name)).collect::<Vec<_>>();
        let index = Index { method: format!("({})", columns.join(", ")), ..Index::default() };
        missing.push(Missing { is_key: true, name: None, index });
    }
    missing
}

/// Turns indexes that were built alone into the constraints that they back on the source.
pub fn constraints_to_attach(source: &Shape, actual: &Shape) -> Vec<String> {
    let attach = |index: &Index| {
        let mut alike = actual.indexes.iter().filter(|found| found.is_like(index));
        let found = alike.next().filter(|found| found.constraint.is_none() && found.unique)?;
        let primary = index.primary && !actual.indexes.iter().any(|found| found.primary);
        let kind = if primary { "PRIMARY KEY" } else { "UNIQUE" };
        let (table, index) = (actual.name.sql(), quote_ident(&found.name));
        Some(format!("ALTER TABLE {table} ADD {kind} USING INDEX {index}"))
    };
    source.indexes.iter().filter(|index| index.constraint.is_some()).filter_map(attach).collect()
}

/// Drops what the source has dropped: a unique index that stayed would refuse the source's rows.
pub fn obsolete(old: &Shape, new: &Shape, actual: &Shape) -> Vec<String> {
    let survives = |index: &Index| {
        new.indexes.iter().any(|later| {
            later.is_like(index) && later.primary == index.primary || later.oid == index.oid
        })
    };
    let is_obsolete = |found: &&Index| {
        old.indexes.iter().any(|index| index.has_become(found) && !survives(index))
    };
    let drop = |found: &Index| match found.constraint {
        Some(_) => format!(
            "ALTER TABLE {} DROP CONSTRAINT {}",
            actual.name.sql(),
            quote_ident(&found.name)
        ),
        None => format!("DROP INDEX {}", TableName::new(&actual.name.schema, &found.name).sql()),
    };
    actual.indexes.iter().filter(is_obsolete).map(drop).collect()
}
