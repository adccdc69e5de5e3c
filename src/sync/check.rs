//! Says what a source and a target lack, and changes nothing.

use std::collections::BTreeSet;

use tokio_postgres::error::SqlState;

use super::error::SyncError;
use super::schema::{Definition, target_name};
use super::settings::Pair;
use super::shared::unreachable;
use super::source::{self, Origin, candidates, requirements, triggers};
use crate::control::Installation;
use crate::pg::{Diagnostic, Endpoint, Session, TableName, quote_ident};

const TARGET_FACTS: &str = "
    SELECT pg_is_in_recovery() AS is_standby,
        has_parameter_privilege('session_replication_role', 'SET') AS may_replay,
        coalesce(has_schema_privilege(to_regnamespace('freshgate'), 'CREATE'),
            has_database_privilege(current_database(), 'CREATE')) AS may_create";

/// Whether we may create the table, or whether we own the one that exists.
const TARGET_TABLE: &str = "
    SELECT c.oid IS NOT NULL, n.oid IS NOT NULL, coalesce(pg_has_role(relowner, 'USAGE'),
        has_schema_privilege(n.oid, 'CREATE'), has_database_privilege(current_database(), 'CREATE'))
    FROM (SELECT) one
    LEFT JOIN pg_namespace n ON nspname = $1 LEFT JOIN pg_class c ON relnamespace = n.oid AND relname = $2";

/// What the check found, each with its fix as the hint.
#[derive(Debug, Default)]
pub struct Findings {
    /// These keep Freshgate from starting, or from synchronizing a table that is named outright.
    pub problems: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    /// The tables of `--tables` that are synchronized or can be.
    pub fit_tables: usize,
}

pub async fn check(pair: &Pair) -> Findings {
    let mut findings = Findings::default();
    let source = findings.connect("source", &pair.source).await;
    let target = findings.connect("target", &pair.target).await;
    let mut installation = None;
    if let Some(target) = &target {
        let checked = findings.check_target(target, &pair.target).await;
        installation = findings.note(checked).flatten();
    }
    let Some(source) = &source else { return findings };
    let name = source::name_for(installation.as_ref().map_or("…", |found| &found.id));
    let checked = findings.check_source(source, &name).await;
    findings.note(checked);
    let has_run = installation.as_ref().is_some_and(|found| found.origin.is_some());
    let checked = findings.check_triggers(source, has_run.then_some(&name)).await;
    findings.note(checked);
    if let Some(target) = &target {
        findings.note(requirements::distinct(source, target).await);
    }
    let known = installation.iter().flat_map(|found| &found.definitions);
    let known = known.map(|definition| &definition.shape.name).collect();
    let checked = findings.check_tables(pair, source, target.as_ref(), &name, &known).await;
    findings.note(checked);
    findings
}

/// The SQL with which a superuser of the source installs this instance's event triggers.
pub async fn trigger_script(pair: &Pair) -> Result<String, Diagnostic> {
    let target = pair.target.connect("check").await.map_err(unreachable("target", &pair.target))?;
    let found = Installation::<Origin, Definition>::find(&target).await.map_err(SyncError::from)?;
    let found = found.filter(|found| found.origin.is_some()).ok_or_else(|| {
        lack(
            "Freshgate has not run on this target yet",
            "Start `freshgate serve` once: the triggers are named after the instance.",
        )
    })?;
    Ok(format!("BEGIN;\n{}COMMIT;", triggers::script(&source::name_for(&found.id))))
}

impl Findings {
    /// A failure is a problem like any other, and the check goes on.
    fn note<T>(&mut self, outcome: Result<T, SyncError>) -> Option<T> {
        outcome.map_err(|error| self.problems.push(error.into())).ok()
    }

    fn add(&mut self, is_problem: bool, finding: Diagnostic) {
        if is_problem { &mut self.problems } else { &mut self.warnings }.push(finding);
    }

    async fn connect(&mut self, side: &str, server: &Endpoint) -> Option<Session> {
        self.note(server.connect("check").await.map_err(unreachable(side, server)))
    }

    async fn check_source(&mut self, source: &Session, name: &str) -> Result<(), SyncError> {
        self.problems.extend(requirements::unmet(source, name).await?);
        let limit: String = source.query_one("SHOW max_slot_wal_keep_size", &[]).await?.get(0);
        if limit == "-1" {
            self.warnings.push(lack(
                "the source keeps WAL without limit while Freshgate is not running",
                "On the source, give it a limit that its disk can hold: \
                 ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; SELECT pg_reload_conf()",
            ));
        }
        let idle = r"SELECT slot_name::text FROM pg_replication_slots
            WHERE slot_name LIKE 'freshgate\_%' AND slot_name <> $1::text AND NOT active";
        for row in source.query(idle, &[&name]).await? {
            let slot: &str = row.get(0);
            self.warnings.push(lack(
                format!("the idle slot {slot}, of a Freshgate with another target, holds WAL"),
                format!("If that target is gone, run on the source: SELECT pg_drop_replication_slot('{slot}')"),
            ));
        }
        Ok(())
    }

