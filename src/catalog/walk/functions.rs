//! The part of the walk that finds the functions which may be called.

use super::{Goal, Path, Step, Stop, Walk};
use crate::catalog::facts::{FIRST_USER_OID, Function, Hazard, Key, Object};
use crate::catalog::trust::{self, Trust};
use crate::catalog::{Reason, hazard};
use crate::sql::{Access, Call, Notation};

impl Walk<'_> {
    /// We do not know the types of the arguments, so every function of the name counts.
    pub(super) fn call(&mut self, call: &Call, path: Path) -> Result<(), Stop> {
        let fact = self.fact(Key::FunctionsNamed(call.name.name.clone()))?;
        self.call_as_object(call, fact.functions.is_empty(), path);
        if self.goal == Goal::Effects && fact.functions.is_empty() {
            self.unknown_call_effects(call);
        }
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
        // Off the path, a function may give way to a namesake, or to a column.
        let has_rival = fact.functions.len() > 1 || call.notation != Notation::Function;
        let is_open = has_rival && path.is_none() && call.name.schema.is_none();
        let candidates = fact.functions.iter().filter(|f| is_visible(&f.name.schema)).filter(fits);
        // A trace goes on to the other candidates.
        let outcomes = Vec::from_iter(candidates.map(|function| {
            self.depends_on_path |= is_open && !self.is_trusted(function);
            self.function(function, true, path)
        }));
        outcomes.into_iter().collect()
    }

    /// Every function that the walk reaches comes through here, whether or not a text names it.
    pub(super) fn function(
        &mut self,
        function: &Function,
        is_named: bool,
        path: Path,
    ) -> Result<(), Stop> {
        if self.goal == Goal::Effects {
            self.function_effects(function, is_named);
            return Ok(());
        }
        if self.goal == Goal::Proof {
            self.function_in_proof(function, is_named, path);
            return Ok(());
        }
        self.function_as_object(function);
        if trust::is_listed(function, self.context.listed_functions) {
            return Ok(());
        }
        self.sets_config |= function.oid < FIRST_USER_OID && function.name.name == "set_config";
        function.parts.iter().for_each(|part| self.reach(*part, Access::READ, path));
        match trust::of(function) {
            Trust::Harmless => {}
            Trust::ByBody => {
                // Its name stands for the types of its arguments and its result.
                self.reads.words.insert(function.name.name.clone());
                self.plan(Step::Body(function.oid), path);
            }
            Trust::Opaque => return Err(Stop::Unknowable(Reason::Function)),
        }
        Ok(())
    }

    fn is_trusted(&self, function: &Function) -> bool {
        self.goal != Goal::Proof
            && (trust::of(function) == Trust::Harmless
                || trust::is_listed(function, self.context.listed_functions))
    }

    /// Comes after all other steps, when what the statement touches is known. It may add to them.
    pub(super) fn check_hazards(&mut self) -> Result<(), Stop> {
        let fact = self.fact(Key::Hazards)?;
        // Every one is tried, so that the facts which they lack are fetched together.
        let outcomes = Vec::from_iter(fact.hazards.iter().map(|hazard| self.check_hazard(hazard)));
        outcomes.into_iter().collect()
    }

    fn check_hazard(&mut self, hazard: &Hazard) -> Result<(), Stop> {
        if hazard.is_immutable && self.goal != Goal::Proof
            || !hazard::is_possible(hazard, &self.reads)
        {
            return Ok(());
        }
        let fact = self.fact(Key::Function(hazard.function))?;
        if fact.functions.iter().any(|function| self.is_trusted(function)) {
            return Ok(());
        }
        let carriers = hazard.needs_type.map(|oid| self.fact(Key::Carriers(oid))).transpose()?;
        let Self { reads, relations, objects, .. } = &*self;
        if (hazard::Touched { reads, relations, objects }).sets_off(hazard, carriers.as_deref()) {
            // It may be set off in any of the bodies, under that one's path.
            self.reach(Object::Function(hazard.function), Access::READ, None);
        }
        Ok(())
    }
}
