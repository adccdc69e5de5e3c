//! The prepared statements that a pooled connection has.
//!
//! They keep their names. Before a client's first message, all that are not its own too are closed,
//! and one of its own that is missing is prepared when a message needs it.
//!
//! Another client's counts as its own only if it was prepared later. An earlier one may read a table
//! that a newer one has come to hide, and PostgreSQL would not notice.

use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::BytesMut;

use crate::pg::frame;
use crate::proxy::session::client::Client;
use crate::proxy::session::definition::Definition;
use crate::proxy::session::named::Name;
use crate::proxy::session::owed::{Owed, Reply};
use crate::proxy::session::statement::Statement;
use crate::sql::Kind;

#[derive(Default)]
pub struct Present {
    /// Each with a moment from before it was prepared. One whose definition is gone only takes up its name.
    named: foldhash::HashMap<Name, (Weak<Definition>, Option<Instant>)>,
    /// It serves only the client that has prepared it, though others may share its definition.
    unnamed: Weak<Definition>,
    /// Whether they may have been parsed under other settings than the next client has.
    is_private: bool,
}

impl Present {
    /// Without the unnamed one.
    pub fn count(&self) -> usize {
        self.named.len()
    }

    /// None of them will serve another client.
    pub fn make_private(&mut self) {
        self.is_private = true;
    }

    /// Any Query ends it, and so may any other client.
    pub fn forget_unnamed(&mut self) {
        self.unnamed = Weak::new();
    }

    pub(super) fn has_name(&self, name: &Name) -> bool {
        self.named.contains_key(name)
    }

    pub(super) fn has(&self, name: &Name, definition: &Arc<Definition>) -> bool {
        let is_it = |own: &Weak<Definition>| own.as_ptr() == Arc::as_ptr(definition);
        match name.is_empty() {
            true => is_it(&self.unnamed),
            false => self.named.get(name).is_some_and(|(own, _)| is_it(own)),
        }
    }

    pub(super) fn insert(&mut self, name: Name, prepared: Option<(&Arc<Definition>, Instant)>) {
        let (definition, since) = prepared.unzip();
        let definition = definition.map_or_else(Weak::new, Arc::downgrade);
        match name.is_empty() {
            true => self.unnamed = definition,
            false => _ = self.named.insert(name, (definition, since)),
        }
    }

    pub(super) fn remove(&mut self, name: &Name) {
        match name.is_empty() {
            true => self.forget_unnamed(),
            false => _ = self.named.remove(name),
        }
    }

    /// Closes those that `client` does not have, and returns how many.
    pub(super) fn tidy(&mut self, client: &Client, out: &mut BytesMut) -> usize {
        let (before, is_private) = (self.named.len(), self.is_private);
        self.named.retain(|name, (present, since)| {
            let stands_for = |own: &Definition| {
                own.described_at().is_some_and(|described| Some(described) <= *since)
                    && present.upgrade().is_some_and(|it| it.is_like(own))
            };
            match client.prepared(name).and_then(|own| own.definition.as_ref()) {
                Some(own) if present.as_ptr() == Arc::as_ptr(own) => {}
                Some(own) if !is_private && stands_for(own) => *present = Arc::downgrade(own),
                _ => {
                    frame::put(out, b'C', &[b"S", name.as_bytes(), b"\0"]);
                    return false;
                }
            }
            true
        });
        self.is_private &= !self.named.is_empty();
        before - self.named.len()
    }

    /// Follows what the backend has confirmed.
    pub(super) fn succeed(&mut self, owed: &Owed) {
        let mut define = |name, it: &Statement| {
            self.insert(name, it.definition.as_ref().map(|it| (it, it.read_at)));
        };
        match (&owed.reply, owed.command().map(|command| (&command.kind, &command.body))) {
            (Reply::Parse(name, statement), _) => define(*name, statement),
            (_, Some((Kind::Prepare { name, .. }, Some(body)))) => define(Name::new(name), body),
            (Reply::CloseStatement(name), _) => self.remove(name),
            (_, Some((Kind::Deallocate { name: Some(name) }, _))) => {
                self.named.remove(&Name::new(name));
            }
            (_, Some((Kind::Deallocate { name: None } | Kind::DiscardAll, _))) => {
                self.named = Default::default();
            }
            _ => {}
        }
    }
}
