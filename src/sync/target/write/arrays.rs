//! Rows turned into one array parameter for each column.

use std::io;

use bytes::{BufMut, BytesMut};
use tokio_postgres::types::{IsNull, Kind, ToSql, Type, to_sql_checked};

use super::merge::cells;
use crate::sync::pgoutput::Cell;

/// A `text[]` or `bytea[]` in PostgreSQL's binary format.
#[derive(Clone, Default)]
pub struct Array {
    length: i32,
    elements: Vec<u8>,
}

/// A statement's parameters, filled row by row.
pub struct Arrays {
    pub columns: Vec<Array>,
    next: usize,
}

impl Arrays {
    pub fn new(width: usize) -> Self {
        Self { columns: vec![Array::default(); width], next: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.columns.iter().map(|array| array.elements.len()).sum()
    }

    /// Adds a value to the next column; after the last one comes the first.
    pub fn push(&mut self, value: Option<&[u8]>) {
        let array = &mut self.columns[self.next];
        array.length += 1;
        array.elements.put_i32(value.map_or(-1, |value| value.len() as i32));
        array.elements.put_slice(value.unwrap_or_default());
        self.next = (self.next + 1) % self.columns.len();
    }

    /// Adds encoded cells. If some are unchanged, returns a mask with a `u` in their places.
    pub fn push_cells(&mut self, encoded: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let mut mask: Option<Vec<u8>> = None;
        for (at, cell) in cells(encoded).enumerate() {
            match cell? {
                Cell::Text(text) => self.push(Some(text)),
                Cell::Null => self.push(None),
                Cell::Unchanged => {
                    self.push(None);
                    let mask = mask.get_or_insert_default();
                    mask.resize(at, b'-');
                    mask.push(b'u');
                }
            }
        }
        Ok(mask)
    }
}

/// The driver logs parameters at debug level, and row values must stay out of logs.
impl std::fmt::Debug for Array {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "[{} values]", self.length)
    }
}

impl ToSql for Array {
    fn to_sql(
        &self,
        ty: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        let Kind::Array(element) = ty.kind() else { return Err("not an array".into()) };
        let (dimensions, may_have_nulls, lower_bound) = (1, 1, 1);
        out.put_i32(dimensions);
        out.put_i32(may_have_nulls);
        out.put_u32(element.oid());
        out.put_i32(self.length);
        out.put_i32(lower_bound);
        out.put_slice(&self.elements);
        Ok(IsNull::No)
    }

    fn accepts(ty: &Type) -> bool {
        [Type::TEXT_ARRAY, Type::BYTEA_ARRAY].contains(ty)
    }

    to_sql_checked!();
}
