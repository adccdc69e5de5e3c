//! Telling one running server from any other.

use std::io;

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use tokio::io::AsyncWriteExt;

use super::frame::{Fields, Frame};
use super::{ConnectError, Stream};

/// The answer to [`ServerRun::QUERY`] is far shorter, and so is an error in its place.
const MAX_MESSAGE_BYTES: usize = 64 * 1024;

/// One server, from a start to its shutdown: the microsecond in which its postmaster started.
///
/// Standbys and clones share their system identifier, their timeline and every OID, but not this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    /// Asks over a connection that has no driver. `buffer` has what was read ahead.
    pub(super) async fn ask(
        stream: &mut Stream,
        buffer: &mut BytesMut,
    ) -> Result<Self, ConnectError> {
        let (mut request, mut run) = (BytesMut::new(), None);
        frontend::query(Self::QUERY, &mut request)?;
        stream.write_all(&request).await?;
        stream.flush().await?;
        loop {
            let frame = Frame::read(stream, buffer, MAX_MESSAGE_BYTES).await?;
            let mut fields = Fields(&frame.body);
            match frame.tag {
                b'D' => run = fields.u16().and_then(|_| fields.value()?).map(Self::from_reply),
                b'E' => return Err(ConnectError::Refused(Box::new(frame.diagnostic()))),
                b'Z' => {
                    return Ok(run.ok_or_else(|| io::Error::other("the server gave no answer"))?);
                }
                _ => {}
            }
        }
    }
}
