//! Checking a password that was given outright, as the dashboard's form gives it.

use tokio::sync::Semaphore;

use super::error::{passwordless, unreachable_server, wrong_password};
use super::verifiers::Verifiers;
use crate::pg::{ConnectError, Diagnostic, Endpoint, MAX_NAME_BYTES};

/// Each check takes a connection to the target, which strangers must not use up.
const MAX_CHECKS_AT_ONCE: usize = 4;

/// Lets in whom the proxy would let in.
pub struct Passwords {
    target: Endpoint,
    verifiers: Verifiers,
    turns: Semaphore,
}

impl Passwords {
    pub fn new(target: Endpoint) -> Self {
        let verifiers = Verifiers::new(target.clone());
        Self { target, verifiers, turns: Semaphore::new(MAX_CHECKS_AT_ONCE) }
    }

    /// If it `is_needed`, the password is checked even if the target asks for none.
    pub async fn check(
        &self,
        role: &str,
        password: &str,
        is_needed: bool,
    ) -> Result<(), Diagnostic> {
        // The target would cut a long name, and so check another role than the one that we keep.
        if role.is_empty()
            || role.len() > MAX_NAME_BYTES
            || [role, password].concat().contains('\0')
        {
            return Err(wrong_password(role));
        }
        let _turn = self.turns.acquire().await;
        let _room = self.target.make_room().await;
        let was_asked = match self.target.as_role(role, password).try_login().await {
            Ok(was_asked) => was_asked,
            Err(ConnectError::Refused(refusal)) => return Err(*refusal),
            Err(error) => return Err(unreachable_server(self.target.side(), error)),
        };
        if was_asked || !is_needed {
            return Ok(());
        }
        match self.verifiers.of(role).await? {
            Some(verifier) if verifier.accepts(password) => Ok(()),
            Some(_) => Err(wrong_password(role)),
            None => Err(passwordless(role, &self.target)),
        }
    }
}
