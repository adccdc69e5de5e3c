//! Which servers a node works with.

use std::convert::Infallible;
use std::time::Duration;

use crate::freshness::{FeedError, FeedResult, Setbacks, connect};
use crate::pg::{Endpoint, Preference, Session, lagging_workers};

/// How often a follower looks whether its target has been promoted, or follows another primary.
const INTERVAL: Duration = Duration::from_millis(250);

const FACTS: &str = "SELECT pg_is_in_recovery(), to_regclass('freshgate.sync_format') IS NOT NULL, sender_host, sender_port
    FROM (SELECT) one LEFT JOIN pg_stat_wal_receiver ON true";

/// If an address leads to several: the primary that a leader has renewed its lease on most often, so
/// that all nodes choose alike.
pub const FED_TARGET: Preference = Preference {
    side: "target",
    wants_standby: false,
    score: "SELECT beats FROM freshgate.sync_lease",
    shuns_copies: true,
};

/// The same, for a node whose clients read on a standby.
pub const FED_PRIMARY: Preference = Preference { side: "primary", ..FED_TARGET };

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
    ) -> FeedResult<Self> {
        Self::ask(&connect(target, "node").await?, source, target, primary).await
    }

    /// Returns what [`Self::find`] gives, once a failover of the target has changed that.
    pub async fn after_failover(&self, target: &Endpoint, primary: Option<&Endpoint>) -> Self {
        let shown = |it: &Self| (it.standby.is_some(), it.primary.to_string());
        let mut setbacks = Setbacks::default();
        loop {
            let looking = async {
                let session = connect(target, "node").await?;
                loop {
                    match Self::ask(&session, &self.source, target, primary).await {
                        Ok(now) if shown(&now) != shown(self) => return Ok(now),
                        // A standby names no primary while it is not connected to one.
                        Ok(_) | Err(FeedError::Refused(_)) => tokio::time::sleep(INTERVAL).await,
                        Err(error) => return Err(error),
                    }
                }
            };
            match looking.await {
                Ok(now) => return now,
                Err(error) => {
                    setbacks.pause_after("watching the target", Err::<Infallible, _>(error)).await
                }
            }
        }
    }

    async fn ask(
        session: &Session,
        source: &Endpoint,
        target: &Endpoint,
        primary: Option<&Endpoint>,
    ) -> FeedResult<Self> {
        let (facts, source) = (session.query_typed_one(FACTS, &[]).await?, source.clone());
        if !facts.get::<_, bool>(0) {
            return Ok(Self { source, primary: target.clone(), standby: None });
        }
        if !facts.get::<_, bool>(1) {
            let hint = "For a standby of the source, add --follow standby. For one of the target, start a node on the target first.";
            return Err(FeedError::refused(
                "the target is a standby, and no Freshgate feeds its primary",
                hint,
            ));
        }
        if let Some(refusal) = lagging_workers(session).await? {
            return Err(FeedError::Refused(refusal.into()));
        }
        let sender = facts
            .get::<_, Option<&str>>(2)
            .zip(facts.get::<_, Option<i32>>(3).and_then(|port| port.try_into().ok()));
        let sender = || sender.map(|(host, port)| target.at(host, port).pinned(FED_PRIMARY));
        let primary = primary.cloned().or_else(sender).ok_or_else(|| {
            let message = "the target is a standby whose primary cannot be told";
            FeedError::refused(message, "Name the primary with --primary URL.")
        })?;
        Ok(Self { source, primary, standby: Some(target.clone()) })
    }
}
