//! Ending the sessions that earlier leaders have left behind.
//!
//! A leader that is frozen or cut off keeps its connections, and with them its locks and snapshots.
//! Those would block the application's DDL and hold back VACUUM for as long as it stays away. So a
//! leader's `application_name` ends with its instance and its node, and whoever has the lease ends
//! the sessions of the instance's other nodes. Those that a node has as a follower are not signed.
//! Writers go with [`crate::control::Store::read_back`], and senders with [`Slot::take_over`].

use super::Shared;
use crate::pg::Session;
use crate::sync::error::SyncError;
use crate::sync::source::{DATABASE, Slot};

/// Leaves out the backends that our role may not signal, since trying would be an error.
const END: &str = "SELECT pg_terminate_backend(pid)
    FROM pg_stat_activity JOIN pg_roles owner ON owner.oid = usesysid
    WHERE datname = current_database() AND pg_has_role(usesysid, 'USAGE')
      AND (NOT owner.rolsuper OR current_setting('is_superuser')::bool)
      AND application_name LIKE 'freshgate % ' || $1 || '/%' AND application_name NOT LIKE '%/' || $2";

impl Shared {
    /// The purpose of a session, followed by whose it is.
    pub(super) fn signed(&self, purpose: &str) -> String {
        format!("{purpose} {}/{}", self.instance_id(), self.node)
    }

    /// Call with the lease, before anything that may wait for an earlier leader's locks.
    pub async fn end_predecessors(&self) -> Result<(), SyncError> {
        let target = self.connect_target("takeover").await?;
        self.end_others(&target, "target").await?;
        let database: String = target.query_one(&format!("SELECT {DATABASE}"), &[]).await?.get(0);
        let origin = self.state().registry.instance.origin.clone();
        let source = self.connect_source("takeover").await?;
        // A copy of the target has the instance's id, but its lease says nothing about the original's.
        let is_copy = origin.is_some_and(|origin| origin.target != database);
        if is_copy && Slot::is_in_use(&source, &self.source_name()).await? {
            return Ok(());
        }
        self.end_others(&source, "source").await
    }

    async fn end_others(&self, session: &Session, server: &str) -> Result<(), SyncError> {
        let sessions = session.execute(END, &[&self.instance_id(), &self.node]).await?;
        if sessions > 0 {
            tracing::info!(sessions, server, "ended the sessions of an earlier leader");
        }
        Ok(())
    }

    fn instance_id(&self) -> String {
        self.state().registry.instance.id.clone()
    }
}
