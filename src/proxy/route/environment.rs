//! What a read depends on besides the data: its session's settings and role, and its temporary objects.
//!
//! Home's backend is asked, so it does not matter how any of it came about.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::time::Duration;

use crate::catalog::SearchPath;
use crate::proxy::pool::{Imprint, MAX_VALUES_BYTES, SESSION_ROLE, UNDEFINED, Values, hex};
use crate::sql::Isolation;

/// A session with more of them has its reads stay.
const MAX_TEMPORARY_OBJECTS: usize = 100;
/// A read waits no longer for a lock on a replica. Its holder may be waiting for the read's own transaction
/// on the source, and neither server could see that deadlock.
const LOCK_MILLISECONDS: u64 = 250;

/// The settings that change what a statement means or answers. They are carried wherever they come from;
/// the others only if they are not the server's own.
#[rustfmt::skip]
const MEANING: [&str; 22] = [
    "array_nulls", "backslash_quote", "bytea_output", "client_encoding", "datestyle",
    "default_text_search_config", "escape_string_warning", "extra_float_digits",
    "gin_fuzzy_search_limit", "intervalstyle", "lc_monetary", "lc_numeric", "lc_time",
    "quote_all_identifiers", "row_security", "search_path", "standard_conforming_strings", "timezone",
    "timezone_abbreviations", "transform_null_equals", "xmlbinary", "xmloption",
];
/// Likewise carried. An extension's are listed nowhere until its library is loaded.
#[rustfmt::skip]
const BEHAVIOUR: [&str; 14] = [
    "application_name", "client_min_messages", "role", "plpgsql.check_asserts",
    "pg_trgm.similarity_threshold", "pg_trgm.strict_word_similarity_threshold",
    "pg_trgm.word_similarity_threshold", "hnsw.ef_search", "hnsw.iterative_scan",
    "hnsw.max_scan_tuples", "hnsw.scan_mem_multiplier", "ivfflat.iterative_scan",
    "ivfflat.max_probes", "ivfflat.probes",
];
const IDLE_TIMEOUTS: [&str; 2] = ["idle_in_transaction_session_timeout", "idle_session_timeout"];
/// Those that are about the connection, the transaction or writing.
#[rustfmt::skip]
const NOT_CARRIED: [&str; 11] = [
    "default_table", "default_transaction_", "idle_", "local_preload_libraries", "tcp_", "temp_buffers",
    "temp_tablespaces", "transaction_deferrable", "transaction_isolation", "transaction_read_only",
    "client_connection_check_interval",
];

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

pub struct Environment {
    /// What a replica's connection must have.
    pub imprint: Imprint,
    /// Stands for the settings under which a statement is parsed.
    pub meaning: u64,
    pub path: Option<SearchPath>,
    /// `current_user`.
    pub user: String,
    /// The OID of the role that has logged in.
    pub login: u32,
    /// The custom settings that have been asked for.
    pub custom: BTreeSet<String>,
    pub temporary: Vec<String>,
    /// The levels of the transaction that it was asked in, and of the next.
    pub isolation: Isolation,
    pub default_isolation: Isolation,
    pub has_written: bool,
    pub statement_timeout: Option<Duration>,
    pub lock_timeout: Option<Duration>,
    pub has_idle_timeout: bool,
    /// When home had last read its configuration, at the latest.
    pub configured_at: i64,
}

