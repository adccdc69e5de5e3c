//! Which server to work with, if an address leads to several.

use super::replica::Kind;
use crate::pg::Preference;

/// The primary that feeds others. A copy made by `pg_basebackup` has no slots.
pub const SOURCE: Preference = Preference {
    wants_standby: false,
    score: "SELECT (SELECT count(*) FROM pg_replication_slots) + (SELECT count(*) FROM pg_stat_replication)",
    shuns_copies: true,
};

/// The primary that a leader has renewed its lease on most often, so all nodes choose alike.
pub const FED_TARGET: Preference = Preference {
    wants_standby: false,
    score: "SELECT beats FROM freshgate.sync_lease",
    shuns_copies: true,
};

/// For `--target`, with or without `--follow`.
pub fn target(follow: Option<Kind>) -> Preference {
    let (wants_standby, score) = match follow {
        None => return FED_TARGET,
        Some(Kind::Subscription) => (false, "SELECT count(pid) FROM pg_stat_subscription"),
        Some(Kind::Standby) => (true, "SELECT (pg_last_wal_replay_lsn() - '0/0')::int8"),
    };
    Preference { wants_standby, score, shuns_copies: false }
}
