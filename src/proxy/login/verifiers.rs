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
    /// cannot learn which roles exist. `None` if the role in `--target` may not read `pg_authid`.
    pub async fn of(&self, role: &str) -> Result<Option<Verifier>, LookupError> {
        match self.look_up(role).await {
            // The kept session may have been lost since the last login.
            Err(LookupError::Query(_)) => {
                *self.session.lock().await = None;
                self.look_up(role).await
            }
            other => other,
        }
    }

    async fn look_up(&self, role: &str) -> Result<Option<Verifier>, LookupError> {
        let session = {
            let mut kept = self.session.lock().await;
            match &*kept {
                Some(session) => Arc::clone(session),
                None => Arc::clone(kept.insert(Arc::new(self.target.connect("login").await?))),
            }
        };
        match session.query_typed(LOOKUP, &[(&role, Type::TEXT)]).await {
            Ok(rows) => {
                let stored =
                    rows.first().and_then(|row| Verifier::parse(row.get::<_, Option<_>>(0)?));
                Ok(stored.or_else(|| Some(Verifier::decoy(&self.decoy_seed, role))))
            }
            Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Ok(None),
            Err(error) => Err(LookupError::Query(error)),
        }
    }
}
