//! The part of the walk that finds what functions may leave in the session.
//!
//! IMMUTABLE counts for nothing here: PostgreSQL lets any function change a setting or take a lock.

use super::{Step, Stop, Walk};
use crate::catalog::Reason;
use crate::catalog::facts::{FIRST_USER_OID, Function, Key, Oid};
use crate::catalog::readings::Source;
use crate::catalog::trust::{self, Trust};
use crate::sql::{Access, Call, Doubt, Effects, Notation};

/// The functions whose work lasts as long as the session, and shows in no catalog.
#[rustfmt::skip]
const LASTING: [&str; 9] = [
    "setseed", "pg_backup_start", "pg_replication_origin_session_setup", "isn_weak",
    "pg_create_logical_replication_slot", "pg_create_physical_replication_slot",
    "dblink_connect", "dblink_connect_u", "dblink_open",
];

/// What is written like a call, and is none.
#[rustfmt::skip]
const SYNTAX: [&str; 16] = [
    "coalesce", "nullif", "greatest", "least", "row", "array", "grouping", "any", "all", "some",
    "current_date", "current_time", "current_timestamp", "localtimestamp", "current_user", "session_user",
];

impl Walk<'_> {
    /// No function had the name of `call`, but one may have it by now.
    pub(super) fn unknown_call_effects(&mut self, call: &Call) {
        if call.notation != Notation::Column
            && call.notation != Notation::Field
            && !SYNTAX.contains(&call.name.name.as_str())
        {
            self.effects.suspect(Doubt::Outdated);
        }
    }

    /// If it `is_named` in a text, that text has been searched for the names of settings.
    pub(super) fn function_effects(&mut self, function: &Function, is_named: bool) {
        if trust::is_listed(function, self.context.listed_functions) {
            return;
        }
        function.parts.iter().for_each(|part| self.reach(*part, Access::READ, None));
        let (name, effects) = (function.name.name.as_str(), &mut self.effects);
        let is_built_in = function.oid < FIRST_USER_OID;
        if !function.is_compiled && !is_built_in && !trust::is_of_known_extension(function) {
            effects.suspect(Doubt::Outdated);
            self.reads.words.insert(name.to_owned());
            return self.plan(Step::Body(function.oid), None);
        }
        match name {
            "set_config" if !is_named => effects.set(None, false),
            "set_limit" => effects.set(Some(b"pg_trgm.similarity_threshold"), false),
            "nextval" | "setval" => effects.draws = true,
            "currval" | "lastval" => effects.recalls = true,
            _ if LASTING.contains(&name) => effects.suspect(Doubt::Lasting),
            _ if is_built_in && name.contains("advisory") => {
                effects.holds |= !name.contains("xact")
            }
            _ if trust::of(function) == Trust::Harmless => {}
            _ if is_built_in || trust::is_of_known_extension(function) => {
                effects.suspect(Doubt::UnseenSql);
            }
            _ => effects.suspect(Doubt::UnseenProgram),
        }
    }

    /// A body that can be read for certain has nothing but queries. Any other is guessed at.
    pub(super) fn body_effects(&mut self, function: Oid) -> Result<(), Stop> {
        let fact = self.fact(Key::Body(function))?;
        let body = fact.body.as_deref().ok_or(Stop::Unknowable(Reason::Function))?;
        body.setting_names.iter().for_each(|name| self.effects.set(Some(name.as_bytes()), true));
        let text = body.text.clone().ok_or(Stop::Unknowable(Reason::Function))?;
        self.effects.merge(&Effects::of_body(&[text.as_bytes(), &body.tree_text].concat()));
        let mut reading = self.reading(Source { text: text.clone(), language: body.language })?;
        if reading.is_err() || body.language.is_none() {
            reading = self.reading(Source { text: text.clone(), language: None })?;
            let is_sql = body.language.is_some();
            self.effects.suspect(if is_sql { Doubt::UnseenSql } else { Doubt::UnseenProgram });
        }
        let reads = reading.map_err(|_| Stop::Unknowable(Reason::Function))?;
        self.enter_body(body, &reads, None)
    }
}
