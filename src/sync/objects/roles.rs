//! Which roles, memberships and settings are followed, and what none of them may bring to the target. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::ledger::Ledger;
use crate::pg::{ADMIN_ROLE, as_typed, quote_ident, quote_literal};
use crate::sync::inventory::{Catalog, Facts, Object, PUBLIC, Power};
use crate::sync::model::{ObjectKey, ObjectKind, Standing, search_path};

pub const DATABASE_OWNER: &str = "pg_database_owner";
const READ_ALL: &str = "pg_read_all_data";

/// The predefined roles whose members can do no more than read.
const READING_ROLES: [&str; 5] =
    [READ_ALL, "pg_read_all_settings", "pg_read_all_stats", "pg_stat_scan_tables", "pg_monitor"];

/// Any user may set these, but they name something of the server's own, or end its sessions.
const LOCAL_SETTINGS: [&str; 5] = [
    "default_tablespace",
    "temp_tablespaces",
    "default_table_access_method",
    "local_preload_libraries",
    "exit_on_error",
];

fn is_predefined(role: &str) -> bool {
    role.starts_with("pg_")
}

/// Each membership of a server, as the role and its member.
fn memberships(catalog: &Catalog) -> impl Iterator<Item = (&str, &str)> {
    catalog.of_kind(ObjectKind::Membership).map(|it| (&*it.key.name.name, &*it.key.detail))
}

/// `roles`, and all that `steps` lead to from them.
fn closure<'a>(
    mut roles: BTreeSet<&'a str>,
    steps: impl Iterator<Item = (&'a str, &'a str)>,
) -> BTreeSet<&'a str> {
    let mut onward = BTreeMap::<_, Vec<_>>::new();
    steps.for_each(|(from, to)| onward.entry(from).or_default().push(to));
    let mut next = Vec::from_iter(roles.iter().copied());
    while let Some(role) = next.pop() {
        next.extend(onward.remove(role).into_iter().flatten().filter(|to| roles.insert(to)));
    }
    roles
}

/// What a role can do, as itself or as a role that it is a member of.
pub fn powers(catalog: &Catalog) -> BTreeMap<String, Power> {
    let mut powers = BTreeMap::new();
    for power in [Power::Manager, Power::Superuser] {
        let own = |role: &Object| match &*role.key.name.name {
            name if is_predefined(name) && !READING_ROLES.contains(&name) => Power::Manager,
            name if name == ADMIN_ROLE || name == catalog.login.role => {
                role.facts.power.max(Power::Manager)
            }
            _ => role.facts.power,
        };
        let holders = catalog.of_kind(ObjectKind::Role).filter(|role| own(role) == power);
        let holders = holders.map(|role| &*role.key.name.name).collect();
        powers.extend(
            closure(holders, memberships(catalog)).into_iter().map(|it| (it.to_owned(), power)),
        );
    }
    powers
}

/// The source's roles that `objects` name, with their members and the roles that those are members
/// of; the memberships among them; and the settings.
pub fn select<'a>(
    source: &'a Catalog,
    objects: impl Iterator<Item = &'a Object>,
    (target, ledger): (&Catalog, &'a Ledger),
) -> Vec<Object> {
    let mut named = BTreeSet::from([READ_ALL]);
    for Object { rights, facts, .. } in objects {
        named.extend(rights.owner.iter().chain(&facts.policy_roles).map(String::as_str));
        named.extend(rights.grants.iter().map(|grant| &*grant.role));
    }
    // A role that has lost its last grant still logs in, and is refused as on the source.
    named.extend(
        ledger.records.keys().filter(|key| key.kind == ObjectKind::Role).map(|key| &*key.name.name),
    );
    // A membership ends when the source ends it, and not when it ceases to matter.
    let memberships_made = ledger.records.keys().filter(|key| key.kind == ObjectKind::Membership);
    named.extend(memberships_made.map(|key| &*key.detail));
    named.remove(PUBLIC);
    let is_superuser =
        |role: &str| source.role(role).is_some_and(|it| it.facts.power == Power::Superuser);
    let matters = |member: &str| member != target.login.role && !is_superuser(member);
    let steps = || memberships(source).filter(|(_, member)| matters(member));
    let roles = closure(closure(named, steps()), steps().map(|(role, member)| (member, role)));

    let is_followed = |object: &&Object| {
        let (name, detail) = (&*object.key.name.name, &*object.key.detail);
        match object.kind() {
            ObjectKind::Role => roles.contains(name) && !is_predefined(name),
            ObjectKind::Membership => {
                roles.contains(detail) && matters(detail) && !is_predefined(detail)
            }
            ObjectKind::Setting => {
                object.facts.is_plain
                    && !LOCAL_SETTINGS.contains(&name)
                    && (detail.is_empty() || roles.contains(detail) && detail != target.login.role)
            }
            _ => false,
        }
    };
    let mut followed = Vec::from_iter(source.objects.values().filter(is_followed).cloned());
    // A superuser's copy is none, but reads as one.
    let is_copied = |role: &str| {
        target.role(role).is_none()
            || ledger.records.contains_key(&ObjectKey::global(ObjectKind::Role, role))
    };
    for role in roles.iter().filter(|role| is_superuser(role) && is_copied(role)) {
        let key = ObjectKey {
            detail: (*role).to_owned(),
            ..ObjectKey::global(ObjectKind::Membership, READ_ALL)
        };
        followed.push(Object::implied(
            key,
            "INHERIT true, SET true",
            Facts { is_plain: true, ..Facts::default() },
        ));
    }
    for object in followed.iter_mut().filter(|object| object.kind() != ObjectKind::Role) {
        let granted =
            Some(&object.key.name.name).filter(|_| object.kind() == ObjectKind::Membership);
        let needed = granted.into_iter().chain([&object.key.detail]);
        let needed = needed.filter(|role| !role.is_empty() && !is_predefined(role));
        object.needs = needed.map(|role| ObjectKey::global(ObjectKind::Role, role)).collect();
    }
    followed
}

