//! Ends the readers of the target that delay our DDL for longer than `max_reader_delay_seconds`.
//!
//! As on a standby, a statement is cancelled if that frees its locks, and else its connection is
//! ended. And as there, the delay is that of the change: readers that overlap cannot put it off for good.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::hash::Hash;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio_postgres::error::SqlState;

use crate::freshness::ConflictMark;
use crate::pg::{Session, describe_error};
use crate::sync::model::Result;
use crate::sync::shared::Shared;
use crate::sync::target::conflicts::{self, Conflict, Reader};

/// Below the time that one attempt at DDL waits by default.
const INTERVAL: Duration = Duration::from_millis(75);
/// Without a limit, how often to look whether a reload has brought one.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// A cancel does nothing to an idle transaction, or to locks from before a savepoint.
const CANCEL_PATIENCE: Duration = Duration::from_millis(300);
/// How long a reader is remembered whose transaction goes on.
const MEMORY: Duration = Duration::from_secs(60);
/// Longer than the rest between two passes over objects that wait for locks.
const RETRY_PAUSE: Duration = Duration::from_secs(15);
/// The time that a proxy has to ask for a reader's mark, once its transaction has ended.
const INQUIRY_TIME: Duration = Duration::from_secs(2);
/// Each mark takes a place in the target's lock table.
const MAX_MARKS: usize = 500;

const ENDED: &str = "freshgate_readers_ended_total";

pub fn describe_metrics() {
    metrics::describe_counter!(ENDED, "Readers that were ended for delaying a schema change.");
    metrics::counter!(ENDED).increment(0);
}

