//! A client sees the source's OIDs, wherever its statement runs. They are matched by name.

use std::sync::Arc;

use super::{Mismatch, Stamps, Twins, older};
use crate::catalog::Catalog;
use crate::catalog::facts::{FIRST_USER_OID, Fact, Key, Oid};
use crate::catalog::node_tree::SERVER_BOUND_TYPES;
use crate::catalog::verdict::Stamp;
use crate::pg::frame::Fields;
use crate::sql::{Name, Shape};

/// `record` and its array, and the `reg…` types of text search with theirs.
const BUILT_INS_WITH_OIDS: [Oid; 6] = [2249, 2287, 3734, 3735, 3769, 3770];
/// What a column has in a RowDescription after its name: table, number, type, size, modifier, format.
const COLUMN_BYTES: usize = 18;

impl Twins {
    /// Replaces the source's types in a Parse with the target's.
    pub async fn types_on_target(&self, types: &mut [Oid]) -> Result<(), Mismatch> {
        let mut stamps = [&self.source, &self.target].map(|it| it.store.stamp());
        for oid in types.iter_mut().filter(|oid| **oid >= FIRST_USER_OID) {
            let [ours, theirs] = &mut stamps;
            *oid = Box::pin(namesake_type(*oid, (&self.source, ours), (&self.target, theirs)))
                .await?
                .0;
        }
        Ok(())
    }

    /// Whether asking for its result in binary is known to end in [`Mismatch::BinaryOids`].
    pub fn embeds_oids(&self, shape: &Shape) -> bool {
        self.embedding.get(shape).is_some()
    }

    /// The body of the RowDescription that the source would send for `shape`, given the target's.
    pub async fn description_on_source(
        &self,
        shape: &Shape,
        theirs: &[u8],
    ) -> Result<Arc<[u8]>, Mismatch> {
        if let Some((ours, _)) = self.descriptions.get(theirs).filter(|it| self.are_current(it.1)) {
            return Ok(ours);
        }
        let mut stamps = [&self.source, &self.target].map(|it| it.store.stamp());
        let ours = Box::pin(self.translate(theirs, &mut stamps)).await;
        match &ours {
            Ok(ours) => {
                self.descriptions.insert(theirs.into(), (Arc::clone(ours), stamps), 2 * ours.len())
            }
            Err(Mismatch::BinaryOids) => self.embedding.insert(shape.clone(), (), shape.size()),
            Err(_) => {}
        }
        ours
    }

    async fn translate(&self, theirs: &[u8], stamps: &mut Stamps) -> Result<Arc<[u8]>, Mismatch> {
        let (mut ours, mut fields) = (theirs.to_vec(), Fields(theirs.get(2..).unwrap_or_default()));
        while let Some((_, column)) = fields.text().zip(fields.bytes(COLUMN_BYTES)) {
            let mut facts = Fields(column);
            let (table, number, kind) = (facts.u32(), facts.u16(), facts.u32());
            let ((table, number), kind) = table.zip(number).zip(kind).ok_or(Mismatch::Unknown)?;
            let (table, number) = match table {
                ..FIRST_USER_OID => (table, number.cast_signed()),
                _ => self.column_on_source(table, number.cast_signed(), stamps).await?,
            };
            let [on_source, on_target] = &mut *stamps;
            let (kind, embeds_oids) = match kind {
                ..FIRST_USER_OID => (
                    kind,
                    BUILT_INS_WITH_OIDS.contains(&kind) || SERVER_BOUND_TYPES.contains(&kind),
                ),
                _ => {
                    namesake_type(kind, (&self.target, on_target), (&self.source, on_source))
                        .await?
                }
            };
            if embeds_oids && column.ends_with(&[1]) {
                return Err(Mismatch::BinaryOids);
            }
            let start = theirs.len() - fields.0.len() - COLUMN_BYTES;
            let replaced =
                [&table.to_be_bytes()[..], &number.to_be_bytes(), &kind.to_be_bytes()].concat();
            ours[start..start + replaced.len()].copy_from_slice(&replaced);
        }
        Ok(ours.into())
    }

    /// Dropped columns leave other gaps in the numbers of each.
    async fn column_on_source(
        &self,
        theirs: Oid,
        number: i16,
        stamps: &mut Stamps,
    ) -> Result<(Oid, i16), Mismatch> {
        let fact = learn(&self.target, Key::Relation(theirs), &mut stamps[1]).await?;
        let name = fact.relations.first().ok_or(Mismatch::Definition)?.name.clone();
        let key = Key::RelationsNamed(Name { schema: Some(name.schema), name: name.name });
        let fact = learn(&self.source, key, &mut stamps[0]).await?;
        let table = fact.relations.first().ok_or(Mismatch::Definition)?.oid;
        if number == 0 {
            return Ok((table, 0));
        }
        let ([ours, theirs], learnt) = self.columns([table, theirs]).await?;
        *stamps = older(*stamps, learnt);
        let name = theirs.columns.iter().find(|column| column.number == number).map(|it| &it.name);
        let column = ours.columns.iter().find(|column| Some(&column.name) == name);
        Ok((table, column.ok_or(Mismatch::Definition)?.number))
    }
}

/// The OID in one catalog of a type in another, and whether its binary form may have OIDs in it.
async fn namesake_type(
    oid: Oid,
    from: (&Catalog, &mut Stamp),
    to: (&Catalog, &mut Stamp),
) -> Result<(Oid, bool), Mismatch> {
    let fact = learn(from.0, Key::Type(oid), from.1).await?;
    let name = fact.kind.as_ref().ok_or(Mismatch::Definition)?.name.clone();
    let fact = learn(to.0, Key::TypeNamed(name), to.1).await?;
    fact.kind.as_ref().map(|kind| (kind.oid, kind.embeds_oids)).ok_or(Mismatch::Definition)
}

/// Makes `stamp` no newer than the fact.
async fn learn(catalog: &Catalog, key: Key, stamp: &mut Stamp) -> Result<Arc<Fact>, Mismatch> {
    let (fact, learnt) = catalog.fact(key).await.ok_or(Mismatch::Unknown)?;
    *stamp = stamp.older(learnt);
    Ok(fact)
}
