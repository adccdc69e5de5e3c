//! Checks the tables that the first release added, which did not look at the source's locale.

use crate::pg::Session;
use crate::sync::model::{Result, SyncError, Table};
use crate::sync::shapes;
use crate::sync::shared::Shared;
use crate::sync::target::{COMMAND_ATTEMPTS, portability};

/// Puts those in Error whose values the target computes differently. Call before any read passes.
pub async fn run(shared: &Shared, source: &Session) -> Result<()> {
    let unchecked: Vec<Table> = shared.tables.select(|it| {
        (it.is_loaded() && it.shape().locale.is_none() && portability::computes(it.shape()))
            .then(|| it.clone())
    });
    if unchecked.is_empty() {
        return Ok(());
    }
    let (locale, target) = (shapes::locale(source).await?, &shared.connect_target("upkeep").await?);
    for table in unchecked {
        let mut definition = (*table.definition).clone();
        definition.shape.locale = Some(locale.clone());
        target.batch_execute("BEGIN").await?;
        let checked =
            portability::check_values(shared.ddl(target, COMMAND_ATTEMPTS), &definition).await;
        target.batch_execute("ROLLBACK").await?;
        match checked {
            Err(why @ SyncError::Refused(_)) => {
                shared.tables.fail(&[table.epoch()], &why.to_string()).await?
            }
            Err(error) if !error.is_rejection() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
