//! RELOAD CONFIG. Whoever has read the settings carries it out, and has `tables` put in force here.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio_postgres::error::SqlState;

use super::{Admin, Role};
use crate::pg::{Diagnostic, TablePattern};
use crate::sync::ops;

/// A setting that a reload has found changed.
pub struct Change {
    pub setting: String,
    /// If not, it needs a restart.
    pub is_applied: bool,
}

/// Asks for a reload, and takes its outcome.
pub type ReloadRequest = oneshot::Sender<Result<Vec<Change>, Diagnostic>>;

impl Admin {
    /// From now on, RELOAD CONFIG goes to the receiver.
    pub fn take_reload_requests(&mut self) -> mpsc::Receiver<ReloadRequest> {
        let (reloads, requests) = mpsc::channel(1);
        self.reloads = Some(reloads);
        requests
    }

    pub(super) async fn reload_config(&self) -> Result<Vec<Change>, Diagnostic> {
        let asked = async {
            let (request, outcome) = oneshot::channel();
            self.reloads.as_ref()?.send(request).await.ok()?;
            outcome.await.ok()
        };
        asked.await.unwrap_or_else(|| {
            let message = "this instance is the demo or is stopping, and reloads nothing";
            Err(Diagnostic::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message))
        })
    }

    /// On the leader, does what a start with that list does. Elsewhere there is nothing to do.
    pub async fn add_listed_tables(&self, list: Arc<Vec<TablePattern>>) -> Result<(), Diagnostic> {
        let Role::Leader(engine) = self.role.borrow().clone() else { return Ok(()) };
        ops::configured::replace(engine.shared(), list).await?;
        ops::objects::catch_up(engine.shared()).await;
        self.gate.until_broadcast().await;
        Ok(())
    }
}
