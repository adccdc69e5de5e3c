//! Finds the messages that make up one run of a prepared statement.

use crate::pg::frame::{Fields, HEADER_BYTES, Header};
use crate::proxy::wire::Bind;

/// A larger read stays where it is. One that leaves is kept whole, in case it fails back.
pub const MAX_READ_BYTES: usize = 1 << 20;

/// `[Parse] Bind [Describe] Execute [Close] [Sync]`, all of one statement and one portal.
#[derive(Default)]
pub struct Run<'a> {
    /// The Bind's body.
    pub bind: &'a [u8],
    pub describes: bool,
    pub row_limit: u32,
    pub closes_portal: bool,
    pub has_sync: bool,
    pub bytes: usize,
}

pub enum NoRun {
    /// It takes this many bytes to tell more. A client expects no reply before it has sent a Flush or a Sync.
    Incomplete(usize),
    TooLarge,
    Other,
}

impl<'a> Run<'a> {
    /// `stream` begins with a Bind, or with the Parse of the unnamed statement.
    pub fn scan(stream: &'a [u8]) -> Result<Self, NoRun> {
        let (mut run, mut messages) =
            (Self::default(), Messages { stream, taken: 0, is_flushed: false });
        let has_parse = messages.take(b'P', |_| true)?.is_some();
        let is_its_bind =
            |body| Bind::names(body).is_some_and(|(_, name)| name.is_empty() || !has_parse);
        run.bind = messages.take(b'B', is_its_bind)?.ok_or(NoRun::Other)?;
        let portal = Fields(run.bind).text();
        let is_of_portal =
            |body: &[u8]| body.first() == Some(&b'P') && Fields(&body[1..]).text() == portal;
        run.describes = messages.take(b'D', is_of_portal)?.is_some();
        let execute = messages.take(b'E', |body| Fields(body).text() == portal)?;
        let mut execute = Fields(execute.ok_or(NoRun::Other)?);
        run.row_limit = execute.text().and_then(|_| execute.u32()).ok_or(NoRun::Other)?;
        run.closes_portal = messages.take(b'C', is_of_portal)?.is_some();
        run.has_sync = messages.take(b'S', |_| true)?.is_some();
        Ok(Self { bytes: messages.taken, ..run })
    }
}

struct Messages<'a> {
    stream: &'a [u8],
    taken: usize,
    is_flushed: bool,
}

impl<'a> Messages<'a> {
    /// Takes the next message but for Flushes, if it has `tag` and its body `fits`.
    fn take(
        &mut self,
        tag: u8,
        fits: impl Fn(&'a [u8]) -> bool,
    ) -> Result<Option<&'a [u8]>, NoRun> {
        while self.next(b'H', |_| true)?.is_some() {}
        self.next(tag, fits)
    }

    fn next(
        &mut self,
        tag: u8,
        fits: impl Fn(&'a [u8]) -> bool,
    ) -> Result<Option<&'a [u8]>, NoRun> {
        let header = match Header::peek(&self.stream[self.taken..]).or(Err(NoRun::Other))? {
            Some(header) if header.tag == tag => header,
            None if !self.is_flushed => return Err(NoRun::Incomplete(self.taken + HEADER_BYTES)),
            _ => return Ok(None),
        };
        let end = self.taken + header.frame_bytes();
        if end > MAX_READ_BYTES {
            return Err(NoRun::TooLarge);
        }
        let body = self.stream.get(self.taken + HEADER_BYTES..end).ok_or(NoRun::Incomplete(end))?;
        if !fits(body) {
            return Ok(None);
        }
        (self.taken, self.is_flushed) = (end, header.tag == b'H');
        Ok(Some(body))
    }
}
