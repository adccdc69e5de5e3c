//! A follower's side: takes table states and watermarks from the leader, through the target.
//!
//! In front of a standby of the target, the states still come from the primary, so that a command is
//! in force here when it returns. The watermarks come from the standby's own copy of the row: it was
//! written after the commits that it vouches for, so a standby that has the row has those too.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Servers;
use crate::control::{BoardReader, Broadcast, require_format};
use crate::freshness::{
    Feed, FeedError, FeedResult, Importer, Precondition, Prober, Setbacks, TableList, connect,
    require_current,
};
use crate::pg::Endpoint;

/// The leader is reminded of this node this often, and this often of a read that still waits.
const IDLE_REMINDER: Duration = Duration::from_secs(2);
const WAITING_REMINDER: Duration = Duration::from_millis(100);
/// A standby cannot notify us, so it is asked: at once after news, and less often as that ages.
const MAX_STANDBY_POLL: Duration = Duration::from_millis(20);
const PROBE_RETRY: Duration = Duration::from_millis(200);

/// Follows whoever leads, until dropped.
pub async fn run(feed: &Feed, servers: &Servers) -> Infallible {
    let mut setbacks = Setbacks::default();
    loop {
        let ended = async { Follower::connect(feed, servers).await?.run().await }.await;
        if let Err(error) = &ended {
            feed.withdraw(format!("this node is reconnecting: {error}"));
        }
        setbacks.pause_after("following the leader", ended).await;
    }
}

struct Follower<'a> {
    feed: &'a Feed,
    source: &'a Endpoint,
    primary: BoardReader,
    standby: Option<BoardReader>,
    importer: Importer,
    known: Option<(i64, i64)>,
    precondition: Option<Precondition>,
    /// Serves fences until it fails.
    prober: BoxFuture<'a, FeedError>,
}

impl<'a> Follower<'a> {
    async fn connect(feed: &'a Feed, servers: &'a Servers) -> FeedResult<Self> {
        let session = connect(&servers.primary, "node").await?;
        require_format(&session).await.map_err(|error| FeedError::Control(error.to_string()))?;
        let standby = match &servers.standby {
            Some(standby) => {
                let (ours, identity) =
                    (connect(standby, "node").await?, "SELECT id FROM freshgate.sync_instance");
                let (a, b) = tokio::try_join!(
                    session.query_one(identity, &[]),
                    ours.query_one(identity, &[])
                )?;
                if a.get::<_, &str>(0) != b.get::<_, &str>(0) {
                    return Err(FeedError::refused(
                        "the target is no standby of --primary",
                        "Name its own primary.",
                    ));
                }
                Some(BoardReader::open(ours, false).await?)
            }
            None => None,
        };
        feed.set_server(standby.as_ref().map_or(session.server, |ours| ours.session.server));
        let (primary, prober) =
            (BoardReader::open(session, true).await?, std::future::pending().boxed());
        Ok(Self {
            feed,
            source: &servers.source,
            primary,
            standby,
            importer: Importer::default(),
            known: None,
            precondition: None,
            prober,
        })
    }

    async fn run(mut self) -> FeedResult<Infallible> {
        let (feed, mut reminded, mut news) = (self.feed, None::<Instant>, Instant::now());
        loop {
            let demand = feed.demand();
            let is_waiting =
                demand.is_some() || self.known.is_none() || feed.revalidations().is_awaited();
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
            if let Some(standby) = self.standby.as_ref().filter(|_| reminder.is_some()) {
                require_current(&standby.session, "standby").await?;
            }
            self.fetch(reminder.as_deref()).await?;

            let poll = (news.elapsed() / 4).min(MAX_STANDBY_POLL);
            let standby_closed = self.standby.as_ref().map(|standby| standby.session.closed());
            tokio::select! {
                () = feed.revalidations().asked() => {}
                () = feed.demand_arises() => (reminded, news) = (None, Instant::now()),
                notified = self.primary.session.notification() => {
                    notified.ok_or(FeedError::Lost("target"))?;
                    news = Instant::now();
                }
                () = tokio::time::sleep(poll), if demand.is_some() && self.standby.is_some() => {}
                () = tokio::time::sleep_until(next_reminder.into()) => {}
                Some(()) = async { standby_closed?.await; Some(()) } => return Err(FeedError::Lost("standby")),
                error = &mut self.prober => {
                    tracing::debug!(cause = ?error.to_string(), "the source cannot be probed");
                    feed.withdraw(format!("this node is reconnecting to the source: {error}"));
                    self.probe(PROBE_RETRY);
                }
            }
        }
    }

    async fn fetch(&mut self, reminder: Option<&str>) -> FeedResult<()> {
        let round = self.feed.revalidations().begin();
        let Some(Broadcast { revision, tables, positions }) =
            self.primary.read(self.known, reminder).await?
        else {
            self.known = None;
            return Ok(());
        };
        if let Some(tables) = tables {
            let tables: TableList = serde_json::from_str(&tables)?;
            if tables.precondition != self.precondition {
                self.feed.withdraw("this node is connecting to the source");
                self.precondition.clone_from(&tables.precondition);
                self.probe(Duration::ZERO);
            }
            if self.known.is_none_or(|(epoch, _)| epoch != revision.0) {
                self.importer = Importer::default();
            }
            self.importer.tables(self.feed, tables);
            self.known = Some(revision);
        }
        let positions = match &self.standby {
            None => Some(positions),
            Some(standby) => standby
                .read(self.known, None)
                .await?
                .filter(|copy| copy.revision == revision)
                .map(|copy| copy.positions),
        };
        if let Some(positions) = positions {
            let positions = serde_json::from_str(&positions)?;
            self.importer.positions(self.feed, positions, self.standby.is_none());
        }
        self.feed.revalidations().end(round);
        Ok(())
    }

    /// In a task of its own, so that fences do not wait for our reads of the target.
    fn probe(&mut self, after: Duration) {
        let (fences, source, precondition) =
            (self.feed.fences(), self.source.clone(), self.precondition.clone());
        let task = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(after).await;
            let Some(precondition) = precondition else { return std::future::pending().await };
            match Prober::connect(fences, &source, precondition).await {
                Ok(prober) => prober.run().await,
                Err(error) => error,
            }
        }));
        self.prober =
            task.map(|ended| ended.map_or(FeedError::Lost("source"), FeedError::Probe)).boxed();
    }
}
