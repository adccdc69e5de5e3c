//! Finds out why an index or a domain's check is not on the target, by trying it on an empty
//! stand-in. The caller has opened a transaction, and rolls it back.

use std::num::NonZeroU32;

use tokio_postgres::error::SqlState;

use super::{Ddl, citus, indexes, portability, structure};
use crate::pg::{Diagnostic, Session, TableName, quote_ident};
use crate::sync::model::{Definition, Kind, Locale, Result, Shape, SyncError};

/// Something that the source has and the target does not.
#[derive(Clone)]
pub struct Omission {
    /// Its name on the source. An index for a declared key has none.
    pub name: String,
    /// Its definition, without the table or the domain.
    pub body: String,
    /// `None` if it could be added now. It has a hint only if the refusal is our own.
    pub obstacle: Option<Diagnostic>,
    /// Adds it.
    pub statement: String,
}

/// A domain's check, as the source has it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct DomainCheck {
    pub domain: TableName,
    pub name: String,
    base: String,
    body: String,
}

const CHECK_TREE: &str =
    "SELECT conbin::text FROM pg_constraint WHERE contypid = $1::text::regtype AND contype = 'c'";

impl DomainCheck {
    pub fn all_of(shape: &Shape) -> impl Iterator<Item = Self> {
        shape.types.iter().filter(|found| found.kind == 'd').flat_map(|domain| {
            domain.members.iter().map(|check| Self {
                domain: domain.name.clone(),
                name: check.name.clone(),
                base: domain.body.clone(),
                body: check.body.clone(),
            })
        })
    }

    /// `table` is one that uses the domain.
    pub async fn try_out(&self, ddl: Ddl<'_>, table: &Shape) -> Result<Omission> {
        let Self { domain, name, base, body } = self;
        let stand_in = stand_in_for(domain).sql();
        let obstacle =
            match obstacle_to(ddl, &format!("CREATE DOMAIN {stand_in} AS {base} {body}")).await? {
                None => doubt_about(ddl, &stand_in, table.locale.as_ref()).await?,
                rejection => rejection,
            };
        Ok(Omission {
            name: name.clone(),
            body: body.clone(),
            obstacle,
            // The source has checked the values, and a domain in an array cannot be validated.
            statement: format!(
                "ALTER DOMAIN {} ADD CONSTRAINT {} {body} NOT VALID",
                domain.sql(),
                quote_ident(name)
            ),
        })
    }
}

/// Why the only check of `domain` could reject a value that the source has accepted.
async fn doubt_about(
    ddl: Ddl<'_>,
    domain: &str,
    source: Option<&Locale>,
) -> Result<Option<Diagnostic>> {
    let tree = ddl.session.query_one(CHECK_TREE, &[&domain]).await?;
    let hint = "Do not add it: it could reject the source's rows. On the source, make it a CHECK of \
        the tables instead. If the locale is the cause, a target with the source's also ends this.";
    let doubt = portability::doubt_check(ddl, tree.get(0), source).await?;
    Ok(doubt.map(|cause| {
        Diagnostic::new(SqlState::FEATURE_NOT_SUPPORTED, format!("it {cause}")).with_hint(hint)
    }))
}

/// Whether [`missing_indexes`] would find any. This asks no server.
pub fn lacks_indexes(definition: &Definition, actual: &Shape) -> bool {
    definition.has_mirror() && !indexes::missing(definition, actual).is_empty()
}

/// The source's indexes that the target table `actual` lacks.
pub async fn missing_indexes(
    ddl: Ddl<'_>,
    definition: &Definition,
    actual: &Shape,
) -> Result<Vec<Omission>> {
    if !lacks_indexes(definition, actual) {
        return Ok(Vec::new());
    }
    let (table, stand_in) = (&actual.name, stand_in_for(&actual.name));
    let partitioning = actual.partition_by.as_ref().map(|by| format!("PARTITION BY {by}"));
    let (name, like, by) = (stand_in.sql(), table.sql(), partitioning.unwrap_or_default());
    let create = format!("CREATE TABLE {name} (LIKE {like} INCLUDING GENERATED) {by}");
    let (obstacle_to_all, mut omissions) = (obstacle_to(ddl, &create).await?, Vec::new());
    let shape = definition.target_shape();
    for mut missing in indexes::missing(definition, actual) {
        structure::yield_name(ddl, &mut missing, table).await?;
        let doubt = portability::check_index(ddl, &shape, &missing.index).await;
        let doubt = obstacle_in(doubt)?.filter(|why| why.hint.is_some());
        // An index that could reject the source's rows may still serve reads as a plain one.
        if doubt.is_some() && !missing.relax(actual) {
            continue;
        }
        let statement = match actual.kind {
            Kind::Table => missing.create_beside_writers(table),
            _ => missing.create(table),
        };
        missing.name = None;
        let hint = format!("On the target, for an index that rejects nothing, run: {statement}");
        let doubt = doubt.map(|why| why.with_hint(hint));
        let obstacle = match doubt.or_else(|| obstacle_to_all.clone()) {
            Some(obstacle) => Some(obstacle),
            None => obstacle_to(ddl, &missing.create(&stand_in)).await?,
        };
        omissions.push(Omission {
            name: missing.index.name,
            body: missing.index.method,
            obstacle,
            statement,
        });
    }
    Ok(omissions)
}

/// In the same schema, so that it takes the same privileges. With a name that another trial has
/// used, one would wait for the other.
fn stand_in_for(name: &TableName) -> TableName {
    TableName::new(&name.schema, format!("freshgate_trial_{:x}", rand::random::<u64>()))
}

async fn obstacle_to(ddl: Ddl<'_>, statement: &str) -> Result<Option<Diagnostic>> {
    obstacle_in(ddl.run(statement).await.map_err(SyncError::from))
}

/// A failure that may pass is no obstacle, and stays an error.
fn obstacle_in(outcome: Result<()>) -> Result<Option<Diagnostic>> {
    match outcome {
        Ok(()) => Ok(None),
        Err(SyncError::Refused(why)) => Ok(Some(*why)),
        Err(error) if error.needs_restart() || error.is_passing() => Err(error),
        Err(error) => Ok(Some(Diagnostic { hint: None, ..error.into() })),
    }
}

/// Runs `trial` in a transaction that is rolled back, and that gives way to any other at once.
pub async fn rolled_back<T>(
    session: &Session,
    trial: impl AsyncFnOnce(Ddl<'_>) -> Result<T>,
) -> Result<T> {
    session.batch_execute("BEGIN; SET LOCAL statement_timeout = '30s'").await?;
    let (lock_timeout_milliseconds, has_citus) =
        (NonZeroU32::MIN, citus::is_installed(session).await?);
    let outcome =
        trial(Ddl { session, lock_timeout_milliseconds, attempts: Some(20), way: None, has_citus })
            .await;
    session.batch_execute("ROLLBACK").await?;
    outcome
}
