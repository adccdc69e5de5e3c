//! What one server gives a new session: its configuration, then ALTER DATABASE, then ALTER ROLE.

use std::collections::{BTreeMap, BTreeSet};

use super::list::SETTINGS;
use crate::pg::{as_typed, quote_ident};
use crate::sync::findings::server::Server;
use crate::sync::model::{Problem, ProblemKind, Result};

const AT_LOGIN: &str = "SELECT name, reset_val FROM pg_settings WHERE name = ANY ($1)";

/// Those that are for this database come last, since they win.
const ALTERED: &str = "
    SELECT name, rolname, substr(entry, length(name) + 2), setdatabase <> 0
    FROM pg_db_role_setting LEFT JOIN pg_roles r ON r.oid = setrole,
        unnest(setconfig) entry, split_part(entry, '=', 1) name
    WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
      AND name = ANY ($1)
    ORDER BY setdatabase";

const FACTS: &str = "SELECT pg_is_in_recovery(),
    has_table_privilege('pg_file_settings', 'SELECT')
        AND has_function_privilege('pg_show_all_file_settings()', 'EXECUTE')";

const IN_FILES: &str = "
    SELECT coalesce((SELECT f.setting FROM pg_file_settings f
        WHERE lower(f.name) = lower(s.name) AND applied ORDER BY seqno DESC LIMIT 1), boot_val)
    FROM pg_settings s WHERE name = $1";

pub struct Defaults {
    pub is_standby: bool,
    /// By setting, what a role without a value of its own gets. It may be hidden from us.
    general: BTreeMap<String, String>,
    /// The settings among those that ALTER DATABASE has made.
    of_database: BTreeSet<String>,
    /// By setting and role: the value, and whether it is for this database alone.
    of_roles: BTreeMap<String, BTreeMap<String, (String, bool)>>,
}

impl Defaults {
    pub async fn read(server: &mut Server) -> Result<Self> {
        let names = Vec::from_iter(SETTINGS.iter().map(|setting| setting.name));
        let facts = server.session.query_one(FACTS, &[]).await?;
        let (is_standby, may_read_files): (bool, bool) = (facts.get(0), facts.get(1));
        let (general, of_database, of_roles) = Default::default();
        let mut defaults = Self { is_standby, general, of_database, of_roles };
        for row in server.session.query(ALTERED, &[&names]).await? {
            if let Some(role) = row.get(1) {
                let roles = defaults.of_roles.entry(row.get(0)).or_default();
                roles.insert(role, (row.get(2), row.get(3)));
            } else {
                defaults.general.insert(row.get(0), row.get(2));
                defaults.of_database.extend(row.get::<_, bool>(3).then(|| row.get(0)));
            }
        }
        // A session keeps what an ALTER gave it, even after that is reset.
        let is_outdated = |name: &&str| {
            matches!(source_of(server, name), "global" | "database" | "user" | "database user")
                && defaults.value(name, Some(&server.role)).is_none()
        };
        if names.iter().any(is_outdated) {
            server.reconnect().await?;
        }
        for row in server.session.query(AT_LOGIN, &[&names]).await? {
            let name: String = row.get(0);
            let configured = match source_of(server, &name) {
                _ if defaults.general.contains_key(&name) => continue,
                "global" | "database" | "user" | "database user" | "client" => {
                    if !may_read_files {
                        continue;
                    }
                    server.session.query_one(IN_FILES, &[&name]).await?.get(0)
                }
                _ => row.get(1),
            };
            defaults.general.insert(name, configured);
        }
        Ok(defaults)
    }

    pub fn value(&self, name: &str, role: Option<&str>) -> Option<&str> {
        let own = role.and_then(|role| self.of_roles.get(name)?.get(role));
        own.map(|(value, _)| value).or(self.general.get(name)).map(String::as_str)
    }

    /// Whether that value comes from the role or the database, and not from the server.
    pub fn is_altered(&self, name: &str, role: Option<&str>) -> bool {
        self.of_database.contains(name) || self.roles_with(name).any(|own| Some(own) == role)
    }

    /// The roles that have a value of their own.
    pub fn roles_with(&self, name: &str) -> impl Iterator<Item = &str> {
        self.of_roles.get(name).into_iter().flat_map(|roles| roles.keys().map(String::as_str))
    }

    /// Says so if a value of our own keeps us from seeing that of other roles.
    pub fn hidden(&self, server: &Server, name: &str) -> Option<Problem> {
        if self.general.contains_key(name) {
            return None;
        }
        let Server { side, role, database, .. } = server;
        let remedy = match self.of_roles.get(name).and_then(|roles| roles.get(role)) {
            Some((_, is_for_database)) => format!(
                "On the {side}, if only Freshgate logs in as {}, run: ALTER ROLE {}{} RESET {name}",
                as_typed(role),
                quote_ident(role),
                match is_for_database {
                    true => format!(" IN DATABASE {}", quote_ident(database)),
                    false => String::new(),
                },
            ),
            None => format!("Take {name} out of the options of --{side}, and out of PGOPTIONS."),
        };
        let cause = format!(
            "{name} cannot be compared: our session on the {side} has its own, which hides the server's"
        );
        Some(Problem::new(ProblemKind::Setting, None, cause, remedy))
    }
}

fn source_of<'a>(server: &'a Server, name: &str) -> &'a str {
    server.setting_sources.get(name).map_or("default", String::as_str)
}
