//! When a table had the shape that its types are provided for.

use crate::pg::{Lsn, Session};

/// When the source's table had the shape that is to be provided for.
#[derive(Clone, Copy)]
pub enum Moment<'a> {
    /// As it was added. That position is not known, and a load follows.
    Adding,
    /// In a load's snapshot, which has no commit from `until` on, and may lack the last few before.
    Load { until: Lsn, source: &'a Session },
    /// After DDL that commits there. The table keeps its rows.
    Change { commit: Lsn },
}

impl Moment<'_> {
    /// As in a type's record.
    pub(super) fn position(self) -> Lsn {
        match self {
            Self::Adding => Lsn::ZERO,
            Self::Load { until, .. } => Lsn(until.0.saturating_sub(1)),
            Self::Change { commit } => commit,
        }
    }
}
