//! SIGHUP and RELOAD CONFIG: reads the settings again, and puts in force those that can change.
//!
//! A reload that fails changes nothing: all that can be refused comes before the first change, but
//! for the passwords, which the check of `tables` needs and which are then put back.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use serde_json::Value;
use tokio::signal::unix::Signal;
use tokio::sync::mpsc;
use tokio_postgres::error::SqlState;

use super::{Failure, exposure, logging};
use crate::admin::{self, Admin, Change, ReloadRequest};
use crate::config::{Config, ConfigError, Flags, Tuning};
use crate::limits::MemoryBudget;
use crate::live::Live;
use crate::pg::{Diagnostic, Endpoint};
use crate::proxy::{Terms, Tls};

/// These decide what `tables` means. Adding by a new list under an old `exclude` could copy a table
/// that was meant to stay out.
const BOUND_TO_TABLES: [&str; 6] = ["source", "target", "exclude", "schema", "location", "follow"];

const RELOADS: &str = "freshgate_config_reloads_total";
const FAILED: &str = "freshgate_config_reload_failed";
const PENDING: &str = "freshgate_config_pending_restart";

/// Whether [`Reloader::apply`] puts the setting in force.
fn is_reloadable(key: &str) -> bool {
    match key.split_once('.').unwrap_or(("", key)) {
        ("", key) => [
            "tables",
            "tls_cert",
            "tls_key",
            "log_level",
            "waitfordata",
            "max_staleness",
            "acceleration",
            "tableless_delay",
        ]
        .contains(&key),
        ("proxy", key) => key != "spin_microseconds",
        ("route", key) => key == "waitfordata",
        ("dashboard", _) => true,
        ("sync", key) => {
            ["max_spool_megabytes", "max_retained_wal_megabytes", "max_reader_delay_seconds"]
                .contains(&key)
        }
        _ => false,
    }
}

/// What a reload changes in a running instance.
pub struct Controls {
    pub admin: Admin,
    pub requests: mpsc::Receiver<ReloadRequest>,
    pub terms: Live<Terms>,
    pub dashboard: Live<admin::Settings>,
    pub memory: MemoryBudget,
}

pub struct Reloader {
    flags: Flags,
    /// As it was at the start. The instance shares its endpoints' secrets and its [`Live`] values.
    running: Config,
    in_force: BTreeMap<String, Value>,
    controls: Controls,
}

impl Reloader {
    pub fn new(flags: Flags, running: Config, controls: Controls) -> Self {
        metrics::describe_counter!(RELOADS, "Reloads of the settings, by their outcome.");
        metrics::describe_gauge!(FAILED, "1 if the last reload of the settings was refused.");
        metrics::describe_gauge!(PENDING, "Changed settings that wait for a restart.");
        for outcome in ["applied", "failed"] {
            metrics::counter!(RELOADS, "outcome" => outcome).increment(0);
        }
        metrics::gauge!(FAILED).set(0);
        metrics::gauge!(PENDING).set(0);
        Self { flags, in_force: running.values(), running, controls }
    }

    /// Carries out one reload at a time.
    pub async fn run(mut self, mut hangups: Signal) -> Infallible {
        loop {
            let request = tokio::select! {
                _ = hangups.recv() => None,
                Some(request) = self.controls.requests.recv() => Some(request),
            };
            let outcome = self.reload().await;
            report(&outcome);
            request.map(|request| request.send(outcome));
        }
    }

    async fn reload(&mut self) -> Result<Vec<Change>, Diagnostic> {
        let (config, tls) = self.read().await?;
        let values = config.values();
        let differs = |key: &&String| self.in_force.get(*key) != values.get(*key);
        let (mut applied, mut pending): (BTreeSet<&str>, BTreeSet<&str>) =
            values.keys().filter(differs).map(String::as_str).partition(|key| is_reloadable(key));
        if BOUND_TO_TABLES.iter().any(|key| pending.contains(key)) {
            pending.extend(applied.take("tables"));
        }
        let earlier =
            servers(&self.running).into_iter().map(|(key, it)| (key, it.map(detached))).collect();
        pending.extend(self.take_secrets_of(servers(&config)));
        if applied.contains("tables") {
            let list = config.pair.tables.get();
            if let Err(refusal) = self.controls.admin.add_listed_tables(list.clone()).await {
                self.take_secrets_of(earlier);
                return Err(refusal);
            }
            self.running.pair.tables.replace(list);
        }

        let Tuning { proxy: settings, register, route, mut dashboard, .. } = config.tuning.clone();
        let mut terms = Terms { settings, register, route, tls };
        let now = (&*self.controls.terms.get(), &*self.controls.dashboard.get());
        for key in exposure::keep_guards(now, (&mut terms, &mut dashboard), &pending) {
            pending.extend(applied.take(key));
        }
        let certificate = |terms: &Terms| terms.tls.as_ref().map(|tls| tls.chain().to_vec());
        if certificate(&terms) != certificate(now.0) {
            applied.insert("tls_cert");
        }
        self.apply(&config, terms, dashboard);
        self.in_force.extend(applied.iter().map(|key| ((*key).to_owned(), values[*key].clone())));
        let change =
            |key: &&str| Change { setting: (*key).into(), is_applied: applied.contains(key) };
        Ok(applied.union(&pending).map(change).collect())
    }

