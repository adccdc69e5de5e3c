//! The statements that the backend runs in place of those that only we understand, or that we
//! refuse. It then keeps the order of replies, the transaction's state and the skip to Sync right
//! by itself. None of them takes a snapshot.

use bytes::BytesMut;
use tokio_postgres::types::Type;

use crate::pg::Diagnostic;
use crate::pg::frame;
use crate::proxy::wire;
use crate::sql::{self, Kind, Period, REGISTER_SETTING};

/// Fails, already when parsed, with an error that repeats the name.
pub const REFUSAL: &str = "SHOW \"freshgate refused this statement\";";

/// Whether an error is the failure of [`REFUSAL`], and not, say, a syntax error after it.
pub fn is_refusal(error: &[u8]) -> bool {
    let name = REFUSAL.split('"').nth(1).expect("the name is quoted");
    memchr::memmem::find(error, name.as_bytes()).is_some() || wire::has_field(error, "C25P02")
}

/// The stand-in for a statement about the register.
pub fn of(kind: &Kind) -> Option<&'static str> {
    match kind {
        Kind::SetRegister { local: false, .. } => Some("SET freshgate.noop=0"),
        Kind::SetRegister { local: true, .. } => Some("SET LOCAL freshgate.noop=0"),
        Kind::ShowRegister | Kind::ValuesRegister => Some("SHOW timezone"),
        _ => None,
    }
}

/// The error of a statement that gives the register a value it cannot have.
pub fn invalid_value(found: &sql::Statement) -> Option<Diagnostic> {
    match (&found.kind, &found.hint) {
        (Kind::SetRegister { value: Err(error), .. }, _) | (_, Some(Err(error))) => {
            Some(Diagnostic::clone(error))
        }
        _ => None,
    }
}

/// The two ways to read the register back, whose replies take the place of the stand-in's.
#[derive(Clone, Copy, PartialEq)]
pub enum Readback {
    Show,
    Values,
}

impl Readback {
    pub fn of(kind: &Kind) -> Option<Self> {
        match kind {
            Kind::ShowRegister => Some(Self::Show),
            Kind::ValuesRegister => Some(Self::Values),
            _ => None,
        }
    }

    pub fn put_description(self, out: &mut BytesMut, binary: bool) {
        let (name, kind) = match self {
            Self::Show => (REGISTER_SETTING, Type::TEXT),
            Self::Values => ("column1", Type::NUMERIC),
        };
        let (no_table, no_size) = ([0; 6], [0xff; 6]);
        let (oid, format) = (kind.oid().to_be_bytes(), u16::from(binary).to_be_bytes());
        frame::put(
            out,
            b'T',
            &[&[0, 1], name.as_bytes(), b"\0", &no_table, &oid, &no_size, &format],
        );
    }

    pub fn put_row(self, out: &mut BytesMut, period: Period, binary: bool) {
        let value = match self {
            Self::Values if binary => period.to_binary_numeric(),
            _ => period.to_string().into_bytes(),
        };
        frame::put(out, b'D', &[&[0, 1], &(value.len() as u32).to_be_bytes(), &value]);
    }
}
