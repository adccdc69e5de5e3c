//! `freshgate check`, `freshgate triggers` and `freshgate uninstall`.

use super::{Failure, node, say};
use crate::config::Config;
use crate::freshness::Feed;
use crate::pg::Diagnostic;
use crate::replica::{Kind, Watch};
use crate::sync::Survival;
use crate::sync::ops::{check, uninstall};

pub async fn run(Config { pair, topology, tuning, .. }: &Config) -> Result<(), Failure> {
    let pair = &node::pinned(pair, topology);
    say(format!("Source: {}\nTarget: {}\n", pair.source, pair.target));
    let mut findings = match topology.follow {
        Some(kind) => {
            let feed = Feed::new(Default::default());
            let watch =
                Watch::new(kind, pair.source.clone(), [(feed.clone(), pair.target.clone())]);
            watch.check().await.map_err(Diagnostic::from)?;
            check::check_replica(pair, feed.gate()).await
        }
        None => check::check(pair, &tuning.sync).await,
    };
    let primary = match topology.follow {
        Some(Kind::Standby) => &pair.source,
        _ => topology.primary.as_ref().unwrap_or(&pair.target),
    };
    for replica in topology.replicas.iter().map(node::pinned_replica) {
        let watch = Watch::new(
            Kind::Standby,
            primary.clone(),
            [(Feed::new(Default::default()), replica.clone())],
        );
        if let Err(error) = watch.check().await {
            let hint = format!("Point --replica at a running standby of {primary}.");
            let error = Diagnostic::unready(format!("{replica} cannot serve reads"), hint)
                .with_detail(format!("The cause: {error}."));
            findings.problems.push(error);
        }
    }
    findings.problems.iter().for_each(|problem| say(format!("PROBLEM: {problem}\n")));
    findings.warnings.iter().for_each(|warning| say(format!("WARNING: {warning}\n")));
    if !findings.problems.is_empty() {
        return Err(Failure::Unfit(findings.problems.len()));
    }
    if let Some(workers) = findings.workers {
        say(format!("The target is the coordinator of a Citus cluster. Its workers: {workers}."));
    }
    match findings.failover {
        Survival::Survived => say("A failover of the source would be survived."),
        Survival::AtRisk => say("A failover of the source may not be survived: see the warnings."),
        Survival::NoStandby | Survival::Unknown => {}
    }
    let but = match (findings.differences, findings.left_out) {
        (0, 0) => "",
        (0, _) => ", but not everything reaches the target: see the warnings",
        (_, 0) => ", but some answers will differ from the source's: see the warnings",
        _ => {
            ", but some answers will differ, and not everything reaches the target: see the warnings"
        }
    };
    let tables = match topology.follow {
        Some(_) => String::new(),
        None if pair.tables.get().is_empty() => {
            " Give --tables to have tables checked too.".to_owned()
        }
        None => format!(" Tables that can be synchronized: {}.", findings.fit_tables),
    };
    say(format!("Ready to serve{but}.{tables}"));
    Ok(())
}

pub async fn triggers(Config { pair, topology, .. }: &Config) -> Result<(), Failure> {
    say(check::trigger_script(&node::pinned(pair, topology)).await?);
    Ok(())
}

pub async fn uninstall(Config { pair, topology, .. }: &Config) -> Result<(), Failure> {
    say(match uninstall::uninstall(&node::pinned(pair, topology)).await? {
        Some(name) => format!(
            "Removed the slot {name}, its publications and its triggers from the source, and the \
             control schema from the target.\nThe tables and their replica identities are as they were."
        ),
        None => format!("Freshgate is not installed in {}.", pair.target),
    });
    Ok(())
}
