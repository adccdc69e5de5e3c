//! The task that owns the catalog connection. It runs a query only when a read needs one, and
//! answers all the reads that are waiting with the same round trip.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::connection::Connection;
use super::facts::Key;
use super::store::{Known, Store};
use crate::freshness::ConflictMark;
use crate::pg::{ConnectError, Endpoint, describe_error};

/// Further reads wait for room in the queue, within their own time limit.
pub const QUEUE_LENGTH: usize = 1024;
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// A request that cannot be answered is dropped.
pub enum Request {
    Facts {
        keys: Vec<Key>,
        reply: oneshot::Sender<Known>,
    },
    /// Asks for a statement that is not all ASCII in UTF-8, if its names can be trusted then.
    Decode {
        text: Vec<u8>,
        encoding: &'static str,
        reply: oneshot::Sender<Option<String>>,
    },
    /// It is dropped if the backend has none.
    ConflictMark {
        pid: i32,
        reply: oneshot::Sender<ConflictMark>,
    },
}

#[derive(Debug, thiserror::Error)]
enum LoadError {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error("{}", describe_error(.0))]
    Query(#[from] tokio_postgres::Error),
    #[error("no answer within catalog.lookup_timeout_milliseconds")]
    Timeout(#[from] tokio::time::error::Elapsed),
}

pub struct Loader {
    pub target: Endpoint,
    pub store: Arc<Store>,
    pub timeout: Duration,
}

impl Loader {
    pub async fn run(self, mut requests: mpsc::Receiver<Request>) {
        let mut connection = self.connect().await.ok();
        let mut batch = Vec::new();
        while requests.recv_many(&mut batch, QUEUE_LENGTH).await > 0 {
            let serving = self.serve(connection.take(), std::mem::take(&mut batch));
            connection =
                match timeout(self.timeout, serving).await.unwrap_or_else(|e| Err(e.into())) {
                    Ok(connection) => Some(connection),
                    Err(error) => {
                        let side = self.target.side();
                        let effect =
                            if side == "source" { "stay there" } else { "wait for all tables" };
                        warn!(%error, "cannot read the {side}'s catalog; reads {effect}");
                        self.recover(&mut requests).await
                    }
                };
        }
    }

    async fn connect(&self) -> Result<Connection, LoadError> {
        Ok(Connection::prepare(self.target.connect("catalog").await?).await?)
    }

    /// Connects again. Until that works, reads are turned away rather than kept waiting.
    async fn recover(&self, requests: &mut mpsc::Receiver<Request>) -> Option<Connection> {
        let reconnect = async {
            loop {
                sleep(RETRY_INTERVAL).await;
                if let Ok(connection) = self.connect().await {
                    info!("the {}'s catalog can be read again", self.target.side());
                    return connection;
                }
            }
        };
        tokio::select! {
            connection = reconnect => Some(connection),
            () = async { while requests.recv().await.is_some() {} } => None,
        }
    }

    async fn serve(
        &self,
        connection: Option<Connection>,
        batch: Vec<Request>,
    ) -> Result<Connection, LoadError> {
        let connection = match connection.filter(|connection| !connection.is_closed()) {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let (mut askers, mut signalled) = (Vec::new(), Vec::new());
        for request in batch {
            match request {
                Request::Facts { keys, reply } => askers.push((keys, reply)),
                Request::ConflictMark { pid, reply } => signalled.push((pid, reply)),
                Request::Decode { reply, .. } if !connection.is_utf8() => _ = reply.send(None),
                Request::Decode { text, encoding, reply } => {
                    _ = reply.send(connection.decode(&text, encoding).await?);
                }
            }
        }
        if !signalled.is_empty() {
            let marks = connection.conflict_marks().await?;
            for (pid, reply) in signalled {
                marks.iter().find(|mark| mark.pid == pid).map(|mark| reply.send(*mark));
            }
        }
        let known = self.load(&connection, askers.iter().flat_map(|(keys, _)| keys)).await?;
        for (keys, reply) in askers {
            let answers = keys.into_iter().filter_map(|key| Some((known.get(&key)?.clone(), key)));
            // The read may have been cancelled meanwhile.
            _ = reply.send(answers.map(|(entry, key)| (key, entry)).collect());
        }
        Ok(connection)
    }

    async fn load(
        &self,
        connection: &Connection,
        keys: impl Iterator<Item = &Key>,
    ) -> Result<Known, LoadError> {
        let stamp = self.store.stamp();
        // The batch before this one may have brought some of them.
        let found: HashMap<_, _> = keys.map(|key| (key, self.store.get(key))).collect();
        let (mut known, mut missing) = (Known::default(), Vec::new());
        for (key, entry) in found {
            match entry {
                Some(entry) => _ = known.insert(key.clone(), entry),
                None => missing.push(key.clone()),
            }
        }
        let facts = connection.load(&missing).await?;
        for (key, fact) in missing.into_iter().zip(facts) {
            known.insert(key.clone(), self.store.put(key, fact, stamp));
        }
        Ok(known)
    }
}
