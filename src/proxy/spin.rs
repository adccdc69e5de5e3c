//! Staying awake for an answer that is about to come.
//!
//! A client that sends one short query after another puts the proxy to sleep twice for each, and
//! waking a core takes longer than relaying a message. So while one client has the proxy to itself,
//! we watch the socket for a moment first. Other work on this thread waits for that moment at most;
//! other processes do not, since the core is offered to them at every turn.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// A client is alone after this many messages without one of another.
const LONE_MESSAGES: u32 = 32;
/// A peer that is always too slow is watched once in 2 to the power of this.
const MAX_MISSES: u8 = 10;

pub struct Spinner {
    limit: Duration,
    last_client: AtomicI32,
    streak: AtomicU32,
}

/// How watching one peer has gone.
#[derive(Default)]
pub struct Record {
    misses: u8,
    chances_to_skip: u16,
}

impl Spinner {
    pub fn new(limit: Duration) -> Self {
        // With one core, or a quota of one, the answer needs the time that we would spend.
        let has_spare_core = std::thread::available_parallelism().is_ok_and(|n| n.get() > 1);
        let limit = if has_spare_core { limit } else { Duration::ZERO };
        Self { limit, last_client: 0.into(), streak: 0.into() }
    }

    /// Blocks until `socket` can be read, for no longer than the limit, if that is likely to pay.
    pub fn watch(&self, client: i32, socket: &impl AsFd, record: &mut Record) {
        if self.limit.is_zero() || !self.is_alone(client) || !record.is_due() {
            return;
        }
        let (began, mut watched) = (Instant::now(), [PollFd::new(socket, PollFlags::IN)]);
        let mut has_come = false;
        while !has_come && began.elapsed() < self.limit {
            std::thread::yield_now();
            has_come = poll(&mut watched, Some(&Timespec::default())) != Ok(0);
        }
        record.note(has_come);
    }

    /// Threads may race here, which at worst costs or saves one spin.
    fn is_alone(&self, client: i32) -> bool {
        let is_same = self.last_client.swap(client, Relaxed) == client;
        let streak = if is_same { LONE_MESSAGES.min(self.streak.load(Relaxed) + 1) } else { 0 };
        self.streak.store(streak, Relaxed);
        streak == LONE_MESSAGES
    }
}

impl Record {
    fn is_due(&mut self) -> bool {
        let is_due = self.chances_to_skip == 0;
        self.chances_to_skip = self.chances_to_skip.saturating_sub(1);
        is_due
    }

    fn note(&mut self, has_come: bool) {
        self.misses = if has_come { 0 } else { MAX_MISSES.min(self.misses + 1) };
        self.chances_to_skip = (1 << self.misses) - 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_peer_is_seldom_watched_and_a_quick_one_always() {
        for (has_come, expected) in [(false, 18), (true, 10_000)] {
            let (mut record, mut watches) = (Record::default(), 0);
            for _ in 0..10_000 {
                if record.is_due() {
                    record.note(has_come);
                    watches += 1;
                }
            }
            assert_eq!(watches, expected);
        }
    }

    #[test]
    fn a_second_client_ends_the_spinning() {
        let spinner = Spinner::new(Duration::MAX);
        assert!((0..=LONE_MESSAGES).filter(|_| spinner.is_alone(1)).eq([LONE_MESSAGES]));
        assert!(![2, 1, 1].map(|client| spinner.is_alone(client)).contains(&true));
    }
}
