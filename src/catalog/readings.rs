//! What the texts of functions' bodies name. This does not depend on the catalog, so a body is read
//! once, and not again each time that the catalog is.

use std::collections::HashMap;
use std::sync::Arc;

use super::cache::Bounded;
use crate::sql::{Language, Reads, Unreadable};

/// A body's text, and how to read it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub text: Arc<str>,
    /// `None` asks for a guess, which any text allows.
    pub language: Option<Language>,
}

pub type Reading = Result<Arc<Reads>, Unreadable>;

pub struct Readings(Bounded<Source, Reading>);

impl Readings {
    pub fn new(capacity_bytes: usize) -> Self {
        Self(Bounded::new(capacity_bytes))
    }

    pub fn get(&self, source: &Source) -> Option<Reading> {
        self.0.get(source)
    }

    /// Needs a stack of [`Reads::STACK_BYTES`].
    pub fn read(&self, sources: Vec<Source>) -> HashMap<Source, Reading> {
        let with_reading = |source: Source| {
            let reading = self.get(&source).unwrap_or_else(|| self.read_anew(&source));
            (source, reading)
        };
        sources.into_iter().map(with_reading).collect()
    }

    fn read_anew(&self, source: &Source) -> Reading {
        let reads = match source.language {
            Some(language) => Reads::of_body(&source.text, language),
            None => Reads::of_code(&source.text),
        };
        let bytes = source.text.len() + reads.as_ref().map_or(0, Reads::size);
        let reading = reads.map(Arc::new);
        self.0.insert(source.clone(), reading.clone(), bytes);
        reading
    }
}
