//! Creates a history table and carries schema changes over to it. Old rows are never destroyed: a
//! column that the source drops stays, and one whose values no longer fit moves aside.

use std::collections::BTreeMap;

use tokio_postgres::error::SqlState;

use crate::pg::{MAX_NAME_BYTES, as_typed, quote_ident};
use crate::sync::model::{
    Column, Definition, History, Kind, Result, STAMP, Shape, SyncError, before,
};
use crate::sync::shapes;
use crate::sync::target::ddl::{Ddl, provide_schema};

/// Types without their modifiers and domains, whose rules old rows and deletes need not meet.
const PLAIN_TYPES: &str = "SELECT ARRAY(SELECT (
        WITH RECURSIVE chain (oid) AS (
            VALUES (name::regtype::oid) UNION SELECT typbasetype FROM chain JOIN pg_type USING (oid))
        SELECT format_type(oid, -1) FROM chain JOIN pg_type USING (oid) WHERE typtype <> 'd')
    FROM unnest($1::text[]) WITH ORDINALITY t (name, place) ORDER BY place)";

/// Each takes every value of those before it.
const WIDENING: [&str; 4] = ["smallint", "integer", "bigint", "numeric"];

/// Creates the table, or goes on with the one that has its name. Returns its OID.
pub async fn provide(
    ddl: Ddl<'_>,
    definition: &Definition,
    history: &History,
    may_have_rows: bool,
) -> Result<u32> {
    let name = &history.name;
    let has_rows = format!("SELECT FROM {} LIMIT 1", name.sql());
    if shapes::read_named(ddl.session, name).await?.is_some()
        && !may_have_rows
        && ddl.session.query_opt(&has_rows, &[]).await?.is_some()
    {
        let message = format!("the history table {name} has rows already");
        let effect = if history.condensed { "replace them" } else { "go on after them" };
        let hint =
            format!("Add the table WITH (overwrite = true) to {effect}, or choose another name.");
        return Err(SyncError::refused(SqlState::DUPLICATE_TABLE, message, hint));
    }
    let (oid, converting) = reshape(ddl, definition, definition, history).await?;
    ddl.run_all(&converting).await?;
    Ok(oid)
}

/// Returns the table's OID, and statements that are left to run because they rewrite it.
pub async fn reshape(
    ddl: Ddl<'_>,
    old: &Definition,
    new: &Definition,
    history: &History,
) -> Result<(u32, Vec<String>)> {
    let (earlier, shape) = (&old.target_shape(), &new.target_shape());
    check(shape, history)?;
    let actual = find_or_create(ddl, history).await?;
    let types: Vec<&str> = shape.columns.iter().map(|column| column.type_name.as_str()).collect();
    let types: Vec<String> = ddl.session.query_one(PLAIN_TYPES, &[&types]).await?.get(0);
    let present = actual.columns.iter().map(|it| (it.name.clone(), it.type_name.clone()));
    let mut plan = Plan { present: present.collect(), ..Plan::default() };
    let images: &[fn(&str) -> String] =
        if history.both_images { &[str::to_owned, before] } else { &[str::to_owned] };
    for image in images {
        let successor = |column| Some((column, shape.successor(earlier, column)?));
        let renamed = earlier.columns.iter().filter_map(successor);
        plan.rename(
            renamed.map(|(column, later)| (image(&column.name), image(&later.name))).collect(),
        );
        for (column, type_name) in shape.columns.iter().zip(&types) {
            plan.provide(&image(&column.name), type_name);
        }
    }
    let table = history.name.sql();
    let alter = |actions: Vec<String>| {
        Vec::from_iter(actions.iter().map(|it| format!("ALTER TABLE {table} {it}")))
    };
    let mut quick = alter(plan.quick);
    let has_index =
        actual.indexes.iter().any(|index| index.columns.as_ref() == Some(&new.key.columns));
    if history.condensed && !has_index && !new.key.columns.is_empty() {
        let key: Vec<String> = new.key.columns.iter().map(|name| quote_ident(name)).collect();
        quick.push(format!("CREATE INDEX ON {} ({})", history.name.sql(), key.join(", ")));
    }
    ddl.run_all(&quick).await?;
    Ok((actual.oid, alter(plan.converting)))
}

/// Whether the rows of a condensed history can still be found by their key after a change.
pub fn keeps_keys(old: &Definition, new: &Definition) -> bool {
    let stays = |name: &String| {
        let pair = old
            .shape
            .column(name)
            .and_then(|column| Some((column, new.shape.successor(&old.shape, column)?)));
        pair.is_some_and(|(column, later)| {
            let is_widened =
                rank(&column.type_name).is_some_and(|had| Some(had) <= rank(&later.type_name));
            new.key.columns.contains(&later.name)
                && (column.type_oid == later.type_oid || is_widened)
        })
    };
    new.history.as_ref().is_none_or(|history| !history.condensed)
        || old.key.columns.len() == new.key.columns.len() && old.key.columns.iter().all(stays)
}

