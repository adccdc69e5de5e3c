//! The schemas in which a session looks for a name.

use std::sync::Arc;

use crate::pg::MAX_NAME_BYTES;

/// A session's schemas in the order of search, with the implicit and the temporary one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SearchPath {
    schemas: Arc<[String]>,
    includes_hidden: bool,
    /// The session may change it before the statement's functions run.
    may_change: bool,
}

/// The search path under which a function's body runs.
#[derive(Debug)]
pub enum BodyPath {
    /// `keeps_plans` from call to call, as a prepared statement does.
    Callers { keeps_plans: bool },
    /// The schemas of its `SET search_path`.
    Own(Vec<String>),
    /// It depends on a role: on what `$user` means, or on the schemas that the role may use.
    Unknown,
}

impl BodyPath {
    /// Reads a value of the setting `search_path`, if it is a list of plain names.
    pub fn of_setting(value: &str) -> Self {
        let schema = |item: &str| {
            let quoted = item.strip_prefix('"').and_then(|item| item.strip_suffix('"'));
            let name = quoted.map_or_else(|| item.to_ascii_lowercase(), str::to_owned);
            let is_plain = (quoted.is_some() || name.is_ascii()) && !name.contains('"');
            (is_plain && name.len() <= MAX_NAME_BYTES && name != "$user").then_some(name)
        };
        let schemas: Option<_> = value.split(',').map(str::trim_ascii).map(schema).collect();
        schemas.map_or(Self::Unknown, Self::Own)
    }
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
        let schemas = value.split(|&byte| byte == b',').map(from_hex).collect::<Option<_>>()?;
        Some(Self { schemas, includes_hidden: false, may_change: false })
    }

    /// A path that covers whatever a value of `search_path` means for `user`, whichever of its schemas
    /// exist and may be used.
    pub fn of_setting(value: &str, user: &str) -> Option<Self> {
        let value = value.replace(r#""$user""#, &format!(r#""{user}""#));
        let BodyPath::Own(own) = BodyPath::of_setting(&value) else { return None };
        let schemas = ["pg_catalog".to_owned()].into_iter().chain(own).collect();
        (!user.contains('"')).then_some(Self { schemas, includes_hidden: true, may_change: false })
    }

    /// The path for a statement that was prepared earlier. PostgreSQL does not plan it again when a
    /// new table comes to hide the one that it reads, so every namesake on the path counts.
    #[must_use]
    pub fn for_prepared(&self) -> Self {
        Self { includes_hidden: true, ..self.clone() }
    }

    /// The path for a statement whose rows may be fetched after other statements have run.
    #[must_use]
    pub fn for_cursor(&self) -> Self {
        Self { may_change: true, ..self.clone() }
    }

    /// The path in a body that is called under this one, if it can be known.
    pub(super) fn inside(&self, body: &BodyPath) -> Option<Self> {
        match body {
            _ if self.may_change => None,
            BodyPath::Unknown => None,
            BodyPath::Callers { keeps_plans: true } => Some(self.for_prepared()),
            BodyPath::Callers { keeps_plans: false } => Some(self.clone()),
            BodyPath::Own(own) => {
                let implicit = self.temporary().into_iter().chain(["pg_catalog".to_owned()]);
                let schemas = implicit.chain(own.iter().cloned()).collect();
                // The server skips those that the role may not use, so none hides a later one.
                Some(Self { schemas, includes_hidden: true, may_change: false })
            }
        }
    }

    /// The session's temporary schema, if it has one.
    pub(super) fn temporary(&self) -> Option<String> {
        self.schemas.iter().find(|schema| schema.starts_with("pg_temp_")).cloned()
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
    String::from_utf8(hex::decode(digits).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_functions_own_path_is_known_only_if_it_has_plain_names() {
        for (setting, expected) in [
            (r#"Sales,"My Schema" , pg_temp"#, Some("sales|My Schema|pg_temp")),
            (r#""""#, Some("")),
            (r#""$user", public"#, None),
            ("$USER", None),
            (r#""a,b""#, None),
            (r#""a""b""#, None),
        ] {
            let schemas = match BodyPath::of_setting(setting) {
                BodyPath::Own(schemas) => Some(schemas.join("|")),
                _ => None,
            };
            assert_eq!(schemas.as_deref(), expected, "{setting}");
        }
    }
}