/// The target's memberships that give a role of the source what it does not have there.
pub fn excess<'a>(
    source: &Catalog,
    wanted: &BTreeMap<ObjectKey, Object>,
    target: &'a Catalog,
) -> Vec<&'a Object> {
    let is_followed = |role: &str| {
        role == READ_ALL || wanted.contains_key(&ObjectKey::global(ObjectKind::Role, role))
    };
    let reads_all = |catalog: &Catalog, role: &str| {
        catalog.role(role).is_none_or(|it| it.facts.power == Power::Superuser)
    };
    let is_excess = |Object { key, .. }: &&Object| {
        !source.objects.contains_key(key)
            && is_followed(&key.name.name)
            && key.detail != target.login.role
            && !reads_all(source, &key.detail)
            && !reads_all(target, &key.detail)
    };
    target.of_kind(ObjectKind::Membership).filter(is_excess).collect()
}

/// Why the target's role of that name cannot stand for the source's. `powers` are those of the two.
pub fn unfitness(wanted: &Object, actual: &Object, powers: (Power, Power)) -> Option<Standing> {
    let name = as_typed(&wanted.key.name.name);
    if powers.1 > powers.0 {
        return Some(Standing::failed(
            format!(
                "the target's role {name} can do more than the source's, so it is given nothing to own"
            ),
            "On the target, rename that role, or take away its SUPERUSER, CREATEROLE or REPLICATION, and such memberships.",
        ));
    }
    let (wants, has) = (wanted.facts.bypasses_row_security, actual.facts.bypasses_row_security);
    (wants != has && powers.0 != Power::Superuser && powers.1 != Power::Superuser).then(|| {
        let option = if wants { "BYPASSRLS" } else { "NOBYPASSRLS" };
        Standing::failed(
            format!("row security treats the role {name} differently on the target"),
            format!("On the target, run: ALTER ROLE {name} {option}"),
        )
    })
}

/// The statement that makes a role, a membership or a setting, if the `target` can have it.
pub fn creation(wanted: &Object, target: &Catalog) -> Result<String, Standing> {
    let Object { key, stamp, facts, .. } = wanted;
    let (name, detail) = (quote_ident(&key.name.name), quote_ident(&key.detail));
    Ok(match key.kind {
        ObjectKind::Role => {
            let actual = target.objects.get(key);
            let verb = if actual.is_some() { "ALTER" } else { "CREATE" };
            // Only a role that has this attribute may so much as mention it.
            let bypass = match (
                facts.bypasses_row_security,
                actual.is_some_and(|it| it.facts.bypasses_row_security),
            ) {
                (true, false) => "BYPASSRLS",
                (false, true) => "NOBYPASSRLS",
                _ => "",
            };
            let password =
                facts.password.as_ref().map(|it| format!("PASSWORD {it}")).unwrap_or_default();
            format!("{verb} ROLE {name} {stamp} {bypass} {password}")
        }
        ObjectKind::Membership if target.login.server_version >= 160_000 => {
            format!("GRANT {name} TO {detail} WITH {stamp}")
        }
        ObjectKind::Membership if facts.is_plain => format!("GRANT {name} TO {detail}"),
        ObjectKind::Membership => {
            return Err(Standing::failed(
                format!("it has the options {stamp}, which the target's PostgreSQL lacks"),
                "Use PostgreSQL 16 or later for the target.",
            ));
        }
        _ => format!("{} SET {name} = {}", scope(key, target), value(wanted)),
    })
}

/// A setting's value as SQL.
pub fn value(setting: &Object) -> String {
    match &*setting.key.name.name {
        "search_path" => search_path::as_sql(&setting.stamp),
        _ => quote_literal(&setting.stamp),
    }
}

/// The statement that undoes [`creation`].
pub fn removal(key: &ObjectKey, target: &Catalog) -> String {
    let name = quote_ident(&key.name.name);
    match key.kind {
        ObjectKind::Role => format!("DROP ROLE {name}"),
        ObjectKind::Membership => format!("REVOKE {name} FROM {}", quote_ident(&key.detail)),
        _ => format!("{} RESET {name}", scope(key, target)),
    }
}

/// Settings stay within the target's database, since its cluster may have others.
fn scope(setting: &ObjectKey, target: &Catalog) -> String {
    let database = format!("DATABASE {}", quote_ident(&target.login.database));
    match &*setting.detail {
        "" => format!("ALTER {database}"),
        role => format!("ALTER ROLE {} IN {database}", quote_ident(role)),
    }
}
