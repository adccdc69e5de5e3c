//! Positions in the write-ahead log.

use std::fmt;
use std::str::FromStr;

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, PgLsn, ToSql, Type, accepts, to_sql_checked};

/// A position in the source's write-ahead log.
///
/// Wherever Freshgate says that something has *reached* a position, it means every transaction
/// whose commit record starts below that position.
#[derive(
    Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Lsn(pub u64);

impl Lsn {
    /// Below every commit.
    pub const ZERO: Self = Self(0);
    /// Above every commit.
    pub const MAX: Self = Self(u64::MAX);

    /// The bytes of WAL from `earlier` to here, or 0 if `earlier` is not earlier.
    pub fn bytes_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        PgLsn::from(self.0).fmt(f)
    }
}

impl fmt::Debug for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Lsn {
    type Err = <PgLsn as FromStr>::Err;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse::<PgLsn>().map(|lsn| Self(lsn.into()))
    }
}

type CodecError = Box<dyn std::error::Error + Sync + Send>;

impl FromSql<'_> for Lsn {
    fn from_sql(ty: &Type, raw: &[u8]) -> Result<Self, CodecError> {
        PgLsn::from_sql(ty, raw).map(|lsn| Self(lsn.into()))
    }

    accepts!(PG_LSN);
}

impl ToSql for Lsn {
    fn to_sql(&self, ty: &Type, out: &mut BytesMut) -> Result<IsNull, CodecError> {
        PgLsn::from(self.0).to_sql(ty, out)
    }

    accepts!(PG_LSN);
    to_sql_checked!();
}