impl Environment {
    /// Its one value has `name=value` for each fact, in hex and with commas between.
    pub fn question(custom: &BTreeSet<String>) -> String {
        let listed = [&MEANING[..], &IDLE_TIMEOUTS, &["lock_timeout", "statement_timeout"]]
            .concat()
            .join(",");
        let named = Vec::from_iter(BEHAVIOUR.into_iter().chain(custom.iter().map(String::as_str)))
            .join(",");
        format!(
            "SELECT pg_catalog.string_agg(name || '=' || {}, ',') FROM (
                SELECT name, setting FROM (
                    SELECT pg_catalog.lower(name COLLATE \"C\") AS name, setting, source, context
                    FROM pg_catalog.pg_show_all_settings()) AS listed
                WHERE context = 'user' AND (name = ANY ('{{{listed}}}')
                    OR source IN ('global', 'database', 'user', 'database user', 'client', 'session'))
                UNION ALL
                SELECT name, pg_catalog.current_setting(name, true)
                FROM pg_catalog.unnest('{{{named}}}'::pg_catalog.text[]) AS name
                UNION ALL
                VALUES ('@user', current_user::pg_catalog.text COLLATE \"default\"),
                    ('@session', session_user::pg_catalog.text COLLATE \"default\"),
                    ('@login', {SESSION_ROLE}::pg_catalog.text),
                    ('@level', pg_catalog.current_setting('transaction_isolation')),
                    ('@default', pg_catalog.current_setting('default_transaction_isolation')),
                    ('@written', pg_catalog.pg_current_xact_id_if_assigned()::pg_catalog.text)
                UNION ALL
                (SELECT '@temporary', coalesce(
                        (SELECT relname FROM pg_catalog.pg_class AS it WHERE it.oid = objid AND it.tableoid = classid),
                        (SELECT typname FROM pg_catalog.pg_type AS it WHERE it.oid = objid AND it.tableoid = classid),
                        '')::pg_catalog.text COLLATE \"default\"
                    FROM pg_catalog.pg_depend
                    WHERE refclassid = 'pg_catalog.pg_namespace'::pg_catalog.regclass
                        AND refobjid = pg_catalog.pg_my_temp_schema() AND pg_catalog.pg_my_temp_schema() <> 0
                    LIMIT {MAX_TEMPORARY_OBJECTS})
            ) AS facts (name, value)",
            hex("value")
        )
    }

    /// `None` if no replica can stand in for such a session. It has logged in as `role`.
    pub fn read(
        answer: &[u8],
        role: &str,
        custom: BTreeSet<String>,
        configured_at: i64,
    ) -> Option<Self> {
        let pairs = str::from_utf8(answer).ok()?.split(',').map(|fact| fact.split_once('='));
        let pairs =
            pairs.collect::<Option<Vec<_>>>().filter(|_| answer.len() < 2 * MAX_VALUES_BYTES)?;
        let decode = |value: &str| String::from_utf8(hex::decode(value).ok()?).ok();
        let temporary = pairs.iter().filter(|(name, _)| *name == "@temporary");
        let temporary = temporary.map(|(_, name)| decode(name).filter(|name| name.is_ascii()));
        let temporary =
            temporary.collect::<Option<Vec<_>>>().filter(|it| it.len() < MAX_TEMPORARY_OBJECTS)?;
        let facts = BTreeMap::from_iter(pairs);
        let text = |name: &str| decode(facts.get(name)?);
        let level = |name| Isolation::named(text(name)?.as_bytes());
        let milliseconds = |name| text(name)?.parse().ok().filter(|value| *value > 0);
        // After SET SESSION AUTHORIZATION, it is another.
        text("@session").filter(|session| session == role)?;

        let is_carried = |name: &str| {
            !name.starts_with('@') && !NOT_CARRIED.iter().any(|it| name.starts_with(it))
        };
        let carried = facts.iter().filter(|(name, _)| is_carried(name) || custom.contains(**name));
        let mut values =
            Values::from_iter(carried.map(|(name, value)| ((*name).into(), (*value).into())));
        values.insert("default_transaction_read_only".into(), hex::encode("on"));
        values.insert("default_transaction_isolation".into(), hex::encode("read committed"));
        let patience = milliseconds("lock_timeout").unwrap_or(u64::MAX).min(LOCK_MILLISECONDS);
        values.insert("lock_timeout".into(), hex::encode(patience.to_string()));
        let undefined = Vec::from_iter(
            custom.iter().map(String::as_str).filter(|name| !facts.contains_key(name)),
        );
        values.extend((!undefined.is_empty()).then(|| (UNDEFINED.into(), undefined.join(","))));
        let (mut imprint, user) = (Imprint::default(), text("@user")?);
        imprint.set_values(&values);
        Some(Self {
            imprint,
            meaning: HASHER.hash_one(MEANING.map(|name| facts.get(name))),
            path: text("search_path").and_then(|path| SearchPath::of_setting(&path, &user)),
            user,
            login: text("@login")?.parse().ok()?,
            temporary,
            isolation: level("@level")?,
            default_isolation: level("@default")?,
            has_written: facts.contains_key("@written"),
            statement_timeout: milliseconds("statement_timeout").map(Duration::from_millis),
            lock_timeout: milliseconds("lock_timeout").map(Duration::from_millis),
            has_idle_timeout: IDLE_TIMEOUTS.into_iter().any(|name| milliseconds(name).is_some()),
            custom,
            configured_at,
        })
    }

    /// Whether a read that asks for the setting `name` gets the same value on a replica.
    pub fn can_carry(name: &str) -> bool {
        name.contains('.') || MEANING.contains(&name) || BEHAVIOUR.contains(&name)
    }
}
