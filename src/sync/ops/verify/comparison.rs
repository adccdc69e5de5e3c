//! Compares one table on the source and the target, row by row.
//!
//! One scan of each side, in key order, yields the *suspects*: keys whose rows differ, mostly
//! because they were changing. Each suspect is then read on the source, on the target once that is
//! fresh, and on the source again. The target's position lies between the two source reads. So if
//! the source's row version stood still, both sides were seen at the same position, and a mismatch
//! is real.
//!
//! Stopping apply at an exported snapshot would be simpler to argue, but would delay every
//! waiting read until the source's open transactions had ended.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use crate::freshness::{Reader, Scope, TableId, Wait};
use crate::pg::{Diagnostic, Session, quote_ident};
use crate::sync::model::{Column, Definition, Result};
use crate::sync::shared::Shared;
use crate::sync::target::citus;

/// How many suspects are read again together, and after how many findings a table's scan stops.
const BATCH_KEYS: usize = 1000;
/// How often a suspect is read again. One match clears it.
const ROUNDS: usize = 10;
/// How long one wait for the target may take.
const PERIOD: Duration = Duration::from_secs(120);
/// OIDs from here up are users' types, whose operators our `search_path` does not find.
const FIRST_USER_OID: u32 = 16384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Difference {
    /// Only the source has the row.
    Missing,
    /// Only the target has it.
    Extra,
    Changed,
    /// It changed on the source during every attempt to compare it.
    Unsettled,
}

pub struct Sides {
    source: Session,
    target: Session,
    /// Stands for the target's session among the waiting reads.
    reader: Arc<Reader>,
}

impl Sides {
    pub async fn open(shared: &Shared) -> Result<Self> {
        let (source, target) =
            tokio::try_join!(shared.connect_source("verify"), shared.connect_target("verify"))?;
        for session in [&source, &target] {
            session.batch_execute("SET row_security = off").await?;
        }
        let backend_pid = target.query_one("SELECT pg_backend_pid()", &[]).await?.get(0);
        let role = shared.pair.target.user().to_owned();
        let reader = Arc::new(Reader::new(backend_pid, role, "VERIFY TABLE".into()));
        Ok(Self { source, target, reader })
    }
}

/// A row of [`Comparison::query`]. The order of the fields is that of the scan.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Digest {
    /// The key as text in UTF-8, which sorts alike whatever the encodings and collations.
    key: Vec<u8>,
    hash: Vec<u8>,
}

impl Digest {
    fn of(row: &Row) -> Self {
        Self { key: row.get("key"), hash: row.get("hash") }
    }
}

/// Keys, each with the text of its indexable columns.
type Suspects = BTreeMap<Vec<u8>, Vec<String>>;

/// What one side has under one key. A declared key may have come to have several rows.
#[derive(Default, PartialEq)]
struct Sighting {
    hashes: Vec<Vec<u8>>,
    versions: Vec<String>,
}

pub struct Comparison<'a> {
    pub shared: &'a Shared,
    pub id: TableId,
    pub definition: Arc<Definition>,
    pub checkers: &'a Sides,
}

