//! Why a statement ran where it did, and the counts of that.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use metrics::Counter;
use strum::VariantArray;

const ROUTED: &str = "freshgate_routed_total";

/// `freshgate.last_route_reason` and the metric's `reason` label have these names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Why {
    /// The only one for which a statement leaves.
    Eligible,
    Write,
    /// SET, BEGIN, DDL and all else that is neither a read nor a write.
    #[default]
    Command,
    /// ACCELERATION is NONE. On the proxy's own port, WAITFORDATA is 0.
    Off,
    NoTable,
    Catalog,
    SystemColumn,
    LocalTable,
    Function,
    RowLock,
    Unproven,
    Clock,
    Isolation,
    AfterWrite,
    Cursor,
    Batch,
    TooLarge,
    Session,
    Prepared,
    Login,
    NotSynchronized,
    OtherDefinition,
    OtherServer,
    OtherRights,
    BinaryOids,
    // From here on, the read is eligible, and fails back.
    Lag,
    NotRunning,
    InvalidState,
    ReplicaDown,
    ReplicaBusy,
    ReplicaError,
}

impl Why {
    /// Completes "It stays on the source because …".
    pub fn cause(self) -> &'static str {
        match self {
            Self::Eligible => "it is eligible",
            Self::Write | Self::Command => "it is no read",
            Self::Off => "ACCELERATION is NONE",
            Self::NoTable => "it reads no table",
            Self::Catalog => "it reads a system catalog",
            Self::SystemColumn => "it uses a system column, or a type whose values are OIDs",
            Self::LocalTable => "it reads a sequence, or a temporary, unlogged or foreign table",
            Self::Function => "it calls a function that is not proven to answer alike on a replica",
            Self::RowLock => "it locks rows",
            Self::Unproven => "what it reads cannot be told",
            Self::Clock => {
                "it asks for the time at which its transaction began, or it was prepared"
            }
            Self::Isolation => "its isolation level is stricter than READ COMMITTED",
            Self::AfterWrite => "its transaction has written or failed",
            Self::Cursor => {
                "it is a cursor, a COPY or an EXPLAIN, or its rows are fetched in parts"
            }
            Self::Batch => "it is one of several statements in a query or a pipeline",
            Self::TooLarge => "it has over 1 MB",
            Self::Session => "its session's settings cannot be made on a replica",
            Self::Prepared => "it was prepared under other settings, or for other columns",
            Self::Login => "Freshgate cannot log in to a replica as its role",
            Self::NotSynchronized => {
                "the target does not keep all that it reads as the source has it"
            }
            Self::OtherDefinition => "its names lead to other things on the target",
            Self::OtherServer => "the target has another major version, encoding or collation",
            Self::OtherRights => "its role has other memberships or attributes on the target",
            Self::BinaryOids => "its result has the OIDs of types inside binary values",
            Self::Lag => "no replica has caught up in time",
            Self::NotRunning => "synchronization is stopped",
            Self::InvalidState => "a table is in Error",
            Self::ReplicaDown => "no replica can be reached",
            Self::ReplicaBusy => "all connections to the replica are in use",
            Self::ReplicaError => "it has failed on the replica",
        }
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Where a statement of the routed port runs.
    pub fn route(self) -> &'static str {
        if self == Self::Eligible { "target" } else { "source" }
    }
}

/// Counts the statements of the routed port.
pub struct Tally {
    counters: Vec<Counter>,
    /// The same figures, since counters cannot be read.
    counts: Vec<AtomicU64>,
}

impl Tally {
    /// Shows every series from the start, at zero.
    pub fn new() -> Self {
        metrics::describe_counter!(
            ROUTED,
            "Statements of the routed port: where they ran, and why."
        );
        let counter =
            |why: &Why| metrics::counter!(ROUTED, "to" => why.route(), "reason" => why.name());
        let counts = Why::VARIANTS.iter().map(|_| 0.into()).collect();
        Self { counters: Why::VARIANTS.iter().map(counter).collect(), counts }
    }

    /// How many reads there were for each reason.
    pub fn reads(&self) -> impl Iterator<Item = (Why, u64)> {
        let reasons = Why::VARIANTS.iter().filter(|why| !matches!(why, Why::Write | Why::Command));
        reasons.map(|why| (*why, self.counts[*why as usize].load(Relaxed)))
    }

    pub fn reads_on_source(&self) -> u64 {
        self.reads().filter(|(why, _)| *why != Why::Eligible).map(|(_, reads)| reads).sum()
    }

    pub(super) fn count(&self, why: Why) {
        self.counters[why as usize].increment(1);
        self.counts[why as usize].fetch_add(1, Relaxed);
    }

    pub(super) fn count_refusal(&self, why: Why) {
        metrics::counter!(ROUTED, "to" => "nowhere", "reason" => why.name()).increment(1);
    }
}
