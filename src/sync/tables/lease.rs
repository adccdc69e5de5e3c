//! The right to feed a target.

use tokio::sync::watch;
use tokio_postgres::error::SqlState;

use crate::control::{ControlError, Store, Term};
use crate::pg::{Diagnostic, Endpoint, ServerRun};
use crate::sync::model::{Result, SyncError};

/// An engine starts with this, and takes it again by itself after a lost connection.
pub struct Lease {
    pub(super) store: Store,
    /// Unique to this process.
    pub(super) node: String,
    pub(super) term: watch::Sender<Term>,
}

impl Lease {
    /// `None` if another node has it.
    pub async fn take(target: &Endpoint) -> Result<Option<Self>, Diagnostic> {
        let node = format!("{:08x}", rand::random::<u32>());
        match open_store(target, &node).await {
            Ok(store) => Ok(Some(Self {
                term: watch::Sender::new(Term { epoch: store.epoch, is_informed: false }),
                store,
                node,
            })),
            Err(SyncError::Control(ControlError::LeaseHeld)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The server that it was taken on.
    pub fn server(&self) -> ServerRun {
        self.store.session().server
    }

    pub fn term(&self) -> watch::Receiver<Term> {
        self.term.subscribe()
    }
}

pub async fn open_store(target: &Endpoint, node: &str) -> Result<Store> {
    Store::open(target, node).await.map_err(|error| match error {
        ControlError::Query(error)
            if error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION) =>
        {
            SyncError::TargetIsStandby
        }
        error => SyncError::on_target(target, error),
    })
}
