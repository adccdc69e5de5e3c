//! Telling one running server from any other.

use std::io;

use postgres_protocol::message::frontend;

use super::frame::Fields;
use super::{ConnectError, Lsn, Peer, Session};

/// One server, from a start to its shutdown, as one session sees it.
#[derive(Clone, Copy, Debug, Default)]
pub struct ServerRun {
    /// The microsecond in which its postmaster started. Standbys and clones share their system
    /// identifier, their timeline and every OID, but not this.
    started: u64,
    recovery: Recovery,
}

/// Tells a server's crashes apart. When a backend crashes, the postmaster stays, but all sessions end.
/// A primary then loses the commits that it had not flushed, and a standby replays from further back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Recovery {
    #[default]
    Unknown,
    /// Since this microsecond. A crash resets the archiver's statistics, as a superuser can too.
    Replaying(u64),
    /// At this position, which is 0 if there was none.
    Ended(Lsn),
}

/// It is the same server after it has been promoted, or has recovered.
impl PartialEq for ServerRun {
    fn eq(&self, other: &Self) -> bool {
        self.started == other.started
    }
}

impl Eq for ServerRun {}

impl ServerRun {
    /// Stands for a server that did not tell.
    pub const UNKNOWN: Self = Self { started: 0, recovery: Recovery::Unknown };

    /// Any role may run it, and no setting changes its answer. Aurora refuses functions of recovery.
    pub const QUERY: &str = "SELECT pg_catalog.concat(
        EXTRACT(epoch FROM pg_catalog.pg_postmaster_start_time()), ' ',
        CASE WHEN pg_catalog.to_regproc('pg_catalog.aurora_version') IS NOT NULL THEN NULL
            WHEN pg_catalog.pg_is_in_recovery()
            THEN EXTRACT(epoch FROM (pg_catalog.pg_stat_get_archiver()).stats_reset)::pg_catalog.text
            ELSE coalesce(pg_catalog.pg_last_wal_replay_lsn(), '0/0')::pg_catalog.text END)";

    /// Reads the one value that [`Self::QUERY`] returns.
    pub fn from_reply(value: &[u8]) -> Self {
        let micros = |seconds: &str| seconds.replace('.', "").parse().ok();
        let read = || {
            let (started, recovery) = str::from_utf8(value).ok()?.split_once(' ')?;
            let ended = recovery.parse().ok().map(Recovery::Ended);
            let recovery = ended.or_else(|| micros(recovery).map(Recovery::Replaying));
            Some(Self { started: micros(started)?, recovery: recovery.unwrap_or_default() })
        };
        read().unwrap_or(Self::UNKNOWN)
    }

    /// Whether a session with `other` sees all that one with this has seen, or else is gone.
    pub fn carries_over_to(self, other: Self) -> bool {
        self == other && other.recovery <= self.recovery
    }

    /// Whether it is a primary of which [`Self::carries_over_to`] would tell a crash.
    pub fn shows_crashes(self) -> bool {
        matches!(self.recovery, Recovery::Ended(_))
    }

    /// What a new session with the same server would be told. A promotion has changed that.
    pub async fn now(session: &Session) -> Result<Self, tokio_postgres::Error> {
        let row = session.query_typed_one(Self::QUERY, &[]).await?;
        Ok(Self::from_reply(row.get::<_, &str>(0).as_bytes()))
    }

    /// Also returns the PID of the backend. A pooler may have made up the one in its greeting.
    pub(super) async fn ask(server: &mut Peer) -> Result<(Self, i32), ConnectError> {
        let question = format!("{}, pg_catalog.pg_backend_pid()", Self::QUERY);
        frontend::query(&question, &mut server.output)?;
        let read = |row: &[u8]| {
            let [Some(run), Some(pid)] = Fields(row).values()?[..] else { return None };
            Some((Self::from_reply(run), str::from_utf8(pid).ok()?.parse().ok()?))
        };
        let mut answer = None;
        loop {
            let frame = server.reply().await?;
            match frame.tag {
                b'D' => answer = read(&frame.body),
                b'Z' => {
                    return Ok(answer.ok_or_else(|| io::Error::other("the server gave no answer"))?);
                }
                _ => {}
            }
        }
    }
}
