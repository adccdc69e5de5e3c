//! Reads the source's stream and queues its transactions. It never waits for them to be applied.
//!
//! The capture position is the running maximum of commit *end* positions and keepalive positions.
//! A keepalive can arrive inside a transaction, but never names a position above that transaction's
//! commit record, so all commits below the capture position have been queued.

mod density;
mod limits;
mod marks;
mod observer;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, sleep, timeout};

use crate::freshness::Feed;
use crate::pg::{Lsn, Session};
use crate::sync::model::Result;
use crate::sync::schedule::Assembler;
use crate::sync::shared::Shared;
use crate::sync::source::{self, Event, Stream};
use density::{Density, Pause};
use marks::MarkChecker;

/// While a read waits for the capture position, the source is asked for it this often. A sender
/// that has caught up volunteers it; one that works through a backlog does not.
const ASK_INTERVAL: Duration = Duration::from_millis(1);
/// We report this often in any case, which keeps `wal_sender_timeout` from firing.
const REPORT_INTERVAL: Duration = Duration::from_millis(500);
/// A sender that has been silent for this long has left a request unanswered. It may hold back
/// commits, so from here on the silence counts as lag.
const LAGGING_SILENCE: Duration = Duration::from_secs(1);
/// A sender that leaves our requests unanswered for this long hangs, even if it seems to be working.
const MAX_SILENCE: Duration = Duration::from_secs(120);

pub struct Capture {
    shared: Arc<Shared>,
    stream: Stream,
    /// Opened when the stream first calls for a look at the catalog.
    catalog: Option<Session>,
    assembler: Assembler,
    marks: MarkChecker,
    density: Density,
    position: Lsn,
    /// How far the stream runs behind the source, as of the last commit or silence.
    lag: Duration,
    heard: Instant,
    /// Whether a request for the position is unanswered. More would only pile up.
    asked: bool,
    /// Whether a change has arrived since the last keepalive.
    flowing: bool,
}

impl Capture {
    /// `stream` runs from `start`. `notices` is the table that our event triggers write.
    pub fn new(shared: Arc<Shared>, stream: Stream, start: Lsn, notices: Option<u32>) -> Self {
        let assembler = Assembler::new(Arc::clone(&shared.spool), notices);
        let (lag, heard) = (Duration::ZERO, Instant::now());
        Self {
            shared,
            stream,
            catalog: None,
            assembler,
            marks: MarkChecker::default(),
            density: Density::new(heard),
            position: start,
            lag,
            heard,
            asked: false,
            flowing: false,
        }
    }

