//! The connections that a load works with.
//!
//! Opening them, and planning their catalog queries, costs far more than copying a small table. So
//! loads that follow each other hand them on, but only after a load that ended well.

use parking_lot::Mutex;

use crate::control::Advance;
use crate::pg::Session;
use crate::sync::model::Result;
use crate::sync::shared::Shared;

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

/// Spare connections that are in no transaction: at most `max_loads` of each kind.
#[derive(Default)]
pub struct Sessions {
    publishers: Mutex<Vec<Session>>,
    writers: Mutex<Vec<LoadWriter>>,
    readers: Mutex<Vec<Readers>>,
}

impl Sessions {
    /// The connection to the source that gets it ready.
    pub async fn publisher(&self, shared: &Shared) -> Result<Session> {
        let spare = self.publishers.lock().pop();
        if let Some(session) = spare.filter(|session| !session.is_closed()) {
            return Ok(session);
        }
        let session = shared.connect_source("load").await?;
        // Its plans are made while the publication is small.
        session.batch_execute("SET enable_seqscan = off").await?;
        Ok(session)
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

    pub fn keep_publisher(&self, shared: &Shared, publisher: Session) {
        keep(&self.publishers, shared, publisher);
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
