//! A table's row security. Its policies change all at once, so it never has only some of the source's.

use std::collections::BTreeSet;

use serde::Deserialize;
use tokio_postgres::types::Json;

use super::rights::grantee;
use super::roles::DATABASE_OWNER;
use crate::pg::{Session, quote_ident, quote_literal};
use crate::sync::inventory::Object;
use crate::sync::model::Result;

const POLICIES: &str = "SELECT jsonb_build_object(
        'name', polname,
        'scope', concat('AS ', CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END, ' FOR ',
            CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END),
        'roles', ARRAY(SELECT CASE r WHEN 0 THEN 'public' ELSE pg_get_userbyid(r) END FROM unnest(polroles) r),
        'conditions', concat(' USING (' || pg_get_expr(polqual, polrelid) || ')',
            ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'),
        'is_whole', (polqual IS NULL, polwithcheck IS NULL)
            = (pg_get_expr(polqual, polrelid) IS NULL, pg_get_expr(polwithcheck, polrelid) IS NULL),
        'comment', obj_description(oid, 'pg_policy'))
    FROM pg_policy WHERE polrelid = $1";

#[derive(Deserialize, PartialEq)]
pub struct Policy {
    pub name: String,
    scope: String,
    roles: BTreeSet<String>,
    conditions: String,
    /// False if its table was dropped while it was read.
    pub is_whole: bool,
    comment: Option<String>,
}

/// Those of the table `oid`, on either server.
pub async fn read(session: &Session, oid: u32) -> Result<Vec<Policy>> {
    let rows = session.query(&session.prepare_once(POLICIES).await?, &[&oid]).await?;
    rows.iter().map(|row| Ok(row.try_get::<_, Json<_>>(0)?.0)).collect()
}

/// The statements that give `actual` the row security of `wanted`, in place of the policies that are
/// `ours`. Where a user has policies of their own, row security stays on.
pub fn replacing(
    (wanted, policies): (&Object, &[Policy]),
    (actual, ours): (&Object, &BTreeSet<String>),
    database_owner: Option<&String>,
) -> Vec<String> {
    let (table, mut statements) = (actual.key.name.sql(), dropping(actual, ours));
    for Policy { name, scope, roles, conditions, comment, .. } in policies {
        let roles = roles
            .iter()
            .map(|role| database_owner.filter(|_| role == DATABASE_OWNER).unwrap_or(role));
        let roles = Vec::from_iter(roles.map(|role| grantee(role))).join(", ");
        let policy = format!("POLICY {} ON {table}", quote_ident(name));
        statements.push(format!("CREATE {policy} {scope} TO {roles}{conditions}"));
        statements.extend(
            comment.iter().map(|it| format!("COMMENT ON {policy} IS {}", quote_literal(it))),
        );
    }
    let has_users_own = actual.facts.has_row_security && !actual.facts.policies.is_subset(ours);
    let is_on = wanted.facts.has_row_security || has_users_own;
    statements.extend(switching(actual, is_on, is_on && wanted.facts.forces_row_security));
    statements
}

/// The statements after which row security shows `actual` to no role, by any policy that is `ours`.
pub fn closing(actual: &Object, ours: &BTreeSet<String>) -> Vec<String> {
    dropping(actual, ours).into_iter().chain(switching(actual, true, false)).collect()
}

fn dropping(actual: &Object, ours: &BTreeSet<String>) -> Vec<String> {
    let drop = |name: &String| {
        format!("DROP POLICY IF EXISTS {} ON {}", quote_ident(name), actual.key.name.sql())
    };
    actual.facts.policies.intersection(ours).map(drop).collect()
}

fn switching(actual: &Object, is_on: bool, is_forced: bool) -> impl Iterator<Item = String> {
    let switches = [
        (actual.facts.has_row_security != is_on).then_some(if is_on {
            "ENABLE"
        } else {
            "DISABLE"
        }),
        (actual.facts.forces_row_security != is_forced).then_some(if is_forced {
            "FORCE"
        } else {
            "NO FORCE"
        }),
    ];
    let table = actual.key.name.sql();
    switches
        .into_iter()
        .flatten()
        .map(move |word| format!("ALTER TABLE {table} {word} ROW LEVEL SECURITY"))
}
