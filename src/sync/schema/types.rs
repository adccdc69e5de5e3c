//! Gives the target what a table's columns and indexes are made of: extensions, collations, types.

use tokio_postgres::error::SqlState;

use super::Ddl;
use super::shape::{Member, Shape, UserType};
use super::target::name_dependents;
use crate::pg::{TableName, quote_ident, quote_literal};
use crate::sync::error::SyncError;

type Error = tokio_postgres::Error;

/// Keeps two lanes or loads from creating the same object at once. "fg-types" in ASCII.
const LOCK: &str = "SELECT pg_advisory_xact_lock(x'66672d7479706573'::int8)";
/// The comment on a type that we made. No other is ever set aside.
const MARK: &str = "Kept in step with the source by Freshgate";

/// What becomes of the rows of the table that the types are for.
#[derive(Clone, Copy, PartialEq)]
pub enum Rows {
    Kept,
    Replaced,
}

/// A type as the target has it.
struct Present {
    oid: u32,
    kind: String,
    /// A domain's or a range's base type.
    base: Option<String>,
    not_null: bool,
    /// In their order.
    members: Vec<String>,
    /// The types of a composite's attributes.
    attributes: Vec<String>,
    is_ours: bool,
    is_used: bool,
}

impl Present {
    async fn read(ddl: Ddl<'_>, name: &TableName) -> Result<Option<Self>, Error> {
        let row = ddl.session.query_opt(include_str!("type.sql"), &[&name.sql(), &MARK]).await?;
        Ok(row.map(|row| Self {
            oid: row.get("oid"),
            kind: row.get("kind"),
            base: row.get("base"),
            not_null: row.get("not_null"),
            members: row.get("members"),
            attributes: row.get("attributes"),
            is_ours: row.get("is_ours"),
            is_used: row.get("is_used"),
        }))
    }

    /// Whether it holds and sorts values as `wanted` does. Spare labels do no harm.
    fn fits(&self, wanted: &UserType) -> bool {
        let names = || wanted.members.iter().map(|member| &member.name);
        let base = self.base.as_deref().unwrap_or_default();
        self.kind.starts_with(wanted.kind)
            && match wanted.kind {
                'e' => self
                    .members
                    .iter()
                    .filter(|label| names().any(|name| name == *label))
                    .eq(names()),
                'c' => {
                    names().eq(&self.members)
                        && wanted.members.iter().map(|a| &a.body).eq(&self.attributes)
                }
                'r' => wanted.body.starts_with(&format!("subtype = {base},")),
                _ => {
                    wanted.body == format!("{base} NOT NULL")
                        || wanted.body == base && !self.not_null
                }
            }
    }

    /// Frees the type's name. The columns that have the type keep it until their tables are loaded.
    async fn set_aside(&self, ddl: Ddl<'_>, name: &TableName) -> Result<(), Error> {
        let aside = TableName::new(&name.schema, format!("freshgate_replaced_{}", self.oid));
        ddl.run_all(&renaming("TYPE", name, &aside)).await
    }
}

/// Creates what `new` needs and the target lacks, and carries over what changed since `old`.
/// A new enum label can be used only once the transaction has committed.
///
/// The target may have another type of the same name: the source has replaced it, or another table
/// that shares it is further on. Rows that are kept may then mean something else than on the source,
/// so that calls for a load, and a load makes the type anew.
pub async fn provide(ddl: Ddl<'_>, old: &Shape, new: &Shape, rows: Rows) -> Result<(), SyncError> {
    if new.extensions.is_empty() && new.collations.is_empty() && new.types.is_empty() {
        return Ok(());
    }
    ddl.session.batch_execute(LOCK).await?;
    for TableName { schema, name } in &new.extensions {
        if !is_true(ddl, "EXISTS (SELECT FROM pg_extension WHERE extname = $1::text)", name).await?
        {
            provide_schema(ddl, schema).await?;
            let (name, schema) = (quote_ident(name), quote_ident(schema));
            ddl.run(&format!("CREATE EXTENSION {name} SCHEMA {schema} CASCADE")).await?;
        }
    }
    for collation in &new.collations {
        if !is_true(ddl, "to_regcollation($1) IS NOT NULL", &collation.name.sql()).await? {
            provide_schema(ddl, &collation.name.schema).await?;
            ddl.run(&format!("CREATE COLLATION {} ({})", collation.name.sql(), collation.options))
                .await?;
        }
    }
    for wanted in &new.types {
        let before = old.types.iter().find(|before| before.oid == wanted.oid);
        if rows == Rows::Replaced || before != Some(wanted) {
            provide_type(ddl, before.unwrap_or(wanted), wanted, rows).await?;
        }
    }
    Ok(())
}

