//! Gives the target what a table's columns and indexes are made of: extensions, collations, types.

use super::Ddl;
use super::shape::{Member, Shape, UserType};
use crate::pg::{TableName, quote_ident, quote_literal};

type Error = tokio_postgres::Error;

/// Keeps two lanes or loads from creating the same object at once. "fg-types" in ASCII.
const LOCK: &str = "SELECT pg_advisory_xact_lock(x'66672d7479706573'::int8)";
const MEMBER_NAMES: &str = "SELECT ARRAY(
        SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid
        UNION ALL SELECT attname FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
        UNION ALL SELECT conname FROM pg_constraint WHERE contypid = t.oid)
    FROM pg_type t WHERE t.oid = to_regtype($1)";

/// Creates what `new` needs and the target lacks, and carries over what changed since `old`.
/// A new enum label can be used only once the transaction has committed.
///
/// Returns false if a member could not be renamed because its new name is taken. Rows that were
/// written under the old name then mean something else than on the source.
pub async fn provide(ddl: Ddl<'_>, old: &Shape, new: &Shape) -> Result<bool, Error> {
    if new.extensions.is_empty() && new.collations.is_empty() && new.types.is_empty() {
        return Ok(true);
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
    let mut faithful = true;
    for wanted in &new.types {
        let before = old.types.iter().find(|before| before.oid == wanted.oid);
        faithful &= provide_type(ddl, before.unwrap_or(wanted), wanted).await?;
    }
    Ok(faithful)
}

pub async fn provide_schema(ddl: Ddl<'_>, schema: &str) -> Result<(), Error> {
    let schema = quote_ident(schema);
    if !is_true(ddl, "to_regnamespace($1) IS NOT NULL", &schema).await? {
        ddl.run(&format!("{LOCK}; CREATE SCHEMA IF NOT EXISTS {schema}")).await?;
    }
    Ok(())
}

async fn provide_type(ddl: Ddl<'_>, before: &UserType, wanted: &UserType) -> Result<bool, Error> {
    let members_of = async |name: &TableName| {
        let row = ddl.session.query_opt(MEMBER_NAMES, &[&name.sql()]).await?;
        Ok::<Option<Vec<String>>, Error>(row.map(|row| row.get(0)))
    };
    let mut present = members_of(&wanted.name).await?;
    if present.is_none() {
        provide_schema(ddl, &wanted.name.schema).await?;
        present = members_of(&before.name).await?;
        if present.is_some() {
            ddl.run_all(&renaming("TYPE", &before.name, &wanted.name)).await?;
        }
    }
    if let Some(present) = present {
        let clashes = |member: &Member| {
            let later = wanted
                .members
                .iter()
                .find(|later| later.id == member.id && later.name != member.name);
            later.is_some_and(|later| {
                present.contains(&member.name) && present.contains(&later.name)
            })
        };
        let faithful = !before.members.iter().any(clashes);
        return ddl.run_all(&alterations(before, wanted, present)).await.map(|()| faithful);
    }
    ddl.run(&creation(wanted)).await?;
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
    Ok(true)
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
