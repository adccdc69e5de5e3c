//! The `[catalog]` section of the configuration.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::pg::TablePattern;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Functions that read no synchronized table, as `schema.name` or `schema.*`. A statement that
    /// calls any other user's function, unless it is IMMUTABLE, waits for all tables.
    pub tableless_functions: Vec<TablePattern>,
    /// Functions that leave nothing in a session, in the same form. A pool does not look into them.
    pub stateless_functions: Vec<TablePattern>,
    /// The memory for what is remembered of statements and of the target's catalog.
    pub cache_megabytes: NonZeroU32,
    /// How long a read may wait for the target's catalog before it waits for all tables instead.
    pub lookup_timeout_milliseconds: NonZeroU32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            tableless_functions: Vec::new(),
            stateless_functions: Vec::new(),
            cache_megabytes: const { NonZeroU32::new(64).unwrap() },
            lookup_timeout_milliseconds: const { NonZeroU32::new(1000).unwrap() },
        }
    }
}
