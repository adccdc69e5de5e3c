//! What it takes to prepare a client's statement again, on another connection. Only a pool keeps it.

use std::sync::OnceLock;

use bytes::BytesMut;

use crate::pg::frame::{self, Fields};
use crate::proxy::wire::Parse;
use crate::sql::{Effects, Syntax};

#[derive(Debug)]
pub struct Definition {
    /// As the backend got it: the text of a Parse, or a whole PREPARE.
    pub text: Box<[u8]>,
    /// The types that its Parse gave. `None` for a PREPARE.
    declared: Option<Vec<u32>>,
    syntax: Syntax,
    pub effects: Effects,
    /// What the backend made of it the first time, if it was asked.
    parameters: OnceLock<Vec<u32>>,
    columns: OnceLock<Vec<u8>>,
}

impl Definition {
    pub fn new(text: &[u8], declared: Option<Vec<u32>>, syntax: Syntax, effects: Effects) -> Self {
        let (parameters, columns) = Default::default();
        Self { text: text.into(), declared, syntax, effects, parameters, columns }
    }

    pub fn is_sql(&self) -> bool {
        self.declared.is_none()
    }

    pub fn reads_alike_in(&self, syntax: Syntax) -> bool {
        self.syntax == syntax || !Syntax::matters_for(&self.text)
    }

    /// Takes note of one of the two replies to its Describe.
    pub fn learn(&self, tag: u8, body: &[u8]) {
        if tag == b't' {
            let mut fields = Fields(body.get(2..).unwrap_or_default());
            self.parameters.get_or_init(|| std::iter::from_fn(|| fields.u32()).collect());
        } else {
            self.columns.get_or_init(|| row_type(body));
        }
    }

    /// Whether a RowDescription, which is empty for no rows, is what the client expects.
    pub fn returns(&self, description: &[u8]) -> bool {
        self.columns.get().is_none_or(|columns| *columns == row_type(description))
    }

    /// Whether one can stand for the other, under equal settings.
    pub fn is_like(&self, other: &Self) -> bool {
        self.columns.get().is_some()
            && (&self.text, self.syntax, &self.parameters, &self.columns)
                == (&other.text, other.syntax, &other.parameters, &other.columns)
    }

    /// Its Parse, with the types that it had the first time, and a Describe.
    pub fn put(&self, name: &[u8], out: &mut BytesMut) {
        let types = self.parameters.get().or(self.declared.as_ref()).cloned().unwrap_or_default();
        Parse { name, text: &self.text, types }.put(out);
        frame::put(out, b'D', &[b"S", name, b"\0"]);
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        let types = self.declared.as_deref().map_or(0, size_of_val);
        size_of::<Self>() + self.text.len() + 2 * types + self.effects.size()
    }
}

/// A digest of what PostgreSQL compares when it plans a statement anew: the columns' names and types.
fn row_type(description: &[u8]) -> Vec<u8> {
    let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
    let mut fields = Fields(description.get(2..).unwrap_or_default());
    while let Some((name, facts)) = fields.text().zip(fields.bytes(18)) {
        [name, b"\0", &facts[6..16]].into_iter().for_each(|part| digest.update(part));
    }
    digest.finish().as_ref().to_vec()
}
