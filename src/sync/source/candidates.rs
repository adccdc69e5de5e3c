//! The source's tables, and whether each can be synchronized.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use foldhash::HashMap;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Json;

use super::identity;
use super::minor::KEEPS_STALE_CATALOG;
use super::publication::{self, Membership};
use super::statements::SourceStatement;
use crate::control::SetRecord;
use crate::pg::{Diagnostic, Session, TableName, TablePattern, quote_ident, quote_list};
use crate::sync::model::{
    Definition, Filter, History, Identity, Key, Kind, Result, Shape, SyncError,
};
use crate::sync::shapes::{self, catalog_rows};

/// Ours, and those of other instances, are no user's tables.
const TABLES: &str = r"
    SELECT c.oid, nspname::text, relname::text,
        EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND c.oid >= 16384 AND relpersistence <> 't'
      AND nspname <> 'information_schema'
      AND nspname !~ '^freshgate_[0-9a-f]{12}$' AND NOT (nspname = 'freshgate' AND relname LIKE 'sync\_%')
    ORDER BY 2, 3";

pub struct Candidate {
    pub shape: Shape,
    /// `None` if the table was never analyzed.
    pub estimated_rows: Option<u64>,
    pub member: Option<Membership>,
    /// Why REPLICA IDENTITY FULL would make its UPDATEs fail.
    against_full: Option<String>,
    may_read: bool,
    is_owned: bool,
    hides_rows: bool,
    keeps_stale_catalog: bool,
    role: String,
    owner: String,
}

/// What is asked of a table.
#[derive(Clone, Copy, Default)]
pub struct Needs<'a> {
    pub declared_key: Option<&'a [String]>,
    /// Whether updates and deletes must carry whole old rows, for a history, a row filter or conflicts.
    pub whole_rows: bool,
    /// Whether its key must be unique after every single change, for a condensed history.
    pub strict_key: bool,
    /// Whether it is only ever read, so that it needs no key and no WAL.
    pub full_refresh: bool,
}

impl<'a> Needs<'a> {
    /// Those of a synchronized table, whose declared key may have been renamed.
    pub fn of(table: &Definition, declared_key: Option<&'a [String]>, set: &SetRecord) -> Self {
        Self::new(declared_key, table.history.as_ref(), table.full_refresh, &table.filter, set)
    }

    pub fn new(
        declared_key: Option<&'a [String]>,
        history: Option<&History>,
        full_refresh: bool,
        filter: &Filter,
        set: &SetRecord,
    ) -> Self {
        let strict_key = history.is_some_and(|history| history.condensed);
        Self {
            declared_key,
            whole_rows: history.is_some_and(History::needs_whole_rows)
                || filter.condition.is_some()
                || set.local_only,
            strict_key,
            full_refresh,
        }
    }
}

/// How a fit table is synchronized.
pub struct Plan {
    pub key: Key,
    /// What has to be run on the source first.
    pub statements: Vec<SourceStatement>,
}

/// The OID and name of every table of users, by name. An extension's own tables are left to it.
pub async fn list(session: &Session) -> Result<Vec<(u32, TableName)>> {
    list_for(session, &[]).await
}

/// As [`list`], with those tables of extensions that `patterns` name outright.
pub async fn list_for(
    session: &Session,
    patterns: &[TablePattern],
) -> Result<Vec<(u32, TableName)>> {
    let named: BTreeSet<TableName> = patterns.iter().filter_map(TablePattern::exact).collect();
    let table = |row: &Row| {
        let name = TableName::new(row.get::<_, String>(1), row.get::<_, String>(2));
        (!row.get::<_, bool>(3) || named.contains(&name)).then(|| (row.get(0), name))
    };
    Ok(session.query(TABLES, &[]).await?.iter().filter_map(table).collect())
}

