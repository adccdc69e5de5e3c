//! Foresees what a start does with each table of `--tables`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use tokio_postgres::error::SqlState;

use super::report::Report;
use super::trial;
use crate::control::Installation;
use crate::pg::{Diagnostic, Endpoint, Session, TableName, quote_ident};
use crate::sync::findings::{LeftOff, Omissions, Replicated};
use crate::sync::lifecycle::awaited_key;
use crate::sync::model::{
    Definition, Fingerprint, Pair, Result, Settings, Shape, TableOptions, name_is_taken,
    target_name,
};
use crate::sync::shapes;
use crate::sync::source::candidates::{self, Candidate};
use crate::sync::source::exclusion;
use crate::sync::target::trial::Omission;

/// Reading a table's expressions waits this long for its lock. That blocks nobody.
const LOCK_TIMEOUT: &str = "SET lock_timeout = '10s'";

/// Whether we may create the table, or whether we own the one that exists.
const TARGET_TABLE: &str = "
    SELECT c.oid IS NOT NULL, n.oid IS NOT NULL, coalesce(pg_has_role(relowner, 'USAGE'),
        has_schema_privilege(n.oid, 'CREATE'), has_database_privilege(current_database(), 'CREATE')),
        relkind IN ('r', 'p')
    FROM (SELECT) one
    LEFT JOIN pg_namespace n ON nspname = $1 LEFT JOIN pg_class c ON relnamespace = n.oid AND relname = $2";

pub struct TableCheck<'a> {
    pub pair: &'a Pair,
    pub settings: &'a Settings,
    pub source: &'a Session,
    pub target: Option<&'a Session>,
    pub publication: &'a str,
    pub installation: Option<&'a Installation<Fingerprint, Definition>>,
}

/// By their OIDs on the source, the tables that are not synchronized yet, and what each would become.
type Verdicts = HashMap<u32, Result<Arc<Definition>, Diagnostic>>;

