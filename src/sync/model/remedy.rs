//! The one place that decides what a failure calls for.

use tokio_postgres::Error;
use tokio_postgres::error::SqlState;

use super::{Shape, SyncError, alias_of};
use crate::control::ControlError;
use crate::pg::ConnectError;

/// What to do about a failure in the work on a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// The outcome is in doubt: drop everything under way, and start again from what is stored.
    Restart,
    /// Whoever stopped the work has seen to the tables.
    Nothing,
    /// Try the same again after a pause.
    Retry,
    /// Merging may be to blame: try once more, the careful way.
    RetryCarefully,
    Reload,
    /// Reload the table if the operator allows that after a gap, or else put it in Error.
    MendGap,
    /// Load a parent, which sorts out its children.
    Regroup,
    /// Drop the target table and its record.
    Forget,
    /// Put the table in Error.
    GiveUp,
}

/// What bears on the remedy for a batch.
pub struct FailedBatch<'a> {
    /// Of the tables that are to blame.
    pub shapes: Vec<&'a Shape>,
    pub was_careful: bool,
    pub was_stopped: bool,
    /// Whether the table's parent is being loaded, which detaches the partitions that the source has.
    pub parent_is_loading: bool,
}

impl SyncError {
    pub fn remedy(&self) -> Remedy {
        match self {
            Self::Query(error) if has_lost_worker(error) => Remedy::Retry,
            Self::Query(error) | Self::Control(ControlError::Query(error)) => {
                error.code().map_or(Remedy::Restart, remedy_for)
            }
            // Nothing was under way on a connection that never opened.
            Self::Unreachable { .. } | Self::Later(_) | Self::NameInUse(..) => Remedy::Retry,
            Self::Stream(ConnectError::Refused(_)) => Remedy::Retry,
            Self::Stream(_) | Self::Io(_) | Self::Control(_) | Self::Probe(_) => Remedy::Restart,
            Self::NoTarget | Self::TargetIsStandby | Self::Superseded => Remedy::Restart,
            Self::Stopped => Remedy::Nothing,
            Self::RowMissing(_) => Remedy::RetryCarefully,
            Self::NeedsLoad(_) => Remedy::Reload,
            Self::Gap(_) => Remedy::MendGap,
            Self::Regrouped => Remedy::Regroup,
            Self::PartDropped => Remedy::Forget,
            Self::Refused(_) | Self::Conflict(..) => Remedy::GiveUp,
        }
    }

    /// What the failure amounts to when a batch has met it.
    pub fn in_batch(self, batch: &FailedBatch<'_>) -> Self {
        let shapes = || batch.shapes.iter().copied();
        let has_members = || shapes().flat_map(|it| &it.types).any(|t| matches!(t.kind, 'e' | 'c'));
        let has_aliases = || shapes().any(|it| it.carried().any(|c| alias_of(it, c).is_some()));
        let db = if let Self::Query(error) = &self { error.as_db_error() } else { None };
        match db.map(|db| (db.code().code(), db.constraint())) {
            _ if batch.was_stopped && matches!(self, Self::Superseded) => Self::Stopped,
            // Another table's lane may have altered a type whose old spelling these changes still use.
            Some(("22P02", _)) if has_members() => Self::needs_load(self),
            // A load provides the object that a value names, or explains its absence.
            Some(("3F000" | "42P01" | "42704" | "42725" | "42883", _)) if has_aliases() => {
                Self::needs_load(self)
            }
            // A partition has refused a row: unlike a CHECK, its bounds have no name.
            Some(("23514", None)) if batch.parent_is_loading => {
                Self::later("it has yet to be detached on the target")
            }
            Some(("23514", None)) => Self::needs_load(self),
            _ if batch.was_careful && self.remedy() == Remedy::RetryCarefully => {
                Self::lasting(self.to_string())
            }
            _ => self,
        }
    }

    /// What the failure amounts to when a load has met it.
    pub fn in_load(self, was_stopped: bool) -> Self {
        match self.remedy() {
            Remedy::Restart if !matches!(self, Self::Superseded) => self,
            _ if was_stopped => Self::Stopped,
            Remedy::Restart | Remedy::Nothing | Remedy::Retry | Remedy::Forget => self,
            Remedy::Reload | Remedy::MendGap | Remedy::Regroup => Self::later(self),
            Remedy::RetryCarefully | Remedy::GiveUp => {
                Self::lasting(format!("the load failed: {self}"))
            }
        }
    }

    /// For a statement that names a table of the source, whose name was read a moment ago.
    pub fn unless_renamed(error: Error, renamed: &str) -> Self {
        match error.code().map(SqlState::code) {
            Some("42P01" | "3F000" | "42710") => Self::later(renamed),
            _ => error.into(),
        }
    }

    pub fn needs_restart(&self) -> bool {
        self.remedy() == Remedy::Restart
    }

    pub fn is_passing(&self) -> bool {
        self.remedy() == Remedy::Retry
    }

    /// Whether it would come again, however often the same were tried.
    pub fn is_lasting(&self) -> bool {
        matches!(self.remedy(), Remedy::GiveUp | Remedy::RetryCarefully)
    }

    /// Whether a server has rejected a statement for a lasting reason.
    pub fn is_rejection(&self) -> bool {
        self.code().is_some() && self.is_lasting()
    }

    /// Whether the source failed to decode its own WAL, which it will do again.
    pub fn is_undecodable(&self) -> bool {
        matches!(self, Self::Stream(ConnectError::Refused(why)) if matches!(why.code.code(), "XX000" | "54000"))
    }

    /// Whether the source lacks WAL that our slot needs, as a standby can that was given an old copy of it.
    pub fn is_missing_wal(&self) -> bool {
        matches!(self, Self::Stream(ConnectError::Refused(why)) if why.code == SqlState::UNDEFINED_FILE)
    }

    /// Whether a read of the catalog may have met concurrent DDL: a failed cache lookup, something
    /// undefined, or a transaction that one of these has aborted.
    pub fn is_catalog_race(error: &Error) -> bool {
        let code = error.code().map(SqlState::code);
        matches!(code, Some("XX000" | "42P01" | "42703" | "42704" | "3F000" | "25P02"))
    }
}

/// Citus has no code for some ways in which its connection to a worker breaks.
fn has_lost_worker(error: &Error) -> bool {
    const FILES: [&str; 5] = [
        "adaptive_executor.c",
        "multi_copy.c",
        "placement_connection.c",
        "remote_commands.c",
        "remote_transaction.c",
    ];
    let internal = error.as_db_error().filter(|db| *db.code() == SqlState::INTERNAL_ERROR);
    internal.and_then(|db| db.file()).is_some_and(|file| FILES.contains(&file))
}

fn remedy_for(code: &SqlState) -> Remedy {
    match (code.code().get(..2).unwrap_or_default(), code.code()) {
        ("08", _) | (_, "57P01" | "57P02" | "57P03" | "57P04" | "25006") => Remedy::Restart,
        // Rollbacks, lack of resources, an operator's cancel, system errors, locks.
        ("40" | "53" | "57" | "58", _) | (_, "55P03" | "55006") => Remedy::Retry,
        // A unique or exclusion violation, or a plan made before a user's DDL on the target.
        (_, "23505" | "23P01" | "42804") => Remedy::RetryCarefully,
        // An enum label that was added in the same transaction.
        (_, "55P04") => Remedy::Reload,
        _ => Remedy::GiveUp,
    }
}
