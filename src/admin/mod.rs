//! Operating a running instance: one [`Command`] type, one handler, and thin fronts for them.

mod command;
mod console;
mod dispatch;
mod engine_options;
mod http;
mod listings;
mod observed;
mod options;
mod overview;
mod reload;
mod remote;
mod report;
mod rights;
mod selection;
mod weight;

use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tokio_postgres::error::SqlState;
use tracing::Instrument;

use self::command::Command;
pub use self::http::{Dashboard, Http, Settings};
pub use self::reload::{Change, ReloadRequest};
use self::report::{Facts, Reply};
use self::rights::Rights;
use crate::freshness::Gate;
use crate::pg::{Diagnostic, Endpoint};
use crate::proxy::{PoolStatus, Pools, Servers};
use crate::sync::ops::{self, status};
use crate::sync::{Engine, Watcher};

/// Where this node's watermarks come from.
#[derive(Clone)]
pub enum Role {
    Leader(Engine),
    /// Of the leader that writes to this server.
    Follower(Box<Endpoint>),
    /// A subscription or a standby, with no engine anywhere.
    Replica(Watcher),
}

impl Role {
    fn name(&self) -> &'static str {
        match self {
            Self::Leader(_) => "leader",
            Self::Follower(_) => "follower",
            Self::Replica(_) => "replica",
        }
    }
}

/// Carries out commands.
#[derive(Clone)]
pub struct Admin {
    role: watch::Receiver<Role>,
    gate: Arc<Gate>,
    target: Endpoint,
    rights: Arc<Rights>,
    reloads: Option<mpsc::Sender<ReloadRequest>>,
    /// One for each server that has any.
    pub pools: Vec<Arc<Pools>>,
    pub servers: Option<Arc<Servers>>,
}

impl Admin {
    pub fn new(role: watch::Receiver<Role>, gate: Arc<Gate>, target: Endpoint) -> Self {
        let rights = Arc::new(Rights::new(target.clone()));
        Self { role, gate, target, rights, reloads: None, pools: Vec::new(), servers: None }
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
        let shared = engine.as_ref().map(Engine::shared);
        let report = shared.map_or_else(|| observed::report(&self.gate), status::report);
        shared.inspect(|it| ops::gauges::export_limits(it));
        ops::gauges::export_metrics(&report, &problems);
    }

    /// This node's share of the overview.
    fn own_facts(&self) -> Facts {
        let pools = (!self.pools.is_empty()).then(|| self.pool_statuses());
        let mut facts = overview::of_node(&self.gate, pools, self.servers.as_deref());
        facts.insert("node".into(), self.role.borrow().name().into());
        facts
    }

    fn pool_statuses(&self) -> Vec<PoolStatus> {
        self.pools.iter().flat_map(|pools| pools.status()).collect()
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
            _ if command.is_about_this_node() => return self.observe(&command),
            Role::Leader(engine) => engine,
            Role::Follower(primary) => return remote::ask(&primary, command, role).await,
            Role::Replica(findings) => {
                let problems = || observed::problems(&self.gate, &findings);
                return match command {
                    Command::ShowProblems => Ok(listings::PROBLEMS.reply(problems())),
                    Command::ShowOverview(query) => {
                        Ok(query.answer(observed::report(&self.gate), problems()).into())
                    }
                    _ => self.observe(&command),
                };
            }
        };
        if !changes {
            return dispatch::run(&engine, command).await;
        }
        // In a task of its own, so that it runs to its end even if the client goes away.
        let work = async move {
            let reply = dispatch::run(&engine, command).await;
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
            Command::ShowPools => Ok(listings::POOLS.reply(self.pool_statuses())),
            Command::ShowServers => Ok(listings::SERVERS.reply(self.servers.iter().flat_map(|it| it.status()))),
            Command::ShowHelp => Ok(listings::HELP.reply(command::HELP.iter().copied())),
            Command::ShowStatus => Ok(listings::STATUS.reply([observed::report(&self.gate).status])),
            Command::ShowTables => Ok(listings::TABLES.reply(observed::report(&self.gate).tables)),
            _ => Err(Diagnostic::new(
                SqlState::FEATURE_NOT_SUPPORTED,
                "with --follow, Freshgate does not run the replication",
            )
            .with_hint(
                "Manage it in PostgreSQL. SHOW STATUS, SHOW TABLES, SHOW WAITERS, SHOW POOLS, SHOW SERVERS and SHOW PROBLEMS work here.",
            )),
        }
    }
}
