//! The DDL that creates and alters types. No I/O.

use super::record::Parts;
use crate::pg::{quote_ident, quote_literal};
use crate::sync::model::{TypeMember, UserType};

/// A domain is created without its checks.
pub fn creation(wanted: &UserType) -> String {
    let name = wanted.name.sql();
    let list = |item: fn(&TypeMember) -> String| {
        wanted.members.iter().map(item).collect::<Vec<_>>().join(", ")
    };
    match wanted.kind {
        'e' => format!("CREATE TYPE {name} AS ENUM ({})", list(|label| quote_literal(&label.name))),
        'c' => format!(
            "CREATE TYPE {name} AS ({})",
            list(|a| format!("{} {}", quote_ident(&a.name), a.body))
        ),
        'r' => format!("CREATE TYPE {name} AS RANGE ({})", wanted.body),
        _ => format!("CREATE DOMAIN {name} AS {}", wanted.body),
    }
}

/// Gives an enum or a composite that has the parts `present` those of `wanted`. `None` if a part
/// that has to stay has the name that another is to get.
pub fn alterations(present: &Parts, wanted: &UserType) -> Option<Vec<String>> {
    let (member, quote): (_, fn(&str) -> String) =
        if wanted.kind == 'e' { ("VALUE", quote_literal) } else { ("ATTRIBUTE", quote_ident) };
    let (mut actions, mut names, mut renames) = (Vec::new(), Vec::new(), Vec::new());
    for (id, name) in present {
        match wanted.parts().iter().find(|later| Some(later.id) == *id) {
            Some(later) if later.name != *name => renames.push((name, later)),
            None if id.is_some() && wanted.kind == 'c' => {
                actions.push(format!("DROP ATTRIBUTE {}", quote(name)));
            }
            _ => names.push(name),
        }
    }
    if renames.iter().any(|(_, later)| names.contains(&&later.name)) {
        return None;
    }
    // By way of spare names, since members may have traded theirs.
    let spare = |later: &TypeMember| quote(&format!("freshgate renaming {}", later.id));
    let away = renames.iter().map(|(name, later)| (quote(name), spare(later)));
    let back = renames.iter().map(|(_, later)| (spare(later), quote(&later.name)));
    actions.extend(away.chain(back).map(|(from, to)| format!("RENAME {member} {from} TO {to}")));
    names.extend(renames.iter().map(|(_, later)| &later.name));
    let is_present = |part: &&TypeMember| names.contains(&&part.name);
    for (at, part) in wanted.parts().iter().enumerate().filter(|(_, part)| !is_present(part)) {
        let detail = match wanted.parts()[at..].iter().find(is_present) {
            Some(next) if wanted.kind == 'e' => format!("BEFORE {}", quote(&next.name)),
            _ => part.body.clone(),
        };
        actions.push(format!("ADD {member} {} {detail}", quote(&part.name)));
    }
    let name = wanted.name.sql();
    Some(actions.iter().map(|action| format!("ALTER TYPE {name} {action}")).collect())
}
