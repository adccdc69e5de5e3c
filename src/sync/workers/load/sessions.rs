//! The connections that a load works with.
//!
//! Opening them, and planning their catalog queries, costs far more than copying a small table. So
//! the loads that share a snapshot hand them on, but only after a load that ended well.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::control::Advance;
use crate::pg::Session;
use crate::sync::model::Result;
use crate::sync::shared::Shared;
use crate::sync::source::snapshot::Snapshot;

/// A load's connection to the target.
pub struct LoadWriter {
    pub session: Session,
    pub pid: i32,
    pub advance: Advance,
}

/// A load's connections to the source.
pub struct Readers {
    /// Enters the snapshot.
    pub source: Session,
    /// Sees the source as it is now.
    pub present: Session,
}

/// A snapshot, and spare connections that are in no transaction: at most `max_loads` of each kind.
pub struct Sessions {
    pub snapshot: Snapshot,
    writers: Mutex<Vec<LoadWriter>>,
    readers: Mutex<Vec<Readers>>,
}

impl Sessions {
    pub fn new(snapshot: Snapshot) -> Arc<Self> {
        Arc::new(Self { snapshot, writers: Mutex::default(), readers: Mutex::default() })
    }

    pub async fn writer(&self, shared: &Shared) -> Result<LoadWriter> {
        let spare = self.writers.lock().pop();
        if let Some(writer) = spare.filter(|writer| !writer.session.is_closed()) {
            return Ok(writer);
        }
        let (session, pid) = shared.open_writer("load").await?;
        Ok(LoadWriter { advance: Advance::prepare(&session).await?, session, pid })
    }

    pub async fn readers(&self, shared: &Shared) -> Result<Readers> {
        let spare = self.readers.lock().pop();
        if let Some(readers) = spare.filter(|r| !r.source.is_closed() && !r.present.is_closed()) {
            return Ok(readers);
        }
        let (source, present) =
            tokio::try_join!(open_reader(shared, "copy"), open_reader(shared, "survey"))?;
        Ok(Readers { source, present })
    }

    pub fn keep_writer(&self, shared: &Shared, writer: LoadWriter) {
        keep(&self.writers, shared, writer);
    }

    pub fn keep_readers(&self, shared: &Shared, readers: Readers) {
        keep(&self.readers, shared, readers);
    }
}

/// A session on the source that fails rather than wait long for a lock, or let row security hide rows.
pub async fn open_reader(shared: &Shared, purpose: &str) -> Result<Session> {
    let session = shared.connect_source(purpose).await?;
    let timeout = shared.settings.lock_timeout_milliseconds;
    session.batch_execute(&format!("SET row_security = off; SET lock_timeout = {timeout}")).await?;
    Ok(session)
}

fn keep<T>(spares: &Mutex<Vec<T>>, shared: &Shared, spare: T) {
    let mut spares = spares.lock();
    if spares.len() < shared.settings.max_loads.get() {
        spares.push(spare);
    }
}
