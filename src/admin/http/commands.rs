//! The API's paths, and the command that each one stands for.

use tokio_postgres::error::SqlState;

use crate::admin::Command;
use crate::admin::engine_options::{one_table, pid, set_options, table_options, take_set_options};
use crate::admin::options::Options;
use crate::admin::overview::Query;
use crate::pg::{Diagnostic, MAX_NAME_BYTES, TablePattern};
use crate::sync::{Addition, TableOptions};

/// Each costs a look at the source's whole catalog.
const MAX_GROUPS: usize = 1000;

/// Takes the options that it knows.
pub type Build = fn(&mut Options) -> Result<Command, Diagnostic>;

/// For GET.
pub const LISTINGS: &[(&str, Build)] = &[
    ("status", |_| Ok(Command::ShowStatus)),
    ("sets", |_| Ok(Command::ShowSets)),
    ("tables", |_| Ok(Command::ShowTables)),
    ("source-tables", |given| Ok(Command::ShowSourceTables { like: given.text("like")? })),
    ("source-parts", |_| Ok(Command::ShowSourceParts)),
    ("objects", |_| Ok(Command::ShowObjects)),
    ("waiters", |_| Ok(Command::ShowWaiters)),
    ("pools", |_| Ok(Command::ShowPools)),
    ("servers", |_| Ok(Command::ShowServers)),
    ("problems", |_| Ok(Command::ShowProblems)),
    ("source-columns", |given| {
        Ok(Command::ShowSourceColumns(one_table(&required(given, "table")?)?))
    }),
    ("schema-history", |given| {
        let (pattern, with_parts) = (required(given, "table")?.parse()?, !flag(given, "only")?);
        Ok(Command::ShowSchemaHistory { pattern, with_parts })
    }),
    ("overview", |given| Query::take_from(given).map(Command::ShowOverview)),
    ("help", |_| Ok(Command::ShowHelp)),
];

/// For POST.
pub const ACTIONS: &[(&str, Build)] = &[
    ("sync/start", |given| Ok(Command::StartSync { set: set(given)? })),
    ("sync/stop", |given| Ok(Command::StopSync { set: set(given)? })),
    ("sets/create", create_set),
    ("sets/alter", |given| {
        Ok(Command::AlterSet { name: name(given, "set")?, options: set_options(given)? })
    }),
    ("sets/drop", |given| Ok(Command::DropSet { name: name(given, "set")? })),
    ("events/post", |given| Ok(Command::PostEvent(required(given, "event")?))),
    ("sequences/sync", |_| Ok(Command::SyncSequences)),
    ("config/reload", |_| Ok(Command::ReloadConfig)),
    ("blockers/end", |given| pid(&required(given, "pid")?).map(Command::EndBlocker)),
    ("tables/add", |given| addition(given).map(Command::AddTables)),
    ("tables/preview", |given| addition(given).map(Command::Preview)),
    ("tables/enable", |given| tables(given).map(Command::Enable)),
    ("tables/disable", |given| tables(given).map(Command::Disable)),
    ("tables/reload", |given| tables(given).map(Command::Reload)),
    ("tables/verify", |given| {
        Ok(Command::Verify { patterns: tables(given)?, keeps_going: flag(given, "keep_going")? })
    }),
    ("tables/remove", |given| {
        Ok(Command::Remove { patterns: tables(given)?, drop_target: flag(given, "drop_target")? })
    }),
];

fn create_set(given: &mut Options) -> Result<Command, Diagnostic> {
    let (name, options) = (name(given, "set")?, take_set_options(given)?);
    let tables = tables_to_add(given)?;
    Ok(match tables.groups.is_empty() {
        true => Command::CreateSet { name, options, if_not_exists: tables.if_not_exists },
        false => Command::AddTables(Addition { set: Some(name), new_set: Some(options), ..tables }),
    })
}

fn addition(given: &mut Options) -> Result<Addition, Diagnostic> {
    let addition = Addition { set: set(given)?, ..tables_to_add(given)? };
    if addition.groups.is_empty() { Err(missing("tables")) } else { Ok(addition) }
}

fn tables_to_add(given: &mut Options) -> Result<Addition, Diagnostic> {
    let if_not_exists = flag(given, "if_not_exists")?;
    let overwritable = given.list("overwrite_only");
    let overwritable = overwritable.iter().map(|it| one_table(it)).collect::<Result<_, _>>()?;
    Ok(Addition { groups: groups(given)?, overwritable, if_not_exists, ..Addition::default() })
}

/// `tables` with the options beside it, and each of `groups` with its own.
fn groups(given: &mut Options) -> Result<Vec<(Vec<TablePattern>, TableOptions)>, Diagnostic> {
    let (nested, mut groups) = (given.groups(), Vec::new());
    if nested.len() > MAX_GROUPS {
        let message = format!("a request may have at most {MAX_GROUPS} groups");
        return Err(Diagnostic::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
            .with_hint("Put the tables that have the same options in one group."));
    }
    if given.has("tables") {
        groups.push((tables(given)?, table_options(given)?));
    }
    for mut group in nested {
        groups.push((tables(&mut group)?, table_options(&mut group)?));
    }
    Ok(groups)
}

fn flag(given: &mut Options, option: &'static str) -> Result<bool, Diagnostic> {
    Ok(given.boolean(option)?.unwrap_or(false))
}

fn required(given: &mut Options, option: &'static str) -> Result<String, Diagnostic> {
    given.text(option)?.ok_or_else(|| missing(option))
}

fn set(given: &mut Options) -> Result<Option<String>, Diagnostic> {
    given.text("set")?.map(usable_name).transpose()
}

fn name(given: &mut Options, option: &'static str) -> Result<String, Diagnostic> {
    usable_name(required(given, option)?)
}

/// The console has to be able to name the same set.
fn usable_name(name: String) -> Result<String, Diagnostic> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(name);
    }
    Err(Diagnostic::new(SqlState::INVALID_NAME, "the set's name is empty or too long")
        .with_hint(format!("Give it 1 to {MAX_NAME_BYTES} bytes.")))
}

fn tables(given: &mut Options) -> Result<Vec<TablePattern>, Diagnostic> {
    let mut patterns = Vec::new();
    for text in given.list("tables") {
        patterns.extend(TablePattern::parse_list(&text)?);
    }
    if patterns.is_empty() { Err(missing("tables")) } else { Ok(patterns) }
}

fn missing(option: &str) -> Diagnostic {
    Diagnostic::new(SqlState::SYNTAX_ERROR, format!("option \"{option}\" is missing"))
        .with_hint("Give it in the query of a GET, or in the JSON body of a POST.")
}
