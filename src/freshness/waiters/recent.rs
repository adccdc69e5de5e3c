//! The fences of late, for reads that may miss the youngest commits. No I/O and no locks.
//!
//! Such a read takes the oldest fence within its bound, which a replica is likeliest to have reached. It
//! also asks for a probe once the newest has aged, so that the next read finds one again.

use std::time::{Duration, Instant};

use crate::freshness::fence::Fence;

/// A probe is asked for when the newest fence has used up this share of a read's bound.
const PROBES_PER_BOUND: u32 = 4;
/// With this many, they are thinned out to about half.
const MAX_FENCES: usize = 256;
/// Those that stay are at least this share of their age apart, and at least `MIN_GAP`.
const GAPS_PER_AGE: u32 = 8;
const MIN_GAP: Duration = Duration::from_millis(1);
/// No read has a longer bound.
const MAX_AGE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Recent {
    /// The oldest comes first. None is kept until a read has asked for one.
    fences: Option<Vec<Fence>>,
    /// The answers to earlier probes are not kept.
    first_probe: u64,
    pub wants_probe: bool,
}

impl Recent {
    /// For a read that came at `since`.
    pub fn within(&mut self, bound: Duration, since: Instant) -> Option<Fence> {
        let (fences, age) = (self.fences.get_or_insert_default(), |it: &Fence| since - it.sent);
        self.wants_probe |= fences.last().is_some_and(|it| age(it) > bound / PROBES_PER_BOUND);
        fences.get(fences.partition_point(|it| age(it) > bound)).copied()
    }

    pub fn add(&mut self, fence: Fence) {
        self.wants_probe = false;
        if fence.probe < self.first_probe {
            return;
        }
        // One that a comparison has held back may come after its successor.
        let is_newest =
            |fences: &&mut Vec<Fence>| fences.last().is_none_or(|it| it.sent <= fence.sent);
        let Some(fences) = self.fences.as_mut().filter(is_newest) else { return };
        if fences.len() == MAX_FENCES {
            fences.retain(|it| fence.sent - it.sent <= MAX_AGE);
            fences.dedup_by(|next, kept| {
                next.sent - kept.sent < MIN_GAP.max((fence.sent - kept.sent) / GAPS_PER_AGE)
            });
        }
        fences.push(fence);
    }

    pub fn forget_before(&mut self, probe: u64) {
        self.first_probe = probe;
        self.fences.iter_mut().for_each(Vec::clear);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pg::Lsn;

    #[test]
    fn a_read_gets_an_old_fence_and_never_one_beyond_its_bound() {
        let (mut recent, start) = (Recent::default(), Instant::now());
        assert!(recent.within(MAX_AGE, start).is_none());
        for probe in 0..200_000 {
            let sent = start + Duration::from_millis(20 * probe);
            recent.add(Fence { probe, position: Lsn(probe), sent });
            assert!(recent.fences.as_ref().unwrap().len() <= MAX_FENCES);
            for bound in [Duration::from_millis(500), Duration::from_secs(60), MAX_AGE] {
                let age = sent - recent.within(bound, sent).unwrap().sent;
                assert!(age <= bound && age >= bound.min(sent - start) / 2, "{age:?} of {bound:?}");
            }
        }
        assert!(!recent.wants_probe);
    }
}
