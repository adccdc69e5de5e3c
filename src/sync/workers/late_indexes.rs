//! Builds the indexes that a table had to do without until `--schema full` made what they call.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use crate::control;
use crate::freshness::TableId;
use crate::pg::Session;
use crate::sync::model::{Definition, Result, Table};
use crate::sync::shared::Shared;
use crate::sync::tables::View;
use crate::sync::target::{COMMAND_ATTEMPTS, structure};

/// How often the tables are looked at that were busy.
const INTERVAL: Duration = Duration::from_secs(1);

/// Whether the table `$1` lacks an index of one of the names `$2`.
const LACKS_ONE: &str = "SELECT NOT $2::name[] <@ ARRAY(
    SELECT relname FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = $1)";

pub async fn run(shared: Arc<Shared>) -> Result<Infallible> {
    let (mut due, mut known) = (BTreeSet::new(), None);
    loop {
        let passed = shared.tables.signals.passed.notified();
        let makings = Some(shared.tables.read(|view| view.objects.makings));
        if std::mem::replace(&mut known, makings) != makings {
            // A load that is under way may have got to its indexes too early.
            let may_lack =
                |it: &Table| it.is_loading() || !computed_indexes(&it.definition).is_empty();
            due = shared.tables.select(|it| (it.is_enabled() && may_lack(it)).then_some(it.id));
        }
        let mut session = None;
        for id in due.clone() {
            match build(&shared, &mut session, id).await {
                Ok(false) => {}
                Err(error) if error.needs_restart() => return Err(error),
                Err(error) if error.is_passing() => session = None,
                Ok(true) => drop(due.remove(&id)),
                Err(error) => {
                    tracing::warn!(table = ?shared.tables.names([id]), cause = ?error.to_string(), "left indexes off the target");
                    (session, _) = (None, due.remove(&id));
                }
            }
        }
        drop(session);
        let _ = tokio::time::timeout(if due.is_empty() { Duration::MAX } else { INTERVAL }, passed)
            .await;
    }
}

fn computed_indexes(definition: &Definition) -> Vec<String> {
    let indexes = definition.target_shape().indexes.into_iter();
    indexes.filter(|index| index.columns.is_none()).map(|index| index.name).collect()
}

/// False if the table is busy. An attempt counts only if no DDL of the source has come between.
async fn build(shared: &Shared, session: &mut Option<Session>, id: TableId) -> Result<bool> {
    let quiet = |View { registry, backlog, .. }: View<'_>| {
        let table = registry
            .tables
            .get(&id)
            .filter(|it| it.load.claim.is_none() && !backlog.has_ddl(id))?;
        registry.may_apply(id).then(|| (table.target_oid, Arc::clone(&table.definition)))
    };
    let Some((oid, definition)) = shared.tables.read(quiet) else {
        return Ok(!shared.tables.get(id).is_some_and(|table| table.is_enabled()));
    };
    let names = computed_indexes(&definition);
    if names.is_empty() {
        return Ok(true);
    }
    let session = match session {
        Some(session) => session,
        none => none.insert(shared.open_writer("indexes").await?.0),
    };
    if !session.query_one(LACKS_ONE, &[&oid, &names]).await?.get::<_, bool>(0) {
        return Ok(true);
    }
    session.batch_execute("BEGIN").await?;
    control::mark(session).await?;
    structure::provide_indexes(shared.ddl(session, COMMAND_ATTEMPTS), oid, &definition, false)
        .await?;
    let is_unchanged = shared.tables.read(quiet).is_some_and(|(_, now)| now == definition);
    session.batch_execute(if is_unchanged { "COMMIT" } else { "ROLLBACK" }).await?;
    Ok(is_unchanged)
}
