//! `freshgate check`, `freshgate triggers` and `freshgate uninstall`.

use super::{Failure, say};
use crate::config::Config;
use crate::follow::replica::Watch;
use crate::freshness::Gate;
use crate::pg::Diagnostic;
use crate::sync::{self, Pair};

pub async fn run(Config { pair, topology, .. }: &Config) -> Result<(), Failure> {
    say(format!("Source: {}\nTarget: {}\n", pair.source, pair.target));
    if let Some(kind) = topology.follow {
        let watch = Watch::open(kind, &Gate::new(), &pair.source, &pair.target).await;
        watch.and_then(|watch| watch.require_replica()).map_err(Diagnostic::from)?;
        say("Ready to serve.");
        return Ok(());
    }
    let findings = sync::check(pair).await;
    findings.problems.iter().for_each(|problem| say(format!("PROBLEM: {problem}\n")));
    findings.warnings.iter().for_each(|warning| say(format!("WARNING: {warning}\n")));
    if !findings.problems.is_empty() {
        return Err(Failure::Unfit(findings.problems.len()));
    }
    say(if pair.tables.is_empty() {
        "Ready to serve. Give --tables to have tables checked too.".to_owned()
    } else {
        format!("Ready to serve. Tables that can be synchronized: {}.", findings.fit_tables)
    });
    Ok(())
}

pub async fn triggers(pair: &Pair) -> Result<(), Failure> {
    say(sync::trigger_script(pair).await?);
    Ok(())
}

pub async fn uninstall(pair: &Pair) -> Result<(), Failure> {
    say(match sync::uninstall(pair).await? {
        Some(name) => format!(
            "Removed the slot {name}, its publications and its triggers from the source, and the \
             control schema from the target.\nThe tables and their replica identities are as they were."
        ),
        None => format!("Freshgate is not installed in {}.", pair.target),
    });
    Ok(())
}
