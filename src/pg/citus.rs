//! What any server that reads run on must be asked about Citus, whoever keeps it in step.

use tokio_postgres::Error;

use super::{Diagnostic, Session};

/// Why no read on this server can be vouched for, if it sends reads to standbys of Citus workers.
pub async fn lagging_workers(session: &Session) -> Result<Option<Diagnostic>, Error> {
    let uses_them = "SELECT WHERE current_setting('citus.use_secondary_nodes', true) = 'always'";
    Ok(session.query_typed(uses_them, &[]).await?.pop().map(|_| {
        Diagnostic::unready(
            "the server reads from standbys of Citus workers, which may be behind",
            "On it, set citus.use_secondary_nodes = never, and restart it.",
        )
    }))
}
