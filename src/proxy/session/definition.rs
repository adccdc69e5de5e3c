//! What it takes to prepare a client's statement again, on another connection. A session keeps it only
//! with a pool or with routing.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use bytes::BytesMut;

use crate::pg::frame::Fields;
use crate::proxy::wire::Parse;
use crate::sql::{Effects, Syntax};

#[derive(Debug)]
pub enum Origin {
    /// With the types that it gave.
    Parse(Vec<u32>),
    /// With where its query begins.
    Prepare(usize),
}

#[derive(Debug)]
pub struct Definition {
    /// As the backend got it: the text of a Parse, or a whole PREPARE.
    pub text: Box<[u8]>,
    origin: Origin,
    syntax: Syntax,
    pub effects: Effects,
    /// Its first Parse came between this and [`Self::described_at`].
    pub read_at: Instant,
    described_at: OnceLock<Instant>,
    /// What the backend made of it the first time, if it was asked.
    parameters: OnceLock<Vec<u32>>,
    columns: OnceLock<Vec<u8>>,
    /// Whether it has constants that were read under settings which have changed since.
    is_dated: AtomicBool,
}

impl Definition {
    pub fn new(text: &[u8], origin: Origin, syntax: Syntax, effects: Effects) -> Self {
        let (described_at, parameters, columns, is_dated) = Default::default();
        let (text, read_at) = (text.into(), Instant::now());
        Self { text, origin, syntax, effects, read_at, described_at, parameters, columns, is_dated }
    }

    pub fn is_sql(&self) -> bool {
        matches!(self.origin, Origin::Prepare(_))
    }

    /// Its text, without any PREPARE before it.
    pub fn query(&self) -> &[u8] {
        let Origin::Prepare(start) = self.origin else { return &self.text };
        &self.text[start..]
    }

    /// Whether all that the backend has made of it is known.
    pub fn is_described(&self) -> bool {
        self.columns.get().is_some()
    }

    pub fn described_at(&self) -> Option<Instant> {
        self.described_at.get().copied()
    }

    pub fn reads_alike_in(&self, syntax: Syntax) -> bool {
        self.syntax == syntax || !Syntax::matters_for(&self.text)
    }

    pub fn is_dated(&self) -> bool {
        self.is_dated.load(Relaxed)
    }

    /// Takes note that the session reads dates or strings in another way from now on.
    pub fn date(&self) {
        let has_constants =
            self.text.contains(&b'\'') || self.text.windows(2).any(|it| it == b"$$");
        self.is_dated.store(has_constants || !self.text.is_ascii(), Relaxed);
    }

    /// Those that it had the first time.
    pub fn types(&self) -> &[u32] {
        match (self.parameters.get(), &self.origin) {
            (Some(types), _) | (None, Origin::Parse(types)) => types,
            (None, Origin::Prepare(_)) => &[],
        }
    }

    /// Takes note of one of the two replies to its Describe.
    pub fn learn(&self, tag: u8, body: &[u8]) {
        if tag == b't' {
            let mut fields = Fields(body.get(2..).unwrap_or_default());
            self.parameters.get_or_init(|| std::iter::from_fn(|| fields.u32()).collect());
        } else {
            self.columns.get_or_init(|| row_type(body));
            self.described_at.get_or_init(Instant::now);
        }
    }

    /// Whether a RowDescription, which is empty for no rows, is what the client expects.
    pub fn returns(&self, description: &[u8]) -> bool {
        self.columns.get().is_none_or(|columns| *columns == row_type(description))
    }

    /// Whether one can stand for the other, under equal settings.
    pub fn is_like(&self, other: &Self) -> bool {
        self.is_described()
            && (&self.text, self.syntax, &self.parameters, &self.columns)
                == (&other.text, other.syntax, &other.parameters, &other.columns)
    }

    /// Its Parse.
    pub fn put(&self, name: &[u8], out: &mut BytesMut) {
        Parse { name, text: &self.text, types: self.types().to_vec() }.put(out);
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        let types = if let Origin::Parse(types) = &self.origin { size_of_val(&**types) } else { 0 };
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
