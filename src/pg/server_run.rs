//! Telling one running server from any other.

use std::io;

use postgres_protocol::message::frontend;

use super::frame::Fields;
use super::{ConnectError, Lsn, Peer};

/// One server, from a start to its shutdown, as one session sees it.
#[derive(Clone, Copy, Debug, Default)]
pub struct ServerRun {
    /// The microsecond in which its postmaster started. Standbys and clones share their system
    /// identifier, their timeline and every OID, but not this.
    started: u64,
    /// Where its last recovery ended. When a backend crashes, the postmaster stays, but all sessions end
    /// and commits that were not flushed are lost. A standby loses none that it has shown.
    recovered: Option<Lsn>,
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
    pub const UNKNOWN: Self = Self { started: 0, recovered: None };

    /// Any role may run it, and no setting changes its answer. Aurora refuses functions of recovery.
    pub const QUERY: &str = "SELECT pg_catalog.concat(
        EXTRACT(epoch FROM pg_catalog.pg_postmaster_start_time()), ' ',
        CASE WHEN pg_catalog.pg_is_in_recovery() THEN NULL
            WHEN pg_catalog.to_regproc('pg_catalog.aurora_version') IS NULL
            THEN coalesce(pg_catalog.pg_last_wal_replay_lsn(), '0/0') END)";

    /// Reads the one value that [`Self::QUERY`] returns.
    pub fn from_reply(value: &[u8]) -> Self {
        let read = || {
            let (started, recovered) = str::from_utf8(value).ok()?.split_once(' ')?;
            let started = started.replace('.', "").parse().ok()?;
            Some(Self { started, recovered: recovered.parse().ok() })
        };
        read().unwrap_or(Self::UNKNOWN)
    }

    /// Whether a session with `other` sees all that one with this has seen, or else is gone.
    pub fn carries_over_to(self, other: Self) -> bool {
        self == other && self.recovered.is_none_or(|ours| other.recovered <= Some(ours))
    }

    /// Whether [`Self::carries_over_to`] would tell of commits that were lost in a crash.
    pub fn shows_crashes(self) -> bool {
        self.recovered.is_some()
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
