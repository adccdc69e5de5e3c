//! One side of a login, a whole message at a time.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use pgwire::messages::Message;
use tokio::io::AsyncWriteExt;

use crate::pg::Stream;
use crate::pg::frame::{self, Frame};
use crate::proxy::wire;

/// PostgreSQL's own limit for a message of a login.
const MAX_MESSAGE_BYTES: usize = 65_535;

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

    pub fn put_message(&mut self, message: impl Message) {
        wire::put(&mut self.output, message);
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
}

/// What an Authentication message asks for.
#[derive(Debug)]
pub enum Challenge {
    Ok,
    /// A password, in the clear or hashed with MD5.
    Password,
    Scram {
        offers_binding: bool,
    },
    ScramContinue(Bytes),
    ScramFinal(Bytes),
    Unsupported,
}

impl Challenge {
    pub fn of(frame: &Frame) -> Self {
        let mut body = frame.body.clone();
        let kind = body.try_get_u32();
        let offers = |name: &str| body.split(|byte| *byte == 0).any(|n| n == name.as_bytes());
        match kind {
            Ok(0) => Self::Ok,
            Ok(3 | 5) => Self::Password,
            Ok(10) if offers(super::SCRAM) => {
                Self::Scram { offers_binding: offers(super::SCRAM_PLUS) }
            }
            Ok(11) => Self::ScramContinue(body),
            Ok(12) => Self::ScramFinal(body),
            _ => Self::Unsupported,
        }
    }
}
