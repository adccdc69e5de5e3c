//! The part of the walk that finds what may differ on a replica.

use super::{Path, Step, Stop, Walk};
use crate::catalog::Reason;
use crate::catalog::facts::{Body, FIRST_USER_OID, Function, Key, Object, Oid, Relation, Storage};
use crate::catalog::node_tree::CURRENT_SETTING;
use crate::catalog::proof::{Objection, Proof};
use crate::catalog::readings::Source;
use crate::catalog::trust::{self, Portability};
use crate::sql::{Access, Quirks, Syntax};

/// Whether it is a call that the quirks of its tree account for.
pub fn reads_setting(object: Object) -> bool {
    matches!(object, Object::Function(oid) if CURRENT_SETTING.contains(&oid))
}

fn quirks_of(body: &Body) -> Quirks {
    let mut quirks =
        Quirks::of(body.text.as_deref().unwrap_or_default().as_bytes(), Syntax::default());
    quirks.merge(&body.tree_quirks);
    quirks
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
            self.proof.owners.insert((name.clone(), relation.owner.clone()));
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

    /// If it `is_named` in a text, that text has been searched for the names of settings.
    pub(super) fn function_in_proof(&mut self, function: &Function, is_named: bool, path: Path) {
        function.parts.iter().for_each(|part| self.reach(*part, Access::READ, path));
        self.proof.quirks.merge(&function.quirks);
        if function.oid >= FIRST_USER_OID {
            self.proof.functions.entry(function.name.clone()).or_default().insert(function.oid);
        }
        self.proof
            .owners
            .extend(function.definer.clone().map(|role| (function.name.clone(), role)));
        self.proof
            .grants
            .extend(function.grants.clone().map(|roles| (function.name.clone(), roles)));
        match trust::portability(function) {
            _ if is_named && CURRENT_SETTING.contains(&function.oid) => {}
            Portability::Portable => {}
            Portability::Clock => self.proof.quirks.uses_clock = true,
            Portability::ByBody => {
                self.reads.words.insert(function.name.name.clone());
                self.plan(Step::Body(function.oid), path);
                if function.is_immutable {
                    self.plan(Step::Folding(function.oid), None);
                }
            }
            Portability::Unproven => self.proof.object(Objection::Function),
        }
    }

    pub(super) fn body_in_proof(&mut self, body: &Body) {
        let quirks = quirks_of(body);
        // The replica's backend would keep the moment or the custom setting, for its next client.
        if quirks.names_a_moment || body.setting_names.iter().any(|name| name.contains('.')) {
            self.proof.object(Objection::Function);
        }
        self.proof.quirks.merge(&quirks);
    }

    /// A plan keeps the value of an IMMUTABLE function, and a replica's backend keeps plans from one
    /// client to the next. So the function has to be what it says.
    pub(super) fn folding_in_proof(&mut self, function: Oid) -> Result<(), Stop> {
        let fact = self.fact(Key::Body(function))?;
        let body = fact.body.as_deref().ok_or(Stop::Unknowable(Reason::Function))?;
        let source =
            Source { text: body.text.clone().unwrap_or_default(), language: body.language };
        let reads = self.reading(source)?.or(Err(Stop::Unknowable(Reason::Function)))?;
        let mut is_pure = reads.relations.is_empty() && quirks_of(body) == Quirks::default();
        let mut called = Vec::from_iter(
            reads.calls.iter().map(|call| Key::FunctionsNamed(call.name.name.clone())),
        );
        for object in &body.objects {
            match object {
                Object::Function(oid) => called.push(Key::Function(*oid)),
                Object::Relation(_) => is_pure = false,
                Object::Type(_) => {}
            }
        }
        for fact in Vec::from_iter(called.into_iter().map(|key| self.fact(key))) {
            is_pure &= fact?.functions.iter().all(trust::can_be_folded);
        }
        if is_pure { Ok(()) } else { Err(Stop::Unknowable(Reason::Function)) }
    }
}
