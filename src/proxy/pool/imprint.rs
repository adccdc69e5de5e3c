//! What tells one session of a role from another, apart from its prepared statements.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A digest of what a login fixes for good: the start-up packet and the role's defaults.
pub type Profile = [u8; 32];

/// The values that differ from a new session's, by their names in lower case. Each is in the server's
/// encoding and written in hex, so that no client encoding has a say.
pub type Values = BTreeMap<String, String>;

/// A client has one, and so has each connection. While the two are together, they have equal `values`.
#[derive(Clone, Default)]
pub struct Imprint {
    pub profile: Profile,
    pub values: Arc<Values>,
    /// What no reset takes away: above all the names of custom settings, which then read as '' and
    /// no longer as NULL. A connection only serves clients that have all of its marks.
    pub marks: Arc<BTreeSet<String>>,
    /// The number of its last lease.
    pub turn: u64,
    /// The connection may hold more, such as `currval`. A reset removes that before any lease but its
    /// last client's next one.
    pub is_reserved: bool,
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
    /// `None` if this connection cannot serve `client`.
    pub fn handover_to(&self, client: &Self) -> Option<Handover> {
        (self.profile == client.profile && self.marks.is_subset(&client.marks)).then(|| match () {
            () if self.turn == client.turn && self.values == client.values => Handover::None,
            () if self.is_reserved => Handover::Eviction,
            () if self.values == client.values => Handover::Plain,
            () => Handover::Reset,
        })
    }

    pub fn mark(&mut self, mark: &str) {
        if !self.marks.contains(mark) {
            Arc::make_mut(&mut self.marks).insert(mark.to_owned());
        }
    }

    pub fn set_values(&mut self, values: &Arc<Values>) {
        values.keys().filter(|name| name.contains('.')).for_each(|name| self.mark(name));
        self.values = Arc::clone(values);
    }
}
