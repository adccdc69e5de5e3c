//! Why a read is still waiting, and what an operator can do about it.

use super::watermarks::{Obstacle, Watermarks};
use super::{Fix, Pace, TableEntry, TableId, TableState, refusal};
use crate::pg::Lsn;

pub const REMOVE_THE_CAUSE: &str = "Remove the cause; synchronization then goes on by itself.";
const NOTHING_TO_DO: &str = "Nothing needs doing: the read goes on once that is over.";

#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub cause: String,
    pub remedy: String,
    pub fix: Option<Fix>,
}

impl Diagnosis {
    /// Of several `obstacles`, it tells of the one that most needs an operator.
    pub(super) fn of_wait(
        watermarks: &Watermarks,
        fence: Option<Lsn>,
        obstacles: &[(TableId, Obstacle)],
    ) -> Self {
        let plain = |cause: &str, remedy: &str| Self {
            cause: cause.into(),
            remedy: remedy.into(),
            fix: None,
        };
        if let Some(cause) = watermarks.interruption() {
            return plain(cause, REMOVE_THE_CAUSE);
        }
        if fence.is_none() {
            return plain("the source has yet to tell its position", NOTHING_TO_DO);
        }
        let known = obstacles.iter().filter_map(|(id, obstacle)| {
            Some((*id, *obstacle, &watermarks.tables().get(id)?.entry))
        });
        let worst = known.min_by_key(|(.., entry)| (entry.fix.is_none(), entry.cause.is_none()));
        let Some((id, obstacle, entry)) = worst else {
            return plain("the source's latest commits have not all been taken in", NOTHING_TO_DO);
        };
        let cause = refusal::cause(obstacle, watermarks, id, entry);
        let remedy = entry.remedy.clone().unwrap_or_else(|| remedy(entry));
        Self { cause: format!("{}: {cause}", entry.subject()), remedy, fix: entry.fix.clone() }
    }
}

fn remedy(entry: &TableEntry) -> String {
    match (&entry.fix, entry.pace) {
        (Some(Fix::EndBlocker(pid)), _) => {
            format!("Wait for its transaction, or end that process: END BLOCKER {pid}")
        }
        (Some(Fix::PostEvent(_)), _) => "Post the event, or give the set another timing.".into(),
        (_, Pace::Until(_)) if entry.state == TableState::Active => {
            "Wait for the set's next cycle, or give it another timing.".into()
        }
        _ if entry.cause.is_some() => "The read goes on once that is over.".into(),
        _ => NOTHING_TO_DO.into(),
    }
}
