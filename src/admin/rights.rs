//! Who may use the console and the API.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio_postgres::error::SqlState;

use crate::pg::{ADMIN_ROLE, Diagnostic, Endpoint, as_typed, describe_error};

/// How long a session goes on before the target is asked again.
const LEEWAY: Duration = Duration::from_secs(5);
/// How long it then waits for the answer.
const PATIENCE: Duration = Duration::from_secs(2);

const IS_ADMIN: &str = "
    SELECT FROM pg_roles AS login
    WHERE rolname = $1 AND rolcanlogin AND (rolsuper OR EXISTS (
        SELECT FROM pg_roles AS admin
        WHERE admin.rolname = $2 AND pg_has_role(login.oid, admin.oid, 'MEMBER')))";

pub struct Rights {
    target: Endpoint,
    /// When each role last passed. Those that are past the leeway are dropped at the next check.
    passed: Mutex<HashMap<String, Instant>>,
}

impl Rights {
    pub fn new(target: Endpoint) -> Self {
        Self { target, passed: Mutex::default() }
    }

    /// Lets in a superuser, Freshgate's own role, and members of [`ADMIN_ROLE`].
    pub async fn check(&self, role: &str) -> Result<(), Diagnostic> {
        let is_admin = role == self.target.user() || self.ask(role).await?;
        self.note(role, is_admin)
    }

    /// For a role that has logged in earlier. While the target cannot tell, the session goes on, since
    /// it is what shows an operator that the target is away.
    pub async fn confirm(&self, role: &str) -> Result<(), Diagnostic> {
        let is_recent = self.passed.lock().get(role).is_some_and(|at| at.elapsed() < LEEWAY);
        if is_recent || role == self.target.user() {
            return Ok(());
        }
        let answer = tokio::time::timeout(PATIENCE, self.ask(role)).await;
        self.note(role, !matches!(answer, Ok(Ok(false))))
    }

    async fn ask(&self, role: &str) -> Result<bool, Diagnostic> {
        let unknown = |cause: String| {
            let message = format!("cannot check the role's rights on the target: {cause}");
            Diagnostic::new(SqlState::CONNECTION_FAILURE, message)
        };
        let target = self.target.connect("console").await.map_err(|e| unknown(e.to_string()))?;
        let found = target.query_opt(IS_ADMIN, &[&role, &ADMIN_ROLE]).await;
        Ok(found.map_err(|error| unknown(describe_error(&error)))?.is_some())
    }

    fn note(&self, role: &str, passes: bool) -> Result<(), Diagnostic> {
        let mut passed = self.passed.lock();
        passed.retain(|other, at| other != role && at.elapsed() < LEEWAY);
        if passes {
            passed.insert(role.to_owned(), Instant::now());
            return Ok(());
        }
        let role = as_typed(role);
        let message = format!("permission denied for the console: role {role} is no administrator");
        Err(Diagnostic::new(SqlState::INSUFFICIENT_PRIVILEGE, message).with_hint(format!(
            "On the target, run CREATE ROLE {ADMIN_ROLE} once, then GRANT {ADMIN_ROLE} TO {role}."
        )))
    }
}
