//! Roles' stored SCRAM verifiers, read from the server at each login.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::error::unreachable_server;
use crate::pg::scram::Verifier;
use crate::pg::{Diagnostic, Endpoint, Session, describe_error};

const PATIENCE: Duration = Duration::from_secs(5);
const LOOKUP: &str = "SELECT rolpassword FROM pg_authid
    WHERE rolname = $1::name AND coalesce(rolvaliduntil > now(), true)";

pub struct Verifiers {
    target: Endpoint,
    /// Opened by the first login that needs it.
    session: Mutex<Option<Arc<Session>>>,
    /// Keeps the salts of decoy verifiers the same from one attempt to the next.
    decoy_seed: [u8; 32],
}

impl Verifiers {
    pub fn new(target: Endpoint) -> Self {
        Self { target, session: Mutex::default(), decoy_seed: rand::random() }
    }

    /// A role without a usable verifier gets one that no password matches, so that a stranger
    /// cannot learn which roles exist. `None` if the role in `--target` may not read `pg_authid`.
    pub async fn of(&self, role: &str) -> Result<Option<Verifier>, Diagnostic> {
        let decoy = || Verifier::decoy(&self.decoy_seed, role);
        Ok(self.stored(role).await?.map(|stored| Verifier::parse(&stored).unwrap_or_else(decoy)))
    }

    /// The role's MD5 hash, if it has one and we may read it.
    pub async fn md5_of(&self, role: &str) -> Result<Option<String>, Diagnostic> {
        Ok(self.stored(role).await?.and_then(|it| Some(it.strip_prefix("md5")?.to_owned())))
    }

    /// Empty for a role without a valid password.
    async fn stored(&self, role: &str) -> Result<Option<String>, Diagnostic> {
        let mut is_retry = false;
        let rows = loop {
            let session = self.session().await?;
            match timeout(PATIENCE, session.query_typed(LOOKUP, &[(&role, Type::TEXT)])).await {
                Ok(Ok(rows)) => break rows,
                Ok(Err(e)) if e.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                    return Ok(None);
                }
                Ok(Err(e)) if is_retry => return Err(self.unreachable(describe_error(&e))),
                Err(_) if is_retry => return Err(self.unreachable("it does not answer")),
                // The kept session may have been lost, or gone silent, since the last login.
                _ => {
                    self.session.lock().await.take();
                    is_retry = true;
                }
            }
        };
        Ok(Some(rows.first().and_then(|row| row.get::<_, Option<_>>(0)).unwrap_or_default()))
    }

    fn unreachable(&self, cause: impl std::fmt::Display) -> Diagnostic {
        unreachable_server(self.target.side(), cause)
    }

    async fn session(&self) -> Result<Arc<Session>, Diagnostic> {
        let mut kept = self.session.lock().await;
        if let Some(session) = &*kept {
            return Ok(Arc::clone(session));
        }
        let session = match self.target.connect("login").await {
            // Logins must go on while our own server is away.
            Err(error) if error.is_absence() => self.target.unpinned().connect("login").await,
            session => session,
        };
        let session = session.map_err(|cause| self.unreachable(cause))?;
        Ok(Arc::clone(kept.insert(Arc::new(session))))
    }
}
