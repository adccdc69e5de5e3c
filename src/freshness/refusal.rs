//! The errors that end a wait.

use tokio_postgres::error::SqlState;

use super::outcome::Outcome;
use super::watermarks::{Obstacle, Watermarks};
use super::{TableEntry, TableId, TableState};
use crate::pg::{Diagnostic, ServerRun};

/// An error names at most this many tables.
const MAX_TABLES_NAMED: usize = 10;

/// The SQLSTATE of a read while synchronization is stopped.
pub const NOT_RUNNING: &str = "55W01";
const NOT_RUNNING_MESSAGE: &str =
    "SUBSCRIPTION_NOT_RUNNING: Data synchronization state is invalid.";
const TIMEOUT: (&str, &str) = ("57W01", "TIMEOUT: Timeout for WAITFORDATA reached.");
const TIMEOUT_HINT: &str = "Run the query again, with a longer WAITFORDATA period if need be.";
/// The SQLSTATE of a read of a table that is in Error.
pub const INVALID_TABLE_STATE: &str = "55W02";

#[derive(Debug)]
pub enum Refusal {
    Obstacles(Vec<(TableId, Obstacle)>),
    /// The reader's own locks keep changes from being applied to these tables.
    Deadlock(Vec<TableId>),
    /// The reader's backend is on this server, which the watermarks say nothing about.
    Elsewhere(ServerRun),
}

impl Refusal {
    pub fn outcome(&self) -> Outcome {
        match self.foremost() {
            None => Outcome::Deadlock,
            Some(Obstacle::Stopped) => Outcome::NotRunning,
            Some(Obstacle::Invalid | Obstacle::Dropped) => Outcome::InvalidState,
            Some(Obstacle::Behind) => Outcome::Timeout,
        }
    }

    /// `in_snapshot` says that the obstacles are those of the transaction's snapshot, not of now.
    pub fn explain(&self, watermarks: &Watermarks, in_snapshot: bool) -> Diagnostic {
        let foremost = self.foremost();
        let ids: Vec<TableId> = match self {
            Self::Deadlock(ids) => ids.clone(),
            Self::Elsewhere(server) => return elsewhere(*server),
            Self::Obstacles(all) => {
                all.iter().filter(|(_, o)| Some(*o) == foremost).map(|(id, _)| *id).collect()
            }
        };
        let known = ids.iter().filter_map(|id| Some((*id, &watermarks.tables().get(id)?.entry)));
        let named: Vec<_> = known.take(MAX_TABLES_NAMED).collect();
        let (code, message, hint) = heading(foremost, watermarks, named.first().map(|(_, e)| *e));

        let line = |(id, entry): &(TableId, &TableEntry)| {
            let lag = watermarks.progress(*id).map_or(0.0, |progress| progress.lag.as_secs_f64());
            let cause = match foremost {
                None => "this transaction holds a lock that its pending changes need".into(),
                Some(_) if in_snapshot => {
                    "it was not current when this transaction took its snapshot".into()
                }
                Some(obstacle) => cause(obstacle, watermarks, *id, entry),
            };
            format!("{} (lag {lag:.3} s): {cause}.", entry.subject())
        };
        let mut lines: Vec<String> = named.iter().map(line).collect();
        if lines.is_empty() {
            let cause = watermarks.withdrawn().unwrap_or("a new table is being added");
            lines.push(format!("Not all synchronized tables are known: {cause}."));
        }
        if ids.len() > MAX_TABLES_NAMED {
            lines.push(format!("The same holds for {} more tables.", ids.len() - MAX_TABLES_NAMED));
        }
        let hint =
            if in_snapshot { format!("{hint} Start a new transaction for it.") } else { hint };
        Diagnostic::new(SqlState::from_code(code), message)
            .with_detail(lines.join("\n"))
            .with_hint(hint)
    }

    fn foremost(&self) -> Option<Obstacle> {
        match self {
            Self::Obstacles(all) => {
                Some(all.iter().map(|(_, obstacle)| *obstacle).min().unwrap_or(Obstacle::Behind))
            }
            Self::Deadlock(_) => None,
            Self::Elsewhere(_) => Some(Obstacle::Stopped),
        }
    }
}

fn elsewhere(server: ServerRun) -> Diagnostic {
    let (detail, hint) = match server == ServerRun::UNKNOWN {
        true => (
            "This connection's role may not ask the target which server it is.",
            "On the target, run GRANT EXECUTE ON FUNCTION pg_postmaster_start_time(), pg_is_in_recovery(), pg_last_wal_replay_lsn(), pg_stat_get_archiver() TO PUBLIC, then connect again.",
        ),
        false => (
            "The target's address has led this connection to another server than the one that Freshgate watches.",
            "Connect again. To rule this out, give --target an address that leads to one server.",
        ),
    };
    not_running().with_detail(detail).with_hint(hint)
}

pub fn timed_out() -> Diagnostic {
    Diagnostic::new(SqlState::from_code(TIMEOUT.0), TIMEOUT.1).with_hint(TIMEOUT_HINT)
}

