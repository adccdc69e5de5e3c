//! Whether a read gives the same answer on a replica, in the session that it comes from.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::environment::Environment;
use super::stop::Stop;
use crate::catalog::{Catalog, Objection, Proof, SearchPath};
use crate::proxy::relay::Relay;
use crate::proxy::session::{Departure, Script, Statement, Why};
use crate::sql::{self, Doubt, Effects, Isolation, MAX_CUSTOM_SETTINGS, Quirks};

/// What is known of one session.
#[derive(Default)]
pub struct Judge {
    /// The inner `None` says that its reads stay until it changes.
    environment: Option<Option<Box<Environment>>>,
    /// Whether the last read is proven to change nothing at home.
    pub is_harmless: bool,
}

impl Judge {
    /// That of a read which has just been found eligible.
    pub fn environment(&mut self) -> &mut Environment {
        self.environment.iter_mut().flatten().next().expect("the read was found eligible in it")
    }

    /// The proofs of an eligible read.
    pub async fn judge(
        &mut self,
        relay: &mut Relay<'_>,
        departure: &Departure,
        script: &Script,
    ) -> Result<Vec<Arc<Proof>>, Stop> {
        let catalog = &*relay.proxy.catalog;
        self.is_harmless = false;
        if self.environment.is_some() && !Self::is_unchanged(relay).await {
            self.environment = None;
        }
        if self.environment.is_none() {
            // Most of what stays can be told without asking home. A search path could rule the rest out.
            let proofs = prove(catalog, departure, None).await;
            let objection = objection(&proofs)
                .filter(|it| *it >= Objection::Function || *it == Objection::NoTable);
            if let Some(objection) = objection.filter(|it| *it != Objection::Unproven) {
                self.is_harmless = objection == Objection::NoTable;
                return Err(Why::from(objection).into());
            }
            let configured_at = proofs[0].configured_at;
            let configured_at = configured_at.ok_or(objection.map_or(Why::Session, Why::from))?;
            self.ask(
                relay,
                settings(&proofs, departure, script).unwrap_or_default(),
                configured_at,
            )
            .await?;
        }
        let environment = self.environment.iter().flatten().next().ok_or(Why::Session)?;
        let proofs = prove(catalog, departure, environment.path.as_ref()).await;
        let is_shadowed =
            |proof: &Arc<Proof>| environment.temporary.iter().any(|it| proof.words.contains(it));
        if proofs.iter().any(is_shadowed) {
            return Err(Why::LocalTable.into());
        }
        self.is_harmless = proofs.iter().all(|proof| proof.is_harmless());
        if let Some(objection) =
            objection(&proofs).or(catalog.object_to_parameters(script.types()).await)
        {
            return Err(Why::from(objection).into());
        }
        let (names, configured_at) =
            (settings(&proofs, departure, script)?, proofs[0].configured_at.ok_or(Why::Session)?);
        if !names.is_subset(&environment.custom) || configured_at != environment.configured_at {
            let path = environment.path.clone();
            if Box::pin(self.ask(relay, names, configured_at)).await?.path != path {
                return Err(Why::Session.into());
            }
        }

        let transaction = &relay.session.state().transaction;
        let level = transaction.isolation.filter(|_| transaction.in_block);
        if level.unwrap_or(self.environment().default_isolation) != Isolation::PerStatement {
            return Err(Why::Isolation.into());
        }
        let in_block = transaction.in_block;
        if in_block && relay.session.routed().trail.transaction.has_written {
            return Err(Why::AfterWrite.into());
        }
        // A word such as 'today' is read when its statement is prepared.
        let values = if let Script::Run { values, .. } = script { &values[..] } else { &[] };
        let is_dated = (in_block || script.prepared().is_some())
            && script.texts().any(|it| {
                sql::names_a_moment(it) && Quirks::of(it, departure.syntax).names_a_moment
            });
        if is_dated
            || in_block
                && (proofs.iter().any(|it| it.quirks.uses_clock) || sql::names_a_moment(values))
        {
            return Err(Why::Clock.into());
        }
        Ok(proofs)
    }

