//! The SQL that finds what a client has left on a connection, and that sets it up on another.

use std::collections::BTreeSet;

use super::connection::{Connection, SESSION_ROLE};
use super::imprint::Values;
use crate::pg::Diagnostic;
use crate::proxy::wire::OVERRIDE_ROLE_DEFAULTS;
use crate::sql::{MAX_CUSTOM_SETTINGS, is_plain_name};

/// A client whose settings are larger than this keeps its connection.
pub const MAX_VALUES_BYTES: usize = 64 * 1024;
/// Among the values, this one lists the custom settings that must not be defined, with commas between.
pub const UNDEFINED: &str = "(undefined)";

/// What to look for.
pub struct Search {
    /// The settings, with the custom ones of these names.
    pub settings: Option<BTreeSet<String>>,
    pub objects: bool,
}

#[derive(Default)]
pub struct Findings {
    /// With a `pin`, they may not be fit to be restored. They are read again before it ends.
    pub values: Option<Values>,
    /// What keeps the client on this connection.
    pub pin: Option<String>,
    pub has_temporary_schema: bool,
}

impl Findings {
    /// For a connection that need not be asked: one that was pinned still is.
    pub fn unchanged(is_pinned: bool) -> Self {
        Self { pin: is_pinned.then(String::new), ..Self::default() }
    }
}

impl Connection {
    /// The outer `Err` says that the connection is lost.
    pub async fn inspect(
        &mut self,
        search: &Search,
    ) -> Result<Result<Findings, Diagnostic>, Diagnostic> {
        // The first four rows tell whether the two settings that would be in our way are set.
        let role = format!("SELECT {}", hex("pg_catalog.current_setting('role')"));
        let mut sql = format!(
            "SHOW statement_timeout; SET LOCAL statement_timeout TO DEFAULT; SHOW statement_timeout;
            {OVERRIDE_ROLE_DEFAULTS}; {role}; SET LOCAL role TO DEFAULT; {role};
            SELECT CASE WHEN {SESSION_ROLE} <> {} THEN 'SET SESSION AUTHORIZATION' {} END,
                pg_catalog.pg_my_temp_schema() <> 0;",
            self.state.role,
            if search.objects { objects(self.state.present.count()) } else { String::new() },
        );
        sql.extend(search.settings.as_ref().map(settings));
        let rows = self.run(sql.as_bytes()).await?.rows();
        Ok(rows.map(|rows| {
            let unreadable =
                || Findings { pin: Some("an unexpected answer".into()), ..Findings::default() };
            findings(&rows, search.settings.is_some()).unwrap_or_else(unreadable)
        }))
    }

    /// Makes it a session that has set `values` and done nothing else.
    pub async fn restore(&mut self, values: &Values) -> Result<(), Diagnostic> {
        let reset = "RESET ROLE; RESET ALL; SET LOCAL statement_timeout = 0; DISCARD SEQUENCES;
            CLOSE ALL; UNLISTEN *; SELECT pg_catalog.pg_advisory_unlock_all()";
        // The role comes last, since it may lack the right to set the others.
        let others = values.iter().filter(|(name, _)| *name != "role");
        let calls =
            others.chain(values.get_key_value("role")).map(|(name, value)| set(name, value));
        let calls = Vec::from_iter(calls).join(", ");
        // A function's plans keep its literals as they were read under the last client's settings.
        let bears = |(name, _): &(&String, &String)| {
            !name.contains(['.', '(']) && !["role", "application_name"].contains(&name.as_str())
        };
        let are_alike =
            values.iter().filter(bears).eq(self.state.imprint.values().iter().filter(bears));
        let plans = if are_alike { "" } else { "DISCARD PLANS;" };
        let sql = format!("{OVERRIDE_ROLE_DEFAULTS}; {reset}; {plans} SELECT {calls}");
        self.run(sql.as_bytes()).await?.rows()?;
        self.state.imprint.set_values(values);
        self.state.imprint.is_reserved = false;
        Ok(())
    }

