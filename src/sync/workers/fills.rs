//! Copies the rows of the materialized views that the source has refreshed.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use crate::pg::Lsn;
use crate::sync::model::{ObjectKey, Result};
use crate::sync::objects;
use crate::sync::shared::Shared;

const PAUSE_AFTER_SETBACK: Duration = Duration::from_millis(20);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

pub async fn run(shared: Arc<Shared>) -> Result<Infallible> {
    let (mut busy, mut fills) = (BTreeSet::new(), JoinSet::new());
    loop {
        let passed = shared.tables.signals.passed.notified();
        let due = shared.tables.read(|view| {
            Vec::from_iter(
                view.objects.last.to_fill.keys().filter(|it| !busy.contains(*it)).cloned(),
            )
        });
        for view in due.into_iter().take(shared.settings.max_loads.get().saturating_sub(busy.len()))
        {
            busy.insert(view.clone());
            let shared = Arc::clone(&shared);
            fills.spawn(async move { fill(&shared, &view).await.map(|()| view) });
        }
        tokio::select! {
            () = passed => {}
            Some(ended) = fills.join_next() => drop(busy.remove(&ended.map_err(std::io::Error::other)??)),
        }
    }
}

#[tracing::instrument(name = "fill", skip_all, fields(view = ?view.to_string()))]
async fn fill(shared: &Shared, view: &ObjectKey) -> Result<()> {
    let tables = &shared.tables;
    tables.until(|it| it.registry.instance.started).await;
    let position = tables.read(|it| it.objects.first_unseen().unwrap_or(Lsn::MAX).min(it.captured));
    let timeout = shared.settings.lock_timeout_milliseconds.get();
    let copied = async {
        let (source, (target, _)) = (
            objects::open_source(shared, "fill", timeout).await?,
            shared.open_writer("fill").await?,
        );
        let contents = || tables.read(|it| it.objects.last.to_fill.get(view).cloned());
        objects::rows::fill(&source, shared.ddl(&target, None), &view.name, contents).await
    };
    let pause = match copied.await {
        Err(error) if error.needs_restart() => return Err(error),
        Err(error) if error.is_passing() => PAUSE_AFTER_SETBACK,
        Err(error) => {
            let is_repeated = tables.passes().not_filled(view.clone(), error.to_string());
            if is_repeated { PAUSE_AFTER_FAILURE } else { PAUSE_AFTER_SETBACK }
        }
        Ok(()) => {
            tables.passes().filled(view.clone(), position);
            Duration::ZERO
        }
    };
    // It decides whether the view is to be filled once more.
    let passed = objects::pass(shared).await;
    tokio::time::sleep(if passed.is_ok() { pause } else { PAUSE_AFTER_SETBACK }).await;
    passed.map(drop).or_else(|error| if error.needs_restart() { Err(error) } else { Ok(()) })
}
