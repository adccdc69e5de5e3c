//! SHOW OBJECTS, and what commands have to do for `--schema full`.

use crate::freshness::TableState;
use crate::sync::model::{ObjectStatus, Problem, ProblemKind, Standing};
use crate::sync::objects;
use crate::sync::shared::Shared;
use crate::sync::tables::View;

/// Empty unless objects are followed.
pub fn list(shared: &Shared) -> Vec<ObjectStatus> {
    shared.tables.read(|view| view.objects.last.statuses.values().cloned().collect())
}

/// The state of each, if objects are followed.
pub fn states(shared: &Shared) -> Option<Vec<TableState>> {
    let states = |view: View<'_>| {
        view.objects.last.statuses.values().map(|it| it.standing.state()).collect()
    };
    shared.pair.follows_objects().then(|| shared.tables.read(states))
}

/// Call after a command, so that the objects which need its tables stand as they should for the next
/// read. A failure is left to the worker.
pub async fn catch_up(shared: &Shared) {
    if shared.interruption().is_none()
        && let Err(error) = objects::catch_up(shared).await
    {
        tracing::debug!(cause = ?error.to_string(), "the objects were not compared");
    }
}

pub(super) fn problems(shared: &Shared) -> Vec<Problem> {
    shared.tables.read(|view| {
        let objects = view.objects;
        let failed = objects.last.statuses.values().filter_map(|ObjectStatus { key, standing, .. }| {
            let Standing::Failed { cause, remedy, fix } = standing else { return None };
            Some(Problem {
                kind: ProblemKind::ObjectError,
                table: key.kind.is_relation().then(|| key.name.clone()),
                cause: format!("{} is in Error: {cause}", key.described()),
                remedy: remedy.clone(),
                fix: fix.clone(),
            })
        });
        let distrusted = objects.last.distrusted.iter().map(|(key, why)| Problem {
            kind: ProblemKind::MissingIndex,
            table: None,
            cause: format!(
                "{} is only STABLE on the target, so no index, generated column or check there can use it: \
                it would run as our role, and {why}",
                key.described()
            ),
            remedy: "On the source, have it compute from its arguments alone, or give it to a superuser.".into(),
            fix: None,
        });
        let fault = objects.fault.iter().map(|cause| Problem::interruption(format!("views and functions cannot be compared: {cause}")));
        failed.chain(distrusted).chain(fault).collect()
    })
}
