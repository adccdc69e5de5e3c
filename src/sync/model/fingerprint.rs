//! What has to stay the same for the stream to go on where it stopped.

use serde::{Deserialize, Serialize};

use super::Timelines;
use crate::pg::Lsn;

/// What the slot was made for. This is stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub database: String,
    pub timeline: String,
    /// See [`Timelines::earlier`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_timelines: Vec<(u32, Lsn)>,
    /// Changes whenever the publication is altered or made anew, but not with its tables.
    pub publication: String,
    /// What `publication` becomes if a change of ours to it commits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_publication: Option<String>,
    /// Changes whenever our event triggers do. Catalogs are compared then.
    pub triggers: String,
    /// See `source::triggers::witness`.
    #[serde(default)]
    pub witness: String,
    /// The target's cluster and database. A copy made by dump and restore has others.
    pub target: String,
}

impl Fingerprint {
    pub fn timelines(&self) -> Timelines<'_> {
        let current = self.timeline.parse().unwrap_or_default();
        Timelines { current, earlier: &self.earlier_timelines }
    }

    /// Whether the same event triggers have been reporting to the same stream since `self`.
    pub fn has_heard_all_ddl_until(&self, now: &Self) -> bool {
        let Self { database, publication, triggers, target, .. } = self;
        (database, publication, triggers, target)
            == (&now.database, &now.publication, &now.triggers, &now.target)
    }
}
