//! A replication connection: commands, then the stream and our replies to it.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use postgres_protocol::message::frontend;
use tokio::io::AsyncReadExt;

use crate::pg::frame::{Fields, Frame};
use crate::pg::{ConnectError, Endpoint, Lsn, NO_TRANSACTION_TIMEOUT, Peer, PeerDeadline};
use crate::sync::pgoutput::malformed;

/// The `application_name` of the stream.
pub const STREAM_NAME: &str = "freshgate_capture";

/// PostgreSQL sends no larger message.
const MAX_MESSAGE_BYTES: usize = 1 << 30;
const READ_BYTES: usize = 128 * 1024;
/// After a larger read, more may be waiting on the sender's side for the room that it made.
const TRICKLE_BYTES: usize = 8 * 1024;

pub struct ReplicationConnection {
    server: Peer,
    deadline: PeerDeadline,
    /// Whether the last read left nothing in the socket.
    is_drained: bool,
}

pub enum Event {
    /// A pgoutput message, where in the WAL its change is, and when the source sent it, in
    /// microseconds since 2000.
    Data {
        position: Lsn,
        sent: i64,
        message: Bytes,
    },
    Keepalive {
        position: Lsn,
        wants_reply: bool,
    },
}

impl ReplicationConnection {
    /// Text arrives in the source's own encoding, so that a value which cannot be converted fails
    /// one table on the target, and not the stream.
    pub async fn open(source: &Endpoint, application_name: &str) -> Result<Self, ConnectError> {
        let options = source.session_options();
        let parameters = [
            ("replication", "database"),
            ("application_name", application_name),
            ("options", &options),
        ];
        let (server, pid) = source.open_pinned(&parameters).await?;
        let deadline = source.deadline_for(&server, pid)?;
        let mut connection = Self { server, deadline, is_drained: false };
        let setup =
            "SELECT set_config('client_encoding', current_setting('server_encoding'), false)";
        connection.command(&format!("{setup}; {NO_TRANSACTION_TIMEOUT}")).await?;
        Ok(connection)
    }

    /// Runs SQL or a replication command, and returns the values of its rows. NULL is empty.
    /// After START_REPLICATION, it returns when the stream begins.
    pub async fn command(&mut self, text: &str) -> Result<Vec<String>, ConnectError> {
        frontend::query(text, &mut self.server.output)?;
        let (mut values, mut refusal) = (Vec::new(), None);
        loop {
            self.deadline.pulse.listens(true);
            let frame = self.server.answer(MAX_MESSAGE_BYTES).await;
            self.deadline.pulse.has_read();
            let frame = match frame {
                Ok(frame) => frame,
                // ReadyForQuery follows, unless the connection ends.
                Err(why @ ConnectError::Refused(_)) => {
                    refusal = Some(why);
                    continue;
                }
                Err(error) => return Err(refusal.unwrap_or(error)),
            };
            match frame.tag {
                b'D' => {
                    for value in Fields(&frame.body).values().ok_or_else(malformed)? {
                        values
                            .push(String::from_utf8_lossy(value.unwrap_or_default()).into_owned());
                    }
                }
                b'Z' | b'W' => return refusal.map_or(Ok(values), Err),
                _ => {}
            }
        }
    }

    /// Waits for more of the stream, and reads what has come, up to a limit. Safe to cancel. The
    /// connection is given up if the source stays silent, so keep asking it for replies.
    pub async fn fill(&mut self) -> io::Result<()> {
        let Peer { stream, input: buffer, .. } = &mut self.server;
        if buffer.capacity() - buffer.len() < READ_BYTES / 4 {
            buffer.reserve(READ_BYTES);
        }
        let before = buffer.len();
        self.deadline.pulse.listens(true);
        if stream.read_buf(buffer).await? == 0 {
            return Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the source closed the stream",
            ));
        }
        self.deadline.pulse.has_read();
        // TLS hands over a little at a time. An end or a failure shows again at the next call, after
        // the source's last words have been read.
        self.is_drained = false;
        while buffer.len() < buffer.capacity() {
            let more = stream.read_buf(buffer).now_or_never();
            self.is_drained = more.is_none() && buffer.len() - before < TRICKLE_BYTES;
            if !matches!(more, Some(Ok(1..))) {
                break;
            }
        }
        Ok(())
    }

    /// Says that we are not reading, so that the source's silence means nothing.
    pub fn stop_listening(&self) {
        self.deadline.pulse.listens(false);
    }

    pub fn is_drained(&self) -> bool {
        self.is_drained
    }

    /// Lets the stream pile up until `end`. If this is cancelled, drop the connection.
    pub async fn pause(&mut self, end: impl Future) -> io::Result<()> {
        self.server.stream.ignore_during(end).await
    }

    /// The next event that has been read whole.
    pub fn next_event(&mut self) -> Result<Option<Event>, ConnectError> {
        while let Some(frame) = Frame::split_from(&mut self.server.input, MAX_MESSAGE_BYTES)? {
            if frame.body.len() > 8 * READ_BYTES {
                // Let go of the buffer that grew for one large row.
                self.server.input = BytesMut::from(&self.server.input[..]);
            }
            // At a DELETE, whose tag follows the 25 bytes of XLogData's header.
            fail::fail_point!(
                "stream-undecodable",
                matches!((frame.body.first(), frame.body.get(25)), (Some(b'w'), Some(b'D'))),
                |_| {
                    let why = crate::pg::Diagnostic::new(
                        tokio_postgres::error::SqlState::INTERNAL_ERROR,
                        "could not map filenode",
                    );
                    Err(ConnectError::Refused(Box::new(why)))
                }
            );
            match frame.tag {
                b'd' => return Ok(Some(Event::decode(frame.body)?)),
                b'E' => return Err(ConnectError::Refused(Box::new(frame.diagnostic()))),
                b'c' | b'C' => return Err(io::Error::other("the source ended the stream").into()),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Tells the source what we have received, and that it may release WAL below `release`.
    ///
    /// A source that shuts down waits until the flush position that it last heard equals what it
    /// has sent, unless that is 0. So pass `release` only when it has advanced.
    pub async fn report(
        &mut self,
        received: Lsn,
        release: Option<Lsn>,
        ask: bool,
    ) -> io::Result<()> {
        let mut body = vec![b'r'];
        body.put_u64(received.0);
        body.put_u64(release.unwrap_or_default().0);
        body.put_u64(release.unwrap_or_default().0);
        body.put_i64(0);
        body.put_u8(ask.into());
        frontend::CopyData::new(&body[..])?.write(&mut self.server.output);
        self.server.flush().await
    }
}

impl Event {
    fn decode(mut body: Bytes) -> io::Result<Self> {
        match body.try_get_u8()? {
            b'w' => {
                let (position, _end) = (Lsn(body.try_get_u64()?), body.try_get_u64()?);
                Ok(Self::Data { position, sent: body.try_get_i64()?, message: body })
            }
            b'k' => {
                let (position, _sent) = (Lsn(body.try_get_u64()?), body.try_get_i64()?);
                Ok(Self::Keepalive { position, wants_reply: body.try_get_u8()? != 0 })
            }
            _ => Err(malformed()),
        }
    }
}
