//! Roles' stored SCRAM verifiers, read from the target at each login.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use crate::pg::scram::Verifier;
use crate::pg::{ConnectError, Endpoint, Session, describe_error};

const LOOKUP: &str = "SELECT rolpassword FROM pg_authid
    WHERE rolname = $1::name AND coalesce(rolvaliduntil > now(), true)";

/// Why a verifier was not read.
#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("the role in --target may not read pg_authid")]
    Forbidden,
    #[error("{0}")]
    Connect(#[from] ConnectError),
    #[error("{}", describe_error(.0))]
    Query(tokio_postgres::Error),
}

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
    /// cannot learn which roles exist.
    pub async fn of(&self, role: &str) -> Result<Verifier, LookupError> {
        let stored = match self.stored(role).await {
            // The kept session may have been lost since the last login.
            Err(LookupError::Query(_)) => {
                *self.session.lock().await = None;
                self.stored(role).await?
            }
            other => other?,
        };
        let verifier = stored.as_deref().and_then(Verifier::parse);
        Ok(verifier.unwrap_or_else(|| Verifier::decoy(&self.decoy_seed, role)))
    }

    async fn stored(&self, role: &str) -> Result<Option<String>, LookupError> {
        let session = {
            let mut kept = self.session.lock().await;
            match &*kept {
                Some(session) => Arc::clone(session),
                None => Arc::clone(kept.insert(Arc::new(self.target.connect("login").await?))),
            }
        };
        match session.query_typed(LOOKUP, &[(&role, Type::TEXT)]).await {
            Ok(rows) => Ok(rows.first().and_then(|row| row.get(0))),
            Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                Err(LookupError::Forbidden)
            }
            Err(error) => Err(LookupError::Query(error)),
        }
    }
}
