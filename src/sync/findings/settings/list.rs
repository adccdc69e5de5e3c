//! The settings that change answers.

use super::search_path;

pub struct Setting {
    pub name: &'static str,
    /// Completes "which changes …".
    pub changes: &'static str,
    /// SQL that gives the same text under two values if queries cannot tell them apart.
    /// `value` is the server's own spelling.
    pub effect: &'static str,
}

pub const SETTINGS: &[Setting] = &[
    Setting {
        name: "TimeZone",
        changes: "how a timestamptz is shown, cast and truncated",
        effect: "(SELECT md5(string_agg(extract(timezone FROM moment)::text, ' '))
            FROM generate_series(timestamptz '1900-01-01Z', '2050-01-01Z', '167 hours') moment
            WHERE value IS NOT NULL)",
    },
    Setting {
        name: "lc_monetary",
        changes: "the value and the look of money",
        effect: "concat(1234567.891::money, (-1)::money, to_char(1, 'L9'))",
    },
    Setting {
        name: "lc_numeric",
        changes: "how to_char writes numbers",
        effect: "to_char(-1234567.89, 'S9G999G999D99')",
    },
    Setting {
        name: "lc_time",
        changes: "how to_char names days and months",
        effect: "(SELECT string_agg(to_char(day, 'TMMonth TMMon TMDay TMDy'), ' ')
            FROM generate_series(timestamp '2000-01-01', '2000-12-31', '15 days') day
            WHERE value IS NOT NULL)",
    },
    Setting {
        name: "extra_float_digits",
        changes: "how floats are rounded",
        effect: "least(value::int, 1)::text",
    },
    plain(search_path::NAME, "what a name without a schema means"),
    plain("DateStyle", "how dates are read and shown"),
    plain("IntervalStyle", "how intervals are read and shown"),
    plain("timezone_abbreviations", "how times with a zone's abbreviation are read"),
    plain("default_text_search_config", "what a text search finds"),
    plain("gin_fuzzy_search_limit", "how many rows a GIN index returns"),
    plain("bytea_output", "how a bytea is shown"),
    plain("xmlbinary", "how a bytea is written in XML"),
    plain("xmloption", "which text is valid XML"),
    plain("standard_conforming_strings", "what a backslash in a string means"),
    plain("array_nulls", "what NULL in an array's text means"),
    plain("transform_null_equals", "what = NULL finds"),
    plain("quote_all_identifiers", "what quote_ident and format return"),
];

const fn plain(name: &'static str, changes: &'static str) -> Setting {
    Setting { name, changes, effect: "value" }
}
