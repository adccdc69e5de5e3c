//! What a session takes of the memory budget.
//!
//! Its buffers, its queue and its tables each know their size, so the total is added up and not
//! tracked, and no path can forget to give something back.

use super::backend::Backend;
use super::client::Client;
use super::pooled::Pooled;
use crate::limits::Account;
use crate::pg::Diagnostic;
use crate::proxy::pipe::Pipe;

pub struct Memory {
    account: Account,
    /// What it takes to decide on the message at this position, for as long as that is the next.
    working: (u64, usize),
}

/// All that grows with a client.
#[derive(Clone, Copy)]
pub struct Holdings<'a> {
    pub up: &'a Pipe,
    pub down: &'a Pipe,
    pub client: &'a Client,
    pub backend: &'a Backend,
    pub pooled: Option<&'a Pooled>,
}

impl Holdings<'_> {
    fn bytes(self) -> usize {
        let pooled = self.pooled.map_or(0, Pooled::bytes);
        self.up.bytes() + self.down.bytes() + self.client.bytes() + self.backend.bytes() + pooled
    }
}

impl Memory {
    pub fn new(account: Account) -> Self {
        Self { account, working: (0, 0) }
    }

    pub fn max_statement_bytes(&self) -> usize {
        self.account.max_statement_bytes()
    }

    /// Asks for `bytes` on top of what is held, until the client's next message is decided on.
    pub fn ask(&mut self, held: Holdings, bytes: usize) -> Result<(), Diagnostic> {
        if bytes > self.working_bytes(held) {
            self.account.ask(held.bytes() + bytes)?;
            self.working = (held.up.position(), bytes);
        }
        Ok(())
    }

    /// Asks for a buffer of `bytes`, which is among the holdings from then on.
    pub fn ask_for_buffer(&mut self, held: Holdings, bytes: usize) -> Result<(), Diagnostic> {
        self.account.ask(held.bytes() + bytes)
    }

    pub fn report(&mut self, held: Holdings) {
        self.account.report(held.bytes() + self.working_bytes(held));
    }

    pub fn is_overdrawn(&self) -> bool {
        self.account.is_overdrawn()
    }

    fn working_bytes(&self, held: Holdings) -> usize {
        let (position, bytes) = self.working;
        if position == held.up.position() { bytes } else { 0 }
    }
}