impl Comparison<'_> {
    /// Returns the number of the source's rows, and the keys that differ.
    ///
    /// Has connections of its own, so that stopping early leaves no scan for the next table to wait out.
    pub async fn scan(&self) -> Result<(u64, Vec<(String, Difference)>)> {
        let sides = Sides::open(self.shared).await?;
        self.until_fresh().await?;
        if self.definition.distribution.is_some() {
            citus::begin_reading(&sides.target).await?;
        }
        let [source_query, target_query] = self.rows().map(|rows| self.query(&rows));
        let none = || std::iter::empty::<&str>();
        let (source, target) = tokio::try_join!(
            sides.source.query_raw(&source_query, none()),
            sides.target.query_raw(&target_query, none()),
        )?;
        let (mut source, mut target) = (pin!(source), pin!(target));
        let (mut ours, mut theirs) = tokio::try_join!(source.try_next(), target.try_next())?;
        let (mut rows, mut suspects, mut differences) = (0, Suspects::new(), Vec::new());
        while differences.len() < BATCH_KEYS {
            let (order, first) = match (&ours, &theirs) {
                (Some(a), Some(b)) => {
                    let order = Digest::of(a).cmp(&Digest::of(b));
                    (order, if order.is_le() { a } else { b })
                }
                (Some(a), None) => (Ordering::Less, a),
                (None, Some(b)) => (Ordering::Greater, b),
                (None, None) => break,
            };
            if order.is_ne() {
                suspects.insert(first.get("key"), first.get("parts"));
            }
            if order.is_le() {
                (ours, rows) = (source.try_next().await?, rows + 1);
            }
            if order.is_ge() {
                theirs = target.try_next().await?;
            }
            if suspects.len() >= BATCH_KEYS {
                differences.extend(self.settle(std::mem::take(&mut suspects)).await?);
            }
        }
        differences.extend(self.settle(suspects).await?);
        // A changed row that straddles two batches is found in both.
        differences.dedup();
        Ok((rows, differences))
    }

    async fn settle(&self, mut suspects: Suspects) -> Result<Vec<(String, Difference)>> {
        let [source, target] = &self.rows();
        let mut differences = Vec::new();
        for _ in 0..ROUNDS {
            differences.clear();
            if suspects.is_empty() {
                break;
            }
            let before = self.sight(&self.checkers.source, source, &suspects).await?;
            self.until_fresh().await?;
            let copy = self.sight_copy(target, &suspects).await?;
            let after = self.sight(&self.checkers.source, source, &suspects).await?;
            suspects.retain(|key, _| {
                let difference = judge(before.get(key), copy.get(key), after.get(key));
                differences.extend(difference.map(|d| (String::from_utf8_lossy(key).into(), d)));
                difference.is_some()
            });
        }
        Ok(differences)
    }

    async fn sight(
        &self,
        session: &Session,
        rows: &str,
        suspects: &Suspects,
    ) -> Result<BTreeMap<Vec<u8>, Sighting>> {
        let keys: Vec<_> = suspects.keys().collect();
        let (mut filter, mut parts) = (format!("{rows} AND {} = ANY ($1)", self.key()), Vec::new());
        for (place, Column { name, type_name, .. }) in self.indexable().enumerate() {
            let (name, parameter) = (quote_ident(name), place + 2);
            filter += &format!(" AND {name} = ANY (${parameter}::text[]::{type_name}[])");
            parts.push(suspects.values().map(|parts| &parts[place]).collect::<Vec<_>>());
        }
        let mut parameters: Vec<&(dyn ToSql + Sync)> = vec![&keys];
        parameters.extend(parts.iter().map(|part| part as &(dyn ToSql + Sync)));

        let mut sightings = BTreeMap::<_, Sighting>::new();
        for row in session.query(&self.query(&filter), &parameters).await? {
            let sighting = sightings.entry(row.get("key")).or_default();
            sighting.hashes.push(row.get("hash"));
            sighting.versions.push(row.get("version"));
        }
        Ok(sightings)
    }

    async fn sight_copy(
        &self,
        rows: &str,
        suspects: &Suspects,
    ) -> Result<BTreeMap<Vec<u8>, Sighting>> {
        let target = &self.checkers.target;
        if self.definition.distribution.is_none() {
            return self.sight(target, rows, suspects).await;
        }
        citus::begin_reading(target).await?;
        let sightings = self.sight(target, rows, suspects).await?;
        target.batch_execute("COMMIT").await?;
        Ok(sightings)
    }

    async fn until_fresh(&self) -> Result<(), Diagnostic> {
        let mut wait =
            Wait::new(self.shared.feed.gate(), PERIOD, Arc::clone(&self.checkers.reader));
        wait.until_fresh(&Scope::Tables([self.id].into())).await
    }

    /// What follows FROM on the source and on the target. A row outside the filter is extra there.
    fn rows(&self) -> [String; 2] {
        let Definition { shape, target, filter, .. } = &*self.definition;
        [(&shape.name, filter.predicate()), (target, "true".to_owned())]
            .map(|(table, kept)| format!("ONLY {} WHERE {kept}", table.sql()))
    }

    fn query(&self, rows: &str) -> String {
        let parts: Vec<_> =
            self.indexable().map(|c| format!("{}::text", quote_ident(&c.name))).collect();
        format!(
            "SELECT {} AS key, sha256(convert_to(ROW({})::text, 'UTF8')) AS hash,
                ARRAY[{}]::text[] AS parts, concat(xmin, ctid) AS version
            FROM {rows} ORDER BY 1, 2",
            self.key(),
            self.comparable(self.definition.columns()),
            parts.join(", "),
        )
    }

    fn key(&self) -> String {
        let Definition { shape, key, .. } = &*self.definition;
        let columns = key.columns.iter().filter_map(|name| shape.column(name));
        format!("convert_to(ROW({})::text, 'UTF8')", self.comparable(columns))
    }

    /// A widened `char(n)` has more padding on the target, so it is compared without any.
    fn comparable<'c>(&self, columns: impl Iterator<Item = &'c Column>) -> String {
        let cast = |column: &Column| match Type::from_oid(column.type_oid) {
            Some(Type::BPCHAR) if self.definition.widening_factor.is_some() => "::text",
            Some(Type::BPCHAR_ARRAY) if self.definition.widening_factor.is_some() => "::text[]",
            _ => "",
        };
        columns
            .map(|column| quote_ident(&column.name) + cast(column))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// The key's columns that `= ANY` can look up, which spares a scan for each round.
    fn indexable(&self) -> impl Iterator<Item = &Column> {
        let Definition { shape, key, .. } = &*self.definition;
        let columns =
            key.columns.iter().filter(|_| key.strict).filter_map(|name| shape.column(name));
        columns
            .filter(|column| column.type_oid < FIRST_USER_OID && !column.type_name.ends_with("[]"))
    }
}

/// The target is right if it has what the source had just before, or just after.
fn judge(
    before: Option<&Sighting>,
    copy: Option<&Sighting>,
    after: Option<&Sighting>,
) -> Option<Difference> {
    let is_copied =
        |source: Option<&Sighting>| source.map(|s| &s.hashes) == copy.map(|s| &s.hashes);
    match (before, copy) {
        _ if is_copied(before) || is_copied(after) => None,
        _ if before != after => Some(Difference::Unsettled),
        (_, None) => Some(Difference::Missing),
        (None, _) => Some(Difference::Extra),
        _ => Some(Difference::Changed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_row_that_stood_still_can_be_called_different() {
        let row = |hash, version: &str| Sighting {
            hashes: vec![vec![hash]],
            versions: vec![version.into()],
        };
        let (first, second, first_again) = (row(1, "a"), row(2, "b"), row(1, "c"));
        assert_eq!(judge(Some(&first), Some(&second), Some(&second)), None);
        assert_eq!(judge(Some(&first), None, None), None);
        assert_eq!(judge(Some(&first), Some(&second), Some(&first)), Some(Difference::Changed));
        assert_eq!(
            judge(Some(&first), Some(&second), Some(&first_again)),
            Some(Difference::Unsettled)
        );
    }
}
