//! Has the workers run our statements under the settings that our sessions have on the coordinator.

use std::num::NonZeroU32;
use std::pin::pin;

use bytes::Bytes;
use tokio_postgres::Error;

use crate::pg::{SETTINGS, Session, TableName, quote_literal, split_setting};
use crate::sql::{self, Syntax};
use crate::sync::target::pipeline::Pipeline;

/// Whether the session's database has the extension.
pub async fn is_installed(session: &Session) -> Result<bool, Error> {
    let installed = "SELECT FROM pg_extension WHERE extname = 'citus'";
    Ok(!session.query_often(installed, &[]).await?.is_empty())
}

/// Readies a writer's open transaction for the rows of distributed tables, of which `table` is one.
/// The transaction has to be durable.
pub async fn join(writer: &Session, table: &TableName) -> Result<(), Error> {
    // Citus cannot make a plan without the parameters' values.
    let more = ["freshgate.guard=off", "row_security=off", "plan_cache_mode=force_custom_plan"];
    let role = replication_role(writer).await?;
    set_everywhere(writer, SETTINGS.iter().copied().chain(more).chain(role)).await?;
    // If only one shard is written, its worker commits first and by itself. A COPY rules that out.
    let copy = writer.copy_in::<_, Bytes>(&format!("COPY {} FROM STDIN", table.sql())).await?;
    pin!(copy).finish().await.map(drop)
}

/// Begins a transaction in which the workers print values as the coordinator does.
pub async fn begin_reading(session: &Session) -> Result<(), Error> {
    session.batch_execute("BEGIN").await?;
    set_everywhere(session, SETTINGS.iter().copied().chain(["row_security=off"])).await
}

/// Runs DDL, which waits for each lock on each node for `timeout` milliseconds. After an error, roll
/// back to a savepoint from before the call.
pub async fn run_ddl(session: &Session, text: &str, timeout: NonZeroU32) -> Result<(), Error> {
    // Citus carries TRUNCATE and DROP out in triggers. If those are silenced, the shards stay as they are.
    let role = replication_role(session).await?;
    let (unsilenced, bounded) =
        (role.map(|_| "session_replication_role=origin"), format!("lock_timeout={timeout}"));
    set_everywhere(session, SETTINGS.iter().copied().chain([&*bounded]).chain(unsilenced)).await?;
    // Citus may take the whole message for the statement.
    for statement in sql::statements(text.as_bytes(), Syntax::default()) {
        session.batch_execute(&text[statement.range]).await?;
    }
    set_everywhere(session, ["lock_timeout=0"].into_iter().chain(role)).await
}

/// The setting that silences triggers, if the session has it.
async fn replication_role(session: &Session) -> Result<Option<&'static str>, Error> {
    let is_replica = "SELECT WHERE current_setting('session_replication_role') = 'replica'";
    Ok(session
        .query_often(is_replica, &[])
        .await?
        .pop()
        .map(|_| "session_replication_role=replica"))
}

/// For the rest of the transaction. Each setting is written as in [`SETTINGS`].
///
/// Citus passes on the whole message that has a SET LOCAL. So each is sent alone, and the passing on
/// is off at all other times.
async fn set_everywhere<'a>(
    session: &Session,
    settings: impl Iterator<Item = &'a str>,
) -> Result<(), Error> {
    let statement = |setting: &str| {
        let (name, value) = split_setting(setting)?;
        let values = value.split(',').map(quote_literal);
        Some(format!("SET LOCAL {name} = {}", Vec::from_iter(values).join(", ")))
    };
    let [on, off] = ["citus.propagate_set_commands=local", "citus.propagate_set_commands=none"];
    let statements = [on].into_iter().chain(settings).chain([off]).filter_map(statement);
    let mut pipeline = Pipeline::new();
    for sql in Vec::from_iter(statements) {
        pipeline.send(sql.len(), async move { session.batch_execute(&sql).await }).await?;
    }
    pipeline.settle().await
}
