//! The source's catalog, as one snapshot showed it.

use serde::{Deserialize, Serialize};

use super::fencer::Ended;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    /// The value of [`super::Precondition::catalog_version`].
    pub version: String,
    ended: Ended,
}

impl Sighting {
    /// `snapshot` is the `pg_current_snapshot()` of the statement that read `version`.
    pub fn new(version: &str, snapshot: &str) -> Option<Self> {
        Some(Self { version: version.to_owned(), ended: Ended::parse(snapshot)? })
    }

    /// Whether this has all the DDL that `other` has. Versions alone would not do: under frequent
    /// DDL, no two sightings may ever have the same.
    pub fn covers(&self, other: &Self) -> bool {
        self.version == other.version || self.ended.includes(&other.ended)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_covers_the_same_version_and_whatever_it_has_seen_end() {
        let compared = Sighting::new("a", "5:9:5,8").unwrap();
        let cases = [
            ("a", "20:20:", true),
            ("b", "5:9:5,8", true),
            ("b", "4:7:4,5", true),
            ("b", "5:9:5", false),
            ("b", "6:6:", false),
            ("b", "5:10:5,8", false),
        ];
        for (version, snapshot, is_covered) in cases {
            let probed = Sighting::new(version, snapshot).unwrap();
            assert_eq!(compared.covers(&probed), is_covered, "{version} at {snapshot}");
        }
    }
}
