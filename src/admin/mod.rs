//! Operating a running instance: one [`Command`] type, one handler, and thin fronts for them.

mod command;
mod console;
mod engine_options;
mod http;
mod listings;
mod observed;
mod options;
mod reload;
mod remote;
mod report;
mod weight;

use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tokio_postgres::error::SqlState;
use tracing::Instrument;

use self::command::Command;
pub use self::http::{Dashboard, Http, Settings};
pub use self::reload::{Change, ReloadRequest};
use self::report::Reply;
use crate::freshness::Gate;
use crate::pg::{ADMIN_ROLE, Diagnostic, Endpoint, as_typed, describe_error};
use crate::proxy::{Pools, Servers};
use crate::sync::ops::{self, add, sets, source_tables, status, tables};
use crate::sync::{Engine, Watcher};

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
    reloads: Option<mpsc::Sender<ReloadRequest>>,
    /// One for each server that has any.
    pub pools: Vec<Arc<Pools>>,
    pub servers: Option<Arc<Servers>>,
}

impl Admin {
    pub fn new(role: watch::Receiver<Role>, gate: Arc<Gate>, target: Endpoint) -> Self {
        Self { role, gate, target, reloads: None, pools: Vec::new(), servers: None }
    }

    /// Sets the gauges. Call it for each scrape.
    fn export_metrics(&self) {
        if !self.pools.is_empty() {
            Pools::export_metrics(&self.pools);
        }
        self.servers.iter().for_each(|servers| servers.export_metrics());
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
        let (status, sets, tables) =
            engine.as_ref().map(Engine::shared).map_or_else(observed, |it| {
                (status::instance(it), status::sets(it), status::tables(it))
            });
        engine.as_ref().map(Engine::shared).inspect(|it| ops::gauges::export_limits(it));
        ops::gauges::export_metrics(&status, &sets, &tables, &problems);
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
        let (name, changes) = (command.name(), command.changes());
        if matches!(command, Command::ReloadConfig) {
            let changes = self.reload_config().await?;
            tracing::info!("ran {name}");
            return Ok(listings::CHANGES.reply(changes));
        }
        let node = self.role.borrow().clone();
        let engine = match node {
            Role::Leader(engine) => engine,
            Role::Follower(primary)
                if !matches!(
                    command,
                    Command::ShowWaiters
                        | Command::ShowPools
                        | Command::ShowServers
                        | Command::ShowHelp
                ) =>
            {
                return remote::ask(&primary, command, role).await;
            }
            Role::Replica(findings) if matches!(command, Command::ShowProblems) => {
                return Ok(listings::PROBLEMS.reply(observed::problems(&self.gate, &findings)));
            }
            Role::Follower(_) | Role::Replica(_) => return self.observe(&command),
        };
        if !changes {
            return self.dispatch(&engine, command).await;
        }
        // In a task of its own, so that it runs to its end even if the client goes away.
        let admin = self.clone();
        let work = async move {
            let reply = admin.dispatch(&engine, command).await;
            ops::objects::catch_up(engine.shared()).await;
            reply
        };
        let task = tokio::spawn(work.in_current_span());
        let reply = task.await.unwrap_or_else(|panic| {
            Err(Diagnostic::new(SqlState::INTERNAL_ERROR, panic.to_string()))
        });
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

    /// Answers from what this node knows itself.
    fn observe(&self, command: &Command) -> Result<Reply, Diagnostic> {
        match command {
            Command::ShowWaiters => Ok(listings::WAITERS.reply(self.gate.waiters())),
            Command::ShowPools => Ok(listings::POOLS.reply(self.pools.iter().flat_map(|it| it.status()))),
            Command::ShowServers => Ok(listings::SERVERS.reply(self.servers.iter().flat_map(|it| it.status()))),
            Command::ShowHelp => Ok(listings::HELP.reply(command::HELP.iter().copied())),
            Command::ShowStatus => Ok(listings::STATUS.reply([observed::status(&self.gate).0])),
            Command::ShowTables => Ok(listings::TABLES.reply(observed::status(&self.gate).1)),
            _ => Err(Diagnostic::new(
                SqlState::FEATURE_NOT_SUPPORTED,
                "with --follow, Freshgate does not run the replication",
            )
            .with_hint(
                "Manage it in PostgreSQL. SHOW STATUS, SHOW TABLES, SHOW WAITERS, SHOW POOLS, SHOW SERVERS and SHOW PROBLEMS work here.",
            )),
        }
    }

    async fn dispatch(&self, engine: &Engine, command: Command) -> Result<Reply, Diagnostic> {
        let (shared, done) = (engine.shared(), |()| Reply::default());
        let reply = match command {
            Command::StartSync { set } => {
                sets::set_started(shared, set.as_deref(), true).await.map(done)
            }
            Command::StopSync { set } => {
                sets::set_started(shared, set.as_deref(), false).await.map(done)
            }
            Command::CreateSet { name, options, if_not_exists } => {
                sets::create(shared, &name, options, if_not_exists).await.map(warn)
            }
            Command::AlterSet { name, options } => {
                sets::alter(shared, &name, options).await.map(done)
            }
            Command::DropSet { name } => sets::delete(shared, &name).await.map(done),
            Command::PostEvent(event) => ops::events::post(shared, &event).await.map(warn),
            Command::SyncSequences => ops::sequences::sync(shared).await.map(done),
            Command::AddTables { patterns, set, options, if_not_exists } => {
                add::tables(shared, &patterns, set.as_deref(), &options, if_not_exists)
                    .await
                    .map(warn)
            }
            Command::Enable(patterns) => tables::enable(shared, &patterns).await.map(warn),
            Command::Disable(patterns) => tables::disable(shared, &patterns).await.map(done),
            Command::Reload(patterns) => tables::reload(shared, &patterns).await.map(done),
            Command::Remove { patterns, drop_target } => {
                tables::remove(shared, &patterns, drop_target).await.map(done)
            }
            Command::Verify(patterns) => {
                Ok(listings::VERIFICATIONS.reply(ops::verify::verify(shared, &patterns).await?))
            }
            Command::ShowStatus => Ok(listings::STATUS.reply([status::instance(shared)])),
            Command::ShowSets => Ok(listings::SETS.reply(status::sets(shared))),
            Command::ShowTables => Ok(listings::TABLES.reply(status::tables(shared))),
            Command::ShowSourceTables { like } => {
                let found = source_tables::search(shared, like.as_deref()).await?;
                Ok(listings::SOURCE_TABLES.reply(found))
            }
            Command::ShowSourceParts => {
                Ok(listings::SOURCE_PARTS.reply(source_tables::parts(shared).await?))
            }
            Command::ShowObjects => Ok(listings::OBJECTS.reply(ops::objects::list(shared))),
            Command::ShowProblems => Ok(listings::PROBLEMS.reply(engine.problems())),
            Command::ShowSchemaHistory(pattern) => {
                Ok(listings::SCHEMA_HISTORY.reply(tables::schema_versions(shared, &pattern).await?))
            }
            Command::ShowWaiters
            | Command::ShowPools
            | Command::ShowServers
            | Command::ShowHelp
            | Command::ReloadConfig => {
                return self.observe(&command);
            }
        };
        Ok(reply?)
    }
}

fn warn(warnings: Vec<String>) -> Reply {
    let warning = |text| Diagnostic::new(SqlState::WARNING, text);
    Reply { warnings: warnings.into_iter().map(warning).collect(), rows: Vec::new() }
}
