//! What the engine knows of tables and sets, and its failures. No I/O.

mod aliases;
mod condition;
mod definition;
mod distribution;
mod error;
mod filter;
mod fingerprint;
mod foreign_keys;
mod health;
mod history;
mod index;
mod key;
mod locale;
mod mentions;
mod naming;
mod notice;
mod object;
mod observation;
mod options;
mod registry;
mod remedy;
mod report;
pub mod search_path;
mod settings;
mod shape;
mod table;
mod timelines;
mod visibility;
mod widening;

pub use aliases::alias_of;
pub use condition::{ADD_AGAIN, Condition, Operand};
pub use definition::Definition;
pub use distribution::Distribution;
pub use error::{
    DROPPED, FILTERED_BOTH_WAYS, Failure, Result, SyncError, UNPUBLISHED, VALUES_FOLLOW, backoff,
    unreachable,
};
pub use filter::{Columns, Filter};
pub use fingerprint::Fingerprint;
pub use foreign_keys::ForeignKeys;
pub use health::{Fitness, Health};
pub use history::{History, STAMP, before};
pub use index::{Index, outline};
pub use key::{Identity, Key};
pub use locale::{Aspect, Locale};
pub use naming::{name_for, name_is_taken, spare_name, target_name};
pub use notice::{CUE_PREFIX, DdlChange, Notice};
pub use object::{ObjectKey, ObjectKind, ObjectStatus, Standing};
pub use observation::{Observation, UNEXPLAINED};
pub use options::{Addition, SetOptions, TableOptions, TimingKind};
pub use registry::Registry;
pub use remedy::{FailedBatch, Remedy};
pub use report::{
    CREATE_WHAT_IT_LACKS, Done, LoadProgress, Problem, ProblemKind, Report, SetState, SetStatus,
    SourceTable, Status, TableStatus, remedy_for_rejected,
};
pub use settings::{Pair, SchemaScope, Settings, Writes, bytes};
pub use shape::{Collation, Column, Kind, REPLACED, Shape, TypeMember, UserType};
pub use table::{BatchId, Life, Reset, Stage, Table, TableEpoch, waiting_for_lock};
pub use timelines::Timelines;
pub use visibility::Visibility;
