//! Operating a running instance: one [`Command`] type, one handler, and thin fronts for them.

mod command;
mod console;
mod http;
mod listings;
mod report;

use std::sync::Arc;

use tokio_postgres::error::SqlState;

use self::command::Command;
pub use self::http::Http;
use self::report::Reply;
use crate::freshness::Gate;
use crate::pg::{Diagnostic, Endpoint, as_typed, describe_error};
use crate::sync::{Engine, Outcome};

/// Members of this role of the target may use the console.
const ADMIN_ROLE: &str = "freshgate_admin";

const IS_ADMIN: &str = "
    SELECT FROM pg_roles AS login
    WHERE rolname = $1 AND (rolsuper OR EXISTS (
        SELECT FROM pg_roles AS admin
        WHERE admin.rolname = $2 AND pg_has_role(login.oid, admin.oid, 'MEMBER')))";

/// Carries out commands.
#[derive(Clone)]
pub struct Admin {
    engine: Engine,
    gate: Arc<Gate>,
    target: Endpoint,
}

impl Admin {
    pub fn new(engine: Engine, gate: Arc<Gate>, target: Endpoint) -> Self {
        Self { engine, gate, target }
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

    /// Returns once the command's effect is in force for the next read.
    async fn execute(&self, command: Command, role: &str) -> Result<Reply, Diagnostic> {
        let (name, changes) = (command.name(), command.columns().is_empty());
        let reply = self.dispatch(command).await?;
        if changes {
            tracing::info!(role, "ran {name}");
        }
        Ok(reply)
    }

    async fn dispatch(&self, command: Command) -> Result<Reply, Diagnostic> {
        let engine = &self.engine;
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
            Command::ShowWaiters => Ok(listings::WAITERS.reply(self.gate.waiters())),
            Command::ShowProblems => Ok(listings::PROBLEMS.reply(engine.problems())),
            Command::ShowSchemaHistory(pattern) => {
                Ok(listings::SCHEMA_HISTORY.reply(engine.schema_history(&pattern).await?))
            }
            Command::ShowHelp => Ok(listings::HELP.reply(command::HELP.iter().copied())),
        }
    }
}

fn changed(outcome: Outcome) -> Reply {
    let warning = |text| Diagnostic::new(SqlState::WARNING, text);
    Reply { warnings: outcome.warnings.into_iter().map(warning).collect(), rows: Vec::new() }
}
