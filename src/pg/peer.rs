//! A connection without a driver, a whole message at a time: ours to a server, or a client's to us.

use std::io;

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use tokio::io::AsyncWriteExt;

use super::frame::{self, Frame};
use super::{ConnectError, LoginFailure, Stream};

/// PostgreSQL's own limit for a message of a login.
const MAX_MESSAGE_BYTES: usize = 65_535;
/// A greeting is short, but a login trigger can add any number of notices to it.
const MAX_GREETING_MESSAGES: usize = 65_536;

pub struct Peer {
    pub stream: Stream,
    /// Bytes that were read ahead.
    pub input: BytesMut,
    /// Messages not yet sent.
    pub output: BytesMut,
}

impl Peer {
    pub fn new(stream: Stream) -> Self {
        Self { stream, input: BytesMut::new(), output: BytesMut::new() }
    }

    pub fn is_tls(&self) -> bool {
        matches!(self.stream, Stream::Tls(_))
    }

    pub fn put(&mut self, frame: &Frame) {
        frame::put(&mut self.output, frame.tag, &[&frame.body]);
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.stream.write_all_buf(&mut self.output).await?;
        self.stream.flush().await
    }

    /// Sends what is pending, and reads the next message.
    pub async fn next(&mut self) -> io::Result<Frame> {
        self.flush().await?;
        Frame::read(&mut self.stream, &mut self.input, MAX_MESSAGE_BYTES).await
    }

    /// Like [`Self::next`], from a server. An ErrorResponse is a failure.
    pub async fn reply(&mut self) -> Result<Frame, LoginFailure> {
        let frame = self.next().await?;
        if frame.tag == b'E' { Err(LoginFailure::Refused(frame)) } else { Ok(frame) }
    }

    /// Like [`Self::reply`], after the login, when messages may be as long as `limit`. Safe to cancel.
    pub async fn answer(&mut self, limit: usize) -> Result<Frame, ConnectError> {
        self.flush().await?;
        let frame = Frame::read(&mut self.stream, &mut self.input, limit).await?;
        match frame.tag {
            b'E' => Err(ConnectError::Refused(Box::new(frame.diagnostic()))),
            _ => Ok(frame),
        }
    }

    /// The messages after AuthenticationOk, up to and with ReadyForQuery. A role that may not log in
    /// or connect is refused only here.
    pub async fn greeting(&mut self) -> Result<Vec<Frame>, LoginFailure> {
        let mut greeting: Vec<Frame> = Vec::new();
        while greeting.last().is_none_or(|frame| frame.tag != b'Z') {
            if greeting.len() == MAX_GREETING_MESSAGES {
                return Err(LoginFailure::unfit("the server's greeting does not end"));
            }
            greeting.push(self.reply().await?);
        }
        Ok(greeting)
    }

    /// Logs out.
    pub async fn leave(mut self) -> io::Result<()> {
        frontend::terminate(&mut self.output);
        self.flush().await
    }
}
