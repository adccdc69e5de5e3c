//! Cancel requests. Clients get a secret of ours, so that every request goes through the session, which
//! knows whether the statement is held here or running there. The PID is their backend's, if they have
//! one of their own.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytes::{BufMut, Bytes, BytesMut};
use dashmap::DashMap;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};

use crate::pg::{ConnectError, Endpoint};

/// Stands where a start-up packet has its protocol version.
pub const REQUEST_CODE: u32 = 80_877_102;

/// A request on its way to a session. Dropping it tells the client that it was dealt with.
pub type Request = oneshot::Sender<()>;

/// The sessions, by the key that their clients have: a PID, then a secret.
#[derive(Default)]
pub struct Registry {
    sessions: DashMap<Bytes, mpsc::Sender<Request>>,
    made_up: AtomicU32,
}

/// A session's place in the registry.
pub struct Registration<'a> {
    registry: &'a Registry,
    /// The body of the client's BackendKeyData.
    pub key: Bytes,
    pub requests: mpsc::Receiver<Request>,
}

impl Registry {
    /// A PID that no process has, so that `pg_cancel_backend` of it hits no other client's statement.
    pub fn make_up_pid(&self) -> [u8; 4] {
        const BASE: u32 = 1 << 30;
        (BASE + self.made_up.fetch_add(1, Relaxed) % BASE).to_be_bytes()
    }

    /// Makes a key with the PID and the length of the backend's.
    pub fn register(&self, backend_key: &[u8]) -> Registration<'_> {
        let mut key = backend_key.to_vec();
        rand::fill(key.get_mut(4..).unwrap_or_default());
        let key = Bytes::from(key);
        let (sender, requests) = mpsc::channel(1);
        self.sessions.insert(key.clone(), sender);
        Registration { registry: self, key, requests }
    }

    /// Returns once the request can no longer affect a later statement.
    pub async fn cancel(&self, key: &[u8]) {
        let Some(session) = self.sessions.get(key).map(|entry| entry.clone()) else { return };
        let (request, done) = oneshot::channel();
        if session.send(request).await.is_ok() {
            done.await.ok();
        }
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.registry.sessions.remove(&self.key);
    }
}

/// Cancels on the target, which closes the connection once it has signalled the backend.
pub async fn forward(target: &Endpoint, backend_key: &[u8]) -> Result<(), ConnectError> {
    let mut packet = BytesMut::new();
    packet.put_u32(8 + backend_key.len() as u32);
    packet.put_u32(REQUEST_CODE);
    packet.put_slice(backend_key);
    // A balancer may lead it to a server that does not know the key.
    for _ in 0..target.spread() {
        let mut stream = target.open().await?;
        stream.write_all(&packet).await?;
        stream.flush().await?;
        // TLS reports the abrupt close as an error.
        stream.read_u8().await.ok();
    }
    Ok(())
}
