//! Runs the DDL for one object at a time. What fails leaves the pass's transaction as it was.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use tokio_postgres::error::SqlState;

use super::{purity, roles};
use crate::pg::{Session, TableName, quote_ident, quote_literal};
use crate::sync::inventory::{Catalog, Object};
use crate::sync::model::{ObjectKey, ObjectKind, Result, SyncError};
use crate::sync::target::{CREATION_LOCK, Ddl, TYPE_MARK, Way, check_gone, name_dependents};

/// Once a lock has been refused, the pass waits only this long for each further one. It has locks
/// of its own by then, and reads of all tables may be waiting for it.
const HASTY_MILLISECONDS: NonZeroU32 = NonZeroU32::new(10).expect("it is positive");

const UNUSED_ROWS: &str = r"SELECT 'DROP TABLE ' || oid::regclass FROM pg_class c
    WHERE relname LIKE 'sync\_rows\_%' AND relnamespace = 'freshgate'::regnamespace AND relkind = 'r'
      AND NOT EXISTS (SELECT FROM pg_depend WHERE (refclassid, refobjid, deptype) = (c.tableoid, c.oid, 'n'))
    LIMIT 100";

pub struct Maker<'a> {
    pub source: &'a Session,
    pub ddl: Ddl<'a>,
    /// Whether any statement has succeeded since this was last cleared.
    pub has_acted: bool,
}

/// The statements that create `object` on the server of `session`. `part` is a kind, or another word
/// that `definition.sql` knows.
pub async fn definition(session: &Session, object: &Object, part: &str) -> Result<String> {
    let statement = session.prepare_once(include_str!("definition.sql")).await?;
    let found = session.query_one(&statement, &[&part, &object.oid()]).await?;
    found.get::<_, Option<_>>(0).ok_or_else(|| SyncError::later("it was dropped as it was read"))
}

fn dropping(actual: &Object) -> [String; 2] {
    [format!("DROP {}", actual.key.sql()), check_gone([actual.address])]
}

