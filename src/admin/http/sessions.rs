//! The tokens that stand for a login. They live in this node's memory only.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use rand::distr::{Alphanumeric, SampleString};
use ring::digest::{SHA256, digest};

/// A further login ends the session that has gone unused for longest.
const MAX_SESSIONS: usize = 1000;
/// About 256 bits.
const TOKEN_CHARS: usize = 43;

#[derive(Default)]
pub struct Sessions {
    /// By the token's hash, so that the time that a look-up takes tells nothing about a token.
    open: Mutex<HashMap<Vec<u8>, Session>>,
}

struct Session {
    role: String,
    opened: Instant,
    used: Instant,
}

impl Sessions {
    /// Returns the token.
    pub fn open(&self, role: String) -> String {
        let token = Alphanumeric.sample_string(&mut rand::rng(), TOKEN_CHARS);
        let mut open = self.open.lock();
        if open.len() >= MAX_SESSIONS {
            let stalest = open.iter().min_by_key(|(_, session)| session.used);
            stalest.map(|(key, _)| key.clone()).and_then(|key| open.remove(&key));
        }
        open.insert(key(&token), Session { role, opened: Instant::now(), used: Instant::now() });
        token
    }

    pub fn role_of(&self, token: &str, lifetime: Duration) -> Option<String> {
        let mut open = self.open.lock();
        let session = open.get_mut(&key(token)).filter(|it| it.opened.elapsed() < lifetime)?;
        session.used = Instant::now();
        Some(session.role.clone())
    }

    pub fn close(&self, token: &str) {
        self.open.lock().remove(&key(token));
    }
}

fn key(token: &str) -> Vec<u8> {
    digest(&SHA256, token.as_bytes()).as_ref().to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_ends_with_its_lifetime() {
        let sessions = Sessions::default();
        assert_eq!(sessions.role_of(&sessions.open("me".into()), Duration::ZERO), None);
    }

    #[test]
    fn past_the_limit_the_least_used_session_ends() {
        let sessions = Sessions::default();
        let role_of = |token| sessions.role_of(token, Duration::MAX);
        let (busy, idle) = (sessions.open("busy".into()), sessions.open("idle".into()));
        for _ in 1..MAX_SESSIONS {
            assert!(role_of(&busy).is_some());
            sessions.open("other".into());
        }
        assert_eq!((role_of(&busy), role_of(&idle)), (Some("busy".into()), None));
        assert_eq!(sessions.open.lock().len(), MAX_SESSIONS);
    }
}
