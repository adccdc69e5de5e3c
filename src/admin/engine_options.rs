//! What the options of sets and tables mean to the engine.

use std::time::Duration;

use tokio_postgres::error::SqlState;

use super::options::Options;
use crate::pg::{Diagnostic, TableName, TablePattern, parse_column_list};
use crate::sync::{
    ApplyOrder, Columns, Distribution, History, SetOptions, TableOptions, TimingKind,
};

const MAX_CONDITION_BYTES: usize = 10_000;

pub fn set_options(given: &mut Options) -> Result<SetOptions, Diagnostic> {
    let options = take_set_options(given)?;
    given.finish().map(|()| options)
}

/// The same, where other options may follow.
pub fn take_set_options(given: &mut Options) -> Result<SetOptions, Diagnostic> {
    let timings = [
        ("continuous", TimingKind::Continuous),
        ("interval", TimingKind::Interval),
        ("event", TimingKind::Event),
    ];
    let orders = [("dependency", ApplyOrder::Dependency), ("commit", ApplyOrder::Commit)];
    Ok(SetOptions {
        start: given.boolean("start")?,
        apply_order: given.choice("apply_order", &orders)?,
        local_only: given.choice("origin", &[("any", false), ("none", true)])?,
        timing: given.choice("timing", &timings)?,
        interval: given.text("interval")?.as_deref().map(interval).transpose()?,
        event: given.text("event")?,
    })
}

pub fn table_options(given: &mut Options) -> Result<TableOptions, Diagnostic> {
    let default = TableOptions::default();
    let options = TableOptions {
        key: given.text("key")?.as_deref().map(parse_column_list).transpose()?,
        enable: given.boolean("enable")?.unwrap_or(default.enable),
        copy_data: given.boolean("copy_data")?.unwrap_or(default.copy_data),
        overwrite: given.boolean("overwrite")?.unwrap_or(default.overwrite),
        target: given.text("target")?.as_deref().map(one_table).transpose()?,
        full_refresh: given
            .choice("refresh", &[("differential", false), ("full", true)])?
            .unwrap_or(default.full_refresh),
        history: history(given)?,
        columns: columns(given)?,
        condition: given.text("where")?.map(condition).transpose()?,
        distribution: distribution(given)?,
    };
    given.finish()?;
    if options.full_refresh && (options.history.is_some() || !options.copy_data) {
        return Err(contradiction(
            "a full refresh has no history, and always copies",
            "Leave out refresh = 'full', or history and copy_data.",
        ));
    }
    if options.target.is_some() && options.history.as_ref().is_some_and(|history| !history.mirror) {
        return Err(contradiction(
            "target names the mirror table, and there is none",
            "Leave out target, or mirror = false.",
        ));
    }
    Ok(options)
}

fn columns(given: &mut Options) -> Result<Columns, Diagnostic> {
    let mut list = |name| given.text(name)?.as_deref().map(parse_column_list).transpose();
    match (list("columns")?, list("exclude_columns")?) {
        (None, None) => Ok(Columns::All),
        (Some(names), None) => Ok(Columns::Only(names)),
        (None, Some(names)) => Ok(Columns::Except(names)),
        (Some(_), Some(_)) => Err(contradiction(
            "columns and exclude_columns cannot be given together",
            "Keep columns to leave the source's new columns out, or exclude_columns to copy them.",
        )),
    }
}

fn distribution(given: &mut Options) -> Result<Option<Distribution>, Diagnostic> {
    let columns = given.text("distribute_by")?.as_deref().map(parse_column_list).transpose()?;
    match (columns.as_deref(), given.boolean("reference")?.unwrap_or(false)) {
        (None, is_reference) => Ok(is_reference.then_some(Distribution::Reference)),
        (Some([column]), false) => Ok(Some(Distribution::By(column.clone()))),
        (Some(_), false) => Err(contradiction(
            "distribute_by takes one column",
            "Name the one that tables are joined by, like distribute_by = 'tenant_id'.",
        )),
        (Some(_), true) => Err(contradiction(
            "distribute_by and reference cannot be given together",
            "Keep distribute_by to divide the rows among the workers, or reference to give each all of them.",
        )),
    }
}

/// Only the source can tell whether it is valid.
fn condition(text: String) -> Result<String, Diagnostic> {
    if !text.trim().is_empty() && text.len() <= MAX_CONDITION_BYTES {
        return Ok(text);
    }
    let message = format!("option \"where\" is empty, or over {MAX_CONDITION_BYTES} bytes");
    Err(Diagnostic::new(SqlState::INVALID_PARAMETER_VALUE, message)
        .with_hint("Write it like where = 'region = ''eu''', or leave it out."))
}

fn history(given: &mut Options) -> Result<Option<History>, Diagnostic> {
    let name = given.text("history")?.as_deref().map(one_table).transpose()?;
    let (mirror, condensed, complete) =
        (given.boolean("mirror")?, given.boolean("condensed")?, given.boolean("complete")?);
    let both_images = given.choice("image", &[("both", true), ("after", false)])?;
    if name.is_none()
        && mirror.filter(|mirror| !mirror).or(condensed).or(complete).or(both_images).is_some()
    {
        return Err(contradiction(
            "mirror, condensed, complete and image describe a history table",
            "Name one, like history = 'public.orders_ccd'.",
        ));
    }
    Ok(name.map(|name| History {
        name,
        mirror: mirror.unwrap_or(true),
        condensed: condensed.unwrap_or(false),
        complete: complete.unwrap_or(true),
        both_images: both_images.unwrap_or(true),
        is_begun: false,
    }))
}

/// In any case, since `M` would otherwise mean months.
fn interval(text: &str) -> Result<Duration, Diagnostic> {
    humantime::parse_duration(&text.to_ascii_lowercase()).map_err(|_| {
        Diagnostic::new(
            SqlState::INVALID_PARAMETER_VALUE,
            format!("invalid value for option \"interval\": \"{text}\""),
        )
        .with_hint("Write it with a unit, like '30s', '5 minutes' or '1h 30m'.")
    })
}

pub fn one_table(text: &str) -> Result<TableName, Diagnostic> {
    text.parse::<TablePattern>()?.exact().ok_or_else(|| {
        Diagnostic::new(SqlState::INVALID_NAME, format!("the target {text} is a pattern"))
            .with_hint("Name one table, like 'archive.orders'.")
    })
}

pub fn pid(text: &str) -> Result<i32, Diagnostic> {
    text.parse().map_err(|_| {
        Diagnostic::new(
            SqlState::INVALID_PARAMETER_VALUE,
            format!("invalid process ID: \"{text}\""),
        )
        .with_hint("Give the number that the problem or the waiter names.")
    })
}

fn contradiction(message: &str, hint: &str) -> Diagnostic {
    Diagnostic::new(SqlState::INVALID_PARAMETER_VALUE, message).with_hint(hint)
}