fn rank(type_name: &str) -> Option<usize> {
    WIDENING.iter().position(|known| *known == type_name)
}

fn check(shape: &Shape, history: &History) -> Result<()> {
    let refuse =
        |why: String, hint| Err(SyncError::refused(SqlState::FEATURE_NOT_SUPPORTED, why, hint));
    if shape.kind != Kind::Table || !shape.children.is_empty() {
        return refuse(
            "a table with partitions or inheritance children cannot have a history table".into(),
            "Add each partition by itself, with a history of its own.",
        );
    }
    let clashes = |column: &&Column| {
        let image = before(&column.name);
        STAMP.iter().any(|(name, _)| *name == column.name)
            || history.both_images
                && (image.len() > MAX_NAME_BYTES || shape.column(&image).is_some())
    };
    match shape.columns.iter().find(clashes) {
        Some(column) => refuse(
            format!(
                "the name of its column {} is too long for the history table, or taken there",
                as_typed(&column.name)
            ),
            "Rename the column, or keep after images only: image = 'after'.",
        ),
        None => Ok(()),
    }
}

async fn find_or_create(ddl: Ddl<'_>, history: &History) -> Result<Shape> {
    let name = &history.name;
    if shapes::read_named(ddl.session, name).await?.is_none() {
        provide_schema(ddl, &name.schema).await?;
        let stamp =
            STAMP.map(|(name, type_name)| format!("{name} {type_name} NOT NULL")).join(", ");
        ddl.run(&format!("CREATE TABLE {} ({stamp}, PRIMARY KEY (_commit_lsn, _seq))", name.sql()))
            .await?;
    }
    let is_history = |found: &Shape| {
        found.kind == Kind::Table
            && found.logged
            && STAMP.iter().all(|(name, _)| found.column(name).is_some())
    };
    shapes::read_named(ddl.session, name).await?.filter(is_history).ok_or_else(|| {
        let message = format!("the target has a {name} that is not a history table");
        SyncError::refused(SqlState::WRONG_OBJECT_TYPE, message, "Drop it, or choose another name.")
    })
}

/// `ALTER TABLE` actions, and the columns and types that they lead to.
#[derive(Default)]
struct Plan {
    present: BTreeMap<String, String>,
    quick: Vec<String>,
    converting: Vec<String>,
}

impl Plan {
    /// By way of spare names, since columns may have traded theirs.
    fn rename(&mut self, mut names: Vec<(String, String)>) {
        names.retain(|(from, to)| from != to && self.present.contains_key(from));
        let spare: Vec<String> = names.iter().map(|(from, _)| self.move_aside(from)).collect();
        for (spare, (_, to)) in spare.iter().zip(&names) {
            if self.present.contains_key(to) {
                self.move_aside(to);
            }
            self.move_to(spare, to);
        }
    }

    fn provide(&mut self, name: &str, type_name: &str) {
        let is_text = |name: &str| matches!(name, "text" | "character varying");
        match self.present.get(name).map(String::as_str) {
            Some(found) if found == type_name || is_text(found) && is_text(type_name) => return,
            Some(found) => match rank(found).zip(rank(type_name)) {
                Some((has, needs)) if has >= needs => return,
                Some(_) => {
                    return self
                        .converting
                        .push(format!("ALTER COLUMN {} TYPE {type_name}", quote_ident(name)));
                }
                None => drop(self.move_aside(name)),
            },
            None => {}
        }
        self.quick.push(format!("ADD COLUMN {} {type_name}", quote_ident(name)));
        self.present.insert(name.to_owned(), type_name.to_owned());
    }

    /// Renames a column to `_old1_<name>`, or the first such name that is free.
    fn move_aside(&mut self, name: &str) -> String {
        let numbered = (1..).map(|n| {
            let mut spare = format!("_old{n}_{name}");
            while spare.len() > MAX_NAME_BYTES {
                spare.pop();
            }
            spare
        });
        let spare = { numbered }
            .find(|spare| !self.present.contains_key(spare))
            .expect("the numbers never end");
        self.move_to(name, &spare);
        spare
    }

    fn move_to(&mut self, from: &str, to: &str) {
        self.quick.push(format!("RENAME COLUMN {} TO {}", quote_ident(from), quote_ident(to)));
        let type_name = self.present.remove(from).unwrap_or_default();
        self.present.insert(to.to_owned(), type_name);
    }
}
