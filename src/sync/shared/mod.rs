//! What workers and commands share: the settings, the tables, and connections to the two servers.

mod cues;
mod watchlist;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_postgres::error::SqlState;

use super::inventory::{Lister, Rights};
use super::model::{
    Failure, Pair, Result, Settings, SyncError, Table, bytes, name_for, unreachable,
};
use super::source::requirements;
use super::source::triggers::Triggers;
use super::spool::Spool;
use super::tables::{Lease, Tables};
use super::target::{Ddl, Way, citus, guard, reactions};
use crate::control;
use crate::freshness::{Feed, TableId};
use crate::pg::{Lsn, Session};

use cues::Cues;
pub use watchlist::{Watchlist, Work};

/// Loaded tables that wait for readers to let their constraints on. Past this, further loads wait
/// too, or one long reader of many tables would have us use up the target's connections.
const MAX_CLOSINGS: usize = 8;

/// What passes over the objects of `--schema full` hand on to each other.
#[derive(Default)]
pub struct Passing {
    pub source: Option<Session>,
    pub target: Option<Session>,
    pub source_lister: Lister,
    pub target_lister: Lister,
    /// When each source table was first seen that `--tables` matches and that is not synchronized yet.
    pub newcomers: BTreeMap<u32, Instant>,
    /// The source tables' rights, each with a position above the commit that gave them.
    pub table_rights: BTreeMap<u32, (Rights, Lsn)>,
}

/// This leader's claim to the slot, against one on another timeline of the target.
pub enum Claim {
    None,
    /// The name of this session with the source has the target's timeline.
    Shown(Session),
    /// The target has a successor to this timeline.
    Superseded(String),
}

pub struct Shared {
    pub(super) settings: Settings,
    pub(super) pair: Pair,
    pub(super) feed: Feed,
    pub(super) spool: Arc<Spool>,
    pub(super) tables: Tables,
    pub(super) watchlist: Watchlist,
    pub(super) cues: Cues,
    /// Held while the set of tables, or what is published on the source, is being changed.
    pub(super) commands: tokio::sync::Mutex<()>,
    /// Held from the start of a pass to its COMMIT.
    pub(super) passing: Arc<tokio::sync::Mutex<Passing>>,
    /// A place for each loaded table that keeps a connection while it waits for a lock.
    pub(super) closings: Semaphore,
    /// Ours on the source, once that is known.
    pub(super) triggers: Mutex<Option<Triggers>>,
    pub(super) claim: Mutex<Claim>,
    pub(super) retained_wal_bytes: AtomicU64,
    /// Whether any writer has been refused `session_replication_role`.
    tables_may_react: AtomicBool,
    has_citus: AtomicBool,
}

impl Shared {
    /// Reads what is stored in the target.
    pub async fn open(
        lease: Lease,
        settings: Settings,
        pair: Pair,
        feed: Feed,
    ) -> Result<Arc<Self>> {
        let spool = Spool::new(pair.state_dir.clone(), bytes(settings.queue_megabytes));
        spool.try_out().await.map_err(|error| {
            let message =
                format!("cannot write to the state directory {:?}: {error}", pair.state_dir);
            let hint = "Give --state-dir a directory that this user can write to.";
            SyncError::refused(SqlState::IO_ERROR, message, hint)
        })?;
        Ok(Arc::new(Self {
            tables: Tables::open(lease, feed.clone(), Arc::clone(&spool), (&pair, &settings))
                .await?,
            settings,
            pair,
            feed,
            spool,
            watchlist: Watchlist::default(),
            cues: Cues::default(),
            commands: tokio::sync::Mutex::default(),
            passing: Arc::default(),
            closings: Semaphore::new(MAX_CLOSINGS),
            triggers: Mutex::default(),
            claim: Mutex::new(Claim::None),
            retained_wal_bytes: AtomicU64::default(),
            tables_may_react: AtomicBool::default(),
            has_citus: AtomicBool::default(),
        }))
    }

    /// The name of our slot, and of our publication, on the source.
    pub fn source_name(&self) -> String {
        self.tables.registry(|registry| name_for(&registry.instance.id))
    }