pub async fn provide_schema(ddl: Ddl<'_>, schema: &str) -> Result<(), Error> {
    let schema = quote_ident(schema);
    if !is_true(ddl, "to_regnamespace($1) IS NOT NULL", &schema).await? {
        ddl.run(&format!("{LOCK}; CREATE SCHEMA IF NOT EXISTS {schema}")).await?;
    }
    Ok(())
}

async fn provide_type(
    ddl: Ddl<'_>,
    before: &UserType,
    wanted: &UserType,
    rows: Rows,
) -> Result<(), SyncError> {
    let name = &wanted.name;
    provide_schema(ddl, &name.schema).await?;
    if before.name != *name && Present::read(ddl, &before.name).await?.is_some() {
        rename(ddl, &before.name, name).await?;
    }
    let Some(present) = Present::read(ddl, name).await? else {
        return Ok(create(ddl, wanted).await?);
    };
    let clashes = |member: &Member| {
        let later =
            wanted.members.iter().find(|later| later.id == member.id && later.name != member.name);
        later.is_some_and(|later| [member, later].iter().all(|m| present.members.contains(&m.name)))
    };
    let is_ambiguous = rows == Rows::Kept && before.members.iter().any(clashes);
    if present.kind.starts_with(wanted.kind) && !is_ambiguous {
        let alterations = alterations(before, wanted, present.members.clone());
        ddl.run_all(&alterations).await.map_err(name_dependents)?;
        if Present::read(ddl, name).await?.is_some_and(|altered| altered.fits(wanted)) {
            return Ok(());
        }
    }
    let cause = format!("the target's type {name} differs from the source's");
    match rows {
        Rows::Kept => return Err(SyncError::NeedsLoad(cause)),
        Rows::Replaced if present.is_ours => present.set_aside(ddl, name).await?,
        Rows::Replaced => {
            let hint = "Rename or drop it on the target; Freshgate then creates its own.";
            return Err(SyncError::refused(SqlState::DATATYPE_MISMATCH, cause, hint));
        }
    }
    Ok(create(ddl, wanted).await?)
}

/// A type in use under the new name was renamed for another table. An unused one is left over from
/// a type that the source has dropped.
async fn rename(ddl: Ddl<'_>, from: &TableName, to: &TableName) -> Result<(), Error> {
    match Present::read(ddl, to).await? {
        Some(taken) if taken.is_used || !taken.is_ours => return Ok(()),
        Some(leftover) => leftover.set_aside(ddl, to).await?,
        None => {}
    }
    ddl.run_all(&renaming("TYPE", from, to)).await
}

async fn create(ddl: Ddl<'_>, wanted: &UserType) -> Result<(), Error> {
    ddl.run(&format!("{}; COMMENT ON TYPE {} IS '{MARK}'", creation(wanted), wanted.name.sql()))
        .await?;
    for check in wanted.members.iter().filter(|_| wanted.kind == 'd') {
        let add = format!(
            "ALTER DOMAIN {} ADD CONSTRAINT {} {}",
            wanted.name.sql(),
            quote_ident(&check.name),
            check.body
        );
        // It may call a function that only the source has, and the source enforces it anyway.
        if let Err(error) = ddl.run(&add).await {
            let cause = crate::pg::describe_error(&error);
            tracing::warn!(domain = ?wanted.name.to_string(), ?cause, "left a check off the target");
        }
    }
    Ok(())
}

