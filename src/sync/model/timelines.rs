//! The promotions that a source has been through.

use crate::pg::Lsn;

/// A server's timeline, and the earlier ones that its WAL comes from.
pub struct Timelines<'a> {
    pub current: u32,
    /// Each with the position at which it was left, oldest first. Empty if that is not known.
    pub earlier: &'a [(u32, Lsn)],
}

impl Timelines<'_> {
    /// Reads the file that TIMELINE_HISTORY returns.
    pub fn parse_history(text: &str) -> Vec<(u32, Lsn)> {
        let entry = |line: &str| {
            let mut words = line.split_whitespace();
            Some((words.next()?.parse().ok()?, words.next()?.parse().ok()?))
        };
        text.lines().filter_map(entry).collect()
    }

    /// The position from which the WAL of the two differs, if it does. Numbers alone do not tell:
    /// two standbys can be promoted to the same one.
    pub fn fork(&self, other: &Self) -> Option<Lsn> {
        let first = self.spans().next().max(other.spans().next()).map_or(0, |(first, _)| first);
        let is_known = |(timeline, _): &(u32, Lsn)| *timeline >= first;
        let (mut ours, mut theirs) =
            (self.spans().filter(is_known), other.spans().filter(is_known));
        let mut common = Lsn::ZERO;
        loop {
            match (ours.next(), theirs.next()) {
                (None, None) => return None,
                (Some(a), Some(b)) if a == b => common = a.1,
                (Some(a), Some(b)) if a.0 == b.0 => return Some(a.1.min(b.1)),
                _ => return Some(common),
            }
        }
    }

    fn spans(&self) -> impl Iterator<Item = (u32, Lsn)> {
        self.earlier.iter().copied().chain([(self.current, Lsn::MAX)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_histories_fork_where_the_first_of_them_leaves_their_last_common_timeline() {
        let cases = [
            ((1, ""), (1, ""), None),
            ((1, ""), (2, "1\t0/10\tno recovery target\n"), Some(0x10)),
            ((1, ""), (3, "1\t0/10\n\n2\t0/30\n"), Some(0x10)),
            ((2, "1 0/10"), (3, "1 0/10\n2 0/30"), Some(0x30)),
            ((2, "1 0/20"), (2, "1 0/10"), Some(0x10)),
            ((2, "1 0/10"), (3, "1 0/10"), Some(0x10)),
            ((2, ""), (2, "1 0/10"), None),
            ((2, ""), (3, "1 0/10\n2 0/30"), Some(0x30)),
            ((2, ""), (3, "1 0/10"), Some(0)),
            ((1, ""), (2, ""), Some(0)),
        ];
        for (a, b, expected) in cases {
            let [x, y] = [a.1, b.1].map(Timelines::parse_history);
            let x = Timelines { current: a.0, earlier: &x };
            let y = Timelines { current: b.0, earlier: &y };
            assert_eq!([x.fork(&y), y.fork(&x)], [expected.map(Lsn); 2], "{a:?} and {b:?}");
        }
    }
}