/// Without `whole`, the shapes lack their expressions, and no table is locked.
pub async fn read(
    session: &Session,
    publication: &str,
    oids: &[u32],
    whole: bool,
) -> Result<HashMap<u32, Candidate>> {
    static QUERIES: LazyLock<[String; 2]> = LazyLock::new(|| {
        [false, true].map(|whole| format!(
        "SELECT s.oid, shape, reltuples::int8,
            has_table_privilege(s.oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE'),
            pg_has_role(relowner, 'USAGE'), row_security_active(s.oid), current_user::text, relowner::regrole::text,
            {KEEPS_STALE_CATALOG}
        FROM ({}) s JOIN pg_class USING (oid)",
        shapes::query(whole)
    ))
    });
    let statement = session.prepare_once(&QUERIES[usize::from(whole)]).await?;
    let members = publication::members(session, publication, Some(oids)).await?;
    let objections = identity::objections(session, oids).await?;
    let candidate = |row: &Row| {
        Ok(Candidate {
            shape: row.try_get::<_, Json<Shape>>(1)?.0,
            estimated_rows: u64::try_from(row.get::<_, i64>(2)).ok(),
            member: members.get(&row.get(0)).copied(),
            against_full: objections.get(&row.get(0)).cloned(),
            may_read: row.try_get(3)?,
            is_owned: row.try_get(4)?,
            hides_rows: row.try_get(5)?,
            role: quote_ident(row.get(6)),
            owner: row.get(7),
            keeps_stale_catalog: row.get(8),
        })
    };
    catalog_rows::read(session, &statement, oids, candidate).await
}

/// As [`read`], with the tables' partitions and inheritance children.
pub async fn read_with_descendants(
    source: &Session,
    publication: &str,
    mut oids: Vec<u32>,
    whole: bool,
) -> Result<HashMap<u32, Candidate>> {
    let mut found = HashMap::default();
    while !oids.is_empty() {
        let more = read(source, publication, &oids, whole).await?;
        let children = more.values().flat_map(|parent| &parent.shape.children);
        oids = children.map(|child| child.oid).collect();
        found.extend(more);
        oids.retain(|oid| !found.contains_key(oid));
    }
    Ok(found)
}

impl Candidate {
    /// The statements that have the source send the table's old rows whole.
    pub fn widen(&self, publication: &str) -> Result<Vec<SourceStatement>, Diagnostic> {
        match Identity::full(&self.shape)?.filter(|_| self.shape.kind == Kind::Table) {
            Some(full) => {
                self.allow(&full)?;
                let mut statements =
                    Vec::from(identity::statements(publication, &self.shape, &full));
                statements.push(identity::confirm(publication, self.shape.oid, true));
                Ok(statements)
            }
            None => Ok(Vec::new()),
        }
    }

    fn allow(&self, identity: &Identity) -> Result<(), Diagnostic> {
        match (identity, &self.against_full) {
            (Identity::Full, Some(objection)) => Err(identity::refusal(objection)),
            _ => Ok(()),
        }
    }

    /// The error's message completes "The table cannot be synchronized: …".
    pub fn plan(&self, publication: &str, needs: Needs<'_>) -> Result<Plan, Diagnostic> {
        let Self { shape, role, .. } = self;
        let denied = |why: &str, statements: String| {
            Diagnostic::new(SqlState::INSUFFICIENT_PRIVILEGE, why)
                .with_hint(format!("On the source, have a DBA run: {statements}"))
        };
        let table = shape.name.sql();
        match shape.kind {
            Kind::Other => {
                return Err(Diagnostic::unready(
                    "it is not an ordinary table",
                    "Detach it, or add the other partitions by themselves.",
                ));
            }
            Kind::Partitioned => return Ok(Plan { key: Key::default(), statements: Vec::new() }),
            Kind::Table => {}
        }
        if !shape.logged && !needs.full_refresh {
            return Err(Diagnostic::unready(
                "it is unlogged, so its changes are not in the WAL",
                format!("On the source, run: ALTER TABLE {table} SET LOGGED"),
            ));
        }
        let (key, mut identity) = match Key::choose(shape, needs.declared_key) {
            Err(_) if needs.full_refresh && needs.declared_key.is_none() => (Key::default(), None),
            chosen => chosen?,
        };
        if needs.strict_key && !key.strict {
            let why =
                "a condensed history needs a primary key or unique index that is not deferrable";
            return Err(Diagnostic::unready(why, "Add one on the source, or leave condensed out."));
        }
        if needs.whole_rows && !needs.full_refresh {
            identity = Identity::full(shape)?;
        }
        if let Some(identity) = identity.as_ref().filter(|_| !needs.full_refresh) {
            self.allow(identity)?;
        }
        if !self.may_read {
            let schema = quote_ident(&shape.name.schema);
            return Err(denied(
                "our role may not read it",
                format!(
                    "GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT SELECT ON {table} TO {role}"
                ),
            ));
        }
        if self.hides_rows {
            return Err(denied(
                "row security would let us load only part of it",
                format!("ALTER ROLE {role} BYPASSRLS"),
            ));
        }
        let mut statements =
            publication::statements(publication, shape, identity.as_ref(), self.member);
        statements.retain(|_| !needs.full_refresh);
        if self.keeps_stale_catalog && !statements.is_empty() {
            // No transaction that has written the table may be open when these commit.
            statements
                .push(SourceStatement::Blocking(format!("LOCK TABLE ONLY {table} IN SHARE MODE")));
        }
        if !self.is_owned && !statements.is_empty() {
            let mut statements = Vec::from_iter(statements.iter().filter_map(|it| it.for_dba()));
            if self.keeps_stale_catalog {
                statements = [&["BEGIN"], &statements[..], &["COMMIT"]].concat();
            }
            let why = "only its owner may publish it and set its replica identity";
            return Err(denied(
                why,
                format!(
                    "{}; or else, for all its tables: GRANT {} TO {role}",
                    statements.join("; "),
                    self.owner
                ),
            ));
        }
        Ok(Plan { key, statements })
    }
}

/// Puts the table's name before an error of [`Candidate::plan`].
pub fn unfit(table: &TableName, why: Diagnostic) -> Diagnostic {
    Diagnostic { message: format!("table {table} cannot be synchronized: {}", why.message), ..why }
}

/// Checks a declared key that no index vouches for. This reads the whole table.
pub async fn check_unique(session: &Session, definition: &Definition) -> Result<()> {
    let Definition { shape, key, .. } = definition;
    let columns = quote_list(&key.columns);
    let twins = format!(
        "SELECT FROM ONLY {} GROUP BY {columns} HAVING count(*) > 1 LIMIT 1",
        shape.name.sql()
    );
    if session.query_opt(&twins, &[]).await?.is_none() {
        return Ok(());
    }
    let message = format!("the key ({columns}) is not unique in {}", shape.name);
    let hint = "Name columns whose values together are unique.";
    Err(SyncError::refused(SqlState::UNIQUE_VIOLATION, message, hint))
}

/// A table and its descendants, each after its parent.
pub fn tree_of(root: u32, found: &HashMap<u32, Candidate>) -> Vec<&Candidate> {
    let (mut tree, mut seen, mut at) =
        (Vec::from_iter(found.get(&root)), BTreeSet::from([root]), 0);
    while let Some(parent) = tree.get(at).copied() {
        let children = parent.shape.children.iter().filter(|child| seen.insert(child.oid));
        tree.extend(children.filter_map(|child| found.get(&child.oid)));
        at += 1;
    }
    tree
}
