//! Lists a server's objects again and again, reading only those anew that may have changed.
//!
//! Every waiting read is held while the first pass after DDL runs, and a whole listing takes about
//! 0.1 ms for each object.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::LazyLock;

use foldhash::HashMap;
use tokio_postgres::Row;
use tokio_postgres::types::Json;

use super::catalog::{Catalog, Login};
use super::object::{Address, Object};
use super::versions::{DIGEST, ENTRIES};
use crate::pg::{Session, quote_literal};
use crate::sync::model::{ObjectKey, ObjectKind, Result, SyncError};
use crate::sync::target::TYPE_MARK;

/// The version of each object, and under the OID 0 that of what any object's listing may show: the
/// names of schemas and roles, and whose privileges we have.
static VERSIONS: LazyLock<String> = LazyLock::new(|| {
    format!(
        "SELECT oid, {DIGEST} FROM {ENTRIES} GROUP BY oid
        UNION ALL SELECT 0, sum(hashtextextended(name, oid::int8))::text FROM (
            SELECT oid, nspname::text FROM pg_namespace WHERE NOT starts_with(nspname, 'pg_')
            UNION ALL SELECT oid, concat(rolname, pg_has_role(oid, 'USAGE')) FROM pg_roles) names (oid, name)"
    )
});

#[derive(Default)]
pub struct Lister {
    /// By OID: each version from before the object was last read, and the objects that had that OID.
    versions: HashMap<u32, String>,
    objects: HashMap<u32, Vec<Object>>,
}

impl Lister {
    /// For a session that is in no transaction. All is of one moment.
    pub async fn snapshot(&mut self, session: &Session) -> Result<Catalog> {
        session.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        let catalog = self.read(session).await;
        session.batch_execute("ROLLBACK").await?;
        catalog
    }

    pub async fn read(&mut self, session: &Session) -> Result<Catalog> {
        self.read_once(session).await.map_err(|error| match &error {
            SyncError::Query(cause) if SyncError::is_catalog_race(cause) => SyncError::later(error),
            _ => error,
        })
    }

    async fn read_once(&mut self, session: &Session) -> Result<Catalog> {
        let versions = session.prepare_once(&VERSIONS).await?;
        let accounts = session.prepare_once(include_str!("accounts.sql")).await?;
        let (versions, accounts, login) = tokio::try_join!(
            session.query(&versions, &[]),
            session.query(&accounts, &[]),
            Login::read(session)
        )?;
        self.update(session, versions.iter().map(|row| (row.get(0), row.get(1))).collect()).await?;

        let listed = || self.objects.values().flatten();
        let keys = HashMap::from_iter(listed().map(|it| (it.address, &it.key)));
        let listed = listed().map(|object| Ok(with_needs(object.clone(), &keys)));
        let all = listed.chain(accounts.iter().map(decode));
        let objects = all.map(|it| it.map(|it| (it.key.clone(), it))).collect::<Result<_>>()?;
        let mut catalog = Catalog { login, objects };
        if catalog.login.may_read_passwords {
            for row in session.query("SELECT rolname, rolpassword FROM pg_authid", &[]).await? {
                let key = ObjectKey::global(ObjectKind::Role, row.get(0));
                let password = row.get::<_, Option<&str>>(1).map_or("NULL".into(), quote_literal);
                catalog.objects.entry(key).and_modify(|role| role.facts.password = Some(password));
            }
        }
        Ok(catalog)
    }

    async fn update(&mut self, session: &Session, now: HashMap<u32, String>) -> Result<()> {
        if now.get(&0) != self.versions.get(&0) {
            *self = Self::default();
        }
        let changed = now.iter().filter(|(oid, version)| self.versions.get(oid) != Some(version));
        let mut due = BTreeSet::from_iter(changed.map(|(oid, _)| *oid));
        // Their listings have the names of what they use.
        let is_user = |object: &&Object| object.uses.iter().any(|(_, oid, ..)| due.contains(oid));
        let users =
            Vec::from_iter(self.objects.values().flatten().filter(is_user).map(Object::oid));
        due.extend(users);
        let mut listed = Vec::new();
        if !due.is_empty() {
            let listing = session.prepare_once(include_str!("listing.sql")).await?;
            let rows = session.query(&listing, &[&TYPE_MARK, &Vec::from_iter(&due)]).await?;
            listed = rows.iter().map(decode).collect::<Result<_>>()?;
        }
        self.objects.retain(|oid, _| now.contains_key(oid) && !due.contains(oid));
        listed.into_iter().for_each(|it| self.objects.entry(it.oid()).or_default().push(it));
        self.versions = now;
        Ok(())
    }
}

/// A name can be missing from an object that was dropped as it was read.
fn decode(row: &Row) -> Result<Object> {
    Ok(row.try_get::<_, Json<Object>>(0).map_err(SyncError::later)?.0)
}

fn with_needs(mut object: Object, keys: &HashMap<Address, &ObjectKey>) -> Object {
    for role in object.facts.policy_roles.iter().filter(|role| !role.starts_with("pg_")) {
        object.needs.insert(ObjectKey::global(ObjectKind::Role, role));
        object.stamp += role;
    }
    // The target's copy of a materialized view is only rows, whatever the query was.
    let names_its_needs = object.kind() != ObjectKind::MaterializedView;
    for (catalog, oid, column, in_words) in std::mem::take(&mut object.uses) {
        let Some(&key) = keys.get(&(catalog, oid)) else {
            object.lacks = in_words.or(object.lacks.take());
            continue;
        };
        if *key != object.key || key.kind == ObjectKind::Table {
            object.needs.insert(key.clone());
        }
        if names_its_needs || key.kind == ObjectKind::Type {
            write!(object.stamp, " {key} {column}").expect("a string takes all");
        }
    }
    object
}
