//! From what a probe saw to a fence.
//!
//! No LSN function gives a fence as it is. The flush position misses asynchronous commits. The
//! insert position covers them, but the stream may not reach it for a long time: it can lie past a
//! page header that no record follows yet, or past WAL that nobody has a reason to flush. So the
//! fence is the insert position less such a header, and WAL below it is flushed on demand.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::pg::Lsn;

const LONG_PAGE_HEADER_BYTES: u64 = 40;
const SHORT_PAGE_HEADER_BYTES: u64 = 24;
/// A source counts as busy if it flushed by itself between two probes that were this close.
const BUSY_WINDOW: Duration = Duration::from_millis(20);
/// How many of our own flushing transactions are remembered.
const MAX_OWN_XIDS: usize = 8;

/// The transactions that have ended on the source, as `pg_current_snapshot()` tells them.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Ended {
    below: u64,
    except: Vec<u64>,
}

impl Ended {
    /// Parses `xmin:xmax:xip,…`.
    pub fn parse(text: &str) -> Option<Self> {
        let (xmax, running) = text.split_once(':')?.1.split_once(':')?;
        let except = running.split_terminator(',').map(|xid| xid.parse().ok());
        Some(Self { below: xmax.parse().ok()?, except: except.collect::<Option<_>>()? })
    }

    /// Whether all that had ended in `other` has here.
    pub fn includes(&self, other: &Self) -> bool {
        other.since(self).all(|xid| xid >= other.below)
    }

    fn since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = u64> + 'a {
        let were_open = earlier.except.iter().copied().chain(earlier.below..self.below);
        were_open.filter(|xid| self.except.binary_search(xid).is_err())
    }
}

/// One probe's answer. `ended` was read before `insert`.
pub struct Sample {
    pub ended: Ended,
    pub insert: Lsn,
    pub flush: Lsn,
    pub at: Instant,
}

/// Whether WAL has to be flushed before the stream can reach a fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    Done,
    /// The source's own commits will probably do it in a moment.
    Likely,
    Needed,
}

/// Makes fences from the samples of one connection.
pub struct Fencer {
    page_bytes: u64,
    segment_bytes: u64,
    last: Option<(Sample, Lsn)>,
    own_xids: VecDeque<u64>,
    own_flush: Lsn,
}

impl Fencer {
    pub fn new(page_bytes: u64, segment_bytes: u64) -> Self {
        let (own_xids, own_flush) = (VecDeque::new(), Lsn::ZERO);
        Self { page_bytes, segment_bytes, last: None, own_xids, own_flush }
    }

    pub fn fence(&mut self, sample: Sample) -> (Lsn, Flush) {
        let last = self.last.take();
        // If only we have ended a transaction, the last fence still covers every commit.
        let unchanged = last.as_ref().filter(|(last, _)| {
            sample.ended.since(&last.ended).all(|xid| self.own_xids.contains(&xid))
        });
        let fence = unchanged.map_or_else(|| self.record_boundary(sample.insert), |(_, old)| *old);
        let busy = last.is_some_and(|(last, _)| {
            sample.flush > last.flush.max(self.own_flush) && sample.at - last.at < BUSY_WINDOW
        });
        let flush = match (sample.flush >= fence, busy) {
            (true, _) => Flush::Done,
            (false, true) => Flush::Likely,
            (false, false) => Flush::Needed,
        };
        self.last = Some((sample, fence));
        (fence, flush)
    }

    /// Notes that we flushed WAL up to `position`, in transaction `xid` if it took one.
    pub fn flushed(&mut self, position: Lsn, xid: Option<u64>) {
        self.own_flush = position;
        self.own_xids.extend(xid);
        if self.own_xids.len() > MAX_OWN_XIDS {
            self.own_xids.pop_front();
        }
    }

    fn record_boundary(&self, Lsn(insert): Lsn) -> Lsn {
        if insert % self.segment_bytes == LONG_PAGE_HEADER_BYTES {
            Lsn(insert - LONG_PAGE_HEADER_BYTES)
        } else if insert % self.page_bytes == SHORT_PAGE_HEADER_BYTES {
            Lsn(insert - SHORT_PAGE_HEADER_BYTES)
        } else {
            Lsn(insert)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEGMENT: u64 = 16 << 20;

    fn sample(snapshot: &str, insert: u64, flush: u64) -> Sample {
        let ended = Ended::parse(snapshot).unwrap();
        Sample { ended, insert: Lsn(insert), flush: Lsn(flush), at: Instant::now() }
    }

    #[test]
    fn a_page_header_is_not_part_of_the_fence() {
        let cases = [(SEGMENT + 40, SEGMENT), (8192 + 24, 8192), (8192 + 40, 8192 + 40)];
        for (insert, fence) in cases {
            let found = Fencer::new(8192, SEGMENT).fence(sample("5:5:", insert, fence));
            assert_eq!(found, (Lsn(fence), Flush::Done));
        }
    }

    #[test]
    fn the_last_fence_stays_until_another_transaction_ends() {
        let mut fencer = Fencer::new(8192, SEGMENT);
        assert_eq!(fencer.fence(sample("5:7:5", 200, 100)), (Lsn(200), Flush::Needed));
        fencer.flushed(Lsn(240), Some(8));
        assert_eq!(fencer.fence(sample("5:9:5,7", 300, 240)), (Lsn(200), Flush::Done));
        assert_eq!(fencer.fence(sample("7:9:7", 400, 240)), (Lsn(400), Flush::Needed));
        assert_eq!(fencer.fence(sample("7:10:7", 504, 240)).0, Lsn(504));
    }
}
