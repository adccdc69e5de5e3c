//! Which servers a node works with.

use crate::freshness::{FeedError, FeedResult, connect};
use crate::pg::{Endpoint, Preference};

/// If an address leads to several: the primary that a leader has renewed its lease on most often, so
/// that all nodes choose alike.
pub const FED_TARGET: Preference = Preference {
    wants_standby: false,
    score: "SELECT beats FROM freshgate.sync_lease",
    shuns_copies: true,
};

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
        let facts = "SELECT pg_is_in_recovery(), to_regclass('freshgate.sync_format') IS NOT NULL, sender_host, sender_port
            FROM (SELECT) one LEFT JOIN pg_stat_wal_receiver ON true";
        let facts = connect(target, "node").await?.query_one(facts, &[]).await?;
        let source = source.clone();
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
        let sender = facts
            .get::<_, Option<&str>>(2)
            .zip(facts.get::<_, Option<i32>>(3).and_then(|port| port.try_into().ok()));
        let primary = primary.cloned().or_else(|| sender.map(|(host, port)| target.at(host, port)));
        let primary = primary.ok_or_else(|| {
            let message = "the target is a standby whose primary cannot be told";
            FeedError::refused(message, "Name the primary with --primary URL.")
        })?;
        let primary = primary.pinned(FED_TARGET);
        Ok(Self { source, primary, standby: Some(target.clone()) })
    }
}
