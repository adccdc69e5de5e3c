//! The statements that the backend runs in place of those that only we understand, or that we
//! refuse. It then keeps the order of replies, the transaction's state and the skip to Sync right
//! by itself. None of them takes a snapshot.

use bytes::BytesMut;
use tokio_postgres::types::Type;

use crate::pg::Diagnostic;
use crate::pg::frame;
use crate::proxy::wire;
use crate::sql::{self, Acceleration, Kind, OwnSetting, Period, Staleness};

/// Fails, already when parsed, with an error that repeats the name.
pub const REFUSAL: &str = "SHOW \"freshgate refused this statement\";";

/// A Parse of [`REFUSAL`]. If it fails as the unnamed statement, it takes that with it.
pub fn put_refusal(is_unnamed: bool, out: &mut BytesMut) {
    let name: &[u8] = if is_unnamed { b"" } else { b"freshgate refuses" };
    wire::Parse { name, text: REFUSAL.as_bytes(), types: vec![] }.put(out);
}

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
        Kind::ShowRegister(_) | Kind::ValuesRegister(_) => Some("SHOW timezone"),
        _ => None,
    }
}

/// The error of a statement that gives the register a value it cannot have.
pub fn invalid_value(found: &sql::Statement) -> Option<Diagnostic> {
    match (&found.kind, &found.hints) {
        (Kind::SetRegister { value: Err(error), .. }, _) | (_, Err(error)) => {
            Some(Diagnostic::clone(error))
        }
        _ => None,
    }
}

/// A statement that reads one of our settings back. Its replies take the place of the stand-in's.
#[derive(Clone, Copy, PartialEq)]
pub struct Readback {
    pub setting: OwnSetting,
    /// If not, it is a SHOW.
    pub is_values: bool,
}

impl Readback {
    pub fn of(kind: &Kind) -> Option<Self> {
        match *kind {
            Kind::ShowRegister(setting) => Some(Self { setting, is_values: false }),
            Kind::ValuesRegister(setting) => Some(Self { setting, is_values: true }),
            _ => None,
        }
    }

    pub fn put_description(self, out: &mut BytesMut, binary: bool) {
        let name = if self.is_values { "column1".to_owned() } else { self.setting.to_string() };
        let kind = if self.is_numeric() { Type::NUMERIC } else { Type::TEXT };
        let (no_table, no_size) = ([0; 6], [0xff; 6]);
        let (oid, format) = (kind.oid().to_be_bytes(), u16::from(binary).to_be_bytes());
        frame::put(
            out,
            b'T',
            &[&[0, 1], name.as_bytes(), b"\0", &no_table, &oid, &no_size, &format],
        );
    }

    /// `route` is the last statement's, with its reason.
    pub fn put_row(
        self,
        out: &mut BytesMut,
        (period, staleness, acceleration): (Period, Staleness, Acceleration),
        route: (&str, &str),
        binary: bool,
    ) {
        let value = match self.setting {
            _ if binary && self.is_numeric() => period.to_binary_numeric(),
            OwnSetting::Waitfordata => period.to_string().into(),
            OwnSetting::MaxStaleness => staleness.to_string().into(),
            OwnSetting::Acceleration => acceleration.to_string().into(),
            OwnSetting::LastRoute => route.0.into(),
            OwnSetting::LastRouteReason => route.1.into(),
        };
        frame::put(out, b'D', &[&[0, 1], &(value.len() as u32).to_be_bytes(), &value]);
    }

    fn is_numeric(self) -> bool {
        self.is_values && self.setting == OwnSetting::Waitfordata
    }
}
