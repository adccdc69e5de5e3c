//! An object's owner, grants and comments: what the target should have, and the statements for it. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::ledger::Ledger;
use super::roles::DATABASE_OWNER;
use super::wanted::Wanted;
use crate::pg::{quote_ident, quote_literal};
use crate::sync::inventory::{Catalog, Grant, Object, PUBLIC, Rights};
use crate::sync::model::{ObjectKey, ObjectKind};

/// Works out rights for one listing of the target.
#[derive(Clone, Copy)]
pub struct Clerk<'a> {
    pub wanted: &'a Wanted,
    pub present: &'a Catalog,
}

impl Clerk<'_> {
    /// Who should own it. Only a superuser can give an object to one, so otherwise those stay ours.
    pub fn owner(&self, wanted: &Object) -> Option<String> {
        let owner =
            match wanted.rights.owner.as_ref().filter(|_| wanted.kind() != ObjectKind::Database)? {
                owner if owner == DATABASE_OWNER && wanted.kind() != ObjectKind::Schema => {
                    self.wanted.database_owner()?
                }
                owner => owner,
            };
        let stays_ours = !self.present.login.is_superuser && self.wanted.is_superuser(owner);
        Some(if stays_ours { &self.present.login.role } else { owner }.clone())
    }

    /// The rights of `wanted`, as far as `actual` can have them.
    pub fn wanted(&self, wanted: &Object, actual: &Object) -> Rights {
        let has_column = |name: &String| actual.facts.members.contains(name);
        let mut grants = wanted.rights.grants.clone();
        if let Some(owner) = self.wanted.database_owner() {
            let implied = wanted.rights.grants.iter().filter(|grant| grant.role == DATABASE_OWNER);
            grants.extend(implied.map(|grant| Grant { role: owner.clone(), ..grant.clone() }));
        }
        grants.retain(|grant| {
            self.is_followed(wanted.kind(), grant)
                && (grant.role == PUBLIC || self.present.role(&grant.role).is_some())
                && grant.column.as_ref().is_none_or(has_column)
        });
        // With the option and without is one grant.
        let with_option = grants.iter().filter(|it| it.is_grantable);
        let implied =
            Vec::from_iter(with_option.map(|it| Grant { is_grantable: false, ..it.clone() }));
        grants.retain(|grant| !implied.contains(grant));
        let mut comments = wanted.rights.comments.clone();
        comments.retain(|column, _| column.is_empty() || has_column(column));
        if wanted.kind() == ObjectKind::Schema && !actual.may_alter {
            return Rights {
                grants,
                owner: actual.rights.owner.clone(),
                comments: BTreeMap::new(),
            };
        }
        Rights { owner: self.owner(wanted), grants, comments }
    }

    /// Those rights of `actual` that are ours to change. Roles that only the target has keep their
    /// grants, and users keep the comments that the source has none for.
    pub fn actual(
        &self,
        key: &ObjectKey,
        actual: &Object,
        wanted: &Rights,
        ledger: &Ledger,
    ) -> Rights {
        let mut rights = actual.rights.clone();
        rights.owner = rights.owner.filter(|_| wanted.owner.is_some());
        rights.grants.retain(|grant| {
            self.is_followed(actual.kind(), grant) && self.is_of_source(&grant.role, ledger)
        });
        let is_ours = |column: &String| {
            ledger.records.get(key).is_some_and(|it| it.commented.contains(column))
        };
        rights.comments.retain(|column, _| wanted.comments.contains_key(column) || is_ours(column));
        rights
    }

    /// The grants of `actual` to roles that only the target has.
    pub fn local_grants(&self, actual: &Object, ledger: &Ledger) -> BTreeSet<Grant> {
        let is_local =
            |role: &str| role != self.present.login.role && !self.is_of_source(role, ledger);
        actual.rights.grants.iter().filter(|grant| is_local(&grant.role)).cloned().collect()
    }

    /// The statements that give `actual` those of `grants` that it can have.
    pub fn regranting(&self, actual: &Object, grants: &BTreeSet<Grant>) -> Vec<String> {
        let fits = |Grant { role, column, .. }: &&Grant| {
            self.present.role(role).is_some()
                && column.iter().all(|it| actual.facts.members.contains(it))
        };
        let Some((_, object)) = self.grantable(actual) else { return Vec::new() };
        grants.iter().filter(fits).map(|grant| granting(grant, &object)).collect()
    }

    fn is_of_source(&self, role: &str, ledger: &Ledger) -> bool {
        role == PUBLIC
            || self.wanted.source.role(role).is_some()
            || ledger.records.contains_key(&ObjectKey::global(ObjectKind::Role, role))
    }

    /// The rights of a table that nobody from the source may read.
    pub fn closed(&self) -> Rights {
        Rights { owner: Some(self.present.login.role.clone()), ..Rights::default() }
    }

    /// The statements that take `actual` from the rights that it `has` to those that it `wants`.
    pub fn changes(&self, actual: &Object, has: &Rights, wants: &Rights) -> Vec<String> {
        let mut statements = Vec::new();
        let new_owner = wants.owner.as_ref().filter(|_| wants.owner != has.owner);
        statements.extend(new_owner.into_iter().flat_map(|owner| self.handing_over(actual, owner)));
        if (new_owner.is_some() || has.grants != wants.grants)
            && let Some((privileges, object)) = self.grantable(actual)
        {
            let us = &self.present.login.role;
            let holders =
                has.grants.iter().map(|it| &it.role).chain(new_owner).filter(|role| *role != us);
            let holders = Vec::from_iter(BTreeSet::from_iter(holders.map(|role| grantee(role))));
            if !holders.is_empty() {
                statements.push(format!(
                    "REVOKE {privileges} ON {object} FROM {} CASCADE",
                    holders.join(", ")
                ));
            }
            statements.extend(wants.grants.iter().map(|grant| granting(grant, &object)));
            // An owner can take away its own privileges, and we go on writing.
            if !self.present.login.is_superuser && actual.may_alter {
                statements.push(format!("GRANT ALL ON {object} TO CURRENT_USER"));
            }
        }
        for column in BTreeSet::from_iter(has.comments.keys().chain(wants.comments.keys())) {
            let (old, new) = (has.comments.get(column), wants.comments.get(column));
            let subject = match &**column {
                "" => actual.key.sql(),
                column => format!("COLUMN {}.{}", actual.key.name.sql(), quote_ident(column)),
            };
            let text = new.map_or("NULL".into(), |text| quote_literal(text));
            statements.extend((old != new).then(|| format!("COMMENT ON {subject} IS {text}")));
        }
        statements
    }

    /// Of a schema or the database, only what reading needs is followed. TRIGGER would let its holder
    /// run code as our role, unless `protection.sql` is in place.
    fn is_followed(&self, kind: ObjectKind, Grant { role, privilege, .. }: &Grant) -> bool {
        let login = &self.present.login;
        *role != login.role
            && match (kind, &**privilege) {
                (ObjectKind::Schema, privilege) => privilege == "USAGE",
                (ObjectKind::Database, privilege) => privilege == "CONNECT",
                (_, "MAINTAIN") => {
                    login.server_version.min(self.wanted.source.login.server_version) >= 170_000
                }
                (_, "TRIGGER") => login.is_superuser,
                _ => true,
            }
    }

    /// The privileges that are followed, and the object as GRANT takes it.
    fn grantable(&self, object: &Object) -> Option<(&'static str, String)> {
        let ObjectKey { kind, name, detail } = &object.key;
        Some(match kind {
            ObjectKind::Database => {
                ("CONNECT", format!("DATABASE {}", quote_ident(&self.present.login.database)))
            }
            ObjectKind::Schema => ("USAGE", object.key.sql()),
            _ if kind.is_relation() => ("ALL", format!("TABLE {}", name.sql())),
            _ if kind.is_routine() => {
                ("ALL", format!("ROUTINE {}{}", name.sql(), detail.replace("(*)", "()")))
            }
            _ => return None,
        })
    }

    /// Unless we are a superuser, we have to be a member of the new owner, and that has to be able to
    /// create in the schema. We stay a member, to alter the object later.
    fn handing_over(&self, object: &Object, owner: &str) -> Vec<String> {
        let (role, schema) = (quote_ident(owner), &object.key.name.schema);
        let mut statements = vec![format!("ALTER {} OWNER TO {role}", object.key.sql())];
        if self.present.login.is_superuser || owner == self.present.login.role {
            return statements;
        }
        let may_create =
            |it: &Grant| it.privilege == "CREATE" && [owner, PUBLIC].contains(&&*it.role);
        let found = self.present.objects.get(&ObjectKey::global(ObjectKind::Schema, schema));
        if !schema.is_empty() && !found.is_some_and(|it| it.rights.grants.iter().any(may_create)) {
            let schema = quote_ident(schema);
            statements.insert(0, format!("GRANT CREATE ON SCHEMA {schema} TO {role}"));
            statements.push(format!("REVOKE CREATE ON SCHEMA {schema} FROM {role}"));
        }
        if !self.present.role(owner).is_some_and(|role| role.may_alter) {
            statements.insert(0, format!("GRANT {role} TO CURRENT_USER"));
        }
        statements
    }
}

pub fn grantee(role: &str) -> String {
    if role == PUBLIC { "PUBLIC".into() } else { quote_ident(role) }
}

fn granting(Grant { role, privilege, column, is_grantable }: &Grant, object: &str) -> String {
    let column =
        column.as_ref().map(|name| format!(" ({})", quote_ident(name))).unwrap_or_default();
    let option = if *is_grantable { " WITH GRANT OPTION" } else { "" };
    format!("GRANT {privilege}{column} ON {object} TO {}{option}", grantee(role))
}
