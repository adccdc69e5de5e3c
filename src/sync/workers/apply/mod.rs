//! Applies the backlog to the target, in lanes that do not delay each other.
//!
//! A batch lands exactly once: in its turn, its transaction moves its tables' cursors from where we
//! believe they are, and any doubt about a COMMIT ends the run, so that the cursors are read back.
//! Its commits stay pending for the gate until the COMMIT has been answered.

mod assignment;
mod early;
mod job;
mod lane;
mod new_types;
mod schema_change;

use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::sync::model::Result;
use crate::sync::shared::Shared;
use crate::sync::tables::Start;
use assignment::Assignment;
use job::{Applier, Ended, Supply};
use lane::Lane;

/// Hands ready batches to lanes until something calls for a restart. `encoding` is the source's,
/// unless that is UTF-8.
pub async fn run(shared: Arc<Shared>, encoding: Option<String>) -> Result<Infallible> {
    let applier = Arc::new(Applier::new(Arc::clone(&shared), encoding));
    let (mut idle, mut busy, mut pauses) = (Vec::<Lane>::new(), JoinSet::new(), JoinSet::new());
    let (max_lanes, mut head_start) = (shared.settings.max_lanes.get(), None);
    loop {
        idle.retain(Lane::is_fit);
        while busy.len() < max_lanes {
            // Work before its turn leaves a lane to the rest, and connections to those who need them.
            let may_be_early =
                busy.len() + 1 < max_lanes && !shared.pair.target.is_short_of_connections();
            if let Some(batch) = shared.tables.batches().start(may_be_early, Assignment::new) {
                let supply = match head_start.take_if(|_| batch.start == Start::Continuing) {
                    Some((handed, stop)) => Supply::HeadStart(handed, stop),
                    None => Supply::Idle(idle.pop().map(Box::new)),
                };
                busy.spawn(Arc::clone(&applier).apply(batch, supply));
            } else if may_be_early && let Some(stop) = shared.tables.head_starts().start() {
                let (hand_over, handed) = oneshot::channel();
                head_start = Some((handed, stop.clone().drop_guard()));
                busy.spawn(Arc::clone(&applier).head_start(idle.pop(), stop, hand_over));
            } else {
                break;
            }
        }
        tokio::select! {
            () = shared.tables.signals.batch_ready.notified() => {}
            Some(_) = pauses.join_next() => {}
            Some(ended) = busy.join_next() => match ended.map_err(std::io::Error::other)?? {
                // Loads may need its connection.
                Ended::Applied(_) if !idle.is_empty() && shared.pair.target.is_short_of_connections() => {}
                Ended::Applied(lane) => idle.push(*lane),
                Ended::PutBack(due) => drop(pauses.spawn(tokio::time::sleep_until(due.into()))),
                Ended::HeadStart => {}
            },
        }
    }
}