impl TableCheck<'_> {
    /// As at a start, a table that is named outright must be fit, and a pattern passes over others.
    /// Returns the tables that are synchronized, or can be.
    pub async fn check(&self, report: &mut Report) -> Result<Vec<Replicated>> {
        let known: BTreeSet<&TableName> = self.known().map(|table| &table.shape.name).collect();
        let mut tables = candidates::list_for(self.source, &self.pair.tables.get()).await?;
        for pattern in &self.pair.patterns() {
            if !tables.iter().any(|(_, name)| pattern.matches(name)) {
                let hint = "Names are folded to lower case unless they are in double quotes.";
                let why =
                    Diagnostic::unready(format!("no table of the source matches {pattern}"), hint);
                report.add(pattern.exact().is_some_and(|name| !known.contains(&name)), why);
            }
        }
        let oids: Vec<u32> = tables.iter().map(|(oid, _)| *oid).collect();
        let excluded = exclusion::among(self.source, self.pair, oids.clone()).await?;
        let found = candidates::read(self.source, self.publication, &oids, false).await?;
        let new_parts = |oid| {
            let tree = candidates::tree_of(oid, &found).into_iter();
            tree.filter(|part| !known.contains(&part.shape.name))
        };
        tables.retain(|(oid, name)| self.pair.wants(name) && !excluded.contains(oid));
        let new = tables.iter().flat_map(|(oid, _)| new_parts(*oid));
        let mut omissions = self.present_omissions(report).await;
        let mut verdicts = self.plan(new.map(|it| (it.shape.oid, it)).collect(), report).await?;
        self.try_out(&mut verdicts, &mut omissions, report).await?;

        let mut fit = BTreeSet::new();
        for (oid, name) in tables {
            let refusal = |part: &Candidate| {
                let why = verdicts.get(&part.shape.oid)?.as_ref().err()?.clone();
                let message = format!("of its part {}: {}", part.shape.name, why.message);
                Some(if part.shape.oid == oid { why } else { Diagnostic { message, ..why } })
            };
            if let Some(why) = new_parts(oid).find_map(refusal).filter(|_| !known.contains(&name)) {
                report.add(self.is_named(&name), candidates::unfit(&name, why));
                report.left_out += 1;
            } else {
                fit.extend(new_parts(oid).map(|part| part.shape.oid));
                report.fit_tables += 1;
            }
        }
        let is_kept = |shape: &Shape| known.contains(&shape.name) || fit.contains(&shape.oid);
        omissions.indexes.retain(|(table, _)| is_kept(&table.shape));
        let omissions = omissions.problems();
        report.left_out += omissions.len();
        report.warn_of(omissions);
        let added = fit.iter().filter_map(|oid| verdicts.get(oid)?.as_deref().ok());
        Ok(self.known().chain(added).flat_map(Replicated::of).collect())
    }

    fn is_named(&self, table: &TableName) -> bool {
        self.pair.tables.get().iter().any(|pattern| pattern.exact().as_ref() == Some(table))
    }

    fn known(&self) -> impl Iterator<Item = &Definition> {
        self.installation.into_iter().flat_map(|found| &found.definitions)
    }

    /// What is left off the tables that are synchronized already.
    async fn present_omissions(&self, report: &mut Report) -> Omissions {
        let mut left_off = LeftOff::default();
        let look = async {
            let Some((target, found)) = self.target.zip(self.installation) else { return Ok(true) };
            target.batch_execute(LOCK_TIMEOUT).await?;
            let tables = found.active_tables(target).await?.into_iter();
            let tables = tables.map(|(oid, table)| (oid, Arc::new(table))).collect();
            left_off.look(target, &tables, &BTreeSet::new(), None).await
        };
        if let Err(error) = look.await {
            report.warn_of_failure("the target's indexes could not be examined", error);
        }
        left_off.omissions()
    }

    /// Decides from the source alone.
    async fn plan(&self, new: BTreeMap<u32, &Candidate>, report: &mut Report) -> Result<Verdicts> {
        let encoding: String = self.source.query_one("SHOW server_encoding", &[]).await?.get(0);
        self.source.batch_execute(LOCK_TIMEOUT).await?;
        let whole = shapes::read_all(self.source, &Vec::from_iter(new.keys().copied()), true).await;
        let mut whole = whole.unwrap_or_else(|error| {
            report.warn_of_failure("the tables were not tried on the target", error);
            HashMap::default()
        });
        let mut taken: BTreeSet<TableName> =
            self.known().flat_map(Replicated::of).map(|table| table.target).collect();
        let mut define = |candidate: &Candidate| -> Result<Option<Definition>, Diagnostic> {
            if self.pair.excludes(&candidate.shape.name) {
                return Err(exclusion::refusal());
            }
            let awaited = awaited_key(&candidate.shape, &TableOptions::default());
            if let Some(why) = awaited.filter(|_| !self.is_named(&candidate.shape.name)) {
                return Err(why);
            }
            let key = candidate.plan(self.publication, Default::default())?.key;
            let target = target_name(&candidate.shape.name, self.pair.location())?;
            if !taken.insert(target.clone()) {
                return Err(name_is_taken(&target).into());
            }
            Ok(whole.remove(&candidate.shape.oid).map(|shape| Definition {
                widening_factor: self.settings.widening_for(&encoding),
                ..Definition::new(shape, String::new(), key, target)
            }))
        };
        let verdict = |(oid, table)| Some((oid, define(table).transpose()?.map(Arc::new)));
        Ok(new.into_iter().filter_map(verdict).collect())
    }

    /// Lets the target refuse what it will.
    async fn try_out(
        &self,
        verdicts: &mut Verdicts,
        omissions: &mut Omissions,
        report: &mut Report,
    ) -> Result<()> {
        let Some(target) = self.target else { return Ok(()) };
        target.batch_execute(LOCK_TIMEOUT).await?;
        let is_standby: bool = target.query_one("SELECT pg_is_in_recovery()", &[]).await?.get(0);
        for verdict in verdicts.values_mut() {
            let Ok(table) = verdict else { continue };
            let tried = match unfit_target(target, &self.pair.target, &table.target).await {
                Ok(None) if !is_standby => trial::run(target, table, omissions).await,
                other => other,
            };
            match tried {
                Ok(None) => {}
                Ok(Some(why)) if self.is_made_first(&why) => {}
                Ok(Some(why)) => *verdict = Err(why),
                Err(error) if error.is_passing() => {
                    let what = format!("table {} was not tried on the target", table.shape.name);
                    report.warn_of_failure(&what, error);
                }
                Err(error) => return Err(error),
            }
        }
        let stays_off =
            |it: &Omission| !it.obstacle.as_ref().is_some_and(|why| self.is_made_first(why));
        omissions.indexes.iter_mut().for_each(|(_, missing)| missing.retain(stays_off));
        omissions.checks.retain(|_, omission| stays_off(omission));
        Ok(())
    }

    /// Whether the target lacks only what `--schema full` makes before it adds tables.
    fn is_made_first(&self, why: &Diagnostic) -> bool {
        let lacks = [
            SqlState::UNDEFINED_FUNCTION,
            SqlState::UNDEFINED_OBJECT,
            SqlState::INVALID_SCHEMA_NAME,
        ];
        self.pair.follows_objects() && lacks.contains(&why.code)
    }
}

async fn unfit_target(
    target: &Session,
    server: &Endpoint,
    name: &TableName,
) -> Result<Option<Diagnostic>> {
    let facts = target
        .query_one(&target.prepare_once(TARGET_TABLE).await?, &[&name.schema, &name.name])
        .await?;
    let (table_exists, schema_exists, is_allowed) = (facts.get(0), facts.get(1), facts.get(2));
    let (table, role) = (name.sql(), quote_ident(server.user()));
    let grant = match (is_allowed, table_exists, schema_exists) {
        (true, false, _) => return Ok(None),
        // The trial says what is wrong with a view or a sequence of that name.
        (true, true, _) if !facts.get::<_, bool>(3) => return Ok(None),
        (true, true, _) => {
            let any_row =
                target.query_opt(&format!("SELECT FROM ONLY {table} LIMIT 1"), &[]).await?;
            let message = "the target has rows in it already";
            let hint = "Empty it, or use ADD TABLE … WITH (overwrite = true) in the console.";
            return Ok(any_row.map(|_| Diagnostic::unready(message, hint)));
        }
        (false, true, _) => format!("ALTER TABLE {table} OWNER TO {role}"),
        (false, false, true) => {
            format!("GRANT USAGE, CREATE ON SCHEMA {} TO {role}", quote_ident(&name.schema))
        }
        (false, false, false) => {
            format!("GRANT CREATE ON DATABASE {} TO {role}", quote_ident(server.dbname()))
        }
    };
    Ok(Some(Diagnostic::unready(
        "the target's role may not create or own it",
        format!("On the target, run: {grant}"),
    )))
}
