//! Checks the types that a table has come to use.
//!
//! ALTER TYPE is told to the tables that use the type. If another transaction gives a table its
//! first column of that type meanwhile, neither sees the other, and no notice tells the table. So
//! such a change counts only once the type has been compared with the source's.

use std::time::Duration;

use super::assignment::Assignment;
use crate::pg::Session;
use crate::sync::model::{Definition, Result, SyncError};
use crate::sync::shapes;
use crate::sync::shared::Shared;
use crate::sync::source::writers;

/// How long the lane keeps its locks while the stream brings what may explain a difference.
const CAPTURE_PATIENCE: Duration = Duration::from_secs(1);

/// Call at the end of a batch, in its transaction.
pub async fn check(shared: &Shared, target: &Session, table: &mut Assignment) -> Result<()> {
    let (id, definition) = (table.pieces.table, &table.pieces.definition);
    if !definition.has_unchecked_types {
        return Ok(());
    }
    let (shape, source) = (&definition.shape, shared.connect_source("types").await?);
    let types = Vec::from_iter(shape.types.iter().map(|used| (shape.oid, used.oid)));
    if let Some(writer) = writers::of(&source, &[], &types).await?.first() {
        return Err(SyncError::Later(writer.note()));
    }
    let present = shapes::read_unlocked(&source, shape.oid).await?;
    if present.is_some_and(|present| present.types == shape.types) {
        let checked = Definition { has_unchecked_types: false, ..(**definition).clone() };
        return table.redefine(target, checked).await;
    }
    if shared.feed.until_captured(CAPTURE_PATIENCE).await.is_none() {
        return Err(SyncError::later("later changes to its types have yet to arrive"));
    }
    // If later DDL is pending, the check is made after that.
    match shared.tables.read(|view| view.backlog.ddl_batches(id).nth(1).map(drop)) {
        Some(_) => Ok(()),
        None => Err(SyncError::needs_load("a type was altered while it came to use that type")),
    }
}
