//! Reads a console client's messages. Each is judged by its header, before room is made for it.

use std::io;

use bytes::BytesMut;
use pgwire::messages::{DecodeContext, PgWireFrontendMessage};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_postgres::error::SqlState;

use super::ledger::Item;
use super::session::Session;
use crate::admin::weight::{self, MAX_REQUEST_BYTES};
use crate::pg::Diagnostic;
use crate::pg::frame::{HEADER_BYTES, Header};

/// PostgreSQL's limit for a message that has neither text nor values.
const MAX_SHORT_BYTES: usize = 10_000;

pub enum Arrival {
    Message(PgWireFrontendMessage),
    /// The session goes on after this error.
    Refused {
        error: Box<Diagnostic>,
        is_extended: bool,
    },
    /// There is no telling where the next message begins, or what the client meant.
    Breach(String),
}

#[derive(Default)]
pub struct Inbox {
    /// What is still to come of a message that has been refused.
    unwanted: u64,
}

impl Inbox {
    pub async fn next(
        &mut self,
        client: &mut (impl AsyncRead + Unpin),
        session: &Session,
    ) -> io::Result<Arrival> {
        let mut unwanted = (&mut *client).take(std::mem::take(&mut self.unwanted));
        tokio::io::copy(&mut unwanted, &mut tokio::io::sink()).await?;

        let mut head = [0; HEADER_BYTES];
        client.read_exact(&mut head).await?;
        let Ok(Some(header)) = Header::peek(&head) else {
            return Ok(Arrival::Breach("invalid message length".into()));
        };
        let Header { tag, body_bytes } = header;
        match tag {
            b'Q' | b'P' | b'B' | b'd' => {}
            b'D' | b'E' | b'C' | b'H' | b'S' | b'X' | b'c' | b'f' => {
                if body_bytes > MAX_SHORT_BYTES {
                    return Ok(Arrival::Breach("invalid message length".into()));
                }
            }
            _ => return Ok(Arrival::Breach(format!("invalid frontend message type {tag}"))),
        }
        let refuse = |error| Arrival::Refused { error: Box::new(error), is_extended: tag != b'Q' };
        let admit = |bytes| session.ledger().enter(Item::Message, bytes);
        if let Err(error) = check_size(body_bytes).and_then(|()| admit(body_bytes)) {
            self.unwanted = body_bytes as u64;
            return Ok(refuse(error));
        }

        let mut frame = BytesMut::zeroed(header.frame_bytes());
        frame[..HEADER_BYTES].copy_from_slice(&head);
        client.read_exact(&mut frame[HEADER_BYTES..]).await?;
        if tag == b'Q' && !frame[HEADER_BYTES..].ends_with(b"\0") {
            let message = "invalid string in message";
            return Ok(refuse(Diagnostic::new(SqlState::PROTOCOL_VIOLATION, message)));
        }
        if let Err(error) = weight::of(&frame).and_then(admit) {
            return Ok(refuse(error));
        }
        let mut context = DecodeContext::default();
        (context.awaiting_frontend_ssl, context.awaiting_frontend_startup) = (false, false);
        Ok(match PgWireFrontendMessage::decode(&mut frame, &context) {
            Ok(Some(message)) => Arrival::Message(message),
            Ok(None) | Err(_) => Arrival::Breach("invalid message format".into()),
        })
    }
}

fn check_size(bytes: usize) -> Result<(), Diagnostic> {
    if bytes <= MAX_REQUEST_BYTES {
        return Ok(());
    }
    Err(Diagnostic::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "message is too large")
        .with_detail(format!("It has {bytes} bytes; the console takes {MAX_REQUEST_BYTES}."))
        .with_hint("Send fewer commands or names at a time."))
}
