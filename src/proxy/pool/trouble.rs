//! Why a client gets no connection, in the words that it is told.

use tokio_postgres::error::SqlState;

use super::lease::Books;
use super::ledger::{Counts, Limits, Refusal};
use super::pools::REFUSALS;
use crate::pg::{Diagnostic, Endpoint};
use crate::proxy::login::grant;

pub enum Trouble {
    /// Its statement fails.
    Passing(Diagnostic),
    /// Its session cannot go on.
    Fatal(Diagnostic),
}

impl Trouble {
    /// Also counts the refusal.
    pub fn of(refusal: Refusal, books: &Books, role: &str, target: &Endpoint) -> Self {
        let Limits { size, line, patience, .. } = books.ledger.limits;
        let Counts { in_use, pinned, .. } = books.ledger.counts();
        let mut detail = format!(
            "Of role \"{role}\"'s connections, {in_use} are in use and {pinned} are pinned."
        );
        if let Some(obstacle) = &books.obstacle {
            detail += &format!(" The last attempt to open one failed: {}.", obstacle.message);
        }
        let error = |reason: &'static str, code, message: &str, hint: String| {
            metrics::counter!(REFUSALS, "reason" => reason).increment(1);
            Diagnostic::new(code, message).with_detail(detail).with_hint(hint)
        };
        let side = target.side();
        let raise = format!("raise Freshgate's proxy.pool_size ({size})");
        match refusal {
            Refusal::LineIsFull => {
                let message =
                    &format!("too many clients are waiting for a connection to the {side}");
                let hint = format!("Try again, or {raise} or proxy.pool_queue_limit ({line}).");
                Self::Passing(error("queue_full", SqlState::TOO_MANY_CONNECTIONS, message, hint))
            }
            Refusal::Timeout => {
                let seconds = patience.as_secs();
                let message = format!("no connection to the {side} came free within {seconds} s");
                let hint = format!(
                    "Keep transactions short, or {raise} or proxy.pool_queue_timeout_seconds."
                );
                Self::Passing(error("timeout", SqlState::TOO_MANY_CONNECTIONS, &message, hint))
            }
            Refusal::Stranded => {
                let message = &format!(
                    "terminating connection because Freshgate cannot log in to the {side}"
                );
                let mut hint = String::from("Connect again.");
                if books.obstacle.is_none() {
                    hint += &format!(" To let it, run {} on the {side}.", grant(target));
                }
                Self::Fatal(error("no_connection", SqlState::CONNECTION_FAILURE, message, hint))
            }
        }
    }
}

/// The error that ends a session whose state is lost.
pub fn lost(message: &str, cause: &Diagnostic) -> Diagnostic {
    Diagnostic::new(SqlState::CONNECTION_FAILURE, message)
        .with_detail(format!("The cause: {}.", cause.message))
        .with_hint("Connect again.")
}
