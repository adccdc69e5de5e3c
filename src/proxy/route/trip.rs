//! One read on a replica's connection: what is sent, and which of the replies are the client's.

use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::message::frontend;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use crate::pg::frame::{self, Frame, Header};
use crate::pg::{Diagnostic, Endpoint};
use crate::proxy::cancel;
use crate::proxy::pipe::LARGE_BYTES;
use crate::proxy::pool::Loan;
use crate::proxy::session::Script;
use crate::proxy::wire::{self, Parse};

/// Rows and notices of any size flow through. This is for the other replies.
const MAX_REPLY_BYTES: usize = 16 << 20;
const READ_BYTES: usize = 8 * 1024;
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Trip<'a> {
    server: &'a Endpoint,
    script: &'a Script,
    /// Until it is given back.
    loan: Option<Loan>,
    /// What its statement is shelved under, and whether it was there before.
    shelved: Option<(Vec<u8>, bool)>,
    /// How many ReadyForQuery are to come, and how many when the read's own replies do.
    readies: (u8, u8),
    has_bound: bool,
    /// Whether a cancel request may be on its way to the backend.
    is_cancelled: bool,
    /// What is still to come of a row that is half among the replies.
    remainder: usize,
    /// The client's, as far as it has not got them.
    pub replies: BytesMut,
    pub has_parsed: bool,
    pub error: Option<Diagnostic>,
}

/// What has to be done before more replies can be taken.
pub enum Next {
    Read,
    /// Pass it to [`Trip::describe`], as the client is to see it.
    Description(Bytes),
    Nothing,
}

impl<'a> Trip<'a> {
    /// `types` are the replica's for the statement's parameters, and `meaning` is the environment's.
    pub fn new(
        server: &'a Endpoint,
        mut loan: Loan,
        script: &'a Script,
        types: Vec<u32>,
        meaning: u64,
    ) -> Self {
        let (out, shelf) = (&mut loan.connection.peer.output, &mut loan.connection.state.shelf);
        let (mut shelved, mut readies) = (None, (1, 1));
        match script {
            Script::Query { text, prepared: None } => frame::put(out, b'Q', &[text, b"\0"]),
            Script::Query { text, prepared: Some((name, definition)) } => {
                Parse { name: name.as_bytes(), text: definition.query(), types }.put(out);
                frontend::sync(out);
                frame::put(out, b'Q', &[text, b"\0"]);
                frame::put(out, b'C', &[b"S", name.as_bytes(), b"\0"]);
                frontend::sync(out);
                readies = (3, 2);
            }
            Script::Run { definition, is_named, values, row_limit, closes_portal, .. } => {
                let (mut name, mut is_new) = (String::new(), true);
                if *is_named {
                    let key =
                        [&meaning.to_be_bytes(), &wire::type_list(&types)[..], &definition.text]
                            .concat();
                    (name, is_new) = shelf.find(&key, out);
                    shelved = Some((key, !is_new));
                }
                if is_new {
                    Parse { name: name.as_bytes(), text: &definition.text, types }.put(out);
                }
                frame::put(out, b'B', &[b"\0", name.as_bytes(), b"\0", values]);
                frame::put(out, b'D', &[b"P\0"]);
                frame::put(out, b'E', &[b"\0", &row_limit.to_be_bytes()]);
                if *closes_portal {
                    frame::put(out, b'C', &[b"P\0"]);
                }
                frontend::sync(out);
            }
        }
        let (has_bound, is_cancelled, remainder, replies, has_parsed, error) = Default::default();
        Self {
            server,
            script,
            loan: Some(loan),
            shelved,
            readies,
            has_bound,
            is_cancelled,
            remainder,
            replies,
            has_parsed,
            error,
        }
    }

