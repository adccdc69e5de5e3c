//! The statements that write a history table.

use tokio_postgres::Statement;

use super::columns::{TargetTable, all};
use crate::pg::{Session, quote_ident, quote_list};
use crate::sync::model::{Definition, History, Result, STAMP, before};

pub struct HistoryStatements {
    /// Takes the rows of a journal. The last array has the time, a space, and a mask of the unchanged.
    pub insert: Statement,
    /// Takes the key's columns.
    pub delete_keys: Statement,
    pub delete_all: Statement,
}

impl HistoryStatements {
    pub async fn prepare(
        session: &Session,
        definition: &Definition,
        history: &History,
        encoding: Option<&str>,
    ) -> Result<Self> {
        let table = TargetTable::read(session, &history.name, encoding).await?;
        let key = table.find(&definition.key.columns)?;
        let delete_keys = format!(
            "DELETE FROM {name} WHERE ctid = ANY (ARRAY(SELECT unnest(ARRAY(SELECT r.ctid FROM {name} r WHERE {})) FROM {}))",
            table.has_key(&key),
            table.unnest(key.len().max(1), false),
            name = table.name,
        );
        let mirror = match history.needs_whole_rows() {
            true => None,
            false => Some(TargetTable::read(session, &definition.target, encoding).await?),
        };
        let (insert, delete_all) = (
            insert(&table, mirror.as_ref(), definition, history)?,
            format!("DELETE FROM {}", table.name),
        );
        let (insert, delete_keys, delete_all) = tokio::try_join!(
            biased;
            session.prepare(&insert),
            session.prepare(&delete_keys),
            session.prepare(&delete_all),
        )?;
        Ok(Self { insert, delete_keys, delete_all })
    }
}

fn insert(
    table: &TargetTable<'_>,
    mirror: Option<&TargetTable<'_>>,
    definition: &Definition,
    history: &History,
) -> Result<String> {
    let shape = &definition.target_shape();
    let [op, commit, seq, (time, _)] = STAMP;
    let mut names = vec![op.0.to_owned(), commit.0.to_owned(), seq.0.to_owned()];
    let mut values = table.values(&table.find(&names)?, 0);
    let (op, mut arrays) = (values[0].clone(), names.len());
    let images = [(str::to_owned as fn(&str) -> String, "'I', 'U'"), (before, "'U', 'D'")];
    for (image, ops) in images.into_iter().take(1 + usize::from(history.both_images)) {
        let carried: Vec<String> = shape.carried().map(|column| image(&column.name)).collect();
        let (columns, first) = (table.find(&carried)?, arrays);
        let mut sent = table.values(&columns, first);
        arrays += sent.len();
        if let Some(mirror) = mirror {
            let key = mirror.find(&definition.key.columns)?;
            let has_key =
                all(key.iter().zip(arrays..).map(|(column, at)| mirror.equals(column, at)));
            arrays += key.len();
            for ((value, column), place) in sent.iter_mut().zip(columns).zip(first + 1..) {
                *value = format!(
                    "CASE WHEN substr(split_part(u.extra, ' ', 2), {place}, 1) = 'u'
                        THEN (SELECT r.{}::{} FROM ONLY {} r WHERE {has_key}) ELSE {value} END",
                    quote_ident(&column.name),
                    column.type_name,
                    mirror.name,
                );
            }
        }
        // The source does not send generated columns, so they are computed from the same image.
        // A column's collation, or its domain's, can decide what an expression gives.
        let row = shape.carried().zip(&sent).map(|(column, value)| {
            let collation = column.collation.as_ref().map(|name| format!(" COLLATE {name}"));
            let (name, type_name) = (quote_ident(&column.name), &column.type_name);
            format!("({value})::{type_name}{} AS {name}", collation.unwrap_or_default())
        });
        let row = row.collect::<Vec<_>>().join(", ");
        for column in &shape.columns {
            let Some(how) = &column.generated else { continue };
            names.push(image(&column.name));
            values.push(format!(
                "CASE WHEN {op} IN ({ops}) THEN (SELECT ({how})::{} FROM (SELECT {row}) r) END",
                column.type_name
            ));
        }
        names.extend(carried);
        values.extend(sent);
    }
    Ok(format!(
        "INSERT INTO {} ({}, {time}) SELECT {}, timestamptz '2000-01-01 00:00+00' + split_part(u.extra, ' ', 1)::int8 * interval '1 microsecond' FROM {}",
        table.name,
        quote_list(&names),
        values.join(", "),
        table.unnest(arrays, true),
    ))
}
