//! The server that a pin has chosen, and the rules for choosing another. No I/O.

use tokio_util::sync::CancellationToken;

use super::server::Server;
use crate::pg::ServerRun;

/// A server counts as out of reach after this many connections in a row have landed elsewhere.
pub const MAX_ATTEMPTS: usize = 32;
/// This many connections are taken to find every server behind an address.
pub const FIND_ALL: usize = 8;
/// This many copies of our primary are remembered.
const MAX_COPIES: usize = 64;

#[derive(Default)]
pub struct Choice {
    pub chosen: Option<Server>,
    /// Is cancelled, and replaced, when another server is chosen.
    pub era: CancellationToken,
    /// Whether the address has been seen to lead to more than one server at a time.
    pub is_balanced: bool,
    /// One for each session with the chosen server, which is cancelled when that closes.
    sessions: Vec<CancellationToken>,
    /// The primaries that the address has led to while it also led to our primary.
    copies: Vec<ServerRun>,
    /// The last primary that was chosen from a list of hosts.
    latest_primary: Option<Server>,
}

impl Choice {
    pub fn is(&self, run: ServerRun) -> bool {
        self.chosen.is_some_and(|chosen| chosen.run == run)
    }

    /// How many sessions with the chosen server are open.
    pub fn sessions(&self) -> usize {
        self.sessions.iter().filter(|closed| !closed.is_cancelled()).count()
    }

    /// If so, the chosen server is presumably still running.
    pub fn is_connected(&self) -> bool {
        self.sessions() > 0
    }

    /// Whether another run at this address may just be the chosen server's next.
    pub fn may_have_restarted(&self) -> bool {
        !self.is_connected() && !self.is_balanced
    }

    /// Whether to stop looking for the chosen server, now that this many attempts have missed it.
    pub fn has_seen_enough(&self, attempts: usize, latest: Server) -> bool {
        let needed = match self.chosen {
            None => FIND_ALL,
            Some(chosen) if latest.is_fit && !chosen.is_fit && self.is_balanced => 1,
            Some(_) if self.is_connected() => MAX_ATTEMPTS,
            Some(_) if self.is_balanced => FIND_ALL,
            // The one server at this address has been restarted.
            Some(_) => 1,
        };
        attempts >= needed && !self.copies.contains(&latest.run) || attempts >= needed.max(FIND_ALL)
    }

    /// Whether `server` may take the place of the chosen one, which has not been found.
    pub fn is_eligible(&self, server: &Server) -> bool {
        let has_fit_one = self.chosen.is_some_and(|chosen| chosen.is_fit) && self.is_connected();
        let is_superseded = self.latest_primary.is_some_and(|latest| latest.succeeds(server));
        !self.copies.contains(&server.run) && !is_superseded && (server.is_fit || !has_fit_one)
    }

    /// Whether to leave the chosen server for another of the listed hosts, although it may be running.
    pub fn is_outdone_by(&self, server: &Server) -> bool {
        let is_outdone = |chosen: Server| !chosen.is_fit || server.succeeds(&chosen);
        server.is_fit && self.is_eligible(server) && self.chosen.is_some_and(is_outdone)
    }

    /// Makes or keeps `server` the chosen one. True if that begins an era.
    pub fn choose(&mut self, server: Server) -> bool {
        let has_moved = self.chosen.replace(server).is_some_and(|old| old.run != server.run);
        if has_moved {
            std::mem::take(&mut self.era).cancel();
            self.sessions.clear();
        }
        self.latest_primary = server.lineage.and(Some(server)).or(self.latest_primary);
        has_moved
    }

    pub fn count_session(&mut self, closed: CancellationToken) {
        self.sessions.retain(|closed| !closed.is_cancelled());
        self.sessions.push(closed);
    }

    /// Notes that the chosen server's address has also led to `other`, while both were running.
    pub fn note_rival(&mut self, other: Server, shuns_copies: bool) {
        if !std::mem::replace(&mut self.is_balanced, true) {
            tracing::warn!("an address leads to several servers; Freshgate works with one of them");
        }
        let is_copy = shuns_copies && other.is_fit && self.chosen.is_some_and(|it| it.is_fit);
        if is_copy && !self.copies.contains(&other.run) && self.copies.len() < MAX_COPIES {
            self.copies.push(other.run);
        }
    }
}
