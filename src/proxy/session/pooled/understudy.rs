//! Answers in the backend's place while a client has no connection.
//!
//! All that a session sends then is a Sync, a Close or a refusal. So a read that has timed out, or
//! has found the pool's line full, is told so without standing in line.

use bytes::BytesMut;
use tokio_postgres::error::SqlState;

use crate::pg::Diagnostic;
use crate::pg::frame::{self, Header};
use crate::proxy::pipe::Pipe;
use crate::proxy::session::stand_in;
use crate::proxy::wire;

#[derive(Default)]
pub struct Understudy {
    is_skipping: bool,
    /// Whether it has aborted the client's transaction block.
    pub has_aborted: bool,
}

impl Understudy {
    /// True if it has taken a message.
    pub fn answer(&mut self, up: &mut Pipe, down: &mut Pipe, in_block: bool) -> bool {
        let (mut replies, mut has_taken) = (BytesMut::new(), false);
        while let Ok(Some(header)) = Header::peek(up.outgoing())
            && header.frame_bytes() <= up.outgoing().len()
            && !down.is_full()
        {
            self.reply_to(header.tag, in_block, &mut replies);
            up.wrote(header.frame_bytes());
            has_taken = true;
        }
        down.feed(&replies);
        has_taken
    }

    fn reply_to(&mut self, tag: u8, in_block: bool, out: &mut BytesMut) {
        match tag {
            _ if self.is_skipping && tag != b'S' => return,
            b'C' => frame::put(out, b'3', &[]),
            b'P' | b'Q' => {
                let error = Diagnostic::new(SqlState::UNDEFINED_OBJECT, stand_in::REFUSAL);
                wire::put_error(out, "ERROR", &error);
                self.is_skipping = true;
                self.has_aborted |= in_block;
            }
            _ => {}
        }
        if matches!(tag, b'S' | b'Q') {
            self.is_skipping = false;
            let status = match (in_block, self.has_aborted) {
                (false, _) => b"I",
                (true, false) => b"T",
                (true, true) => b"E",
            };
            frame::put(out, b'Z', &[status]);
        }
    }
}
