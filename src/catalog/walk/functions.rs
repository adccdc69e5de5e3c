//! The part of the walk that looks for a function which may read tables.

use super::{Stop, Walk};
use crate::catalog::facts::{Function, Hazard, Key, Oid};
use crate::catalog::{Reason, hazard, trust};
use crate::sql::{Access, Call, Notation};

impl Walk<'_> {
    /// We do not know the types of the arguments, so every function of the name counts.
    pub(super) fn call(&mut self, call: &Call) -> Result<(), Stop> {
        let fact = self.fact(Key::FunctionsNamed(call.name.name.clone()))?;
        let path = self.context.path;
        let is_visible = |schema: &String| match &call.name.schema {
            Some(named) => {
                schema == named || (named == "pg_temp" && schema.starts_with("pg_temp_"))
            }
            None => path.is_none_or(|path| path.schemas().contains(schema)),
        };
        let fits = |function: &&Function| match call.notation {
            Notation::Procedure => function.is_procedure,
            _ if function.is_procedure => false,
            Notation::Function => true,
            Notation::Column => function.takes_one && function.takes_row,
            Notation::Field => function.takes_one,
        };
        let mut candidates =
            fact.functions.iter().filter(|f| is_visible(&f.name.schema)).filter(fits);
        let outcome = candidates.try_for_each(|function| self.function(function));
        let is_suspect = outcome.is_err() || self.unseen.as_ref().is_some_and(|f| !f.is_empty());
        // Off the path, the culprit may give way to a namesake, or to a column.
        let has_rival = fact.functions.len() > 1 || call.notation != Notation::Function;
        self.depends_on_path |=
            is_suspect && has_rival && path.is_none() && call.name.schema.is_none();
        outcome
    }

    pub(super) fn function(&mut self, function: &Function) -> Result<(), Stop> {
        if trust::is_listed(function, self.context.tableless_functions) {
            return Ok(());
        }
        function.parts.iter().for_each(|part| self.reach(*part, Access::READ));
        if trust::is_harmless(function) { Ok(()) } else { self.may_call(function.oid) }
    }

    /// Takes note of a function that may read tables.
    fn may_call(&mut self, function: Oid) -> Result<(), Stop> {
        self.unseen.as_mut().ok_or(Stop::Unknowable(Reason::Function))?.insert(function);
        Ok(())
    }

    /// Comes last, when all that the statement touches is known.
    pub(super) fn check_hazards(&mut self) -> Result<(), Stop> {
        let (fact, reads) = (self.fact(Key::Hazards)?, self.context.reads);
        let possible = fact.hazards.iter().filter(|hazard| hazard::is_possible(hazard, reads));
        // Every one is tried, so that the facts which they lack are fetched together.
        let outcomes: Vec<_> = possible.map(|hazard| self.check_hazard(hazard)).collect();
        outcomes.into_iter().collect()
    }

    fn check_hazard(&mut self, hazard: &Hazard) -> Result<(), Stop> {
        let listed = self.context.tableless_functions;
        let is_trusted =
            |function| trust::is_harmless(function) || trust::is_listed(function, listed);
        let fact = self.fact(Key::Function(hazard.function))?;
        if fact.functions.iter().any(is_trusted) {
            return Ok(());
        }
        let carriers = hazard.needs_type.map(|oid| self.fact(Key::Carriers(oid))).transpose()?;
        let touched = hazard::Touched {
            reads: self.context.reads,
            relations: &self.relations,
            objects: &self.objects,
        };
        let is_set_off = touched.sets_off(hazard, carriers.as_deref());
        if is_set_off { self.may_call(hazard.function) } else { Ok(()) }
    }
}