    /// `acknowledged` carries the position that is safely stored on the target.
    pub async fn run(mut self, mut acknowledged: watch::Receiver<Lsn>) -> Result<Infallible> {
        let feed = self.shared.feed.clone();
        let mut ticks = tokio::time::interval(REPORT_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut ask = Box::pin(time_to_ask(&feed));
        loop {
            self.digest().await?;
            let paused = limits::enforce(&self.shared, &mut self.assembler).await?;
            if self.stream.connection.is_drained() {
                match self.density.judge(Instant::now(), self.flowing) {
                    Some(Pause::For(period)) => self.stream.connection.pause(sleep(period)).await?,
                    Some(Pause::AtMost(period)) if feed.wanted_capture().is_none() => {
                        // The gate wakes only one of those who wait for this.
                        ask.set(time_to_ask(&feed));
                        self.stream.connection.pause(timeout(period, feed.capture_wanted())).await?
                    }
                    _ => {}
                }
            }
            tokio::select! {
                read = self.stream.connection.fill(), if !paused => {
                    read?;
                    self.heard = Instant::now();
                }
                () = &mut ask, if !self.asked => {
                    ask.set(time_to_ask(&feed));
                    self.report(None, true).await?;
                }
                Ok(()) = acknowledged.changed() => {
                    let release = *acknowledged.borrow_and_update();
                    self.report(Some(release), false).await?;
                }
                _ = ticks.tick() => {
                    if paused {
                        self.heard = Instant::now();
                        self.stream.connection.stop_listening();
                    } else if self.heard.elapsed() > MAX_SILENCE {
                        return Err(io::Error::other("the source stopped answering").into());
                    } else if self.asked && self.heard.elapsed() > LAGGING_SILENCE {
                        self.lag = self.lag.max(self.heard.elapsed());
                        self.shared.tables.batches().queue(Vec::new(), self.position, self.lag);
                    }
                    self.report(None, !self.asked).await?;
                }
            }
        }
    }

    /// Queues the transactions that have been read whole, then moves the capture position.
    async fn digest(&mut self) -> Result<()> {
        let (mut committed, mut must_reply, before) =
            (Vec::new(), false, (self.position, self.lag));
        let mut is_spoiled = false;
        while !is_spoiled && let Some(event) = self.stream.connection.next_event()? {
            match event {
                Event::Data { position, sent, message } => {
                    self.flowing = true;
                    self.density.count_message();
                    if let Some(mut transaction) = self.assembler.take(position, &message)? {
                        if let Some(mark) =
                            transaction.mark.take().filter(|_| !transaction.shares.is_empty())
                        {
                            let marked = self.marks.judge(&self.shared, &mark).await?;
                            transaction.provenance = marked.unwrap_or(transaction.provenance);
                        }
                        // Both times are the source's, so the two machines' clocks need not agree.
                        let micros = sent.saturating_sub(transaction.commit.time).max(0);
                        self.lag = Duration::from_micros(micros.unsigned_abs());
                        self.position = self.position.max(transaction.commit.end);
                        is_spoiled = self.stream.is_spoiled_by(&transaction);
                        committed.push(transaction);
                    }
                }
                Event::Keepalive { position, wants_reply } => {
                    if !std::mem::take(&mut self.flowing) {
                        self.lag = Duration::ZERO;
                    }
                    if !self.asked {
                        self.density.caught_up();
                    }
                    self.position = self.position.max(position);
                    (self.asked, must_reply) = (false, must_reply || wants_reply);
                }
            }
        }
        if committed.iter().any(|transaction| !transaction.touched.is_empty()) {
            // Before the transactions that follow the DDL are queued.
            let session = connected(&mut self.catalog, &self.shared).await?;
            let keys = source::inspection::foreign_keys(session).await?;
            self.shared.tables.batches().set_foreign_keys(keys);
        }
        if committed.iter().any(|it| !it.described.is_empty() || it.cue.is_some()) {
            let session = connected(&mut self.catalog, &self.shared).await?;
            observer::add_notices(&self.shared, session, &mut self.assembler, &mut committed)
                .await?;
        }
        if !committed.is_empty() || before != (self.position, self.lag) {
            if self.shared.feed.wanted_capture().is_some() {
                self.density.wanted(self.heard);
            }
            // Or a large row would still be in memory while a lane makes its copies.
            self.shared.spool.spill().await?;
            fail::fail_point!("capture-before-queue");
            self.shared.tables.batches().queue(committed, self.position, self.lag);
        }
        let previews = self.assembler.previews(self.position);
        if !previews.is_empty() {
            self.shared.tables.head_starts().offer(previews);
        }
        if is_spoiled {
            self.stream.renew(&self.shared.pair.source, self.position).await?;
            self.asked = false;
        } else if must_reply {
            self.report(None, false).await?;
        }
        Ok(())
    }

    async fn report(&mut self, release: Option<Lsn>, ask: bool) -> io::Result<()> {
        self.asked |= ask;
        self.stream.connection.report(self.position, release, ask).await
    }
}

async fn connected<'a>(catalog: &'a mut Option<Session>, shared: &Shared) -> Result<&'a Session> {
    let session = match catalog.take().filter(|session| !session.is_closed()) {
        Some(session) => session,
        None => shared.connect_source("catalog").await?,
    };
    Ok(catalog.insert(session))
}

async fn time_to_ask(feed: &Feed) {
    feed.capture_wanted().await;
    sleep(ASK_INTERVAL).await;
}