    /// Sends what is pending, and waits for more replies. Safe to cancel.
    pub async fn read(&mut self) -> io::Result<()> {
        let room =
            if self.replies.len() + self.remainder > READ_BYTES { LARGE_BYTES } else { READ_BYTES };
        let peer = &mut self.loan().connection.peer;
        peer.flush().await?;
        peer.input.reserve(room);
        match peer.stream.read_buf(&mut peer.input).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    /// Takes the replies that have been read.
    pub fn advance(&mut self) -> io::Result<Next> {
        let input = &mut self.loan.as_mut().expect("it is not over").connection.peer.input;
        let (is_run, has_parse, describes) = match self.script {
            Script::Query { .. } => (false, false, true),
            Script::Run { has_parse, describes, .. } => (true, *has_parse, *describes),
        };
        while self.readies.0 > 0 {
            let here = self.remainder.min(input.len());
            self.replies.extend_from_slice(&input[..here]);
            input.advance(here);
            self.remainder -= here;
            let Some(header) = Header::peek(input)? else { return Ok(Next::Read) };
            let is_own = self.readies.0 == self.readies.1 && self.error.is_none();
            if is_own && matches!(header.tag, b'D' | b'N') {
                self.remainder = header.frame_bytes();
                continue;
            }
            let Some(reply) = Frame::split_from(input, MAX_REPLY_BYTES)? else {
                return Ok(Next::Read);
            };
            let is_shown = match reply.tag {
                b'E' if !wire::has_field(&reply.body, "VERROR") => {
                    return Err(io::Error::other(reply.diagnostic().message));
                }
                b'E' if self.error.is_none() => self.error.replace(reply.diagnostic()).is_none(),
                b'Z' => {
                    self.readies.0 -= 1;
                    false
                }
                _ if !is_own => false,
                b'T' => return Ok(Next::Description(reply.body)),
                b'1' => {
                    self.has_parsed = has_parse;
                    has_parse
                }
                b'2' => !std::mem::replace(&mut self.has_bound, true),
                // An earlier one has made room on the shelf.
                b'3' => is_run && self.has_bound,
                b'n' => describes,
                tag => matches!(tag, b'C' | b's' | b'I'),
            };
            if is_shown {
                frame::put(&mut self.replies, reply.tag, &[&reply.body]);
            }
        }
        Ok(Next::Nothing)
    }

    pub fn describe(&mut self, description: &[u8]) {
        if !matches!(self.script, Script::Run { describes: false, .. }) {
            frame::put(&mut self.replies, b'T', &[description]);
        }
    }

    pub fn is_between_messages(&self) -> bool {
        self.remainder == 0
    }

    /// Whether its statement had been prepared by an earlier trip.
    pub fn was_shelved(&self) -> bool {
        matches!(self.shelved, Some((_, true)))
    }

    /// Has the replica end the read with an error.
    pub fn cancel(&mut self) {
        self.is_cancelled = true;
        tokio::spawn(cancel(self.server.clone(), self.loan().connection.state.key.clone()));
    }

    /// The PID of its backend.
    pub fn pid(&mut self) -> i32 {
        self.loan().connection.state.key.first_chunk().copied().map_or(0, i32::from_be_bytes)
    }

    fn loan(&mut self) -> &mut Loan {
        self.loan.as_mut().expect("it is not over")
    }
}

impl Drop for Trip<'_> {
    /// Gives the connection back. If the read is still running, it is cancelled and the connection closed.
    fn drop(&mut self) {
        let Some(Loan { lease, mut connection }) = self.loan.take() else { return };
        let (peer, shelf) = (&mut connection.peer, &mut connection.state.shelf);
        if self.readies.0 == 0 && !self.is_cancelled {
            // It may be there or not. The Close goes with the connection's next messages.
            if let Some((key, _)) = self.shelved.as_ref().filter(|_| self.error.is_some()) {
                shelf.remove(key, &mut peer.output);
            }
            if peer.input.is_empty() && peer.input.capacity() > 2 * READ_BYTES {
                peer.input = BytesMut::new();
            }
            if peer.output.is_empty() && peer.output.capacity() > READ_BYTES {
                peer.output = BytesMut::new();
            }
            lease.give_back(connection);
            return;
        }
        let server = self.server.clone();
        tokio::spawn(async move {
            cancel(server, connection.state.key.clone()).await;
            connection.close().await;
            drop(lease);
        });
    }
}

async fn cancel(server: Endpoint, key: Bytes) {
    timeout(CANCEL_TIMEOUT, cancel::forward(&server, &key)).await.ok();
}
