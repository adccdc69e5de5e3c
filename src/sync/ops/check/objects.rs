//! What `--schema full` has to do without, given our roles on the two servers.

use crate::pg::{Diagnostic, Session, quote_ident};
use crate::sync::model::Result;

const ON_TARGET: &str = "SELECT rolname, current_database(), rolsuper, rolcreaterole,
        (SELECT pg_has_role(datdba, 'USAGE') FROM pg_database WHERE datname = current_database())
    FROM pg_roles WHERE rolname = current_user";

const READS_PASSWORDS: &str = "SELECT has_table_privilege('pg_authid', 'SELECT')";

pub async fn warnings(source: &Session, target: &Session) -> Result<Vec<Diagnostic>> {
    let facts = target.query_one(ON_TARGET, &[]).await?;
    let (role, database) = (quote_ident(facts.get(0)), quote_ident(facts.get(1)));
    let (is_superuser, creates_roles, owns_database): (bool, bool, bool) =
        (facts.get(2), facts.get(3), facts.get(4));
    let reads_passwords: bool = source.query_one(READS_PASSWORDS, &[]).await?.get(0);
    let all = [
        (
            !is_superuser && !creates_roles,
            "the target's role may not create roles, so whatever names one that the target lacks will be in Error",
            format!("On the target, run: ALTER ROLE {role} CREATEROLE"),
        ),
        (
            !owns_database,
            "the target's role does not own its database, so settings, and owners in the schema public, may be in Error",
            format!("On the target, run: ALTER DATABASE {database} OWNER TO {role}"),
        ),
        (
            !reads_passwords,
            "the source's role may not read passwords, so the roles that are copied have none",
            "Give them passwords on the target with ALTER ROLE; those stay.".into(),
        ),
        (
            !is_superuser,
            "the target's role is no superuser, so it cannot keep a table's owner from adding a trigger or an index there, which would run as that role",
            "On the target, let only those owners log in whom you would trust with that role."
                .into(),
        ),
    ];
    let due = all.into_iter().filter(|(applies, ..)| *applies);
    Ok(due.map(|(_, message, hint)| Diagnostic::unready(message, hint)).collect())
}
