//! Tells the source's own transactions from those that were replicated into it.
//!
//! A native subscription marks its transactions with a replication origin. Freshgate cannot: each
//! lane would need one of the few that a server allows, and a privilege to use it. Its writers emit
//! a logical message instead. Any role can emit one, so ours carries a secret from the control
//! schema, which is checked against the hash in a comment there.

use ring::digest::{SHA256, digest};

use crate::pg::Session;
use crate::sync::model::Result;
use crate::sync::schedule::Provenance;
use crate::sync::shared::Shared;
use crate::sync::source;

/// Checks the marks of the Freshgate that feeds our source, if one does.
#[derive(Default)]
pub struct MarkChecker {
    session: Option<Session>,
    hash: Vec<u8>,
}

impl MarkChecker {
    /// `mark` is the writer's secret, a space, and the database that it replicates from.
    pub async fn judge(&mut self, shared: &Shared, mark: &str) -> Result<Option<Provenance>> {
        let (secret, from) = mark.split_once(' ').unwrap_or((mark, ""));
        let hash = digest(&SHA256, secret.as_bytes());
        if self.hash != hash.as_ref() {
            let session = match &mut self.session {
                Some(session) => session,
                none => none.insert(shared.connect_source("marks").await?),
            };
            let known = source::inspection::feeder(session).await?.hash;
            let Some(known) = known.filter(|known| known == hash.as_ref()) else { return Ok(None) };
            self.hash = known;
        }
        let is_echo = shared.tables.registry(|registry| {
            registry.instance.fingerprint.as_ref().is_some_and(|it| it.target == from)
        });
        Ok(Some(if is_echo { Provenance::Echo } else { Provenance::Replicated }))
    }
}
