//! Checks the tables that the first release added, which did not look at the source's locale.

use crate::freshness::{TableId, TableState};
use crate::pg::Session;
use crate::sync::error::SyncError;
use crate::sync::registry::Table;
use crate::sync::schema::{COMMAND_ATTEMPTS, Locale, portability};
use crate::sync::shared::Shared;

/// Puts those in Error whose values the target computes differently. Call before any read passes.
pub async fn run(shared: &Shared, source: &Session, target: &Session) -> Result<(), SyncError> {
    let unchecked = |(id, Table { record, .. }): (&TableId, &Table)| {
        let shape = &record.definition.shape;
        (record.state == TableState::Active
            && shape.locale.is_none()
            && portability::computes(shape))
        .then(|| ((*id, record.cursor.epoch), (*record.definition).clone()))
    };
    let tables = Vec::from_iter(shared.state().registry.tables.iter().filter_map(unchecked));
    for (claim, mut definition) in tables {
        definition.shape.locale = Some(Locale::read(source).await?);
        target.batch_execute("BEGIN").await?;
        let checked =
            portability::check_values(shared.ddl(target, COMMAND_ATTEMPTS), &definition).await;
        target.batch_execute("ROLLBACK").await?;
        match checked {
            Err(why @ SyncError::Refused(_)) => shared.fail(&[claim], &why.to_string()).await?,
            Err(error) if !error.is_rejection() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
