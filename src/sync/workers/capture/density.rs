//! Tells when to batch reads of the replication stream.
//!
//! The source sends each message by itself. A reader that is always waiting is woken for each one,
//! and on the same machine the sender pays for that too: it costs more than the decoding. Left alone
//! for a moment, the messages pile up in the socket instead, and reach the target in fewer batches.
//! A sparse stream is read at once.

use std::time::{Duration, Instant};

/// The stream is judged anew after this many messages, by how far apart they came.
const SAMPLE_MESSAGES: u32 = 128;
const DENSE_SPACING: Duration = Duration::from_micros(40);
const BUSY_SPACING: Duration = Duration::from_micros(400);

/// A dense stream is left alone for this small a part of the time that its sender has been behind,
/// within these bounds.
const PAUSE_DIVISOR: u32 = 16;
const MIN_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(25);

/// A busy stream is left alone for this long…
const UNWANTED_PAUSE: Duration = Duration::from_millis(10);
/// …if no read has waited for it for this long.
const UNWANTED_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub enum Pause {
    /// Reads that wait are served sooner for it.
    For(Duration),
    /// It ends when a read waits.
    AtMost(Duration),
}

pub struct Density {
    /// The sample that is being taken.
    since: Instant,
    messages: u32,
    /// Whether a message has come since the last verdict.
    has_news: bool,
    is_busy: bool,
    behind_since: Option<Instant>,
    wanted_at: Instant,
}

impl Density {
    pub fn new(now: Instant) -> Self {
        Self {
            since: now,
            messages: 0,
            has_news: false,
            is_busy: false,
            behind_since: None,
            wanted_at: now,
        }
    }

    pub fn count_message(&mut self) {
        (self.messages, self.has_news) = (self.messages.saturating_add(1), true);
    }

    /// The sender had nothing more to send.
    pub fn caught_up(&mut self) {
        self.behind_since = None;
    }

    /// A read is waiting for the stream.
    pub fn wanted(&mut self, now: Instant) {
        self.wanted_at = now;
    }

    /// The pause that the messages so far call for. `is_flowing` if the sender has more to send.
    pub fn judge(&mut self, now: Instant, is_flowing: bool) -> Option<Pause> {
        fail::fail_point!("stream-dense", is_flowing, |_| Some(Pause::For(MAX_PAUSE)));
        fail::fail_point!("stream-unwanted", |_| Some(Pause::AtMost(Duration::from_secs(3600))));
        if !std::mem::take(&mut self.has_news) {
            return None;
        }
        if self.messages >= SAMPLE_MESSAGES {
            let spacing = (now - self.since) / self.messages;
            (self.since, self.messages, self.is_busy) = (now, 0, spacing <= BUSY_SPACING);
            if spacing <= DENSE_SPACING && is_flowing {
                let behind = now - *self.behind_since.get_or_insert(now);
                return Some(Pause::For((behind / PAUSE_DIVISOR).clamp(MIN_PAUSE, MAX_PAUSE)));
            }
        }
        self.is_busy &= now - self.since <= BUSY_SPACING * SAMPLE_MESSAGES;
        (self.is_busy && now - self.wanted_at >= UNWANTED_AFTER)
            .then_some(Pause::AtMost(UNWANTED_PAUSE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Stream(Density, Instant);

    impl Stream {
        fn new() -> Self {
            let now = Instant::now();
            Self(Density::new(now), now)
        }

        fn after(&mut self, messages: u32, milliseconds: u64) -> Option<Pause> {
            (0..messages).for_each(|_| self.0.count_message());
            self.1 += Duration::from_millis(milliseconds);
            self.0.judge(self.1, true)
        }
    }

    #[test]
    fn a_dense_stream_pauses_and_only_a_backlog_for_long() {
        let mut stream = Stream::new();
        assert_eq!(stream.after(100, 0), None, "a small transaction");
        assert_eq!(stream.after(100, 100), None, "a trickle");
        assert_eq!(stream.after(500, 2), Some(Pause::For(MIN_PAUSE)), "a burst");
        assert_eq!(stream.after(100_000, 1000), Some(Pause::For(MAX_PAUSE)), "a backlog");
        stream.0.caught_up();
        assert_eq!(stream.after(500, 2), Some(Pause::For(MIN_PAUSE)), "a burst again");
    }

    #[test]
    fn a_busy_stream_pauses_only_while_no_read_wants_it() {
        let mut stream = Stream::new();
        assert_eq!(stream.after(6000, 1000), Some(Pause::AtMost(UNWANTED_PAUSE)));
        assert_eq!(stream.after(60, 10), Some(Pause::AtMost(UNWANTED_PAUSE)));
        stream.0.wanted(stream.1);
        assert_eq!(stream.after(3000, 500), None);
        assert_eq!(stream.after(3000, 500), Some(Pause::AtMost(UNWANTED_PAUSE)));
        assert_eq!(stream.after(3, 100), None, "it has become quiet");
    }
}
