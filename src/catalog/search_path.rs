//! The schemas in which a session looks for a name.

use std::sync::Arc;

/// A session's schemas in the order of search, with the implicit and the temporary one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SearchPath {
    schemas: Arc<[String]>,
    includes_hidden: bool,
}

impl SearchPath {
    /// Asks a session for its path. Only the server knows what `$user` means and which schemas the
    /// role may use. The answer is in hexadecimal, which no client encoding alters, and the query
    /// reads the same under every setting.
    pub const QUERY: &str = "SELECT pg_catalog.array_to_string(ARRAY(\
        SELECT pg_catalog.encode(pg_catalog.convert_to(s::pg_catalog.text, 'UTF8'), 'hex') \
        FROM pg_catalog.unnest(pg_catalog.current_schemas(true)) s), ',')";

    /// Reads the one value that [`Self::QUERY`] returns.
    pub fn from_reply(value: &[u8]) -> Option<Self> {
        let schemas = value.split(|&byte| byte == b',').map(from_hex);
        Some(Self { schemas: schemas.collect::<Option<_>>()?, includes_hidden: false })
    }

    /// The path for a statement that was prepared earlier. PostgreSQL does not plan it again when a
    /// new table comes to hide the one that it reads, so every namesake on the path counts.
    #[must_use]
    pub fn for_prepared(&self) -> Self {
        Self { schemas: Arc::clone(&self.schemas), includes_hidden: true }
    }

    pub(super) fn includes_hidden(&self) -> bool {
        self.includes_hidden
    }

    /// The bytes that it takes on the heap.
    pub(super) fn size(&self) -> usize {
        self.schemas.iter().map(|schema| size_of::<String>() + schema.len()).sum()
    }

    pub(super) fn schemas(&self) -> &[String] {
        &self.schemas
    }
}

fn from_hex(digits: &[u8]) -> Option<String> {
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    String::from_utf8(digits.chunks(2).map(byte).collect::<Option<_>>()?).ok()
}
