//! Tells the source's own transactions from those that were replicated into it.
//!
//! A native subscription marks its transactions with a replication origin. Freshgate cannot: each
//! lane would need one of the few that a server allows, and a privilege to use it. Its writers emit
//! a logical message instead. Any role can emit one, so ours carries a secret from the control
//! schema, which is checked against the hash that is published there as a comment.

use ring::digest::{SHA256, digest};

use crate::pg::Session;
use crate::sync::error::SyncError;
use crate::sync::shared::Shared;

const PUBLISHED_HASH: &str = "SELECT decode(substring(obj_description(c.oid, 'pg_class') FROM '[0-9a-f]{64}'), 'hex')
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'freshgate' AND relname = 'sync_instance'";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Provenance {
    #[default]
    Local,
    /// Left out by sets with `origin = 'none'`.
    Replicated,
    /// It came from our own target, so it is always left out.
    Echo,
}

/// Checks the marks of the Freshgate that feeds our source, if one does.
#[derive(Default)]
pub struct Marks {
    session: Option<Session>,
    hash: Vec<u8>,
}

impl Marks {
    /// `mark` is the writer's secret, a space, and the database that it replicates from.
    pub async fn judge(
        &mut self,
        shared: &Shared,
        mark: &str,
    ) -> Result<Option<Provenance>, SyncError> {
        let (secret, from) = mark.split_once(' ').unwrap_or((mark, ""));
        let hash = digest(&SHA256, secret.as_bytes());
        if self.hash != hash.as_ref() {
            let session = match &mut self.session {
                Some(session) => session,
                none => none.insert(shared.connect_source("marks").await?),
            };
            let published = session
                .query_opt(PUBLISHED_HASH, &[])
                .await?
                .and_then(|row| row.get::<_, Option<Vec<u8>>>(0));
            let Some(published) = published.filter(|published| published == hash.as_ref()) else {
                return Ok(None);
            };
            self.hash = published;
        }
        let is_echo = shared
            .state()
            .registry
            .instance
            .origin
            .as_ref()
            .is_some_and(|origin| origin.target == from);
        Ok(Some(if is_echo { Provenance::Echo } else { Provenance::Replicated }))
    }
}