    /// Before the first start there is no `name`, and what counts is whether we could install them.
    async fn check_triggers(
        &mut self,
        source: &Session,
        name: Option<&String>,
    ) -> Result<(), SyncError> {
        let obstacle = triggers::obstacle(source).await?;
        let missing = match name {
            Some(name) => triggers::working(source, name).await?.is_none(),
            None => obstacle.is_some(),
        };
        if missing {
            let warning = lack(triggers::WEAKER, triggers::REMEDY);
            self.warnings.push(Diagnostic {
                detail: obstacle
                    .map(|why| format!("Freshgate does not install them, since {why}.")),
                ..warning
            });
        }
        Ok(())
    }

    async fn check_target(
        &mut self,
        target: &Session,
        server: &Endpoint,
    ) -> Result<Option<Installation<Origin, Definition>>, SyncError> {
        let version = "SELECT current_setting('server_version_num')::int >= 150000";
        if !target.query_one(version, &[]).await?.get::<_, bool>(0) {
            return Err(lack("the target is older than PostgreSQL 15", "Upgrade it.").into());
        }
        let facts = target.query_one(TARGET_FACTS, &[]).await?;
        let (role, database) = (quote_ident(server.user()), quote_ident(server.dbname()));
        if facts.get("is_standby") {
            self.problems.push(lack(
                "the target is a standby",
                "Point --target at a server that takes writes.",
            ));
        }
        if !facts.get::<_, bool>("may_create") {
            self.problems.push(lack(
                "the target's role may not create the control schema freshgate",
                format!("On the target, run: GRANT CREATE ON DATABASE {database} TO {role}"),
            ));
        }
        if !facts.get::<_, bool>("may_replay") {
            self.problems.push(lack(
                "the target's role may not set session_replication_role",
                format!(
                    "On the target, run: GRANT SET ON PARAMETER session_replication_role TO {role}"
                ),
            ));
        }
        self.problems.extend(requirements::unicode(target).await?);
        Ok(Installation::find(target).await?)
    }

    /// As at a start, a table that is named outright must be fit, and a pattern passes over others.
    async fn check_tables(
        &mut self,
        pair: &Pair,
        source: &Session,
        target: Option<&Session>,
        publication: &str,
        known: &BTreeSet<&TableName>,
    ) -> Result<(), SyncError> {
        let mut tables = candidates::list_for(source, &pair.tables).await?;
        for pattern in
            pair.tables.iter().filter(|p| !tables.iter().any(|(_, name)| p.matches(name)))
        {
            let hint = "Names are folded to lower case unless they are in double quotes.";
            let is_problem = pattern.exact().is_some_and(|name| !known.contains(&name));
            self.add(is_problem, lack(format!("no table of the source matches {pattern}"), hint));
        }
        let oids: Vec<u32> = tables.iter().map(|(oid, _)| *oid).collect();
        let found = candidates::read(source, publication, &oids, false).await?;
        tables.retain(|(_, name)| pair.tables.iter().any(|pattern| pattern.matches(name)));
        for (oid, name) in tables {
            let tree = candidates::tree_of(oid, &found);
            let mut why = None;
            if !known.contains(&name) {
                why = tree.iter().find_map(|part| part.plan(publication, Default::default()).err());
                if let (None, Some(target)) = (&why, target) {
                    why = match target_name(&name, pair.location()) {
                        Ok(name) => unfit_target(target, &pair.target, &name).await?,
                        Err(why) => Some(why),
                    };
                }
            }
            let is_named =
                pair.tables.iter().any(|pattern| pattern.exact().as_ref() == Some(&name));
            match why {
                Some(why) => self.add(is_named, candidates::unfit(&name, why)),
                None => self.fit_tables += 1,
            }
        }
        Ok(())
    }
}

async fn unfit_target(
    target: &Session,
    server: &Endpoint,
    name: &TableName,
) -> Result<Option<Diagnostic>, SyncError> {
    let facts = target.query_one(TARGET_TABLE, &[&name.schema, &name.name]).await?;
    let (table_exists, schema_exists, is_allowed) = (facts.get(0), facts.get(1), facts.get(2));
    let (table, role) = (name.sql(), quote_ident(server.user()));
    let grant = match (is_allowed, table_exists, schema_exists) {
        (true, false, _) => return Ok(None),
        (true, true, _) => {
            let any_row =
                target.query_opt(&format!("SELECT FROM ONLY {table} LIMIT 1"), &[]).await?;
            return Ok(any_row.map(|_| {
                lack(
                    "the target has rows in it that Freshgate did not put there",
                    "Empty it, or use ADD TABLE … WITH (overwrite = true) in the console.",
                )
            }));
        }
        (false, true, _) => format!("ALTER TABLE {table} OWNER TO {role}"),
        (false, false, true) => {
            format!("GRANT USAGE, CREATE ON SCHEMA {} TO {role}", quote_ident(&name.schema))
        }
        (false, false, false) => {
            format!("GRANT CREATE ON DATABASE {} TO {role}", quote_ident(server.dbname()))
        }
    };
    Ok(Some(lack(
        "the target's role may not create or own it",
        format!("On the target, run: {grant}"),
    )))
}

fn lack(message: impl Into<String>, hint: impl Into<String>) -> Diagnostic {
    Diagnostic::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).with_hint(hint)
}
