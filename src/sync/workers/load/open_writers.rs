//! Published families wait here for the transactions that were already writing their tables.
//!
//! The stream may lack what those wrote, so the snapshot has to see them. Transactions that begin
//! to write later, and those that write other tables, are not waited for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::family::Family;
use super::sessions::Sessions;
use crate::pg::{Lsn, Session};
use crate::sync::model::{Result, Visibility};
use crate::sync::pgoutput::malformed;
use crate::sync::shared::Shared;
use crate::sync::source::snapshot::{self, Snapshot};
use crate::sync::source::writers::{self, Writer};

/// A wait is looked at again after a quarter of its length so far, within these bounds.
const MIN_POLL: Duration = Duration::from_millis(2);
const MAX_POLL: Duration = Duration::from_millis(100);

struct Waiting {
    family: Family,
    writers: Vec<Writer>,
    since: Instant,
}

pub struct OpenWriters {
    shared: Arc<Shared>,
    /// Open while a family waits.
    session: Option<Session>,
    waiting: Vec<Waiting>,
}

impl OpenWriters {
    pub fn new(shared: &Arc<Shared>) -> Self {
        Self { shared: Arc::clone(shared), session: None, waiting: Vec::new() }
    }

    /// Takes in families whose tables are published. `session` is a connection to the source.
    pub async fn enter(&mut self, families: Vec<Family>, session: Session) -> Result<()> {
        let (position, found) = match writers_of(&families, &session).await {
            Ok(found) => found,
            Err(error) => return Family::give_up_all(families, &error).await,
        };
        for mut family in families {
            let is_member =
                |oid: u32| family.claim.members.iter().any(|member| member.table.source_oid == oid);
            let writers = found.iter().filter(|writer| is_member(writer.table)).copied().collect();
            family.position = position;
            self.waiting.push(Waiting { family, writers, since: Instant::now() });
        }
        self.session = Some(session);
        Ok(())
    }

    /// When to call [`Self::release`] again, if any family waits.
    pub fn next_poll(&self) -> Option<Instant> {
        let shortest = self.waiting.iter().map(|waiting| waiting.since.elapsed()).min()?;
        Some(Instant::now() + (shortest / 4).clamp(MIN_POLL, MAX_POLL))
    }

    /// The families whose writers have ended, if there are any, and a snapshot for them.
    pub async fn release(
        &mut self,
        sessions: &Sessions,
    ) -> Result<Option<(Vec<Family>, Snapshot)>> {
        self.waiting.retain(|waiting| !waiting.family.claim.stop.is_cancelled());
        let Some(session) = self.session.take().filter(|_| !self.waiting.is_empty()) else {
            return Ok(None);
        };
        match self.take_snapshot(&session).await {
            Ok(snapshot) => {
                let ready = self.waiting.extract_if(.., |waiting| waiting.writers.is_empty());
                let families = ready.map(|waiting| waiting.family).collect();
                match self.waiting.is_empty() {
                    true => sessions.keep_publisher(&self.shared, session),
                    false => self.session = Some(session),
                }
                Ok(snapshot.map(|snapshot| (families, snapshot)))
            }
            Err(error) => {
                let families = self.waiting.drain(..).map(|waiting| waiting.family).collect();
                Family::give_up_all(families, &error).await.map(|()| None)
            }
        }
    }

    async fn take_snapshot(&mut self, session: &Session) -> Result<Option<Snapshot>> {
        let now = session.query_one("SELECT pg_current_snapshot()::text", &[]).await?;
        let now = Visibility::parse(now.get(0), Lsn::MAX).ok_or_else(malformed)?;
        for Waiting { family, writers, .. } in &mut self.waiting {
            writers.retain(|writer| !now.has_ended(writer.xid));
            let note = writers.first().map(Writer::note);
            self.shared.tables.set_note(family.claim.ids(), note.as_deref());
        }
        if self.waiting.iter().all(|waiting| !waiting.writers.is_empty()) {
            return Ok(None);
        }
        Snapshot::take(self.shared.connect_source("snapshot").await?, session).await.map(Some)
    }
}

/// A position, then the tables' writers. A transaction keeps its locks until it is visible, so one
/// that committed below the position is visible by now, or among these.
async fn writers_of(families: &[Family], session: &Session) -> Result<(Lsn, Vec<Writer>)> {
    let members = || families.iter().flat_map(|family| &family.claim.members);
    let tables: Vec<u32> = members().map(|member| member.table.source_oid).collect();
    let types =
        members().flat_map(|it| it.source_types.iter().map(|oid| (it.table.source_oid, *oid)));
    let types = Vec::from_iter(types);
    let position = snapshot::flushed_position(session).await?;
    Ok((position, writers::of(session, &tables, &types).await?))
}
