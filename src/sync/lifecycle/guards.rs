//! Keeps a guard against users' writes on each synchronized table, and on no other.
//!
//! A new table gets its guard when it is created. This makes up for the rest: the tables of an
//! earlier release, those that were removed, and those that have come to go both ways.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::pg::{Session, TablePattern};
use crate::sync::model::{Result, SyncError, Table};
use crate::sync::shared::Shared;
use crate::sync::target::guard::{self, Survey};
use crate::sync::{source, target};

/// A round ends after this long, and leaves the other tables to the next.
const ROUND: Duration = Duration::from_secs(1);

/// What is locked stays as it is until the next time. The caller has the lock on commands.
pub async fn align(shared: &Shared, source: &Session, target: &Session) -> Result<()> {
    // Users write on both sides of two-way replication.
    let sent_back = match source::inspection::feeder(source).await?.publication {
        Some(publication) => target::inspection::published(target, &publication).await?,
        None => BTreeSet::new(),
    };
    let wanted: Vec<Table> = shared.tables.read(|view| {
        let goes_back =
            |it: &Table| view.two_way.contains(&it.id) || sent_back.contains(&it.target_oid);
        view.registry.all().filter(|it| !goes_back(it)).cloned().collect()
    });
    let (Survey { unguarded, strays }, began) =
        (guard::survey(target, &wanted).await?, Instant::now());
    let in_time = || began.elapsed() < ROUND;
    // Citus may have made one of ours anew, which its next load finds by the guard.
    let has_wanted_name = |stray: &str| {
        let name = stray.parse().ok().as_ref().and_then(TablePattern::exact);
        wanted.iter().any(|it| name.as_ref() == Some(&it.definition.target))
    };
    let is_remade = |stray: &str| shared.has_citus() && has_wanted_name(stray);
    for table in strays.iter().filter(|it| !is_remade(it)).take_while(|_| in_time()) {
        unless_locked(remove(shared, target, table).await)?;
    }
    // A load that has begun keeps its lock for long.
    let idle = unguarded.into_iter().filter(|table| table.load.claim.is_none());
    for table in idle.take_while(|_| in_time()) {
        unless_locked(install(shared, target, table).await)?;
    }
    Ok(())
}

/// Lets users write the tables that were just removed. What fails is left to [`align`].
pub async fn release(shared: &Shared) {
    let released = async {
        let target = shared.connect_target("command").await?;
        let wanted: Vec<Table> = shared.tables.select(|it| Some(it.clone()));
        for table in guard::survey(&target, &wanted).await?.strays {
            unless_locked(remove(shared, &target, &table).await)?;
        }
        Ok::<_, SyncError>(())
    };
    if let Err(error) = released.await {
        tracing::warn!(cause = ?error.to_string(), "removed tables keep their guards for now");
    }
}

async fn install(shared: &Shared, target: &Session, table: &Table) -> Result<()> {
    target.batch_execute("BEGIN").await?;
    let installed =
        guard::install(shared.ddl(target, Some(1)), table.target_oid, &table.definition).await;
    // A lane may have given it other columns while we waited for the lock.
    let is_current = |now: Table| Arc::ptr_eq(&now.definition, &table.definition);
    let keeps = installed.is_ok() && shared.tables.get(table.id).is_some_and(is_current);
    target.batch_execute(if keeps { "COMMIT" } else { "ROLLBACK" }).await?;
    Ok(installed?)
}

/// Readers would queue up behind a DROP that waits. So the guard is switched off first, and dropped
/// only at a moment when nobody uses the table.
async fn remove(shared: &Shared, target: &Session, table: &str) -> Result<()> {
    let drop = format!("LOCK TABLE ONLY {table} NOWAIT; {}", guard::removal(table).join("; "));
    for statement in [guard::disabling(table), drop] {
        target.batch_execute("BEGIN").await?;
        let outcome = shared.ddl(target, Some(1)).run(&statement).await;
        target.batch_execute("COMMIT").await?;
        outcome?;
    }
    Ok(())
}

fn unless_locked(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.is_passing() { Ok(()) } else { Err(error) })
}
