//! The catalog's answer to "what must this statement wait for?".

use std::time::Instant;

use crate::freshness::Scope;
use crate::sql::Unreadable;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It reads no synchronized table, and has other business: other tables, a write, housekeeping.
    NoWait,
    /// It reads no table at all, and so sleeps for the period.
    NoTable,
    /// Always [`Scope::Tables`], sorted and not empty.
    Tables(Scope),
    /// We cannot tell what it reads.
    All(Reason),
}

impl Verdict {
    pub fn scope(&self) -> Option<Scope> {
        match self {
            Self::NoWait | Self::NoTable => None,
            Self::Tables(scope) => Some(scope.clone()),
            Self::All(_) => Some(Scope::All),
        }
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            (all @ Self::All(_), _) | (_, all @ Self::All(_)) => all,
            (Self::Tables(Scope::Tables(a)), Self::Tables(Scope::Tables(b))) => {
                let mut tables = [a, b].concat();
                tables.sort_unstable();
                tables.dedup();
                Self::Tables(Scope::Tables(tables.into()))
            }
            (tables @ Self::Tables(_), _) | (_, tables @ Self::Tables(_)) => tables,
            (Self::NoTable, _) | (_, Self::NoTable) => Self::NoTable,
            (Self::NoWait, Self::NoWait) => Self::NoWait,
        }
    }
}

/// Why a statement waits for all tables. The metric's `reason` label has these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    Unparsed,
    TooComplex,
    /// DO or CALL.
    #[strum(serialize = "do_or_call")]
    Code,
    /// A function that we cannot see into, however it comes to be called.
    Function,
    /// A foreign table that may lead back to the target.
    ForeignTable,
    UnresolvedName,
    /// EXECUTE of a statement that we did not see prepared.
    UnknownStatement,
    /// The session has DDL that our own connection cannot see yet.
    UncommittedDdl,
    /// We cannot be sure how the server will spell its names.
    Encoding,
    CatalogUnavailable,
}

impl Reason {
    pub(super) fn counter(self) -> metrics::Counter {
        metrics::counter!(FALLBACKS, "reason" => <&str>::from(self))
    }
}

impl From<Unreadable> for Reason {
    fn from(why: Unreadable) -> Self {
        match why {
            Unreadable::TooComplex => Self::TooComplex,
            Unreadable::Unparsed => Self::Unparsed,
            Unreadable::Code => Self::Code,
            Unreadable::Encoding => Self::Encoding,
        }
    }
}

const FALLBACKS: &str = "freshgate_wait_for_all_total";

/// Shows every series of the metric from the start, at zero.
pub(super) fn describe_metrics() {
    use Reason::*;
    metrics::describe_counter!(FALLBACKS, "Reads that waited for all tables, by the reason why");
    let from_text = [Unparsed, TooComplex, Code, Encoding];
    let from_catalog = [Function, ForeignTable, UnresolvedName, CatalogUnavailable];
    let from_session = [UnknownStatement, UncommittedDdl];
    for reason in from_text.iter().chain(&from_catalog).chain(&from_session) {
        reason.counter().increment(0);
    }
}

/// Which state of the catalog something was learnt from.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stamp {
    /// Counts the changes that we were told of. Read before the catalog was.
    pub version: u64,
    /// No later than the moment the catalog was read.
    pub read_at: Instant,
}

impl Stamp {
    pub fn older(self, other: Self) -> Self {
        Self { version: self.version.min(other.version), read_at: self.read_at.min(other.read_at) }
    }
}

/// A verdict, and how long it is valid.
#[derive(Clone, Debug)]
pub struct Resolution {
    pub verdict: Verdict,
    /// The verdict covers every schema that has one of the names, and the session's
    /// [`super::SearchPath`] may narrow it.
    pub depends_on_path: bool,
    /// `None` if the verdict does not rest on the catalog.
    pub(super) stamp: Option<Stamp>,
}

impl Resolution {
    pub fn all(reason: Reason) -> Self {
        Self { verdict: Verdict::All(reason), depends_on_path: false, stamp: None }
    }

    /// The resolution of a statement that runs both: an EXECUTE, and what it executes.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self {
            verdict: self.verdict.and(other.verdict),
            depends_on_path: self.depends_on_path || other.depends_on_path,
            stamp: self.stamp.into_iter().chain(other.stamp).reduce(Stamp::older),
        }
    }

    /// The same verdict, which expires when `other` does if not before.
    #[must_use]
    pub fn no_newer_than(self, other: &Self) -> Self {
        Self { stamp: self.stamp.into_iter().chain(other.stamp).reduce(Stamp::older), ..self }
    }

    /// Counts a fallback, if this is one. Call it once for each statement that is held.
    pub fn count(&self) {
        if let Verdict::All(reason) = self.verdict {
            reason.counter().increment(1);
            tracing::debug!(reason = <&str>::from(reason), "a read waits for all tables");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::freshness::TableId;

    #[test]
    fn two_verdicts_combine_to_the_stricter() {
        let tables = |ids: &[i32]| {
            Verdict::Tables(Scope::Tables(ids.iter().copied().map(TableId).collect()))
        };
        let ascending =
            [Verdict::NoWait, Verdict::NoTable, tables(&[1]), Verdict::All(Reason::Code)];
        for (index, stricter) in ascending.iter().enumerate() {
            for laxer in &ascending[..=index] {
                assert_eq!(laxer.clone().and(stricter.clone()), *stricter);
                assert_eq!(stricter.clone().and(laxer.clone()), *stricter);
            }
        }
        assert_eq!(tables(&[1, 3]).and(tables(&[2, 3])), tables(&[1, 2, 3]));
    }
}
