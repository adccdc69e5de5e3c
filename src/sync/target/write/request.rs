//! The statements and parameters that write a piece, and the checks on their replies.

use tokio_postgres::Statement;
use tokio_postgres::error::SqlState;

use super::arrays::Arrays;
use super::history_statements::HistoryStatements;
use super::journal::Journal;
use super::merge::Cells;
use super::pieces::Piece;
use super::statements::Statements;
use crate::pg::Session;
use crate::sync::model::{Result, SyncError};
use crate::sync::pgoutput::malformed;

pub struct Request {
    statement: Statement,
    arrays: Arrays,
    /// How many rows it has to affect, and what the source did to them.
    must_find: Option<(u64, &'static str)>,
}

impl Request {
    /// With `inserts`, which are those of the piece that are not copied.
    pub fn for_mirror(
        piece: &Piece,
        inserts: &[Cells],
        statements: &Statements,
    ) -> Result<Vec<Self>> {
        let (net, mut requests) = (&piece.net, Vec::new());
        // TRUNCATE would lock readers out, and show older snapshots an empty table.
        requests.extend(piece.truncated.then(|| Self::new(&statements.delete_all, None)));
        if !net.deletes.is_empty() {
            let total = net.deletes.iter().map(|(_, count)| count).sum();
            let mut delete = Self::new(&statements.delete, Some((total, "deleted or updated")));
            for (cells, count) in &net.deletes {
                delete.arrays.push_cells(cells)?;
                if !piece.by_key {
                    delete.arrays.push(Some(count.to_string().as_bytes()));
                }
            }
            requests.push(delete);
        }
        if !net.updates.is_empty() {
            let mut update =
                Self::new(&statements.update, Some((net.updates.len() as u64, "updated")));
            for (key, cells) in &net.updates {
                update.arrays.push_cells(key)?;
                let unchanged = update.arrays.push_cells(cells)?;
                update.arrays.push(unchanged.as_deref());
            }
            requests.push(update);
        }
        if !inserts.is_empty() {
            let mut insert =
                Self::new(&statements.insert, Some((inserts.len() as u64, "inserted")));
            inserts.iter().try_for_each(|cells| insert.push_whole(cells))?;
            requests.push(insert);
        }
        Ok(requests)
    }

    pub fn for_history(journal: &Journal, statements: &HistoryStatements) -> Result<Vec<Self>> {
        let mut requests =
            Vec::from_iter(journal.emptied.then(|| Self::new(&statements.delete_all, None)));
        if !journal.keys.is_empty() {
            let mut delete = Self::new(&statements.delete_keys, None);
            journal.keys.keys().try_for_each(|key| delete.push_whole(key))?;
            requests.push(delete);
        }
        let mut insert = Self::new(&statements.insert, None);
        for (cells, time) in journal.rows.iter().flatten() {
            let unchanged = insert.arrays.push_cells(cells)?.unwrap_or_default();
            insert.arrays.push(Some(&[format!("{time} ").into_bytes(), unchanged].concat()));
        }
        requests.push(insert);
        Ok(requests)
    }

    pub fn bytes(&self) -> usize {
        self.arrays.bytes()
    }

    /// With `names_conflicts`, a row that is missing or in the way is reported with its key.
    pub async fn run(self, session: &Session, names_conflicts: bool) -> Result<()> {
        let Self { statement, arrays, must_find } = self;
        let (affected, key) = if statement.columns().is_empty() {
            match session.execute_raw(&statement, arrays.columns).await {
                Err(error)
                    if names_conflicts && error.code() == Some(&SqlState::UNIQUE_VIOLATION) =>
                {
                    let detail = error.as_db_error().and_then(|db| db.detail()).unwrap_or_default();
                    return Err(SyncError::Conflict(
                        "the target has another row with a unique value of this one",
                        detail.to_owned(),
                    ));
                }
                affected => (affected?, None),
            }
        } else {
            let parameters: Vec<_> = arrays.columns.iter().map(|array| array as _).collect();
            let row = session.query_one(&statement, &parameters).await?;
            (row.get::<_, i64>(0).unsigned_abs(), row.get::<_, Option<String>>(1))
        };
        match (must_find.filter(|(rows, _)| *rows != affected), key.filter(|_| names_conflicts)) {
            (None, _) => Ok(()),
            (Some(_), Some(key)) => Err(SyncError::Conflict(
                "a row was changed or deleted on the target too",
                format!("Key {key}."),
            )),
            (Some((_, verb)), None) => Err(SyncError::RowMissing(verb)),
        }
    }

    fn new(statement: &Statement, must_find: Option<(u64, &'static str)>) -> Self {
        let arrays = Arrays::new(statement.params().len());
        Self { statement: statement.clone(), arrays, must_find }
    }

    fn push_whole(&mut self, cells: &[u8]) -> Result<()> {
        self.arrays.push_cells(cells)?.map_or(Ok(()), |_unchanged| Err(malformed().into()))
    }
}
