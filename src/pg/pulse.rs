//! The traffic of one connection, for whoever has to tell whether it has gone silent.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// A whole Sync message, which ends each request of the driver.
const SYNC: &[u8] = b"S\0\0\0\x04";

#[derive(Default)]
pub struct Pulse {
    reads: AtomicU64,
    writes: AtomicU64,
    /// Whether the last read found nothing. If not, the reader may be holding the server back.
    is_listening: AtomicBool,
    is_write_blocked: AtomicBool,
    ends_with_sync: AtomicBool,
}

/// How many reads and writes have moved bytes.
#[derive(Clone, Copy, PartialEq)]
pub struct Traffic {
    pub reads: u64,
    pub writes: u64,
}

impl Pulse {
    pub fn listens(&self, is_listening: bool) {
        self.is_listening.store(is_listening, Relaxed);
    }

    pub fn has_read(&self) {
        self.listens(false);
        self.reads.fetch_add(1, Relaxed);
    }

    /// `None` if the socket took nothing.
    pub fn has_written(&self, bytes: Option<&[u8]>) {
        self.is_write_blocked.store(bytes.is_none(), Relaxed);
        if let Some(bytes) = bytes {
            self.ends_with_sync.store(bytes.ends_with(SYNC), Relaxed);
            self.writes.fetch_add(1, Relaxed);
        }
    }

    pub fn traffic(&self) -> Traffic {
        Traffic { reads: self.reads.load(Relaxed), writes: self.writes.load(Relaxed) }
    }

    pub fn is_listening(&self) -> bool {
        self.is_listening.load(Relaxed)
    }

    /// Whether it is the server's turn, after a request was queued at `before`. It is not in the
    /// middle of a COPY for which we have no rows, since the request stays queued behind that.
    pub fn is_owed_an_answer(&self, before: Traffic) -> bool {
        let now = self.traffic();
        let is_sent = now.writes > before.writes && self.ends_with_sync.load(Relaxed);
        now.reads == before.reads
            && self.is_listening()
            && (is_sent || self.is_write_blocked.load(Relaxed))
    }
}
