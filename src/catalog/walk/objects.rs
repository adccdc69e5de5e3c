//! The part of the walk that is for `--schema full`.
//!
//! The source may have changed any view or function, so a statement that uses one takes a fence even
//! if it reads no table. One that the target does not have as the source does has an entry at the gate.

use super::{Path, Walk};
use crate::catalog::SearchPath;
use crate::catalog::facts::{FIRST_USER_OID, Function};
use crate::freshness::ObjectClass;
use crate::sql::{Call, Notation};

/// Words before a parenthesis that are no function's name, though the lexer cannot tell.
#[rustfmt::skip]
const SYNTAX: [&str; 22] = [
    "between", "by", "conflict", "distinct", "except", "filter", "greatest", "group", "grouping", "having",
    "intersect", "join", "lateral", "least", "materialized", "nullif", "over", "row", "set", "some", "trim", "union",
];

/// Operators that a tableless statement is taken to use in their built-in meaning.
const COMMON_OPERATORS: [&str; 12] =
    ["=", "<>", "<", ">", "<=", ">=", "+", "-", "*", "/", "%", "||"];

impl Walk<'_> {
    /// Waits for the objects of that name that have an entry. True if there are any.
    pub(super) fn objects_named(
        &mut self,
        class: ObjectClass,
        schema: Option<&str>,
        name: &str,
    ) -> bool {
        let names = self.context.names;
        let Some(all) = names.all_objects() else { return false };
        let entries = names.objects_named(class, schema, name);
        self.tables.extend(entries.iter().chain(entries.first().map(|_| &all)));
        self.depends_on_path |= schema.is_none() && !entries.is_empty();
        !entries.is_empty()
    }

    pub(super) fn rests_on_schema(&mut self) {
        self.tables.extend(self.context.names.all_objects());
    }

    /// If it `is_unknown`, the target has no function of that name, but the source may have by now.
    pub(super) fn call_as_object(
        &mut self,
        Call { name, notation }: &Call,
        is_unknown: bool,
        path: Path,
    ) {
        let is_plain = matches!(notation, Notation::Function | Notation::Procedure);
        if is_plain && is_unknown && !SYNTAX.contains(&&*name.name) {
            self.rests_on_schema();
        }
        let schemas =
            name.schema.as_ref().map(std::slice::from_ref).or(path.map(SearchPath::schemas));
        match schemas {
            // Most of these are columns, and a function that the target has is looked up when it is reached.
            _ if !is_plain => {}
            Some(schemas) => {
                for schema in schemas {
                    self.objects_named(ObjectClass::Function, Some(schema), &name.name);
                }
            }
            None => drop(self.objects_named(ObjectClass::Function, None, &name.name)),
        }
    }

    pub(super) fn function_as_object(&mut self, Function { oid, name, extension, .. }: &Function) {
        let tells_of_schema = name.name.starts_with("has_") && name.name.ends_with("_privilege")
            || name.name.starts_with("enum_")
            || ["obj_description", "col_description", "row_security_active"].contains(&&*name.name);
        if *oid >= FIRST_USER_OID && extension.is_none() {
            self.objects_named(ObjectClass::Function, Some(&name.schema), &name.name);
            self.rests_on_schema();
        } else if tells_of_schema {
            self.rests_on_schema();
        }
    }

    /// Call once all bodies have been read.
    pub(super) fn operators_as_objects(&mut self) {
        if self.context.names.all_objects().is_none() {
            return;
        }
        for operator in self.reads.operators.clone() {
            self.objects_named(ObjectClass::Operator, None, &operator);
            if self.relations.is_empty() && !COMMON_OPERATORS.contains(&&*operator) {
                self.rests_on_schema();
            }
        }
    }
}
