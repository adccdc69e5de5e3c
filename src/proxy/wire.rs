//! The few messages that the proxy reads the inside of, or makes itself.

use bytes::BytesMut;
use pgwire::error::ErrorInfo;
use pgwire::messages::Message;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};

use crate::pg::Diagnostic;
use crate::pg::frame::{self, Fields};

/// Keeps the role's defaults from delaying or ending the questions that come after it.
pub const OVERRIDE_ROLE_DEFAULTS: &str =
    "SET LOCAL statement_timeout = 0; SET TRANSACTION ISOLATION LEVEL READ COMMITTED";

/// The error on which drivers prepare a statement anew. They know it by the routine that raises it.
pub const STALE_PLAN: &str = "cached plan must not change result type";

/// An ErrorResponse of the `severity` ERROR or FATAL.
pub fn put_error(out: &mut BytesMut, severity: &str, diagnostic: &Diagnostic) {
    put(out, ErrorResponse::from(fields(severity, diagnostic)));
}

pub fn put_notice(out: &mut BytesMut, diagnostic: &Diagnostic) {
    put(out, NoticeResponse::from(fields("NOTICE", diagnostic)));
}

fn fields(severity: &str, diagnostic: &Diagnostic) -> ErrorInfo {
    let Diagnostic { code, message, detail, hint } = diagnostic.clone();
    let routine = (message == STALE_PLAN).then(|| "RevalidateCachedQuery".to_owned());
    let mut info = ErrorInfo::new(severity.to_owned(), code.code().to_owned(), message);
    (info.severity_nonlocalized, info.detail, info.hint) = (Some(severity.into()), detail, hint);
    info.routine = routine;
    info
}

pub fn put(out: &mut BytesMut, message: impl Message) {
    message.encode(out).expect("our own messages are small");
}

/// Whether the body of an ErrorResponse has `field`: a letter, then the value.
pub fn has_field(body: &[u8], field: &str) -> bool {
    body.split(|byte| *byte == 0).any(|found| found == field.as_bytes())
}

/// A count, then that many type OIDs.
pub fn type_list(types: &[u32]) -> Vec<u8> {
    let count = (types.len() as u16).to_be_bytes();
    count.into_iter().chain(types.iter().flat_map(|oid| oid.to_be_bytes())).collect()
}

/// A Parse message. Its text is in the client's encoding.
pub struct Parse<'a> {
    pub name: &'a [u8],
    pub text: &'a [u8],
    pub types: Vec<u32>,
}

impl<'a> Parse<'a> {
    pub fn read(body: &'a [u8]) -> Option<Self> {
        let mut fields = Fields(body);
        let (name, text) = (fields.text()?, fields.text()?);
        let types = (0..fields.u16()?).map(|_| fields.u32()).collect::<Option<_>>()?;
        Some(Self { name, text, types })
    }

    pub fn put(&self, out: &mut BytesMut) {
        frame::put(out, b'P', &[self.name, b"\0", self.text, b"\0", &type_list(&self.types)]);
    }
}

/// A Bind message.
pub struct Bind<'a> {
    portal: &'a [u8],
    statement: &'a [u8],
    formats: &'a [u8],
    pub values: Vec<Option<&'a [u8]>>,
    /// The count of result formats, and the formats.
    results: &'a [u8],
}

impl<'a> Bind<'a> {
    /// The names of the portal and the statement, from as much of the body as has come.
    pub fn names(body: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        let mut fields = Fields(body);
        Some((fields.text()?, fields.text()?))
    }

    pub fn read(body: &'a [u8]) -> Option<Self> {
        let mut fields = Fields(body);
        let (portal, statement) = (fields.text()?, fields.text()?);
        let format_count = usize::from(fields.u16()?);
        let formats = fields.bytes(2 * format_count)?;
        Some(Self { portal, statement, formats, values: fields.values()?, results: fields.0 })
    }

    pub fn is_binary(&self, index: usize) -> bool {
        let index = if self.formats.len() == 2 { 0 } else { index };
        self.formats.get(2 * index + 1) == Some(&1)
    }

    pub fn wants_binary_result(&self) -> bool {
        self.results.get(3) == Some(&1)
    }

    /// Whether any column is wanted in binary, given the body of a Bind after its names.
    pub fn has_binary_column(values: &[u8]) -> bool {
        let mut fields = Fields(values);
        let formats = fields.u16().and_then(|count| fields.bytes(2 * usize::from(count)));
        formats.and_then(|_| fields.values()).and_then(|_| fields.u16()).is_some()
            && fields.0.contains(&1)
    }

    pub fn put_without_values(&self, out: &mut BytesMut) {
        frame::put(out, b'B', &[self.portal, b"\0", self.statement, &[0; 5], self.results]);
    }
}