pub async fn run(shared: &Shared, target: &Session) -> Result<Infallible> {
    let attempt = Duration::from_millis(shared.settings.lock_timeout_milliseconds.get().into());
    let (mut delays, mut marks) = (Delays::new(attempt), Marks::default());
    let instance = shared.tables.instance().id;
    loop {
        let limit = *shared.settings.max_reader_delay_seconds.get();
        shared.feed.set_ends_readers(limit.is_some() || !marks.0.is_empty());
        tokio::time::sleep(limit.map_or(IDLE_INTERVAL, |_| INTERVAL)).await;
        marks.expire(target).await?;
        let Some(limit) = limit else { continue };
        let conflicts = conflicts::list(target, &instance).await?;
        for (reader, step) in delays.overdue(conflicts, limit, Instant::now()) {
            let (pid, terminates) = (reader.pid, step == Step::Terminate);
            marks.set(target, &reader).await?;
            match conflicts::signal(target, &reader, terminates).await {
                Ok(()) if terminates => {}
                Ok(()) => {
                    tracing::warn!(pid, "ending a reader that delays a schema change");
                    metrics::counter!(ENDED).increment(1);
                }
                Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                    tracing::warn!(
                        pid,
                        cause = describe_error(&error),
                        "cannot end a reader that delays a schema change; Freshgate's role needs pg_signal_backend, and only a superuser can end a superuser"
                    );
                    delays.give_up_on(&reader);
                    marks.clear(target, |mark| mark.lock.pid == pid).await?;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Cancel,
    Terminate,
}

/// How long each reader has been in the way, and each of our requests has waited. No I/O.
struct Delays {
    requests: Sightings<String>,
    readers: Sightings<Reader>,
    /// When each was cancelled. `None` once nothing more is to be done about it.
    cancelled: HashMap<Reader, Option<Instant>>,
}

/// When things were first and last seen. One that stays away for `memory` is forgotten.
struct Sightings<T> {
    seen: HashMap<T, (Instant, Instant)>,
    memory: Duration,
}

impl<T: Eq + Hash> Sightings<T> {
    fn forget_old(&mut self, now: Instant) {
        self.seen.retain(|_, (_, last)| now - *last <= self.memory);
    }

    /// Returns the time since the first sighting.
    fn see(&mut self, thing: T, now: Instant) -> Duration {
        let (first, last) = self.seen.entry(thing).or_insert((now, now));
        *last = now;
        now - *first
    }
}

impl Delays {
    /// A request is made for as long as `attempt`, and again after as long a pause, or in the next pass.
    fn new(attempt: Duration) -> Self {
        let pause = 2 * attempt + RETRY_PAUSE;
        Self {
            requests: Sightings { seen: HashMap::default(), memory: pause },
            readers: Sightings { seen: HashMap::default(), memory: pause + MEMORY },
            cancelled: HashMap::default(),
        }
    }

    fn overdue(
        &mut self,
        conflicts: Vec<Conflict>,
        limit: Duration,
        now: Instant,
    ) -> Vec<(Reader, Step)> {
        self.requests.forget_old(now);
        self.readers.forget_old(now);
        self.cancelled.retain(|reader, _| self.readers.seen.contains_key(reader));
        let step_for = |Conflict { request, reader }| {
            let delay = self.requests.see(request, now).max(self.readers.see(reader.clone(), now));
            let (step, cancelled) = match self.cancelled.get(&reader) {
                None if delay >= limit => (Step::Cancel, Some(now)),
                Some(Some(at)) if now - *at >= CANCEL_PATIENCE => (Step::Terminate, None),
                _ => return None,
            };
            self.cancelled.insert(reader.clone(), cancelled);
            Some((reader, step))
        };
        conflicts.into_iter().filter_map(step_for).collect()
    }

    fn give_up_on(&mut self, reader: &Reader) {
        self.cancelled.insert(reader.clone(), None);
    }
}

/// The marks that our session has set, oldest first. A backend has one at most.
#[derive(Default)]
struct Marks(VecDeque<Mark>);

struct Mark {
    lock: ConflictMark,
    /// The virtual id of the transaction that it was made for.
    transaction: String,
    expires: Instant,
}

impl Marks {
    async fn set(&mut self, target: &Session, reader: &Reader) -> Result<()> {
        let lock = ConflictMark { pid: reader.pid, number: rand::random() };
        let oldest = self.0.front().filter(|_| self.0.len() >= MAX_MARKS).map(|mark| mark.lock);
        // The new one comes first, so that a proxy which asks now finds one of them.
        lock.set(target).await?;
        self.clear(target, |old| old.lock.pid == lock.pid || Some(old.lock) == oldest).await?;
        let (transaction, expires) = (reader.transaction.clone(), Instant::now() + MEMORY);
        self.0.push_back(Mark { lock, transaction, expires });
        Ok(())
    }

    /// A mark that stayed would pass a later timeout or cancel off as our doing.
    async fn expire(&mut self, target: &Session) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let (open, now) = (conflicts::open_transactions(target).await?, Instant::now());
        for mark in self.0.iter_mut().filter(|mark| !open.contains(&mark.transaction)) {
            mark.expires = mark.expires.min(now + INQUIRY_TIME);
        }
        self.clear(target, |mark| mark.expires <= now).await
    }

    async fn clear(&mut self, target: &Session, is_due: impl Fn(&Mark) -> bool) -> Result<()> {
        while let Some(place) = self.0.iter().position(&is_due) {
            self.0[place].lock.clear(target).await?;
            self.0.remove(place);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The steps taken, with their seconds, under a limit of 3 s. There is one conflict a second.
    fn steps(conflicts: &[(&str, i32)]) -> Vec<(u64, Step)> {
        let (mut delays, start) = (Delays::new(Duration::from_millis(200)), Instant::now());
        let step = |(second, &(request, pid)): (u64, &(&str, i32))| {
            let reader = Reader { pid, transaction: "3/1".into() };
            let conflicts = vec![Conflict { request: request.into(), reader }];
            let now = start + Duration::from_secs(second);
            Some((second, delays.overdue(conflicts, Duration::from_secs(3), now).pop()?.1))
        };
        (0..).zip(conflicts).filter_map(step).collect()
    }

    #[test]
    fn a_reader_that_outlasts_our_attempts_is_cancelled_and_then_terminated() {
        let conflicts = ["a", "b", "c", "d", "e", "f"].map(|request| (request, 1));
        assert_eq!(steps(&conflicts), [(3, Step::Cancel), (4, Step::Terminate)]);
    }

    #[test]
    fn readers_that_take_turns_share_the_delay_of_one_change_only() {
        assert_eq!(steps(&[("a", 1), ("a", 2), ("a", 3), ("a", 4)]), [(3, Step::Cancel)]);
        assert_eq!(steps(&[("a", 1), ("a", 2), ("b", 3), ("b", 4)]), []);
    }
}
