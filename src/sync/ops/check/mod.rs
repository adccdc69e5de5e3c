//! Says what a source and a target lack, and changes nothing.

mod objects;
mod report;
mod tables;
mod trial;

use crate::control::Installation;
use crate::freshness::Gate;
use crate::pg::{Diagnostic, Endpoint, Session, quote_ident};
use crate::sync::findings::{self, Failover, Replicated};
use crate::sync::model::{
    Definition, Fingerprint, Pair, Result, Settings, SyncError, name_for, unreachable,
};
use crate::sync::source::{requirements, triggers};
use crate::sync::target::{citus, reactions};
use report::Report;
use tables::TableCheck;

const TARGET_FACTS: &str = "
    SELECT pg_is_in_recovery() AS is_standby,
        coalesce(has_schema_privilege(to_regnamespace('freshgate'), 'CREATE'),
            has_database_privilege(current_database(), 'CREATE')) AS may_create";

pub async fn check(pair: &Pair, settings: &Settings) -> Report {
    let mut report = Report::default();
    let source = report.connect("source", &pair.source).await;
    let target = report.connect("target", &pair.target).await;
    let mut installation = None;
    if let Some(target) = &target {
        let checked = report.check_target(target, &pair.target).await;
        installation = report.note(checked).flatten();
    }
    let Some(source) = &source else { return report };
    let name = name_for(installation.as_ref().map_or("…", |found| &found.id));
    let checked = report.check_source(source, &name).await;
    report.note(checked);
    let has_run = installation.as_ref().is_some_and(|found| found.fingerprint.is_some());
    let checked = report.check_triggers(source, has_run.then_some(&name)).await;
    report.note(checked);
    let (mut failover, slot) = (Failover::default(), has_run.then_some(&*name));
    match failover.look((source, &pair.source), slot, settings, false).await {
        Ok(outlook) => {
            report.failover = outlook.survival();
            report.warn_of(outlook.problems);
        }
        Err(error) => report.warn_of_failure("the source's standbys could not be examined", error),
    }
    if let Some(target) = &target {
        report.note(requirements::distinct(source, target).await);
        if pair.follows_objects() {
            let warnings = report.note(objects::warnings(source, target).await);
            report.warnings.extend(warnings.unwrap_or_default());
        }
    }
    let (target, installation) = (target.as_ref(), installation.as_ref());
    let tables = TableCheck { pair, settings, source, target, publication: &name, installation };
    let checked = tables.check(&mut report).await;
    let replicated = report.note(checked).unwrap_or_default();
    if target.is_some() {
        report.check_differences(pair, replicated).await;
    }
    report
}

/// For a replica that PostgreSQL keeps, whose tables the gate knows.
pub async fn check_replica(pair: &Pair, gate: &Gate) -> Report {
    let mut report = Report::default();
    report.check_differences(pair, Replicated::all_in(gate)).await;
    report
}

/// The SQL with which a superuser of the source installs this instance's event triggers.
pub async fn trigger_script(pair: &Pair) -> Result<String, Diagnostic> {
    let target = pair.target.connect("check").await.map_err(unreachable("target", &pair.target))?;
    let found =
        Installation::<Fingerprint, Definition>::find(&target).await.map_err(SyncError::from)?;
    let found = found.filter(|found| found.fingerprint.is_some()).ok_or_else(|| {
        let hint = "Start `freshgate serve` once: the triggers are named after the instance.";
        Diagnostic::unready("Freshgate has not run on this target yet", hint)
    })?;
    Ok(format!("BEGIN;\n{}COMMIT;", triggers::script(&name_for(&found.id))))
}

impl Report {
    async fn connect(&mut self, side: &str, server: &Endpoint) -> Option<Session> {
        self.note(server.connect("check").await.map_err(unreachable(side, server)))
    }

    async fn check_source(&mut self, source: &Session, name: &str) -> Result<()> {
        self.problems.extend(requirements::unmet(source, name).await?);
        let limit: String = source.query_one("SHOW max_slot_wal_keep_size", &[]).await?.get(0);
        if limit == "-1" {
            self.warnings.push(Diagnostic::unready(
                "the source keeps WAL without limit while Freshgate is not running",
                "On the source, give it a limit that its disk can hold: \
                 ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; SELECT pg_reload_conf()",
            ));
        }
        let idle = r"SELECT slot_name::text FROM pg_replication_slots
            WHERE slot_name LIKE 'freshgate\_%' AND slot_name <> $1::text AND NOT active";
        for row in source.query(idle, &[&name]).await? {
            let slot: &str = row.get(0);
            self.warnings.push(Diagnostic::unready(
                format!("the idle slot {slot}, of a Freshgate with another target, holds WAL"),
                format!("If that target is gone, run on the source: SELECT pg_drop_replication_slot('{slot}')"),
            ));
        }
        Ok(())
    }

    /// Before the first start there is no `name`, and what counts is whether we could install them.
    async fn check_triggers(&mut self, source: &Session, name: Option<&String>) -> Result<()> {
        let obstacle = triggers::obstacle(source).await?;
        let missing = match name {
            Some(name) => triggers::working(source, name).await?.is_none(),
            None => obstacle.is_some(),
        };
        if missing {
            let warning = Diagnostic::unready(triggers::WEAKER, triggers::REMEDY);
            let detail =
                obstacle.map(|why| format!("Freshgate does not install them, since {why}."));
            self.warnings.push(Diagnostic { detail, ..warning });
        }
        if let Some(name) = name
            && triggers::are_outdated(source, name).await?
        {
            self.warnings.push(Diagnostic::unready(triggers::OUTDATED, triggers::REMEDY));
        }
        Ok(())
    }

    async fn check_target(
        &mut self,
        target: &Session,
        server: &Endpoint,
    ) -> Result<Option<Installation<Fingerprint, Definition>>> {
        let version = "SELECT current_setting('server_version_num')::int >= 150000";
        if !target.query_one(version, &[]).await?.get::<_, bool>(0) {
            let message = "the target is older than PostgreSQL 15";
            return Err(Diagnostic::unready(message, "Upgrade it.").into());
        }
        let facts = target.query_one(TARGET_FACTS, &[]).await?;
        let (role, database) = (quote_ident(server.user()), quote_ident(server.dbname()));
        if facts.get("is_standby") {
            self.problems.push(Diagnostic::unready(
                "the target is a standby",
                "Point --target at a server that takes writes.",
            ));
        }
        if !facts.get::<_, bool>("may_create") {
            self.problems.push(Diagnostic::unready(
                "the target's role may not create the control schema freshgate",
                format!("On the target, run: GRANT CREATE ON DATABASE {database} TO {role}"),
            ));
        }
        if !reactions::silence(target).await? {
            self.warnings.push(reactions::warning(server.user()));
        }
        self.problems.extend(requirements::unicode(target).await?);
        if citus::is_installed(target).await? {
            let found = citus::findings(target, server.user()).await?;
            (self.workers, self.differences) = (Some(found.workers), found.differences.len());
            self.problems.extend(found.problems);
            self.warnings.extend([found.warnings, found.differences].concat());
        }
        Ok(Installation::find(target).await?)
    }

    /// Warns of the differences between the servers that change answers.
    async fn check_differences(&mut self, pair: &Pair, tables: Vec<Replicated>) {
        match findings::differences(pair, tables).await {
            Ok(found) => {
                self.differences += found.len();
                self.warn_of(found);
            }
            Err(error) => self.warn_of_failure("the servers could not be compared", error),
        }
    }
}
