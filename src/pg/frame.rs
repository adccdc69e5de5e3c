//! Protocol messages as raw frames: a tag, a length and a body that is left as it is.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_postgres::error::SqlState;

use super::Diagnostic;

/// The tag and the length.
pub const HEADER_BYTES: usize = 5;
/// How much one read asks of the socket.
const READ_BYTES: usize = 16 * 1024;

/// A length field that no message can have.
#[derive(Debug, thiserror::Error)]
#[error("invalid message length")]
pub struct InvalidLength;

impl From<InvalidLength> for io::Error {
    fn from(error: InvalidLength) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

/// The first bytes of a message.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub tag: u8,
    pub body_bytes: usize,
}

impl Header {
    /// The header that `bytes` begins with, if all of it is there.
    #[inline]
    pub fn peek(bytes: &[u8]) -> Result<Option<Self>, InvalidLength> {
        let Some(&[tag, a, b, c, d]) = bytes.first_chunk() else { return Ok(None) };
        let length = usize::try_from(i32::from_be_bytes([a, b, c, d])).ok();
        let body_bytes = length.and_then(|length| length.checked_sub(4)).ok_or(InvalidLength)?;
        Ok(Some(Self { tag, body_bytes }))
    }

    pub fn frame_bytes(self) -> usize {
        HEADER_BYTES + self.body_bytes
    }
}

/// Appends a message whose body is `parts`, end to end.
pub fn put(out: &mut BytesMut, tag: u8, parts: &[&[u8]]) {
    out.put_u8(tag);
    out.put_u32(4 + parts.iter().map(|part| part.len() as u32).sum::<u32>());
    parts.iter().for_each(|part| out.put_slice(part));
}

/// The unread fields of a body. Each method gives `None` if the body ends too soon.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// A string, without the zero byte that ends it.
    pub fn text(&mut self) -> Option<&'a [u8]> {
        let text = self.bytes(memchr::memchr(0, self.0)?);
        self.bytes(1).and(text)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.0.try_get_u16().ok()
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.0.try_get_u32().ok()
    }

    /// A count and that many values, as in a DataRow or a Bind.
    pub fn values(&mut self) -> Option<Vec<Option<&'a [u8]>>> {
        (0..self.u16()?).map(|_| self.value()).collect()
    }

    /// A value after its length; the inner `None` is NULL.
    pub fn value(&mut self) -> Option<Option<&'a [u8]>> {
        match self.u32()? {
            u32::MAX => Some(None),
            length => self.bytes(length as usize).map(Some),
        }
    }
}

/// One whole message.
#[derive(Clone, Debug)]
pub struct Frame {
    pub tag: u8,
    pub body: Bytes,
}

impl Frame {
    /// Takes the first message out of `buffer`, if all of it is there.
    pub fn split_from(buffer: &mut BytesMut, max_body_bytes: usize) -> io::Result<Option<Self>> {
        let Some(header) = Header::peek(buffer)? else { return Ok(None) };
        if header.body_bytes > max_body_bytes {
            return Err(InvalidLength.into());
        }
        if buffer.len() < header.frame_bytes() {
            return Ok(None);
        }
        buffer.advance(HEADER_BYTES);
        Ok(Some(Self { tag: header.tag, body: buffer.split_to(header.body_bytes).freeze() }))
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

    /// That of a DataRow, unless it is NULL.
    pub fn first_value(&self) -> Option<&[u8]> {
        *Fields(&self.body).values()?.first()?
    }

    /// All the values of a DataRow. NULL is an empty string.
    pub fn texts(&self) -> Vec<String> {
        let values = Fields(&self.body).values().into_iter().flatten();
        values.map(|value| String::from_utf8_lossy(value.unwrap_or_default()).into()).collect()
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
