//! Has the engine carry a command out.

use super::report::Reply;
use super::{Command, listings, overview};
use crate::pg::Diagnostic;
use crate::sync::Engine;
use crate::sync::ops::{self, add, sets, source_tables, status, tables, verify};

/// Not for a command that [is about this node](Command::is_about_this_node).
pub async fn run(engine: &Engine, command: Command) -> Result<Reply, Diagnostic> {
    let (shared, done) = (engine.shared(), |()| Reply::default());
    Ok(match command {
        Command::StartSync { set } => done(sets::set_started(shared, set.as_deref(), true).await?),
        Command::StopSync { set } => done(sets::set_started(shared, set.as_deref(), false).await?),
        Command::CreateSet { name, options, if_not_exists } => {
            let warnings = sets::create(shared, &name, options, if_not_exists).await?;
            Reply::default().with_warnings(warnings)
        }
        Command::AlterSet { name, options } => done(sets::alter(shared, &name, options).await?),
        Command::DropSet { name } => done(sets::delete(shared, &name).await?),
        Command::PostEvent(event) => {
            Reply::default().with_warnings(ops::events::post(shared, &event).await?)
        }
        Command::SyncSequences => done(ops::sequences::sync(shared).await?),
        Command::EndBlocker(pid) => done(ops::blockers::end(shared, pid).await?),
        Command::AddTables(addition) => add::tables(shared, &addition).await?.into(),
        Command::Preview(addition) => {
            let (newcomers, warnings) = add::preview(shared, &addition).await?;
            listings::NEWCOMERS.reply(newcomers).with_warnings(warnings)
        }
        Command::Enable(patterns) => tables::enable(shared, &patterns).await?.into(),
        Command::Disable(patterns) => tables::disable(shared, &patterns).await?.into(),
        Command::Reload(patterns) => tables::reload(shared, &patterns).await?.into(),
        Command::Remove { patterns, drop_target } => {
            tables::remove(shared, &patterns, drop_target).await?.into()
        }
        Command::Verify { patterns, keeps_going } => {
            listings::VERIFICATIONS.reply(verify::verify(shared, &patterns, keeps_going).await?)
        }
        Command::ShowStatus => listings::STATUS.reply([status::instance(shared)]),
        Command::ShowSets => listings::SETS.reply(status::report(shared).sets),
        Command::ShowTables => listings::TABLES.reply(status::report(shared).tables),
        Command::ShowOverview(query) => {
            let mut facts = query.answer(status::report(shared), engine.problems());
            facts.extend(overview::of_engine(engine));
            facts.into()
        }
        Command::ShowSourceTables { like } => {
            listings::SOURCE_TABLES.reply(source_tables::search(shared, like.as_deref()).await?)
        }
        Command::ShowSourceParts => {
            listings::SOURCE_PARTS.reply(source_tables::parts(shared).await?)
        }
        Command::ShowSourceColumns(table) => {
            listings::SOURCE_COLUMNS.reply(source_tables::columns(shared, &table).await?)
        }
        Command::ShowObjects => listings::OBJECTS.reply(ops::objects::list(shared)),
        Command::ShowProblems => listings::PROBLEMS.reply(engine.problems()),
        Command::ShowSchemaHistory { pattern, with_parts } => {
            let versions = tables::schema_versions(shared, &pattern, with_parts).await?;
            listings::SCHEMA_HISTORY.reply(versions)
        }
        Command::ShowWaiters
        | Command::ShowPools
        | Command::ShowServers
        | Command::ShowHelp
        | Command::ReloadConfig => unreachable!("{command:?} is about this node"),
    })
}
