//! What the target has already under the names of tables that are about to be added.

use std::sync::Arc;

use super::plan::Tree;
use crate::pg::{Diagnostic, Session, TableName};
use crate::sync::model::{Definition, Kind, Result};
use crate::sync::shapes::contents::Contents;
use crate::sync::shared::Shared;

/// A refusal names at most this many tables.
const MAX_NAMED: usize = 1000;

/// A table as it would be added.
pub struct Newcomer {
    pub definition: Arc<Definition>,
    /// The table that it comes with, or itself.
    pub root: TableName,
    /// Of its mirror and of its history table, if it is to have those.
    pub mirror: Option<Contents>,
    pub history: Option<Contents>,
}

pub async fn run<'t>(
    shared: &Shared,
    trees: impl Iterator<Item = &'t Tree>,
) -> Result<Vec<Newcomer>> {
    let mut members = Vec::new();
    for tree in trees {
        members.extend(tree.definitions.iter().map(|definition| (&tree.root.1, definition)));
    }
    if members.is_empty() {
        return Ok(Vec::new());
    }
    let mut names = Vec::new();
    members.iter().for_each(|(_, it)| names.extend(relations(it).into_iter().flatten()));
    let target = shared.connect_target("command").await?;
    let mut found = Contents::of(&target, &names).await?.into_iter();
    let newcomer = |(root, definition): (&TableName, &Arc<Definition>)| {
        let [mirror, history] = relations(definition).map(|name| name.and_then(|_| found.next()));
        Newcomer { definition: Arc::clone(definition), root: root.clone(), mirror, history }
    };
    Ok(members.into_iter().map(newcomer).collect())
}

fn relations(definition: &Definition) -> [Option<&TableName>; 2] {
    let history = definition.history.as_ref().map(|history| &history.name);
    [definition.has_mirror().then_some(&definition.target), history]
}

/// Has the refusal of one table's rows name all that `overwrite` would replace among `trees`.
pub async fn name_all_in_the_way(shared: &Shared, trees: &[Tree], why: Diagnostic) -> Diagnostic {
    let copied = trees.iter().filter(|tree| tree.options.copy_data && !tree.options.overwrite);
    let occupied = match run(shared, copied).await {
        Ok(all) => all.into_iter().filter(|it| it.mirror.is_some_and(Contents::may_have_rows)),
        Err(error) => return why.with_more_detail(format!("Others may have rows too: {error}.")),
    };
    let mut names = Vec::from_iter(occupied.map(|it| it.definition.target.to_string()));
    let more = match names.len().saturating_sub(MAX_NAMED) {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    names.truncate(MAX_NAMED);
    match names.join(", ") {
        all if all.is_empty() => why,
        all => why.with_more_detail(format!("Overwriting would replace the rows of: {all}{more}.")),
    }
}

/// Warns of each table that is to keep the target's rows, where only the source has any.
pub async fn lacking_rows(source: &Session, newcomers: &[Newcomer]) -> Result<Vec<String>> {
    let is_bare = |Newcomer { definition, mirror, .. }: &&Newcomer| {
        definition.keeps_rows
            && definition.shape.kind == Kind::Table
            && !mirror.is_some_and(Contents::may_have_rows)
    };
    let bare = Vec::from_iter(newcomers.iter().filter(is_bare).map(|it| &it.definition.shape.name));
    if bare.is_empty() {
        return Ok(Vec::new());
    }
    let found = bare.iter().zip(Contents::of(source, &bare).await?);
    let warning = |(name, _)| {
        format!(
            "the target lacks the rows of {name}, and they are not copied: reads miss them, and an update of one puts the table in Error"
        )
    };
    Ok(found.filter(|(_, contents)| contents.may_have_rows()).map(warning).collect())
}
