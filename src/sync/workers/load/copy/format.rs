//! The two formats of COPY.

use bytes::{Buf, Bytes};
use futures_util::{Stream, TryStreamExt, future};
use tokio_postgres::types::{Kind, Type};

use super::digests::Place;
use crate::pg::Session;
use crate::sync::model::{Column, Result, Shape};

const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const BINARY_TRAILER: &[u8] = b"\xff\xff";

#[derive(Clone, Copy, PartialEq, strum::Display)]
pub enum Format {
    Binary,
    Text,
}

impl Format {
    /// The one for rows of `shape` that go to a table like `actual`.
    pub fn between(shape: &Shape, actual: Option<&Shape>) -> Self {
        let on_target = |column: &Column| Some(actual?.column(&column.name)?.type_oid);
        let is_same = |it: &Column| is_portable(it.type_oid) && on_target(it) == Some(it.type_oid);
        if shape.carried().all(is_same) { Self::Binary } else { Self::Text }
    }

    /// What comes before the first row.
    pub fn header(self) -> &'static [u8] {
        if self == Self::Binary { BINARY_HEADER } else { b"" }
    }

    /// The rows of a table, or of a query in parentheses.
    pub async fn read(
        self,
        session: &Session,
        what: &str,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let messages = session.copy_out(&format!("COPY {what} TO STDOUT (FORMAT {self})")).await?;
        // Each message is one row. The first also has the header, and the last is the trailer.
        let mut header = self.header().len();
        let row = move |mut row: Bytes| {
            row.advance(std::mem::take(&mut header).min(row.len()));
            future::ok(Some(row).filter(|row| self == Self::Text || *row != BINARY_TRAILER))
        };
        Ok(messages.err_into().try_filter_map(row))
    }

    /// Splits a row into its first value, which is a `ctid`, and the rest.
    pub fn split(self, row: &[u8]) -> Option<(Place, &[u8])> {
        if self == Self::Binary {
            // After the number of values, and the length of this one.
            let mut rest = row.get(6..)?;
            return Some((Place(rest.try_get_u32().ok()?, rest.try_get_u16().ok()?), rest));
        }
        let (place, rest) = row.split_at(memchr::memchr(b')', row)?);
        let (page, item) = str::from_utf8(place).ok()?.strip_prefix('(')?.split_once(',')?;
        Some((Place(page.parse().ok()?, item.parse().ok()?), rest))
    }
}

/// Whether a type's binary form means the same on any server.
fn is_portable(oid: u32) -> bool {
    const PLAIN: &[Type] = &[
        Type::BOOL,
        Type::BYTEA,
        Type::INT2,
        Type::INT4,
        Type::INT8,
        Type::FLOAT4,
        Type::FLOAT8,
        Type::NUMERIC,
        Type::TEXT,
        Type::VARCHAR,
        Type::BPCHAR,
        Type::JSON,
        Type::JSONB,
        Type::UUID,
        Type::DATE,
        Type::TIME,
        Type::TIMESTAMP,
        Type::TIMESTAMPTZ,
    ];
    Type::from_oid(oid).is_some_and(|ty| match ty.kind() {
        Kind::Array(element) => PLAIN.contains(element),
        _ => PLAIN.contains(&ty),
    })
}
