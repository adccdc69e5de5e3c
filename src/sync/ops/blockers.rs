//! END BLOCKER.

use tokio_postgres::error::SqlState;

use crate::pg::{describe_error, quote_ident};
use crate::sync::model::{Result, SyncError};
use crate::sync::shared::Shared;
use crate::sync::target::conflicts;

/// Ends a backend of the target, but only one whose lock keeps a table from advancing.
pub async fn end(shared: &Shared, pid: i32) -> Result<()> {
    let target = shared.connect_target("command").await?;
    let is_in_the_way = shared.tables.registry(|it| it.all().any(|it| it.blocker() == Some(pid)));
    let ended = if is_in_the_way { conflicts::terminate(&target, pid).await } else { Ok(false) };
    match ended {
        Ok(true) => Ok(()),
        Ok(false) => Err(SyncError::refused(
            SqlState::UNDEFINED_OBJECT,
            format!("process {pid} is no user's session that blocks a table"),
            "Its transaction may have ended. SHOW PROBLEMS names those that are in the way now.",
        )),
        Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            let role = quote_ident(shared.pair.target.user());
            Err(SyncError::refused(
                SqlState::INSUFFICIENT_PRIVILEGE,
                format!("Freshgate's role may not end process {pid}: {}", describe_error(&error)),
                format!(
                    "Only a superuser can end a superuser. For others, on the target run: GRANT pg_signal_backend TO {role}"
                ),
            ))
        }
        Err(error) => Err(error.into()),
    }
}
