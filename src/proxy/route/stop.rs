//! What keeps a read from running on a replica.

use super::replica::Shortfall;
use crate::catalog::{Mismatch, Objection};
use crate::pg::Diagnostic;
use crate::proxy::relay::{End, Pause, Relay};
use crate::proxy::session::{Why, cancelled};

pub enum Stop {
    /// It is not eligible.
    Stays(Why),
    /// It is, but no replica has its fence.
    Behind(Shortfall),
    /// It is, but the replica that has its fence has failed it.
    Failed(Shortfall),
    /// It has raised an error there, which home may not.
    Erred,
    /// It fails, wherever it would have run.
    Refused(Box<Diagnostic>),
    Ended(End),
    /// The connection ends, after the client has seen some of the read's replies.
    Cut(End),
}

/// Runs `step` while the relay goes on, unless the read is cancelled or the connection ends.
pub async fn during<T>(
    relay: &mut Relay<'_>,
    step: impl Future<Output = Result<T, Stop>>,
) -> Result<T, Stop> {
    relay.during(Pause::Wait, step).await?.unwrap_or_else(|| Err(Stop::Refused(cancelled().into())))
}

impl From<End> for Stop {
    fn from(end: End) -> Self {
        Self::Ended(end)
    }
}

impl From<Why> for Stop {
    fn from(why: Why) -> Self {
        Self::Stays(why)
    }
}

impl From<Objection> for Why {
    fn from(objection: Objection) -> Self {
        match objection {
            Objection::NoTable => Self::NoTable,
            Objection::SystemColumn => Self::SystemColumn,
            Objection::Catalog => Self::Catalog,
            Objection::LocalTable => Self::LocalTable,
            Objection::Function => Self::Function,
            Objection::Unproven => Self::Unproven,
            Objection::RowLock => Self::RowLock,
            Objection::Write => Self::Write,
        }
    }
}

impl From<Mismatch> for Stop {
    fn from(mismatch: Mismatch) -> Self {
        Self::Stays(match mismatch {
            Mismatch::NotSynchronized => Why::NotSynchronized,
            Mismatch::Definition => Why::OtherDefinition,
            Mismatch::Server => Why::OtherServer,
            Mismatch::Rights => Why::OtherRights,
            Mismatch::BinaryOids => Why::BinaryOids,
            Mismatch::Unknown => Why::Unproven,
        })
    }
}