pub fn snapshot_too_stale() -> Diagnostic {
    let message = "the snapshot was taken under a higher freshgate.max_staleness";
    Diagnostic::new(SqlState::ACTIVE_SQL_TRANSACTION, message)
        .with_detail("This read would use that snapshot, which no wait can make fresher.")
        .with_hint("Lower the setting before the transaction's first query.")
}

/// Each worker takes a snapshot of its own, later. A shard that is moved there after that looks empty.
pub fn no_snapshot_of(table: &TableEntry) -> Diagnostic {
    let message = "a waiting read of a distributed table needs the isolation level READ COMMITTED";
    Diagnostic::new(SqlState::FEATURE_NOT_SUPPORTED, message)
        .with_detail(format!(
            "{} is on workers of Citus, which share no snapshot.",
            table.subject()
        ))
        .with_hint("Read it under READ COMMITTED, or on the source.")
}

pub fn not_running() -> Diagnostic {
    Diagnostic::new(SqlState::from_code(NOT_RUNNING), NOT_RUNNING_MESSAGE)
}

/// The code, the primary message and the hint.
fn heading(
    obstacle: Option<Obstacle>,
    watermarks: &Watermarks,
    first: Option<&TableEntry>,
) -> (&'static str, &'static str, String) {
    let console = |command: String| {
        if let Some(remedy) = first.and_then(|entry| entry.remedy.clone()) {
            return remedy;
        }
        format!("Run {command} in the console (database freshgate), then run the query again.")
    };
    match obstacle {
        Some(Obstacle::Stopped) => {
            let set = first
                .and_then(|entry| entry.stopped_set.as_ref())
                .filter(|_| watermarks.is_running());
            let set = set.map(|set| format!(" {}", crate::pg::as_typed(set))).unwrap_or_default();
            (NOT_RUNNING, NOT_RUNNING_MESSAGE, console(format!("START SYNC{set}")))
        }
        Some(obstacle @ (Obstacle::Invalid | Obstacle::Dropped)) => {
            let table = first.map(|entry| format!(" {}", entry.source)).unwrap_or_default();
            let message = "INVALID_TABLE_STATE: Tables are in an invalid state.";
            let hint = match obstacle {
                // It was dropped when a transaction took its snapshot, and is back.
                Obstacle::Dropped if first.is_some_and(|entry| !entry.is_dropped) => {
                    "Run the query again.".into()
                }
                Obstacle::Dropped if first.is_some_and(|entry| entry.missing_from.is_some()) => {
                    "SHOW PROBLEMS in the console (database freshgate) names each child, with its remedy.".into()
                }
                Obstacle::Dropped if first.is_none_or(|entry| entry.object.is_none()) => format!(
                    "Run REMOVE TABLE{table} in the console (database freshgate) to read the rows that it had. If --tables matches it, you can also create it again on the source."
                ),
                _ => console(format!("RELOAD TABLE{table}")),
            };
            (INVALID_TABLE_STATE, message, hint)
        }
        Some(Obstacle::Behind) => (TIMEOUT.0, TIMEOUT.1, TIMEOUT_HINT.into()),
        None => (
            "40P01",
            "deadlock detected",
            "Read before you lock or write synchronized tables, or in another transaction.".into(),
        ),
    }
}

pub fn cause(
    obstacle: Obstacle,
    watermarks: &Watermarks,
    id: TableId,
    entry: &TableEntry,
) -> String {
    match (obstacle, &entry.stopped_set, watermarks.interruption(), &entry.cause) {
        (Obstacle::Stopped, _, _, Some(cause)) if entry.remedy.is_some() => cause.clone(),
        (Obstacle::Stopped, Some(set), ..) if watermarks.is_running() => {
            format!("its set {set} is stopped")
        }
        (Obstacle::Stopped, ..) => "synchronization is stopped".into(),
        (Obstacle::Dropped, _, _, Some(cause)) if entry.missing_from.is_some() => cause.clone(),
        (Obstacle::Invalid | Obstacle::Dropped, _, _, Some(cause)) => {
            format!("it is in the Error state: {cause}")
        }
        (Obstacle::Invalid | Obstacle::Dropped, ..) => "it is in the Error state".into(),
        (Obstacle::Behind, _, Some(cause), _) => cause.into(),
        (Obstacle::Behind, ..) if entry.is_dropped => {
            "the table that has its name on the source now is being added".into()
        }
        (Obstacle::Behind, _, _, cause) => match (entry.state, cause) {
            (TableState::Loading, Some(cause)) => format!("it is loading: {cause}"),
            (TableState::Loading, None) => "it is loading".into(),
            (_, Some(cause)) => cause.clone(),
            (_, None) if watermarks.awaits_comparison(id) => {
                "the source's catalog is being compared, since no event trigger tells of DDL".into()
            }
            (_, None) => "the source's latest commits are not applied yet".into(),
        },
    }
}
