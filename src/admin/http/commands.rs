//! The API's paths, and the command that each one stands for.

use tokio_postgres::error::SqlState;

use crate::admin::Command;
use crate::admin::engine_options::{set_options, table_options};
use crate::admin::options::Options;
use crate::pg::{Diagnostic, MAX_NAME_BYTES, TablePattern};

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
    ("schema-history", |given| Ok(Command::ShowSchemaHistory(required(given, "table")?.parse()?))),
    ("help", |_| Ok(Command::ShowHelp)),
];

/// For POST.
pub const ACTIONS: &[(&str, Build)] = &[
    ("sync/start", |given| Ok(Command::StartSync { set: set(given)? })),
    ("sync/stop", |given| Ok(Command::StopSync { set: set(given)? })),
    ("sets/create", |given| {
        let (name, if_not_exists) = (name(given, "set")?, flag(given, "if_not_exists")?);
        Ok(Command::CreateSet { name, if_not_exists, options: set_options(given)? })
    }),
    ("sets/alter", |given| {
        Ok(Command::AlterSet { name: name(given, "set")?, options: set_options(given)? })
    }),
    ("sets/drop", |given| Ok(Command::DropSet { name: name(given, "set")? })),
    ("events/post", |given| Ok(Command::PostEvent(required(given, "event")?))),
    ("sequences/sync", |_| Ok(Command::SyncSequences)),
    ("config/reload", |_| Ok(Command::ReloadConfig)),
    ("tables/add", |given| {
        let (patterns, set) = (tables(given)?, set(given)?);
        let if_not_exists = flag(given, "if_not_exists")?;
        Ok(Command::AddTables { patterns, set, if_not_exists, options: table_options(given)? })
    }),
    ("tables/enable", |given| tables(given).map(Command::Enable)),
    ("tables/disable", |given| tables(given).map(Command::Disable)),
    ("tables/reload", |given| tables(given).map(Command::Reload)),
    ("tables/verify", |given| tables(given).map(Command::Verify)),
    ("tables/remove", |given| {
        Ok(Command::Remove { patterns: tables(given)?, drop_target: flag(given, "drop_target")? })
    }),
];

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