    async fn read(&self) -> Result<(Config, Option<Tls>), Diagnostic> {
        let (flags, file) = (self.flags.clone(), self.running.file.clone());
        let read = move || -> Result<_, Failure> {
            // A pipe would now be empty, and put every setting back to its default.
            if let Some(path) = file.filter(|path| path.metadata().is_ok_and(|it| !it.is_file())) {
                let cause = std::io::Error::other("it is no regular file");
                return Err(ConfigError::Unreadable { path, cause }.into());
            }
            let config = Config::load(flags)?;
            let tls = config.load_tls()?;
            Ok((config, tls))
        };
        let read = tokio::task::spawn_blocking(read).await;
        read.unwrap_or_else(|panic| Err(std::io::Error::from(panic).into())).map_err(|failure| {
            let text = failure.to_string();
            let (message, hint) = text.split_once("\nHINT: ").unwrap_or((&text, "Correct it."));
            Diagnostic::new(SqlState::CONFIG_FILE_ERROR, message).with_hint(hint)
        })
    }

    /// Returns the keys of the servers that differ in more than their secrets.
    fn take_secrets_of(&self, others: Servers) -> Vec<&'static str> {
        let both = servers(&self.running).into_iter().zip(others);
        let differing = both.filter_map(|((key, running), (_, other))| {
            (!running?.take_secrets_of(&other?)).then_some(key)
        });
        differing.collect()
    }

    fn apply(&self, config: &Config, terms: Terms, dashboard: admin::Settings) {
        logging::set_level(config.log_level);
        self.running.tuning.sync.take_limits_of(&config.tuning.sync);
        self.controls.memory.set_limits(terms.settings.memory_limits());
        self.controls.dashboard.replace(dashboard);
        self.controls.terms.replace(terms);
    }
}

/// Each with its key.
type Servers = Vec<(&'static str, Option<Endpoint>)>;

/// These share their secrets with the endpoints of `config`.
fn servers(Config { pair, topology, .. }: &Config) -> Servers {
    let named = [
        ("source", Some(pair.source.clone())),
        ("target", Some(pair.target.clone())),
        ("primary", topology.primary.clone()),
    ];
    named
        .into_iter()
        .chain(topology.replicas.iter().map(|it| ("replica", Some(it.clone()))))
        .collect()
}

/// A copy that keeps the secrets which `server` has now.
fn detached(server: Endpoint) -> Endpoint {
    let copy = server.as_role(server.user(), "");
    copy.take_secrets_of(&server);
    copy
}

fn report(outcome: &Result<Vec<Change>, Diagnostic>) {
    let label = if outcome.is_ok() { "applied" } else { "failed" };
    metrics::gauge!(FAILED).set(u8::from(outcome.is_err()));
    match outcome {
        Ok(changes) => {
            let settings = |is_applied: bool| -> Vec<&str> {
                let changes = changes.iter().filter(|change| change.is_applied == is_applied);
                changes.map(|change| change.setting.as_str()).collect()
            };
            let (applied, pending) = (settings(true), settings(false));
            metrics::gauge!(PENDING).set(pending.len() as f64);
            if !pending.is_empty() {
                tracing::warn!(settings = ?pending, "these changes need a restart");
            }
            tracing::info!(?applied, "reloaded the settings");
        }
        Err(error) => {
            tracing::error!(cause = ?error.to_string(), "the reload failed, and changed nothing");
        }
    }
    metrics::counter!(RELOADS, "outcome" => label).increment(1);
}
