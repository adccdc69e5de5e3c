//! A follower's side: takes table states and watermarks from the leader, through the target.
//!
//! In front of a standby of the target, the states still come from the primary, so that a command is
//! in force here when it returns. The watermarks come from the standby's own copy of the row: it was
//! written after the commits that it vouches for, so a standby that has the row has those too.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{FollowError, Setbacks, connect, preference, refused};
use crate::control::{BoardReader, Published, require_format};
use crate::freshness::probe::{Premise, Prober};
use crate::freshness::{Gate, Importer, Roster};
use crate::pg::Endpoint;

/// The leader is reminded of this node this often, and this often of a read that still waits.
const IDLE_REMINDER: Duration = Duration::from_secs(2);
const WAITING_REMINDER: Duration = Duration::from_millis(100);
/// A standby cannot notify us, so it is asked: at once after news, and less often as that ages.
const MAX_STANDBY_POLL: Duration = Duration::from_millis(20);
const PROBE_RETRY: Duration = Duration::from_millis(200);

/// The servers that a follower talks to.
#[derive(Clone)]
pub struct Servers {
    pub source: Endpoint,
    /// Where the leader writes.
    pub primary: Endpoint,
    /// Where our clients read, if that is not the primary.
    pub standby: Option<Endpoint>,
}

impl Servers {
    /// Finds out whether `target` is a standby, and then of which `primary`, unless that is given.
    pub async fn find(
        source: &Endpoint,
        target: &Endpoint,
        primary: Option<&Endpoint>,
    ) -> Result<Self, FollowError> {
        let facts = "SELECT pg_is_in_recovery(), to_regclass('freshgate.sync_format') IS NOT NULL, sender_host, sender_port
            FROM (SELECT) one LEFT JOIN pg_stat_wal_receiver ON true";
        let facts = connect(target, "node").await?.query_one(facts, &[]).await?;
        let source = source.clone();
        if !facts.get::<_, bool>(0) {
            return Ok(Self { source, primary: target.clone(), standby: None });
        }
        if !facts.get::<_, bool>(1) {
            let hint = "For a standby of the source, add --follow standby. For one of the target, start a node on the target first.";
            return Err(refused(
                "the target is a standby, and no Freshgate feeds its primary",
                hint,
            ));
        }
        let sender = facts
            .get::<_, Option<&str>>(2)
            .zip(facts.get::<_, Option<i32>>(3).and_then(|port| port.try_into().ok()));
        let primary = primary
            .cloned()
            .or_else(|| sender.map(|(host, port)| target.at(host, port)))
            .ok_or_else(|| {
                refused(
                    "the target is a standby whose primary cannot be told",
                    "Name the primary with --primary URL.",
                )
            })?;
        let primary = primary.pinned(preference::FED_TARGET);
        Ok(Self { source, primary, standby: Some(target.clone()) })
    }
}

/// Follows whoever leads, until dropped.
pub async fn run(gate: &Arc<Gate>, servers: &Servers) -> Infallible {
    let mut setbacks = Setbacks::default();
    loop {
        let ended = async { Follower::connect(gate, servers).await?.run().await }.await;
        if let Err(error) = &ended {
            gate.withdraw(format!("this node is reconnecting: {error}"));
        }
        setbacks.pause_after("following the leader", ended).await;
    }
}

struct Follower<'a> {
    gate: &'a Arc<Gate>,
    source: &'a Endpoint,
    primary: BoardReader,
    standby: Option<BoardReader>,
    importer: Importer,
    known: Option<(i64, i64)>,
    premise: Option<Premise>,
    /// Serves fences until it fails.
    prober: BoxFuture<'a, FollowError>,
}

