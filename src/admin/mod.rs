//! Operating a running instance: one [`Command`] type, one handler, and thin fronts for them.

mod command;
mod console;
mod engine_options;
mod http;
mod listings;
mod observed;
mod options;
mod remote;
mod report;

use std::sync::Arc;

use tokio::sync::watch;
use tokio_postgres::error::SqlState;

use self::command::Command;
pub use self::http::{Dashboard, Http, Settings};
use self::report::Reply;
use crate::freshness::Gate;
use crate::pg::{Diagnostic, Endpoint, as_typed, describe_error};
use crate::sync::{self, Engine, Outcome, Watcher};

/// Members of this role of the target may use the console.
const ADMIN_ROLE: &str = "freshgate_admin";

const IS_ADMIN: &str = "
    SELECT FROM pg_roles AS login
    WHERE rolname = $1 AND rolcanlogin AND (rolsuper OR EXISTS (
        SELECT FROM pg_roles AS admin
        WHERE admin.rolname = $2 AND pg_has_role(login.oid, admin.oid, 'MEMBER')))";

/// Where this node's watermarks come from.
#[derive(Clone)]
pub enum Role {
    Leader(Engine),
    /// Of the leader that writes to this server.
    Follower(Box<Endpoint>),
    /// A subscription or a standby, with no engine anywhere.
    Replica(Watcher),
}

/// Carries out commands.
#[derive(Clone)]
pub struct Admin {
    role: watch::Receiver<Role>,
    gate: Arc<Gate>,
    target: Endpoint,
}

impl Admin {
    pub fn new(role: watch::Receiver<Role>, gate: Arc<Gate>, target: Endpoint) -> Self {
        Self { role, gate, target }
    }

    /// Sets the gauges. Call it for each scrape.
    fn export_metrics(&self) {
        let node = self.role.borrow().clone();
        let (problems, engine) = match node {
            Role::Leader(engine) => (engine.problems(), Some(engine)),
            Role::Follower(_) => (Vec::new(), None),
            Role::Replica(findings) => (observed::problems(&self.gate, &findings), None),
        };
        metrics::describe_gauge!("freshgate_leader", "1 on the node that runs the sync engine.");
        metrics::gauge!("freshgate_leader").set(u8::from(engine.is_some()));
        let observed = || {
            let (status, tables) = observed::status(&self.gate);
            (status, Vec::new(), tables)
        };
        let (status, sets, tables) = engine
            .map_or_else(observed, |engine| (engine.status(), engine.sets(), engine.tables()));
        sync::export_metrics(&status, &sets, &tables, &problems);
    }

    /// Lets in a superuser, Freshgate's own role, and members of [`ADMIN_ROLE`].
    async fn authorize(&self, role: &str) -> Result<(), Diagnostic> {
        if role == self.target.user() {
            return Ok(());
        }
        let unknown = |cause: String| {
            let message = format!("cannot check the role's rights on the target: {cause}");
            Diagnostic::new(SqlState::CONNECTION_FAILURE, message)
        };
        let target = self.target.connect("console").await.map_err(|e| unknown(e.to_string()))?;
        let found = target.query_opt(IS_ADMIN, &[&role, &ADMIN_ROLE]).await;
        if found.map_err(|error| unknown(describe_error(&error)))?.is_some() {
            return Ok(());
        }
        let role = as_typed(role);
        let message = format!("permission denied for the console: role {role} is no administrator");
        Err(Diagnostic::new(SqlState::INSUFFICIENT_PRIVILEGE, message).with_hint(format!(
            "On the target, run CREATE ROLE {ADMIN_ROLE} once, then GRANT {ADMIN_ROLE} TO {role}."
        )))
    }