    /// Why changes are not flowing from the source, if they are not.
    pub fn interruption(&self) -> Option<String> {
        let interruption = self.tables.read(|view| view.interruption.map(str::to_owned));
        interruption.or_else(|| self.spool.fault()).or_else(|| self.feed.gate().holdup())
    }

    /// Whether users may write the table on the target, for that to be sent back.
    pub fn goes_both_ways(&self, table: &Table) -> bool {
        self.tables.read(|view| view.two_way.contains(&table.id))
            || self.tables.set(&table.set).local_only
    }

    /// Call before a change to the target that other nodes' reads must know of first.
    pub async fn tell_other_nodes(&self) -> Result<()> {
        let failed = || SyncError::later("other nodes could not be told of it");
        self.feed.gate().until_broadcast().await.then_some(()).ok_or_else(failed)
    }

    pub async fn connect_source(&self, purpose: &str) -> Result<Session> {
        let session = self.pair.source.connect(&self.signed(purpose)).await;
        session.map_err(unreachable("source", &self.pair.source))
    }

    /// Fails with the first thing that the source lacks.
    pub async fn require_source(&self) -> Result<()> {
        requirements::require(&self.connect_source("check").await?, &self.source_name()).await
    }

    pub async fn connect_target(&self, purpose: &str) -> Result<Session> {
        let session = self.pair.target.connect(&self.signed(purpose)).await;
        self.beside_lease(session.map_err(unreachable("target", &self.pair.target))?)
    }

    /// Fails unless `session` is with the server that we have the lease on.
    fn beside_lease(&self, session: Session) -> Result<Session> {
        self.feed.require_server(session).map_err(unreachable("target", &self.pair.target))
    }

    /// A session that may write synchronized tables, and its backend's PID.
    pub async fn open_writer(&self, purpose: &str) -> Result<(Session, i32)> {
        let target = &self.pair.target;
        let session = control::open_writer(target, purpose).await;
        let session =
            self.beside_lease(session.map_err(|error| SyncError::on_target(target, error))?)?;
        session.batch_execute(guard::PASS).await?;
        if !reactions::silence(&session).await? {
            self.tables_may_react.store(true, SeqCst);
            reactions::prepare(&session).await?;
        }
        let pid = session.query_one("SELECT pg_backend_pid()", &[]).await?.get(0);
        Ok((session, pid))
    }

    /// Fails if a trigger, rule or foreign key of these tables would act on what `writer` writes.
    /// Call in its transaction: before writing, before DDL, and before the COMMIT.
    pub async fn forbid_reactions(&self, writer: &Session, ids: &[TableId]) -> Result<(), Failure> {
        if !self.tables_may_react.load(SeqCst) {
            return Ok(());
        }
        let tables =
            self.tables.registry(|it| Vec::from_iter(it.each(ids.iter().copied()).cloned()));
        reactions::forbid(writer, self.pair.target.user(), &tables).await
    }

    /// Whether the target had the extension at the last [`Self::look_for_citus`].
    pub fn has_citus(&self) -> bool {
        self.has_citus.load(SeqCst)
    }

    /// A user may create the extension at any time.
    pub async fn look_for_citus(&self, target: &Session) -> Result<()> {
        self.has_citus.store(citus::is_installed(target).await?, SeqCst);
        Ok(())
    }

    /// The purpose of a session, followed by whose it is, so that a later leader can end it.
    fn signed(&self, purpose: &str) -> String {
        format!("{purpose} {}/{}", self.tables.instance().id, self.tables.node)
    }

    /// What DDL on these target tables may clear out of its way.
    pub fn way(&self, target_oids: impl Iterator<Item = u32>) -> Option<Way> {
        self.pair.follows_objects().then(|| Way::of_tables(target_oids.collect()))
    }

    pub fn ddl<'a>(&self, session: &'a Session, attempts: Option<u32>) -> Ddl<'a> {
        let Settings { lock_timeout_milliseconds, .. } = self.settings;
        Ddl { session, lock_timeout_milliseconds, attempts, way: None, has_citus: self.has_citus() }
    }
}