impl<'a> Follower<'a> {
    async fn connect(gate: &'a Arc<Gate>, servers: &'a Servers) -> Result<Self, FollowError> {
        let session = connect(&servers.primary, "node").await?;
        require_format(&session).await?;
        let standby = match &servers.standby {
            Some(standby) => {
                let (ours, identity) =
                    (connect(standby, "node").await?, "SELECT id FROM freshgate.sync_instance");
                let (a, b) = tokio::try_join!(
                    session.query_one(identity, &[]),
                    ours.query_one(identity, &[])
                )?;
                if a.get::<_, &str>(0) != b.get::<_, &str>(0) {
                    return Err(refused(
                        "the target is no standby of --primary",
                        "Name its own primary.",
                    ));
                }
                Some(BoardReader::open(ours, false).await?)
            }
            None => None,
        };
        gate.set_server(standby.as_ref().map_or(session.server, |ours| ours.session.server));
        let (primary, prober) =
            (BoardReader::open(session, true).await?, std::future::pending().boxed());
        Ok(Self {
            gate,
            source: &servers.source,
            primary,
            standby,
            importer: Importer::default(),
            known: None,
            premise: None,
            prober,
        })
    }

    async fn run(mut self) -> Result<Infallible, FollowError> {
        let (gate, mut reminded, mut news) = (self.gate, None::<Instant>, Instant::now());
        loop {
            let demand = Importer::demand(gate);
            let is_waiting =
                demand.is_some() || self.known.is_none() || gate.briefings().is_awaited();
            let period = if is_waiting { WAITING_REMINDER } else { IDLE_REMINDER };
            let reminder = match reminded.is_none_or(|at| at.elapsed() >= period) {
                true => Some(
                    demand.as_ref().map(serde_json::to_string).transpose()?.unwrap_or_default(),
                ),
                false => None,
            };
            let next_reminder = *reminded
                .insert(reminded.filter(|_| reminder.is_none()).unwrap_or_else(Instant::now))
                + period;
            self.refresh(reminder.as_deref()).await?;

            let poll = (news.elapsed() / 4).min(MAX_STANDBY_POLL);
            let standby_closed = self.standby.as_ref().map(|standby| standby.session.closed());
            tokio::select! {
                () = gate.briefings().asked() => {}
                () = Importer::demand_arises(gate) => (reminded, news) = (None, Instant::now()),
                notified = self.primary.session.notification() => {
                    notified.ok_or(FollowError::Lost("target"))?;
                    news = Instant::now();
                }
                () = tokio::time::sleep(poll), if demand.is_some() && self.standby.is_some() => {}
                () = tokio::time::sleep_until(next_reminder.into()) => {}
                Some(()) = async { standby_closed?.await; Some(()) } => return Err(FollowError::Lost("standby")),
                error = &mut self.prober => {
                    tracing::debug!(cause = ?error.to_string(), "the source cannot be probed");
                    gate.withdraw(format!("this node is reconnecting to the source: {error}"));
                    self.probe(PROBE_RETRY);
                }
            }
        }
    }

    async fn refresh(&mut self, reminder: Option<&str>) -> Result<(), FollowError> {
        let round = self.gate.briefings().begin();
        let Some(Published { revision, roster, marks }) =
            self.primary.read(self.known, reminder).await?
        else {
            self.known = None;
            return Ok(());
        };
        if let Some(roster) = roster {
            let roster: Roster = serde_json::from_str(&roster)?;
            if roster.premise != self.premise {
                self.gate.withdraw("this node is connecting to the source");
                self.premise.clone_from(&roster.premise);
                self.probe(Duration::ZERO);
            }
            if self.known.is_none_or(|(epoch, _)| epoch != revision.0) {
                self.importer = Importer::default();
            }
            self.importer.roster(self.gate, roster);
            self.known = Some(revision);
        }
        let marks = match &self.standby {
            None => Some(marks),
            Some(standby) => standby
                .read(self.known, None)
                .await?
                .filter(|copy| copy.revision == revision)
                .map(|copy| copy.marks),
        };
        if let Some(marks) = marks {
            self.importer.marks(self.gate, serde_json::from_str(&marks)?, self.standby.is_none());
        }
        self.gate.briefings().end(round);
        Ok(())
    }

    /// In a task of its own, so that fences do not wait for our reads of the target.
    fn probe(&mut self, after: Duration) {
        let (gate, source, premise) =
            (Arc::clone(self.gate), self.source.clone(), self.premise.clone());
        let task = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(after).await;
            let Some(premise) = premise else { return std::future::pending().await };
            match Prober::connect(gate, &source, premise).await {
                Ok(prober) => prober.run().await,
                Err(error) => error,
            }
        }));
        self.prober =
            task.map(|ended| ended.map_or(FollowError::Lost("source"), FollowError::Probe)).boxed();
    }
}
