//! What can be applied in place without event triggers: new indexes, dropped ones, and new columns
//! that are NULL in every older row.
//!
//! An observation has only the outcome of DDL, not its steps. So each rule here has to hold for any
//! steps that lead to that outcome.

use serde::{Deserialize, Serialize};

use super::{Column, Definition, Index, Key, Shape};

/// Why a table is reloaded whose observation cannot be applied.
pub const UNEXPLAINED: &str = "it was altered on the source while no event trigger told us how";

/// A source table, as its catalog showed it at some moment after the place where this is queued.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Observation {
    /// Without its expressions.
    pub shape: Shape,
    /// Whether columns were left out of it. Its file may then have their values.
    pub has_later_columns: bool,
    /// The numbers of the columns that were not added with a value for the existing rows.
    pub blank: Vec<i16>,
    /// Those of its types whose values may once have been spelled otherwise.
    pub unsteady_types: Vec<u32>,
    /// Its indexes in full, if this is queued after their creation. Earlier rows may not fit them.
    pub indexes: Option<Vec<Index>>,
}

impl Observation {
    /// The shape that this gives a table, or `None` if only a load can bring that up to date.
    /// It never takes a column away: the table may have gone on since.
    pub fn applied_to(&self, definition: &Definition) -> Option<Shape> {
        let (old, now) = (&definition.shape, &self.shape);
        let key = Key::choose(now, definition.declared_key.as_deref()).ok()?.0;
        if key != definition.key || common_part(now, old).departs_from(&common_part(old, now)) {
            return None;
        }
        self.has_kept_key(old, &key).then_some(())?;
        let mut new = old.clone();
        // After TRUNCATE or VACUUM FULL, so that the next new column is not taken for their cause.
        if !self.has_later_columns && now.columns.len() >= old.columns.len() {
            new.file = now.file;
            new.columns.iter_mut().zip(&now.columns).for_each(|(it, now)| it.version = now.version);
        }
        let added = now.columns.get(old.columns.len()..).unwrap_or_default();
        if !added.is_empty() {
            self.are_null_in_old_rows(added, old).then_some(())?;
            new.columns.extend_from_slice(added);
            new.types.clone_from(&now.types);
        }
        match &self.indexes {
            Some(indexes) => (new.indexes, new.identity) = (indexes.clone(), now.identity),
            None => new.indexes.retain(|index| !self.may_refuse_rows(index, &key)),
        }
        if !added.is_empty() || self.indexes.is_some() {
            (new.extensions, new.collations) = (now.extensions.clone(), now.collations.clone());
        }
        Some(new)
    }

    /// Whether its indexes are others than those of `earlier`.
    pub fn has_other_indexes(&self, earlier: &Shape) -> bool {
        let outline = |index: &Index| (index.oid, index.primary, index.constraint.is_some());
        self.shape.indexes.iter().map(outline).ne(earlier.indexes.iter().map(outline))
    }

    /// A value for existing rows is either stored with the column or written into a new file. And
    /// a gap in the numbers is a dropped column, whose values the stream may send under the same name.
    fn are_null_in_old_rows(&self, added: &[Column], old: &Shape) -> bool {
        let next = old.columns.last().map_or(1, |column| column.number + 1);
        let is_blank = |(column, number): (&Column, i16)| {
            column.number == number
                && self.blank.contains(&number)
                && !column.not_null
                && column.generated.is_none()
        };
        let is_known = |oid: &u32| old.types.iter().any(|known| known.oid == *oid);
        self.shape.file == old.file
            && added.iter().zip(next..).all(is_blank)
            && self.unsteady_types.iter().all(is_known)
    }

    /// Whether the key has been enforced all along. If not, rows may have shared one for a while, and the
    /// stream does not say which of them a change was to.
    fn has_kept_key(&self, old: &Shape, key: &Key) -> bool {
        let stays = |was: &Index| {
            let is_it = |now: &Index| {
                now.oid == was.oid
                    || was.constraint_oid.is_some_and(|oid| now.constraint_oid == Some(oid))
            };
            self.shape.indexes.iter().any(is_it)
        };
        let mut enforcing = old
            .indexes
            .iter()
            .filter(|it| it.unique && it.columns.as_ref() == Some(&key.columns))
            .peekable();
        enforcing.peek().is_none() || enforcing.any(stays)
    }

    /// Whether the source has dropped an index that would refuse rows on the target. The key's has
    /// only been rebuilt. So may a partition's, which cannot be dropped apart from its parent's.
    fn may_refuse_rows(&self, index: &Index, key: &Key) -> bool {
        let is_partition = !self.shape.parents.is_empty();
        let stays = |now: &Index| now.oid == index.oid || is_partition && now.name == index.name;
        (index.unique || index.constraint.is_some())
            && index.columns.as_ref() != Some(&key.columns)
            && !self.shape.indexes.iter().any(stays)
    }
}

/// `shape` without the columns that it has beyond those of `other`, and without their types.
fn common_part(shape: &Shape, other: &Shape) -> Shape {
    let mut part = shape.clone();
    if shape.columns.len() > other.columns.len() {
        part.columns.truncate(other.columns.len());
        part.types.retain(|used| other.types.iter().any(|shared| shared.oid == used.oid));
    }
    part
}
