//! Whether an object's result rests on rows or columns that the target does not get. No I/O.
//!
//! A materialized view would bring those along, and a policy could show more rows without them. A
//! body's text has only names to go by, so every object whose name is in it counts.

use std::collections::BTreeSet;

use super::tables::Tables;
use crate::sync::inventory::{Catalog, Object};
use crate::sync::model::{ObjectKind, Pair};

/// What reads tables that it is not told of in its text, or shows samples of their values.
const READING_ANYTHING: [&str; 6] =
    ["execute", "_to_xml", "ts_stat", "ts_rewrite", "pg_stat", "dblink"];

#[derive(Clone, Copy)]
pub struct Reach<'a> {
    pub pair: &'a Pair,
    pub source: &'a Catalog,
    pub tables: &'a Tables,
}

impl<'a> Reach<'a> {
    /// Through what a materialized view may have values that are left out.
    pub fn left_out_values(&self, view: &'a Object) -> Option<&'a Object> {
        let is_left_out = |table: &Object| match self.tables.by_source.get(&table.oid()) {
            Some(synchronized) => synchronized.definition.is_filtered(),
            None => self.pair.excludes(&table.key.name),
        };
        let leaves_out = self.tables.any_is_filtered() || !self.pair.exclude.is_empty();
        leaves_out.then(|| self.find(vec![view], is_left_out))?
    }

    /// Through what a table's policies may read a table that lacks rows.
    pub fn missing_rows(&self, table: &'a Object) -> Option<&'a Object> {
        let lacks_rows = |table: &Object| {
            let synchronized = self.tables.by_source.get(&table.oid());
            synchronized.is_some_and(|it| it.definition.filter.condition.is_some())
        };
        // It needs itself for the columns of the row at hand.
        let needs = table.needs.iter().filter(|need| **need != table.key);
        let needs = Vec::from_iter(needs.filter_map(|need| self.source.objects.get(need)));
        (!needs.is_empty() && self.source.of_kind(ObjectKind::Table).any(lacks_rows))
            .then(|| self.find(needs, lacks_rows))?
    }

    /// The first table that they reach and that `is_sought`, or else what may reach any table.
    fn find(
        &self,
        mut next: Vec<&'a Object>,
        is_sought: impl Fn(&Object) -> bool,
    ) -> Option<&'a Object> {
        let mut seen = BTreeSet::new();
        while let Some(object) = next.pop() {
            if !seen.insert(&object.key) {
                continue;
            }
            if object.kind() == ObjectKind::Table {
                if is_sought(object) {
                    return Some(object);
                }
                let tables = self.source.of_kind(ObjectKind::Table);
                next.extend(tables.filter(|it| it.facts.parents.contains(&object.oid())));
                continue;
            }
            let code = object.facts.code.as_ref();
            let body = code.and_then(|code| code.body.as_ref()).map(|body| body.to_lowercase());
            let is_foreign = code.is_some_and(|code| {
                !code.is_immutable && !matches!(&*code.language, "" | "sql" | "plpgsql")
            });
            let says = |text: &str| READING_ANYTHING.iter().any(|word| text.contains(word));
            let mut names =
                object.facts.builtins.iter().chain(object.bindings.iter().map(|it| &it.2));
            if is_foreign || body.as_deref().is_some_and(says) || names.any(|name| says(name)) {
                return Some(object);
            }
            next.extend(object.needs.iter().filter_map(|need| self.source.objects.get(need)));
            if let Some(body) = body {
                let can_be_read = |it: &&Object| it.kind().class().is_some();
                let all = self.source.objects.values().filter(can_be_read);
                next.extend(all.filter(|it| mentions(&body, &it.key.name.name.to_lowercase())));
            }
        }
        None
    }
}

/// Whether `name` stands in `text` other than as a part of a longer word.
fn mentions(text: &str, name: &str) -> bool {
    let is_letter = |c: char| c.is_alphanumeric() || c == '_';
    let is_word = name.starts_with(is_letter);
    text.match_indices(name).any(|(at, _)| {
        !is_word
            || !text[..at].ends_with(is_letter) && !text[at + name.len()..].starts_with(is_letter)
    })
}