    /// Whether nothing that has run at home can have changed the environment.
    async fn is_unchanged(relay: &mut Relay<'_>) -> bool {
        let (catalog, trail) = (&*relay.proxy.catalog, &mut relay.session.routed().trail);
        let Some(suspects) = trail.suspects() else { return false };
        for statement in suspects {
            let mut effects = Effects::default();
            if !statement
                .shape()
                .is_some_and(|shape| catalog.add_cached_effects(shape, &mut effects))
            {
                let Some(start) = statement.trace_start() else { return false };
                let Some(found) = Box::pin(catalog.effects(start)).await else { return false };
                effects = found;
            }
            if effects.sets || effects.sets_locally || effects.doubt >= Doubt::UnseenSql {
                return false;
            }
        }
        trail.clear_suspects();
        true
    }

    /// Asks home, also for the `custom` settings.
    async fn ask(
        &mut self,
        relay: &mut Relay<'_>,
        mut custom: BTreeSet<String>,
        configured_at: i64,
    ) -> Result<&Environment, Stop> {
        let earlier = self.environment.take().flatten().map(|it| it.custom).unwrap_or_default();
        if custom.len() + earlier.len() <= MAX_CUSTOM_SETTINGS {
            custom.extend(earlier);
        }
        relay.connect().await?.map_err(|error| Stop::Refused(error.into()))?;
        let in_block = relay.session.state().transaction.in_block;
        relay.session.ask_environment(&Environment::question(&custom));
        let answer = match relay.until(|session| session.routed().environment.take()).await? {
            Ok(answer) => answer,
            // That has aborted the transaction.
            Err(error) if in_block => return Err(Stop::Refused(error.into())),
            Err(_) => return Err(Why::Session.into()),
        };
        let environment = Environment::read(&answer, &relay.reader.role, custom, configured_at);
        let has_written = in_block && environment.as_ref().is_some_and(|it| it.has_written);
        relay.session.routed().trail.restart(has_written);
        environment.iter().for_each(|it| relay.session.learn_isolation(it.isolation));
        Ok(self.environment.insert(environment.map(Box::new)).as_ref().ok_or(Why::Session)?)
    }
}

pub async fn prove(
    catalog: &Catalog,
    departure: &Departure,
    path: Option<&SearchPath>,
) -> Vec<Arc<Proof>> {
    let mut proofs = Vec::with_capacity(departure.reads.len());
    for shape in departure.reads.iter().map(|read| Statement::shape(read)) {
        proofs.push(match shape.map(|shape| catalog.cached_proof(shape, path).ok_or(shape)) {
            Some(Ok(proof)) => proof,
            Some(Err(shape)) => Box::pin(catalog.prove(shape, path)).await,
            None => Proof::unproven().into(),
        });
    }
    proofs
}

/// An EXECUTE reads no table of its own.
pub fn objection(proofs: &[Arc<Proof>]) -> Option<Objection> {
    let gravest = proofs.iter().filter_map(|proof| proof.objection).max();
    gravest
        .filter(|it| *it != Objection::NoTable || !proofs.iter().any(|it| it.reads_users_table()))
}

/// The custom settings that the read may ask for.
fn settings(
    proofs: &[Arc<Proof>],
    departure: &Departure,
    script: &Script,
) -> Result<BTreeSet<String>, Why> {
    let mut quirks = Quirks::default();
    proofs.iter().for_each(|proof| quirks.merge(&proof.quirks));
    if proofs.iter().any(|proof| proof.names_settings) {
        script.texts().for_each(|text| quirks.merge(&Quirks::of(text, departure.syntax)));
    }
    let are_carried = quirks.settings.iter().all(|name| Environment::can_carry(name));
    if quirks.hides_setting || !are_carried || quirks.settings.len() > MAX_CUSTOM_SETTINGS {
        return Err(Why::Function);
    }
    quirks.settings.retain(|name| name.contains('.'));
    Ok(quirks.settings)
}
