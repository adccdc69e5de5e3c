//! Asks the source and the proxy the same questions as the same roles.

use std::ops::{Deref, DerefMut};

use tokio_postgres::{Client, SimpleQueryMessage};

use super::SHOP;
use crate::engine::rig::Rig;
use crate::support::{FreshgateBuilder, Pair, Sql, connect, eventually};

const ROLES: [&str; 4] = ["app", "ann", "bob", "clerk"];

const RELATIONS: &str = "SELECT format('%I.%I', nspname, relname) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm') AND nspname !~ '^pg_|freshgate|^information_schema'";

const QUESTIONS: [&str; 8] = [
    "SELECT id, name FROM customers",
    "SELECT report.revenue()",
    "SELECT * FROM report.mine()",
    "SELECT * FROM report.span()",
    "SELECT tag('X'), 5 ~= 6",
    "SELECT (-1)::report.amount",
    "SELECT obj_description('public.totals'::regclass), col_description('public.orders'::regclass, 4)",
    "SELECT has_table_privilege('public.orders', 'SELECT'), pg_has_role('tenants', 'MEMBER')",
];

/// What a managed service gives its customer: no superuser, and so no event triggers.
const CLOUD_ADMIN: &str =
    "CREATE ROLE admin LOGIN CREATEROLE CREATEDB REPLICATION; ALTER DATABASE app OWNER TO admin;";

pub struct Oracle {
    rig: Rig,
    /// Each role, with its connections to the source and to the proxy.
    roles: Vec<(&'static str, Client, Client)>,
}

pub fn full(freshgate: FreshgateBuilder) -> FreshgateBuilder {
    freshgate.flag("--schema", "full")
}

/// A rig with `--schema full`, once no object is Loading.
pub async fn start(setup: &str) -> Rig {
    let rig = Rig::start_with(setup, full).await;
    until_settled(&rig).await;
    rig
}

pub async fn until_settled(rig: &Rig) {
    eventually("no object is Loading", async || {
        let objects = rig.console.records("SHOW OBJECTS").await;
        !objects.is_empty() && objects.iter().all(|row| row.get("state") != Some("Loading"))
    })
    .await;
}

/// The objects that are in Error, as `kind|name|Error|cause`.
pub async fn errors(rig: &Rig) -> Vec<String> {
    let mut objects = rig.console.lines("SHOW OBJECTS").await;
    objects.retain(|object| object.contains("|Error|"));
    objects
}

pub async fn until_no_errors(rig: &Rig) {
    eventually("no object is in Error", async || errors(rig).await.is_empty()).await;
}

/// The cause of an object's Error, once it is in that state.
pub async fn error_of(rig: &Rig, name: &str) -> String {
    let mut cause = None;
    eventually(&format!("{name} is in Error"), async || {
        let objects = rig.console.rows("SHOW OBJECTS").await;
        cause = objects
            .into_iter()
            .find(|row| row[1] == name && row[2] == "Error")
            .map(|row| row[3].clone());
        cause.is_some()
    })
    .await;
    cause.unwrap()
}

/// A client of the proxy, with the register set.
pub async fn reader(rig: &Rig, role: &str) -> Client {
    let client = connect(&rig.freshgate.url_for(role, "app")).await;
    client.run("SET CURRENT QUERY WAITFORDATA = 40").await;
    client
}

/// The sorted rows with their columns' names, or the SQLSTATE.
pub async fn answer(client: &Client, query: &str) -> Result<Vec<String>, String> {
    let messages = client.simple_query(query).await;
    let messages = messages.map_err(|error| {
        error.code().unwrap_or_else(|| panic!("{query}: {error:?}")).code().to_owned()
    })?;
    let row = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => {
            let columns = row.columns().iter().enumerate();
            Some(
                columns
                    .map(|(at, column)| format!("{}={:?} ", column.name(), row.get(at)))
                    .collect(),
            )
        }
        _ => None,
    };
    let mut rows = Vec::from_iter(messages.iter().filter_map(row));
    rows.sort();
    Ok(rows)
}

impl Oracle {
    pub async fn start() -> Self {
        Self::of(
            Rig::start_with(SHOP, |freshgate| full(freshgate).config("tableless_delay = false"))
                .await,
        )
        .await
    }

    /// Freshgate has only a managed service's rights, on both servers.
    pub async fn start_in_the_cloud() -> Self {
        let pair = Pair::start().await;
        pair.target.psql(CLOUD_ADMIN).await.success();
        let (source, target) =
            (pair.source.url_for("admin", "app"), pair.target.url_for("admin", "app"));
        let setup = format!("{CLOUD_ADMIN} {SHOP}; GRANT app TO admin");
        let adjust = |it: FreshgateBuilder| {
            full(it)
                .source(&source)
                .target(&target)
                .tables("public.*")
                .config("tableless_delay = false")
        };
        Self::of(Rig::on(pair, &setup, adjust).await).await
    }

    pub async fn of(rig: Rig) -> Self {
        let mut oracle = Self { rig, roles: Vec::new() };
        oracle.log_in().await;
        oracle
    }

    pub async fn log_in(&mut self) {
        self.roles.clear();
        // By then, the roles exist.
        self.rig.reader.run("SELECT has_table_privilege('pg_class', 'SELECT')").await;
        for role in ROLES {
            let source = connect(&self.rig.pair.source.url_for(role, "app")).await;
            self.roles.push((role, source, reader(&self.rig, role).await));
        }
    }

    /// Runs DDL as the owner of the shop.
    pub async fn migrate(&self, ddl: &str) {
        self.roles[0].1.run(ddl).await;
    }

    /// Every relation that the source has, or `once_had`, gives every role the source's answer.
    pub async fn assert_all_same(&self, once_had: &[String], after: &str) {
        let relations = self.rig.source.lines(RELATIONS).await;
        let reads = relations.iter().chain(once_had).map(|name| format!("TABLE {name}"));
        for query in reads.chain(QUESTIONS.map(String::from)) {
            self.assert_same_for_all(&query, after).await;
        }
    }

    pub async fn assert_same_for_all(&self, query: &str, after: &str) {
        // The proxy first, so that it gets no time to catch up.
        for (role, source, proxy) in self.roles.iter().rev() {
            let (found, expected) = (answer(proxy, query).await, answer(source, query).await);
            if found != expected {
                let (error, objects) =
                    (proxy.simple_query(query).await.err(), errors(&self.rig).await);
                panic!(
                    "{query}, as {role}, after:\n{after}\nproxy:  {found:?}\nsource: {expected:?}\n{error:?}\n{objects:#?}"
                );
            }
        }
    }
}

impl Deref for Oracle {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl DerefMut for Oracle {
    fn deref_mut(&mut self) -> &mut Rig {
        &mut self.rig
    }
}