    /// The custom settings that any of the database's own functions is seen to make.
    pub async fn names_in_functions(&mut self) -> Result<BTreeSet<String>, Diagnostic> {
        let pattern = r#"(?:set_config\s*\(\s*'+|(?:begin|then|else|loop|[;'])\s*set\s+(?:local\s+|session\s+)?"?)([a-z_][a-z0-9_]*(?:\.[a-z0-9_]+)+)"#;
        let sql = format!(
            "{OVERRIDE_ROLE_DEFAULTS};
            SELECT DISTINCT found[1] FROM pg_catalog.pg_proc,
                pg_catalog.regexp_matches(pg_catalog.lower(prosrc COLLATE \"C\"), $${pattern}$$, 'g') AS found
            WHERE oid >= 16384 AND prosrc ILIKE '%set%' ORDER BY 1 LIMIT {MAX_CUSTOM_SETTINGS}"
        );
        Ok(self.run(sql.as_bytes()).await?.rows.into_iter().flatten().collect())
    }

    /// Changes one setting and no other.
    pub async fn assign(&mut self, name: &str, value: &str) -> Result<(), Diagnostic> {
        let sql = format!("{OVERRIDE_ROLE_DEFAULTS}; SELECT {}", set(name, value));
        self.run(sql.as_bytes()).await?.rows().map(drop)
    }
}

fn findings(rows: &[Vec<String>], has_settings: bool) -> Option<Findings> {
    let [timeout, default_timeout, role, default_role, session, settings @ ..] = rows else {
        return None;
    };
    let [pin, has_temporary_schema] = &session[..] else { return None };
    let (mut pin, mut values) = (Some(pin.clone()).filter(|pin| !pin.is_empty()), Values::new());
    for setting in settings {
        let [name, value, may_set] = &setting[..] else { return None };
        if may_set != "t" || !is_plain_name(name.as_bytes()) {
            pin.get_or_insert_with(|| "a setting that its role cannot make".into());
        }
        values.insert(name.clone(), value.clone());
    }
    if timeout != default_timeout {
        values.insert("statement_timeout".into(), hex::encode(timeout.first()?));
    }
    if role != default_role {
        values.insert("role".into(), role.first()?.clone());
    }
    let bytes = values.values().map(String::len).sum::<usize>();
    if bytes > 2 * MAX_VALUES_BYTES || values.len() > MAX_CUSTOM_SETTINGS {
        pin.get_or_insert_with(|| "large settings".into());
        values.values_mut().for_each(|value| *value = String::new());
    }
    let values = Some(values).filter(|_| has_settings);
    Some(Findings { values, pin, has_temporary_schema: has_temporary_schema == "t" })
}

/// Further branches of a CASE. `statements` is how many we know to be prepared.
fn objects(statements: usize) -> String {
    format!(
        "WHEN EXISTS (SELECT FROM pg_catalog.pg_depend
                WHERE refclassid = 'pg_catalog.pg_namespace'::pg_catalog.regclass
                    AND refobjid = pg_catalog.pg_my_temp_schema()) THEN 'a temporary object'
        WHEN EXISTS (SELECT FROM pg_catalog.pg_listening_channels()) THEN 'LISTEN'
        WHEN EXISTS (SELECT FROM pg_catalog.pg_cursor() WHERE is_holdable) THEN 'a WITH HOLD cursor'
        WHEN EXISTS (SELECT FROM pg_catalog.pg_lock_status()
                WHERE locktype = 'advisory' AND pid = pg_catalog.pg_backend_pid())
            THEN 'an advisory lock'
        WHEN (SELECT pg_catalog.count(*) FROM pg_catalog.pg_prepared_statement()
                WHERE name <> 'freshgate asks') <> {statements} THEN 'a PREPARE in a function'"
    )
}

/// No catalog lists a custom setting, so those are asked for by name.
fn settings(custom: &BTreeSet<String>) -> String {
    let custom = Vec::from_iter(custom.iter().map(String::as_str)).join(",");
    let (listed, asked) = (hex("setting"), hex("pg_catalog.current_setting(name, true)"));
    format!(
        "WITH listed AS (SELECT pg_catalog.lower(name COLLATE \"C\") AS name, setting, source, context
            FROM pg_catalog.pg_show_all_settings())
        SELECT name, {listed}, context = 'user' OR pg_catalog.has_parameter_privilege(name, 'SET')
        FROM listed WHERE source = 'session' AND name NOT IN ('statement_timeout',
            'transaction_isolation', 'transaction_read_only', 'transaction_deferrable')
        UNION ALL
        SELECT name, {asked}, true FROM pg_catalog.unnest('{{{custom}}}'::pg_catalog.text[]) AS name
        WHERE name NOT IN (SELECT name FROM listed)
            AND pg_catalog.current_setting(name, true) IS NOT NULL"
    )
}

/// A value that is too long to be kept is cut short.
pub fn hex(text: &str) -> String {
    let most = MAX_VALUES_BYTES + 1;
    format!(
        "pg_catalog.encode(pg_catalog.convert_to(pg_catalog.left({text}, {most}), pg_catalog.getdatabaseencoding()), 'hex')"
    )
}

fn set(name: &str, value: &str) -> String {
    let value = match value {
        // Nothing can undefine one, so all that is left is to fail.
        _ if name == UNDEFINED => {
            return format!(
                "(SELECT ('this server defines ' || name)::bool FROM pg_catalog.unnest('{{{value}}}'::text[]) AS name
                WHERE pg_catalog.current_setting(name, true) IS NOT NULL LIMIT 1)"
            );
        }
        // NULL only defines the name. An extension that is loaded later would reject ''.
        "" if name.contains('.') => {
            format!("CASE WHEN pg_catalog.current_setting('{name}', true) <> '' THEN '' END")
        }
        _ => format!(
            "pg_catalog.convert_from(pg_catalog.decode('{value}', 'hex'), pg_catalog.getdatabaseencoding())"
        ),
    };
    format!("pg_catalog.set_config('{name}', {value}, false) IS NULL")
}
