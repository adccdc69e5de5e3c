//! A domain's constraints. The source enforces them anyway, so the target may have fewer than the
//! source, and must never have more.

use super::present::Present;
use crate::pg::{describe_error, quote_ident};
use crate::sync::model::{Locale, Result, UserType, outline};
use crate::sync::target::ddl::Ddl;
use crate::sync::target::portability;

const CHECKS: &str = "SELECT conname::text, pg_get_constraintdef(oid), conbin::text
    FROM pg_constraint WHERE contypid = $1 AND contype = 'c'";

/// Adds the checks to a new domain. [`relax`] has to follow.
pub async fn constrain(ddl: Ddl<'_>, wanted: &UserType) {
    for check in &wanted.members {
        let (domain, name) = (wanted.name.sql(), quote_ident(&check.name));
        // It may call a function that only the source has.
        let add = format!("ALTER DOMAIN {domain} ADD CONSTRAINT {name} {}", check.body);
        if let Err(error) = ddl.run(&add).await {
            warn_left_off(wanted, &describe_error(&error));
        }
    }
}

/// Drops what could reject a value of `wanted`. That is safe at any position. A domain that a user
/// made loses only what the source has dropped since `before`.
pub async fn relax(
    ddl: Ddl<'_>,
    present: &Present,
    (before, wanted): (Option<&UserType>, &UserType),
    source: Option<&Locale>,
) -> Result<()> {
    let mut actions = Vec::new();
    if present.not_null
        && !wanted.is_not_null()
        && (present.is_ours() || before.is_some_and(UserType::is_not_null))
    {
        actions.push("DROP NOT NULL".to_owned());
    }
    let checks = ddl.session.query(CHECKS, &[&present.oid]).await?;
    for check in &checks {
        let (name, body, tree): (&str, &str, &str) = (check.get(0), check.get(1), check.get(2));
        let body = body.trim_end_matches(" NOT VALID");
        let earlier = before.and_then(|before| before.members.iter().find(|m| m.name == name));
        let later = earlier.and_then(|old| wanted.members.iter().find(|m| m.id == old.id));
        let is_stale = match present.is_ours() {
            true => !wanted.members.iter().any(|member| {
                let is_same = member.name == name || later.is_some_and(|it| it.id == member.id);
                member.body == body || is_same && outline(&member.body) == outline(body)
            }),
            false => earlier.is_some() && later.is_none(),
        };
        let is_taken = |new: &str| checks.iter().any(|other| other.get::<_, &str>(0) == new);
        let drop = format!("DROP CONSTRAINT {}", quote_ident(name));
        if is_stale {
            actions.push(drop);
        } else if present.is_ours()
            && let Some(cause) = portability::doubt_check(ddl, tree, source).await?
        {
            warn_left_off(wanted, &format!("it {cause}"));
            actions.push(drop);
        } else if let Some(later) = later.filter(|later| !is_taken(&later.name)) {
            let (from, to) = (quote_ident(name), quote_ident(&later.name));
            actions.push(format!("RENAME CONSTRAINT {from} TO {to}"));
        }
    }
    let alter = |action: &String| format!("ALTER DOMAIN {} {action}", wanted.name.sql());
    Ok(ddl.run_all(&actions.iter().map(alter).collect::<Vec<_>>()).await?)
}

fn warn_left_off(domain: &UserType, cause: &str) {
    tracing::warn!(domain = ?domain.name.to_string(), ?cause, "left a check off the target");
}
