//! What tells one session of a role from another, apart from its prepared statements.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::proxy::session::share_if_equal;

/// A digest of what a login fixes for good: the start-up packet and the role's defaults.
pub type Profile = [u8; 32];

/// The values that differ from a new session's, by their names in lower case. Each is in the server's
/// encoding and written in hex, so that no client encoding has a say.
pub type Values = BTreeMap<String, String>;

/// A client has one, and so has each connection. While the two are together, they have equal values.
#[derive(Clone, Default)]
pub struct Imprint {
    facts: Arc<Facts>,
    /// The number of its last lease.
    pub turn: u64,
    /// The connection may hold more, such as `currval`. A reset removes that before any lease but its
    /// last client's next one.
    pub is_reserved: bool,
}

#[derive(Clone, Default, PartialEq, Eq)]
struct Facts {
    profile: Profile,
    values: Values,
    marks: BTreeSet<String>,
}

/// What it takes to give a connection to a client, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Handover {
    /// The client had it last, and has had no other since.
    None,
    Plain,
    Reset,
    /// The reset takes from another client what it may still want.
    Eviction,
}

impl Imprint {
    pub fn profile(&self) -> Profile {
        self.facts.profile
    }

    pub fn values(&self) -> &Values {
        &self.facts.values
    }

    /// What no reset takes away: above all the names of custom settings, which then read as '' and
    /// no longer as NULL. A connection only serves clients that have all of its marks.
    pub fn marks(&self) -> &BTreeSet<String> {
        &self.facts.marks
    }

    /// `None` if this connection cannot serve `client`.
    pub fn handover_to(&self, client: &Self) -> Option<Handover> {
        let is_same = Arc::ptr_eq(&self.facts, &client.facts);
        let fits =
            is_same || self.profile() == client.profile() && self.marks().is_subset(client.marks());
        fits.then(|| match is_same || self.values() == client.values() {
            true if self.turn == client.turn => Handover::None,
            _ if self.is_reserved => Handover::Eviction,
            true => Handover::Plain,
            false => Handover::Reset,
        })
    }

    /// Begins this client's lease of a connection that has been set up for it.
    pub fn meet(&mut self, connection: &mut Self, lease: u64) {
        (self.turn, connection.turn) = (lease, lease);
        // The role's defaults may have changed since the client logged in.
        self.set_profile(connection.profile());
        share_if_equal(&mut self.facts, &mut connection.facts);
    }

    pub fn set_profile(&mut self, profile: Profile) {
        if self.profile() != profile {
            Arc::make_mut(&mut self.facts).profile = profile;
        }
    }

    pub fn mark(&mut self, mark: &str) {
        if !self.marks().contains(mark) {
            Arc::make_mut(&mut self.facts).marks.insert(mark.to_owned());
        }
    }

    pub fn set_values(&mut self, values: &Values) {
        if self.values() != values {
            values.keys().filter(|name| name.contains('.')).for_each(|name| self.mark(name));
            Arc::make_mut(&mut self.facts).values = values.clone();
        }
    }
}
