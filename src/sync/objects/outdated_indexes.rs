//! Drops the indexes whose entries a function or a text search configuration has computed, before that
//! changes. The source needs a REINDEX then, of which nothing tells us. They are built again afterwards.
//!
//! A domain's checks on such a function go too, since they might refuse rows that the source keeps.

use std::collections::BTreeSet;

use super::maker::{Maker, definition};
use crate::sync::inventory::{Catalog, Object};
use crate::sync::model::{ObjectKind, Result};
use crate::sync::target::Way;

/// True if it has dropped any.
pub async fn drop(
    maker: &mut Maker<'_>,
    present: &Catalog,
    (wanted, actual): (&Object, &Object),
) -> Result<bool> {
    let part = match actual.kind() {
        ObjectKind::Function if actual.is_immutable() => "function",
        ObjectKind::Configuration | ObjectKind::Dictionary => "mappings",
        _ => return Ok(false),
    };
    let (target, mut statements) = (maker.ddl.session, BTreeSet::new());
    let may_serve = |it: &&Object| it.facts.code.as_ref().is_none_or(|code| code.serves_tables);
    for user in users(present, actual).into_iter().filter(may_serve) {
        statements
            .extend(Way::of_object(user.address.0, user.oid()).indexes_and_checks(target).await?);
    }
    let body = |object: &Object| object.facts.code.as_ref().and_then(|code| code.body.clone());
    // A stamp also changes with a grant or an owner.
    let is_same = match (body(wanted), body(actual)) {
        _ if statements.is_empty() => true,
        (Some(new), Some(old)) => new == old,
        _ if actual.kind() == ObjectKind::Dictionary => false,
        _ => {
            definition(maker.source, wanted, part).await?
                == maker.attempt(definition(target, actual, part)).await?
        }
    };
    if !is_same {
        maker.run(&Vec::from_iter(statements), None).await?;
    }
    Ok(!is_same)
}

/// The object, and the IMMUTABLE functions that may use it. A body's text has only names to go by.
fn users<'a>(present: &'a Catalog, object: &'a Object) -> Vec<&'a Object> {
    let candidates = present.of_kind(ObjectKind::Function).filter(|it| it.is_immutable());
    let mut candidates =
        Vec::from_iter(candidates.chain(present.of_kind(ObjectKind::Configuration)));
    let (mut found, mut next) = (Vec::new(), vec![object]);
    while let Some(used) = next.pop() {
        let name = used.key.name.name.to_lowercase();
        let uses_it = |it: &mut &Object| {
            let body = it.facts.code.as_ref().and_then(|code| code.body.as_ref());
            it.needs.contains(&used.key)
                || body.is_some_and(|body| body.to_lowercase().contains(&name))
        };
        next.extend(candidates.extract_if(.., uses_it));
        found.push(used);
    }
    found
}