    /// Returns once the command's effect is in force for the next read, on every node. The caller's
    /// span names the role in the log.
    async fn execute(&self, command: Command, role: &str) -> Result<Reply, Diagnostic> {
        let (name, changes) = (command.name(), command.columns().is_empty());
        let node = self.role.borrow().clone();
        let engine = match node {
            Role::Leader(engine) => engine,
            Role::Follower(primary)
                if !matches!(command, Command::ShowWaiters | Command::ShowHelp) =>
            {
                return remote::ask(&primary, command, role).await;
            }
            Role::Replica(findings) if matches!(command, Command::ShowProblems) => {
                return Ok(listings::PROBLEMS.reply(observed::problems(&self.gate, &findings)));
            }
            Role::Follower(_) | Role::Replica(_) => return self.observe(&command),
        };
        let reply = self.dispatch(&engine, command).await;
        if !changes {
            return reply;
        }
        // Also after an error, which may have come halfway.
        let is_known = self.gate.until_broadcast().await;
        let reply = reply?;
        tracing::info!("ran {name}");
        is_known.then_some(reply).ok_or_else(|| {
            Diagnostic::new(
                SqlState::CONNECTION_FAILURE,
                "the command has run, but other nodes may not know of it yet",
            )
            .with_hint("They learn of it when this node reaches the target again.")
        })
    }

    /// Answers from this node's gate alone.
    fn observe(&self, command: &Command) -> Result<Reply, Diagnostic> {
        match command {
            Command::ShowWaiters => Ok(listings::WAITERS.reply(self.gate.waiters())),
            Command::ShowHelp => Ok(listings::HELP.reply(command::HELP.iter().copied())),
            Command::ShowStatus => Ok(listings::STATUS.reply([observed::status(&self.gate).0])),
            Command::ShowTables => Ok(listings::TABLES.reply(observed::status(&self.gate).1)),
            _ => Err(Diagnostic::new(
                SqlState::FEATURE_NOT_SUPPORTED,
                "with --follow, Freshgate does not run the replication",
            )
            .with_hint(
                "Manage it in PostgreSQL. SHOW STATUS, SHOW TABLES, SHOW WAITERS and SHOW PROBLEMS work here.",
            )),
        }
    }

    async fn dispatch(&self, engine: &Engine, command: Command) -> Result<Reply, Diagnostic> {
        let done = |()| Reply::default();
        match command {
            Command::StartSync { set } => engine.set_started(set.as_deref(), true).await.map(done),
            Command::StopSync { set } => engine.set_started(set.as_deref(), false).await.map(done),
            Command::CreateSet { name, options, if_not_exists } => {
                engine.create_set(&name, options, if_not_exists).await.map(changed)
            }
            Command::AlterSet { name, options } => engine.alter_set(&name, options).await.map(done),
            Command::DropSet { name } => engine.drop_set(&name).await.map(changed),
            Command::PostEvent(event) => engine.post_event(&event).await.map(changed),
            Command::SyncSequences => engine.sync_sequences().await.map(changed),
            Command::AddTables { patterns, set, options, if_not_exists } => engine
                .add_tables(&patterns, set.as_deref(), options, if_not_exists)
                .await
                .map(changed),
            Command::Enable(patterns) => engine.enable(&patterns).await.map(changed),
            Command::Disable(patterns) => engine.disable(&patterns).await.map(changed),
            Command::Reload(patterns) => engine.reload(&patterns).await.map(changed),
            Command::Verify(patterns) => {
                Ok(listings::VERIFICATIONS.reply(engine.verify(&patterns).await?))
            }
            Command::Remove { patterns, drop_target } => {
                engine.remove(&patterns, drop_target).await.map(changed)
            }
            Command::ShowStatus => Ok(listings::STATUS.reply([engine.status()])),
            Command::ShowSets => Ok(listings::SETS.reply(engine.sets())),
            Command::ShowTables => Ok(listings::TABLES.reply(engine.tables())),
            Command::ShowSourceTables { like } => {
                Ok(listings::SOURCE_TABLES.reply(engine.source_tables(like.as_deref()).await?))
            }
            Command::ShowSourceParts => {
                Ok(listings::SOURCE_PARTS.reply(engine.source_parts().await?))
            }
            Command::ShowProblems => Ok(listings::PROBLEMS.reply(engine.problems())),
            Command::ShowSchemaHistory(pattern) => {
                Ok(listings::SCHEMA_HISTORY.reply(engine.schema_versions(&pattern).await?))
            }
            Command::ShowWaiters | Command::ShowHelp => self.observe(&command),
        }
    }
}

fn changed(outcome: Outcome) -> Reply {
    let warning = |text| Diagnostic::new(SqlState::WARNING, text);
    Reply { warnings: outcome.warnings.into_iter().map(warning).collect(), rows: Vec::new() }
}
