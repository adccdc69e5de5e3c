//! What a lane has to do for one table.

use std::sync::Arc;

use crate::control::{self, Cursor};
use crate::freshness::TableState;
use crate::pg::{Lsn, Session};
use crate::sync::model::{Definition, Life, Result, Table, TableEpoch};
use crate::sync::spool::{Entries, Keys};
use crate::sync::tables::{Changes, Redefinition};
use crate::sync::target::write::Pieces;

/// One table's part in a batch.
pub struct Assignment {
    pub pieces: Pieces,
    pub cursor: Cursor,
    /// The table's position after the batch.
    pub end: Lsn,
    /// See [`Changes::overlapped`].
    pub overlapped: Option<Vec<(Keys, Entries)>>,
    pub careful: bool,
    pub target_oid: u32,
    /// Whether the DDL that comes next has rewritten the rows by casts.
    pub is_being_cast: bool,
    pub is_redefined: bool,
}

impl Assignment {
    pub fn new(table: &Table, changes: Changes) -> Self {
        let Changes { entries, end, checks_conflicts, overlapped } = changes;
        Self {
            pieces: Pieces::new(table.id, Arc::clone(&table.definition), entries, checks_conflicts),
            cursor: table.cursor,
            end,
            overlapped,
            careful: matches!(table.life, Life::Loaded { is_careful: true, .. }),
            target_oid: table.target_oid,
            is_being_cast: false,
            is_redefined: false,
        }
    }

    pub fn epoch(&self) -> TableEpoch {
        (self.pieces.table, self.cursor.epoch)
    }

    /// Stores a new definition in the batch's transaction.
    pub async fn redefine(&mut self, session: &Session, definition: Definition) -> Result<()> {
        let (id, state) = (self.pieces.table, TableState::Active);
        control::save_table(session, id, state, self.target_oid, &definition).await?;
        (self.pieces.definition, self.is_redefined) = (Arc::new(definition), true);
        Ok(())
    }

    /// The table as it is in the batch's transaction.
    pub fn structure(&self) -> Redefinition {
        let definition = Arc::clone(&self.pieces.definition);
        Redefinition { id: self.pieces.table, target_oid: self.target_oid, definition }
    }

    pub fn redefinition(&self) -> Option<Redefinition> {
        self.is_redefined.then(|| self.structure())
    }
}
