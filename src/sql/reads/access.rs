//! The ways in which a statement uses a relation.

/// A set of uses. Each use brings its own rules, triggers and constraints into play.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access(u8);

impl Access {
    /// Reads the relation's own rows.
    pub const SCAN: Self = Self(1);
    /// Extends to its partitions and inheritance children, as it does without ONLY.
    pub const DESCEND: Self = Self(2);
    // These three have the values of their bits in `pg_trigger.tgtype`.
    pub const INSERT: Self = Self(4);
    pub const DELETE: Self = Self(8);
    pub const UPDATE: Self = Self(16);
    /// Runs a materialized view's query.
    pub const REFRESH: Self = Self(32);

    pub const READ: Self = Self::SCAN.and(Self::DESCEND);
    pub const WRITE: Self = Self::INSERT.and(Self::DELETE).and(Self::UPDATE);

    pub const fn from_bits(bits: u8) -> Self {
        Self(bits)
    }

    #[must_use]
    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[must_use]
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub const fn has_any(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}