impl Maker<'_> {
    /// Runs `work`, and undoes it if it fails.
    pub async fn attempt<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let session = self.ddl.session;
        let bounded = format!(
            "SAVEPOINT object; SET LOCAL lock_timeout = {}",
            self.ddl.lock_timeout_milliseconds
        );
        session.batch_execute(&bounded).await?;
        let outcome = work.await;
        let end =
            if outcome.is_ok() { "RELEASE object" } else { "ROLLBACK TO object; RELEASE object" };
        session.batch_execute(&format!("{end}; SET LOCAL lock_timeout = 0")).await?;
        if outcome.as_ref().is_err_and(|error| error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE))
        {
            self.ddl.lock_timeout_milliseconds = HASTY_MILLISECONDS;
        }
        outcome
    }

    /// Runs `statements`. Our objects that depend on `in_the_way_of` are dropped if they have to be.
    pub async fn run(
        &mut self,
        statements: &[String],
        in_the_way_of: Option<&Object>,
    ) -> Result<()> {
        if statements.is_empty() {
            return Ok(());
        }
        let way = in_the_way_of.map(|object| Way::of_object(object.address.0, object.oid()));
        let ddl = Ddl { way: way.as_ref(), ..self.ddl };
        self.attempt(async { ddl.run_all(statements).await.map_err(name_dependents) }).await?;
        self.has_acted = true;
        Ok(())
    }

    /// Runs statements that have the expressions of `wanted` in them. IS DISTINCT FROM and its like are
    /// spelled without their operators' schemas, so those have to be on the path.
    pub async fn run_as_for(
        &mut self,
        wanted: &Object,
        statements: &[String],
        old: Option<&Object>,
    ) -> Result<()> {
        let operators = wanted.bindings.iter().filter(|(is_operator, ..)| *is_operator);
        let schemas =
            Vec::from_iter(BTreeSet::from_iter(operators.map(|(_, schema, _)| &**schema)));
        if schemas.is_empty() || statements.is_empty() {
            return self.run(statements, old).await;
        }
        let widen = format!("SET LOCAL search_path = pg_catalog, {}, pg_temp", schemas.join(", "));
        self.run(&[&[widen], statements, &["RESET search_path".into()]].concat(), old).await
    }

    /// Makes anything but a table or an account: in place of `actual` if that can be done, or else anew.
    pub async fn make(
        &mut self,
        wanted: &Object,
        actual: Option<&Object>,
        adjustment: Option<&String>,
    ) -> Result<()> {
        let (kind, key) = (wanted.kind(), &wanted.key);
        let mut statements = match kind {
            ObjectKind::Database => return Ok(()),
            ObjectKind::Schema if actual.is_some() => return Ok(()),
            ObjectKind::Schema => {
                vec![
                    CREATION_LOCK.into(),
                    format!("CREATE SCHEMA IF NOT EXISTS {}", quote_ident(&key.name.name)),
                ]
            }
            ObjectKind::Extension => return self.make_extension(wanted, actual).await,
            _ => self.creation(wanted).await?,
        };
        statements.extend(adjustment.map(|options| format!("ALTER {} {options}", key.sql())));
        let Some(actual) = actual else { return self.run_as_for(wanted, &statements, None).await };
        if kind == ObjectKind::Configuration {
            return self.run(&statements[1..], None).await;
        }
        if kind == ObjectKind::View || kind.is_routine() {
            match self.run_as_for(wanted, &statements, None).await {
                Err(error) if error.is_lasting() => {}
                outcome => return outcome,
            }
        }
        self.run_as_for(wanted, &[&dropping(actual), &*statements].concat(), Some(actual)).await
    }

    /// Gives a new domain those of its checks that can be had, and that call only IMMUTABLE functions.
    pub async fn add_checks(&mut self, wanted: &Object) -> Result<()> {
        let checks = definition(self.source, wanted, "checks").await?;
        self.run(&[checks], None).await
    }

    pub async fn remove(&mut self, actual: &Object, present: &Catalog) -> Result<()> {
        match actual.kind() {
            ObjectKind::Role | ObjectKind::Membership | ObjectKind::Setting => {
                self.run(&[roles::removal(&actual.key, present)], None).await
            }
            _ => self.run(&dropping(actual), Some(actual)).await,
        }
    }

    /// Drops the tables that had the rows of materialized views which are gone. A fill may still have one.
    pub async fn sweep(&mut self) -> Result<()> {
        let rows =
            self.ddl.session.query(&self.ddl.session.prepare_once(UNUSED_ROWS).await?, &[]).await?;
        match self.run(&Vec::from_iter(rows.iter().map(|row| row.get(0))), None).await {
            Err(error) if error.needs_restart() => Err(error),
            _ => Ok(()),
        }
    }

    /// Makes sure that nothing runs a function as it is. One that cannot be dropped is made to fail.
    pub async fn disarm(&mut self, function: &Object, present: &Catalog) -> Result<()> {
        match self.remove(function, present).await {
            Err(error) if !error.needs_restart() => {
                let heading = definition(self.ddl.session, function, "heading").await?;
                let body = quote_literal(purity::REFUSAL);
                self.run(&[format!("{heading} LANGUAGE plpgsql AS {body}")], None).await
            }
            outcome => outcome,
        }
    }

    /// Gives routines and views new names, by way of spare ones, since they may have traded theirs.
    pub async fn rename(&mut self, moves: &[(&Object, &TableName)]) -> Result<()> {
        let mut statements = Vec::new();
        let spare = |it: &Object| {
            TableName::new(&it.key.name.schema, format!("freshgate_renaming_o{}", it.oid()))
        };
        let steps = |it: &Object, from: &TableName, to: &TableName| {
            let named = |name: &TableName| ObjectKey { name: name.clone(), ..it.key.clone() }.sql();
            let moved = TableName::new(&to.schema, &from.name);
            let set_schema =
                format!("ALTER {} SET SCHEMA {}", named(from), quote_ident(&to.schema));
            let rename = format!("ALTER {} RENAME TO {}", named(&moved), quote_ident(&to.name));
            (from.schema != to.schema).then_some(set_schema).into_iter().chain([rename])
        };
        statements.extend(moves.iter().flat_map(|(it, _)| steps(it, &it.key.name, &spare(it))));
        statements.extend(moves.iter().flat_map(|(it, to)| steps(it, &spare(it), to)));
        self.run(&statements, None).await
    }

    async fn creation(&self, wanted: &Object) -> Result<Vec<String>> {
        let ObjectKey { kind, name, .. } = &wanted.key;
        let read = async |part: &str| {
            // Whatever keeps a definition from being read, the next pass may not meet it.
            let found = definition(self.source, wanted, part).await;
            found.map_err(
                |error| if error.needs_restart() { error } else { SyncError::later(error) },
            )
        };
        let first = read(&kind.to_string()).await?;
        // Only the code that was listed has been judged.
        if let Some(listed) = wanted.facts.code.as_ref().and_then(|code| code.xmin.as_ref())
            && read("xmin").await? != *listed
        {
            return Err(SyncError::later("it was changed as it was read"));
        }
        Ok(match kind {
            ObjectKind::Configuration => vec![first, read("mappings").await?],
            ObjectKind::Collation => vec![CREATION_LOCK.into(), first],
            // With the mark, a table that comes to use it takes it over.
            ObjectKind::Type => {
                let mark =
                    format!("COMMENT ON {} IS {}", wanted.key.sql(), quote_literal(TYPE_MARK));
                vec![CREATION_LOCK.into(), first, mark]
            }
            ObjectKind::MaterializedView => {
                let rows = format!("freshgate.sync_rows_{:x}", rand::random::<u64>());
                let view =
                    format!("CREATE MATERIALIZED VIEW {} AS TABLE {rows} WITH NO DATA", name.sql());
                vec![format!("CREATE TABLE {rows} ({first})"), view]
            }
            _ => vec![first],
        })
    }

    /// In the source's version if the target has that, and else in its own.
    async fn make_extension(&mut self, wanted: &Object, actual: Option<&Object>) -> Result<()> {
        let (extension, version) = (wanted.key.sql(), quote_literal(&wanted.stamp));
        let schema = quote_ident(wanted.facts.members.first().map_or("public", |it| it));
        let (exact, otherwise) = match actual {
            None => {
                let create = format!(
                    "{CREATION_LOCK}; CREATE EXTENSION IF NOT EXISTS {} SCHEMA {schema}",
                    quote_ident(&wanted.key.name.name)
                );
                (format!("{create} VERSION {version}"), vec![create])
            }
            Some(_) => (format!("ALTER {extension} UPDATE TO {version}"), Vec::new()),
        };
        if actual.is_some_and(|actual| actual.facts.members != wanted.facts.members) {
            self.run(&[format!("ALTER {extension} SET SCHEMA {schema}")], None).await?;
        }
        match self.run(&[exact], None).await {
            Err(error) if error.is_lasting() => self.run(&otherwise, None).await,
            outcome => outcome,
        }
    }
}
