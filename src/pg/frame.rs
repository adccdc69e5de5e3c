//! Protocol messages as raw frames: a tag, a length and a body that is left as it is.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_postgres::error::SqlState;

use super::Diagnostic;

/// The tag and the length.
pub const HEADER_BYTES: usize = 5;
/// How much one read asks of the socket.
const READ_BYTES: usize = 16 * 1024;

/// One whole message.
#[derive(Debug)]
pub struct Frame {
    pub tag: u8,
    pub body: Bytes,
}

impl Frame {
    /// Takes the first message out of `buffer`, if all of it is there.
    pub fn split_from(buffer: &mut BytesMut, max_body_bytes: usize) -> io::Result<Option<Self>> {
        let Some(&[tag, a, b, c, d]) = buffer.first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        let length = (u32::from_be_bytes([a, b, c, d]) as usize)
            .checked_sub(4)
            .filter(|length| *length <= max_body_bytes)
            .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "invalid message length"))?;
        if buffer.len() < HEADER_BYTES + length {
            return Ok(None);
        }
        buffer.advance(HEADER_BYTES);
        Ok(Some(Self { tag, body: buffer.split_to(length).freeze() }))
    }

    /// Reads the next message, keeping any bytes after it in `buffer`. Safe to cancel.
    pub async fn read(
        stream: &mut (impl AsyncRead + Unpin),
        buffer: &mut BytesMut,
        max_body_bytes: usize,
    ) -> io::Result<Self> {
        loop {
            if let Some(frame) = Self::split_from(buffer, max_body_bytes)? {
                return Ok(frame);
            }
            buffer.reserve(READ_BYTES);
            if stream.read_buf(buffer).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "connection closed"));
            }
        }
    }

    /// Reads the body of an ErrorResponse or a NoticeResponse.
    pub fn diagnostic(&self) -> Diagnostic {
        let field = |kind: u8| {
            let found = self.body.split(|byte| *byte == 0).find(|f| f.first() == Some(&kind))?;
            Some(String::from_utf8_lossy(&found[1..]).into_owned())
        };
        Diagnostic {
            code: SqlState::from_code(&field(b'C').unwrap_or_default()),
            message: field(b'M').unwrap_or_default(),
            detail: field(b'D'),
            hint: field(b'H'),
        }
    }
}
