//! Which transactions a snapshot of the source sees.

use serde::{Deserialize, Serialize};

use crate::pg::Lsn;

/// This is stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Visibility {
    /// Every transaction that it sees commits below this position. Transaction ids wrap around, so
    /// they mean nothing above it.
    pub until: Lsn,
    xmax: u32,
    running: Vec<u32>,
}

impl Visibility {
    /// Parses a `pg_snapshot`, which is `xmin:xmax:xip,…`.
    pub fn parse(text: &str, until: Lsn) -> Option<Self> {
        let (xmax, running) = text.split_once(':')?.1.split_once(':')?;
        // The stream and `pg_locks` give ids without their epoch.
        let xid = |text: &str| text.parse::<u64>().ok().map(|xid| xid as u32);
        let running = running.split_terminator(',').map(xid).collect::<Option<_>>()?;
        Some(Self { until, xmax: xid(xmax)?, running })
    }

    pub fn has_ended(&self, xid: u32) -> bool {
        xid.wrapping_sub(self.xmax).cast_signed() < 0 && !self.running.contains(&xid)
    }

    /// Whether it sees the transaction `xid`, whose commit record starts at `commit`.
    pub fn sees(&self, xid: u32, commit: Lsn) -> bool {
        commit < self.until && self.has_ended(xid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_sees_what_had_ended_also_across_a_wraparound() {
        let epoch = 1_u64 << 32;
        let text = format!("{}:{}:{0},{}", epoch - 2, epoch + 6, epoch + 4);
        let snapshot = Visibility::parse(&text, Lsn(100)).unwrap();
        let xids = [u32::MAX - 2, u32::MAX - 1, u32::MAX, 3, 4, 5, 6, 7];
        let seen = xids.map(|xid| snapshot.sees(xid, Lsn(99)));
        assert_eq!(seen, [true, false, true, true, false, true, false, false]);
        assert!(!snapshot.sees(3, Lsn(100)));
    }
}
