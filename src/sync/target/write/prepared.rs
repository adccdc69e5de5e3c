//! Sends a table's rows through the statements that a lane keeps for it.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::TryFutureExt;

use super::bulk::{self, Bulk};
use super::history_statements::HistoryStatements;
use super::pieces::{Piece, Then};
use super::request::Request;
use super::statements::{Method, Statements};
use super::{Pieces, Pipeline};
use crate::freshness::TableId;
use crate::pg::Session;
use crate::sync::model::{Definition, Failure, Result};
use crate::sync::spool::QueuedNotice;

/// A lane keeps prepared statements for this many tables.
const MAX_PREPARED_TABLES: usize = 256;

pub struct Prepared {
    /// The source's, unless that is UTF-8.
    encoding: Option<String>,
    tables: HashMap<TableId, ForTable>,
    /// The size of the largest statement so far.
    pub most_bytes: usize,
}

struct ForTable {
    definition: Arc<Definition>,
    mirror: Option<Statements>,
    history: Option<HistoryStatements>,
}

impl Prepared {
    pub fn new(encoding: Option<String>) -> Self {
        Self { encoding, tables: HashMap::default(), most_bytes: 0 }
    }

    /// Sends a table's rows up to its end or its next notice, and returns that. The replies are the
    /// pipeline's to collect. `source` evaluates the table's row filter, if it has one.
    pub async fn write_rows<'a>(
        &mut self,
        (session, source): (&'a Session, Option<&Session>),
        pieces: &mut Pieces,
        careful: bool,
        pipeline: &mut Pipeline<'a>,
    ) -> Result<Option<QueuedNotice>, Failure> {
        let (table, names_conflicts) = (pieces.table, pieces.checks_conflicts);
        if self.tables.len() >= MAX_PREPARED_TABLES && !self.tables.contains_key(&table) {
            self.tables.clear();
        }
        let unprepared =
            || ForTable { definition: Arc::clone(&pieces.definition), mirror: None, history: None };
        let known = self.tables.entry(table).or_insert_with(unprepared);
        if !Arc::ptr_eq(&known.definition, &pieces.definition) {
            *known = unprepared();
        }
        loop {
            let piece = pieces.next(source).await.map_err(Failure::of(table))?;
            let method = match (piece.by_key, careful || piece.moves_rows(&pieces.definition)) {
                (false, _) => Method::ByWholeRows,
                (true, false) => Method::ByKey,
                (true, true) => Method::CarefullyByKey,
            };
            known
                .mirror
                .take_if(|statements| piece.changes_mirror() && statements.method != method);
            if known.mirror.is_none() && piece.changes_mirror()
                || known.history.is_none() && !piece.journal.rows.is_empty()
            {
                // The driver cannot prepare while replies that nobody reads are in the way.
                pipeline.settle().await?;
            }
            // Only an INSERT tells which row is in conflict.
            let in_bulk = piece.net.inserts.len() >= bulk::MIN_ROWS && !names_conflicts;
            let encoding = self.encoding.as_deref();
            let requests = known.requests(session, &piece, encoding, method, in_bulk).await;
            let (requests, bulk) = requests.map_err(Failure::of(table))?;
            // The rest of it is freed here, before the driver copies the requests.
            let Piece { then, .. } = { piece };
            for request in requests {
                let bytes = request.bytes();
                self.most_bytes = self.most_bytes.max(bytes);
                let reply = request.run(session, names_conflicts).map_err(Failure::of(table));
                pipeline.send(bytes, reply).await?;
            }
            if let Some(bulk) = bulk {
                pipeline.settle().await?;
                let bytes = bulk.bytes();
                self.most_bytes = self.most_bytes.max(bytes);
                let copying = bulk.start(session).await.map_err(Failure::of(table))?;
                pipeline.send(bytes, copying.finish().map_err(Failure::of(table))).await?;
            }
            match then {
                Then::More => {}
                Then::Notice(notice) => return Ok(Some(notice)),
                Then::End => return Ok(None),
            }
        }
    }
}

impl ForTable {
    /// The statements that write a piece, and the COPY that comes after them if there is one.
    async fn requests(
        &mut self,
        session: &Session,
        piece: &Piece,
        encoding: Option<&str>,
        method: Method,
        in_bulk: bool,
    ) -> Result<(Vec<Request>, Option<Bulk>)> {
        let (mut requests, mut bulk) = (Vec::new(), None);
        // The history goes first, since it may take values from the rows that the mirror still has.
        if let Some(history) =
            self.definition.history.as_ref().filter(|_| !piece.journal.rows.is_empty())
        {
            let statements = match &mut self.history {
                Some(statements) => statements,
                none => none.insert(
                    HistoryStatements::prepare(session, &self.definition, history, encoding)
                        .await?,
                ),
            };
            requests.extend(Request::for_history(&piece.journal, statements)?);
        }
        if piece.changes_mirror() {
            let statements = match &mut self.mirror {
                Some(statements) => statements,
                none => none.insert(
                    Statements::prepare(session, &self.definition, encoding, method).await?,
                ),
            };
            let mut inserts = &piece.net.inserts[..];
            if let Some(copy) = statements.copy.as_ref().filter(|_| in_bulk) {
                bulk = Some(Bulk::new(copy, std::mem::take(&mut inserts))?);
            }
            requests.extend(Request::for_mirror(piece, inserts, statements)?);
        }
        Ok((requests, bulk))
    }
}
