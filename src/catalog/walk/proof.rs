//! The part of the walk that finds what may differ on a replica.

use super::{Path, Step, Stop, Walk};
use crate::catalog::facts::{Body, FIRST_USER_OID, Function, Key, Object, Relation, Storage};
use crate::catalog::node_tree::CURRENT_SETTING;
use crate::catalog::proof::{Objection, Proof};
use crate::catalog::trust::{self, Portability};
use crate::sql::{Access, Call, Notation, Quirks, Syntax};

/// The keywords that can come before a parenthesis, and that are no built-in function's name.
#[rustfmt::skip]
const SYNTAX: [&str; 74] = [
    "asymmetric", "between", "both", "by", "case", "character", "columns", "cube", "current_time",
    "current_timestamp", "dec", "decimal", "default", "distinct", "escape", "except", "exclude",
    "filter", "first", "float", "for", "greatest", "group", "grouping", "groups", "having", "ilike",
    "intersect", "is", "join", "json", "json_array", "json_arrayagg", "json_exists", "json_objectagg",
    "json_query", "json_scalar", "json_serialize", "json_table", "json_value", "lateral", "leading",
    "least", "limit", "localtime", "localtimestamp", "materialized", "nchar", "next", "nullif", "offset",
    "only", "operator", "over", "passing", "placing", "range", "recursive", "rollup", "row", "rows",
    "sets", "some", "symmetric", "to", "trailing", "trim", "union", "variadic", "varying", "with",
    "xmlattributes", "xmlelement", "zone",
];

/// Whether it is a call that the quirks of its tree account for.
pub fn reads_setting(object: Object) -> bool {
    matches!(object, Object::Function(oid) if CURRENT_SETTING.contains(&oid))
}

impl Walk<'_> {
    /// `own` are the statement's quirks.
    pub fn into_proof(mut self, own: &Quirks) -> Proof {
        let proof = &mut self.proof;
        proof.quirks.merge(own);
        let Quirks { locks_rows, is_server_bound, hides_setting, .. } = proof.quirks;
        let objections = [
            (proof.relations.is_empty(), Objection::NoTable),
            (is_server_bound, Objection::SystemColumn),
            // A cursor that a function opens would stay on the replica.
            (hides_setting || self.reads.opens_cursor, Objection::Function),
            (locks_rows, Objection::RowLock),
        ];
        objections.into_iter().filter(|it| it.0).for_each(|it| proof.object(it.1));
        proof.words = self.reads.words;
        proof.words.extend(self.reads.relations.into_keys().map(|name| name.name));
        proof.operators = self.reads.operators;
        self.proof
    }

    pub(super) fn server_in_proof(&mut self) -> Result<(), Stop> {
        let fact = self.fact(Key::Server)?;
        let server = fact.server.as_ref().filter(|server| server.lists_settings);
        self.proof.configured_at = server.map(|server| server.configured_at);
        Ok(())
    }

    /// False if there is no need to go further from it.
    pub(super) fn relation_in_proof(&mut self, relation: &Relation, access: Access) -> bool {
        let Relation { oid, ref name, storage, .. } = *relation;
        if oid >= FIRST_USER_OID {
            self.proof.relations.insert(name.clone(), (oid, storage));
        }
        self.proof.object(match storage {
            _ if access.has_any(Access::WRITE.and(Access::REFRESH)) => Objection::Write,
            _ if oid < FIRST_USER_OID => Objection::Catalog,
            // What a temporary view or a foreign table reads is not looked into.
            Storage::Local if relation.may_lead_back || relation.has_read_edges => {
                Objection::Unproven
            }
            Storage::Local => Objection::LocalTable,
            Storage::Table | Storage::View => return true,
        });
        false
    }

    /// No function had the name of `call`, but one may have it by now.
    pub(super) fn unknown_call_in_proof(&mut self, call: &Call) {
        if call.notation == Notation::Function && !SYNTAX.contains(&&*call.name.name) {
            self.proof.object(Objection::Function);
        }
    }

    /// If it `is_named` in a text, that text has been searched for the names of settings.
    pub(super) fn function_in_proof(&mut self, function: &Function, is_named: bool, path: Path) {
        function.parts.iter().for_each(|part| self.reach(*part, Access::READ, path));
        self.proof.quirks.merge(&function.quirks);
        if function.oid >= FIRST_USER_OID {
            self.proof.functions.entry(function.name.clone()).or_default().insert(function.oid);
        }
        match trust::portability(function) {
            _ if is_named && CURRENT_SETTING.contains(&function.oid) => {}
            Portability::Portable => {}
            Portability::Clock => self.proof.quirks.uses_clock = true,
            Portability::ByBody => {
                self.reads.words.insert(function.name.name.clone());
                self.plan(Step::Body(function.oid), path);
            }
            Portability::Unproven => self.proof.object(Objection::Function),
        }
    }

    pub(super) fn body_in_proof(&mut self, body: &Body) {
        let text = body.text.as_deref().unwrap_or_default();
        self.proof.quirks.merge(&Quirks::of(text.as_bytes(), Syntax::default()));
        self.proof.quirks.merge(&body.tree_quirks);
        // It would leave a custom setting defined, there and not here.
        if body.setting_names.iter().any(|name| name.contains('.')) {
            self.proof.object(Objection::Function);
        }
    }
}
