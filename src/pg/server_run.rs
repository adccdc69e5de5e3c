//! Telling one running server from any other.

use std::io;

use postgres_protocol::message::frontend;

use super::frame::Fields;
use super::{ConnectError, Peer};

/// One server, from a start to its shutdown: the microsecond in which its postmaster started.
///
/// Standbys and clones share their system identifier, their timeline and every OID, but not this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ServerRun(u64);

impl ServerRun {
    /// Stands for a server that did not tell.
    pub const UNKNOWN: Self = Self(0);

    /// Any role may run it, and no setting changes its answer.
    pub const QUERY: &str =
        "SELECT EXTRACT(epoch FROM pg_catalog.pg_postmaster_start_time())::pg_catalog.text";

    /// Reads the one value that [`Self::QUERY`] returns.
    pub fn from_reply(value: &[u8]) -> Self {
        let digits = String::from_utf8_lossy(value).replace('.', "");
        digits.parse().map_or(Self::UNKNOWN, Self)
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