/// The statements that move a table or a type to another name and schema.
pub fn renaming(what: &str, from: &TableName, to: &TableName) -> Vec<String> {
    let moved = TableName::new(&to.schema, &from.name);
    let set_schema = format!("ALTER {what} {} SET SCHEMA {}", from.sql(), quote_ident(&to.schema));
    let rename = format!("ALTER {what} {} RENAME TO {}", moved.sql(), quote_ident(&to.name));
    let steps = [(from.schema != to.schema, set_schema), (from.name != to.name, rename)];
    steps.into_iter().filter_map(|(needed, step)| needed.then_some(step)).collect()
}

fn creation(wanted: &UserType) -> String {
    let name = wanted.name.sql();
    let list = |item: fn(&Member) -> String| {
        wanted.members.iter().map(item).collect::<Vec<_>>().join(", ")
    };
    match wanted.kind {
        'e' => format!("CREATE TYPE {name} AS ENUM ({})", list(|label| quote_literal(&label.name))),
        'c' => format!(
            "CREATE TYPE {name} AS ({})",
            list(|a| format!("{} {}", quote_ident(&a.name), a.body))
        ),
        'r' => format!("CREATE TYPE {name} AS RANGE ({})", wanted.body),
        _ => format!("CREATE DOMAIN {name} AS {}", wanted.body),
    }
}

/// `present` is the members that the target's type has. Several tables may share the type, so what
/// one of them has carried over already is not done again.
fn alterations(before: &UserType, wanted: &UserType, mut present: Vec<String>) -> Vec<String> {
    let name = wanted.name.sql();
    let mut statements = Vec::new();
    if wanted.kind == 'd'
        && before.body.ends_with(" NOT NULL")
        && !wanted.body.ends_with(" NOT NULL")
    {
        statements.push(format!("ALTER DOMAIN {name} DROP NOT NULL"));
    }
    for member in &before.members {
        let Some(at) = present.iter().position(|found| *found == member.name) else { continue };
        let (label, ident) = (quote_literal(&member.name), quote_ident(&member.name));
        match (wanted.kind, wanted.members.iter().find(|later| later.id == member.id)) {
            ('d', None) => statements.push(format!("ALTER DOMAIN {name} DROP CONSTRAINT {ident}")),
            ('c', None) => statements.push(format!(
                "ALTER TYPE {name} DROP ATTRIBUTE {}",
                quote_ident(&present.remove(at))
            )),
            (kind, Some(later)) if !present.contains(&later.name) => {
                statements.push(match kind {
                    'e' => format!(
                        "ALTER TYPE {name} RENAME VALUE {label} TO {}",
                        quote_literal(&later.name)
                    ),
                    'c' => format!(
                        "ALTER TYPE {name} RENAME ATTRIBUTE {ident} TO {}",
                        quote_ident(&later.name)
                    ),
                    _ => format!(
                        "ALTER DOMAIN {name} RENAME CONSTRAINT {ident} TO {}",
                        quote_ident(&later.name)
                    ),
                });
                present[at].clone_from(&later.name);
            }
            _ => {}
        }
    }
    for (at, member) in
        wanted.members.iter().enumerate().filter(|(_, m)| !present.contains(&m.name))
    {
        if wanted.kind == 'e' {
            let next = wanted.members[at..].iter().find(|later| present.contains(&later.name));
            let place = next.map(|next| format!(" BEFORE {}", quote_literal(&next.name)));
            statements.push(format!(
                "ALTER TYPE {name} ADD VALUE {}{}",
                quote_literal(&member.name),
                place.unwrap_or_default()
            ));
        } else if wanted.kind == 'c' {
            statements.push(format!(
                "ALTER TYPE {name} ADD ATTRIBUTE {} {}",
                quote_ident(&member.name),
                member.body
            ));
        }
    }
    statements
}

async fn is_true(ddl: Ddl<'_>, condition: &str, argument: &str) -> Result<bool, Error> {
    Ok(ddl.session.query_one(&format!("SELECT {condition}"), &[&argument]).await?.get(0))
}
