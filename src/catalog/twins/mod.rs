//! The source's catalog beside that of a target which the sync engine keeps.
//!
//! A proof on the source says that a statement gives the same answer on a physical copy. The target is
//! none: it may lack a table, or have one of its own that hides ours. So the statement is proven on both,
//! and must reach the same things there. Objects and access rules of one name are alike, or else have an
//! entry at the gate.

mod oids;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::cache::Bounded;
use super::facts::{Fact, Key, Oid, Storage};
use super::proof::Proof;
use super::verdict::Stamp;
use super::{Catalog, ResolutionKey, SearchPath};
use crate::freshness::{ObjectClass, Scope};
use crate::pg::TablePattern;
use crate::sql::Shape;

/// For each of the three caches.
const CACHE_BYTES: usize = 4 << 20;

/// Why the target cannot answer for the source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mismatch {
    NotSynchronized,
    Definition,
    /// The major version, the encoding or the default collation.
    Server,
    Rights,
    BinaryOids,
    /// A catalog did not answer.
    Unknown,
}

/// What something was learnt from: the source's catalog, then the target's.
type Stamps = [Stamp; 2];

type Comparison = (Result<(), Mismatch>, Stamps);

pub struct Twins {
    source: Arc<Catalog>,
    target: Arc<Catalog>,
    /// `--exclude`. A view of such a name on the target is a user's own.
    excluded: Vec<TablePattern>,
    comparisons: Bounded<(Shape, Option<SearchPath>), Comparison>,
    descriptions: Bounded<Vec<u8>, (Arc<[u8]>, Stamps)>,
    /// The statements that were seen to return OIDs inside binary values.
    embedding: Bounded<Shape, ()>,
}

impl Twins {
    pub fn new(source: Arc<Catalog>, target: Arc<Catalog>, excluded: Vec<TablePattern>) -> Self {
        let (comparisons, descriptions, embedding) =
            (Bounded::new(CACHE_BYTES), Bounded::new(CACHE_BYTES), Bounded::new(CACHE_BYTES));
        Self { source, target, excluded, comparisons, descriptions, embedding }
    }

    pub fn target(&self) -> &Catalog {
        &self.target
    }

    /// What to wait for, given the `proofs` on the source. It is true until the gate's generation moves.
    pub fn scope(&self, proofs: &[Arc<Proof>]) -> Result<Scope, Mismatch> {
        let (gate, names) = (&self.target.gate, &self.target.gate.names);
        let mut ids = vec![names.all_objects().ok_or(Mismatch::NotSynchronized)?];
        for proof in proofs {
            for (name, (_, storage)) in &proof.relations {
                if *storage == Storage::Table {
                    let id = gate.verbatim_copy(name).ok_or(Mismatch::NotSynchronized)?;
                    ids.extend([id].into_iter().chain(names.missing_children(id)));
                } else if self.excluded.iter().any(|pattern| pattern.matches(name)) {
                    return Err(Mismatch::NotSynchronized);
                }
                ids.extend(names.objects_named(
                    ObjectClass::Relation,
                    Some(&name.schema),
                    &name.name,
                ));
            }
            for name in proof.functions.keys() {
                ids.extend(names.objects_named(
                    ObjectClass::Function,
                    Some(&name.schema),
                    &name.name,
                ));
            }
            for operator in &proof.operators {
                ids.extend(names.objects_named(ObjectClass::Operator, None, operator));
            }
        }
        ids.sort_unstable();
        ids.dedup();
        Ok(Scope::Tables(ids.into()))
    }

    /// Whether a statement that is proven on the source reaches the same things on the target.
    pub async fn compare(&self, shape: &Shape, path: Option<&SearchPath>) -> Result<(), Mismatch> {
        let known = self.comparisons.get(&ResolutionKey(shape, path));
        if let Some((outcome, _)) = known.filter(|(_, stamps)| self.are_current(*stamps)) {
            return outcome;
        }
        let (ours, theirs) = Box::pin(async {
            tokio::join!(self.source.prove(shape, path), self.target.prove(shape, path))
        })
        .await;
        let mut stamps = ours.stamp.zip(theirs.stamp).ok_or(Mismatch::Unknown)?.into();
        let outcome = Box::pin(self.compare_proofs(&ours, &theirs, &mut stamps)).await;
        if outcome != Err(Mismatch::Unknown) {
            let bytes = shape.size() + path.map_or(0, SearchPath::size);
            self.comparisons.insert((shape.clone(), path.cloned()), (outcome, stamps), bytes);
        }
        outcome
    }

    /// Roles reach the target late, and a wait does not cover them.
    pub async fn compare_rights(&self, role: &str) -> Result<(), Mismatch> {
        self.compare_roles([role, role]).await.map(drop)
    }

    /// Without a superuser on the target, what a superuser owns on the source is Freshgate's role's there.
    async fn compare_roles(&self, roles: [&str; 2]) -> Result<Stamps, Mismatch> {
        let ([ours, theirs], stamps) =
            self.facts(roles.map(|role| Key::Rights(role.to_owned()))).await?;
        let are_alike =
            ours.rights.as_ref().zip(theirs.rights.as_ref()).is_some_and(|(ours, theirs)| {
                match () {
                    () if roles[0] != roles[1] => ours.is_superuser,
                    () if ours.is_superuser => theirs.passes_policies,
                    () => {
                        (ours.passes_policies, &ours.roles)
                            == (theirs.passes_policies, &theirs.roles)
                            && !theirs.is_superuser
                    }
                }
            });
        are_alike.then_some(stamps).ok_or(Mismatch::Rights)
    }

    async fn compare_proofs(
        &self,
        ours: &Proof,
        theirs: &Proof,
        stamps: &mut Stamps,
    ) -> Result<(), Mismatch> {
        let relations = |proof: &Proof| {
            Vec::from_iter(proof.relations.iter().map(|(name, it)| (name.clone(), it.1)))
        };
        let functions = |proof: &Proof| {
            Vec::from_iter(proof.functions.iter().map(|(name, all)| (name.clone(), all.len())))
        };
        if (ours.objection, &ours.quirks) != (theirs.objection, &theirs.quirks)
            || relations(ours) != relations(theirs)
            || functions(ours) != functions(theirs)
        {
            return Err(Mismatch::Definition);
        }
        if ours.grants != theirs.grants || ours.owners.len() != theirs.owners.len() {
            return Err(Mismatch::Rights);
        }
        let owners =
            ours.owners.iter().zip(&theirs.owners).map(|(ours, theirs)| [&*ours.1, &*theirs.1]);
        for roles in BTreeSet::from_iter(owners) {
            *stamps = older(*stamps, self.compare_roles(roles).await?);
        }
        let both = ours.relations.values().zip(theirs.relations.values());
        let columns = both.map(|((ours, _), (theirs, _))| self.columns([*ours, *theirs]));
        let ((servers, learnt), columns) =
            tokio::try_join!(self.facts([Key::Server, Key::Server]), try_join_all(columns))?;
        for learnt in columns.iter().map(|(_, learnt)| *learnt).chain([learnt]) {
            *stamps = older(*stamps, learnt);
        }
        let [ours, theirs] = servers.each_ref().map(|fact| fact.server.as_ref().map(|it| &it.make));
        if ours != theirs {
            return Err(Mismatch::Server);
        }
        let are_alike = columns.iter().all(|([ours, theirs], _)| {
            ours.columns.len() == theirs.columns.len()
                && ours.columns.iter().zip(&theirs.columns).all(|(ours, theirs)| {
                    ours.name == theirs.name
                        && ours.type_name == theirs.type_name
                        && !ours.holds_oids
                })
        });
        are_alike.then_some(()).ok_or(Mismatch::Definition)
    }

    async fn columns(&self, oids: [Oid; 2]) -> Result<([Arc<Fact>; 2], Stamps), Mismatch> {
        self.facts(oids.map(Key::Columns)).await
    }

    async fn facts(&self, [ours, theirs]: [Key; 2]) -> Result<([Arc<Fact>; 2], Stamps), Mismatch> {
        let (ours, theirs) = tokio::join!(self.source.fact(ours), self.target.fact(theirs));
        let (ours, theirs) = ours.zip(theirs).ok_or(Mismatch::Unknown)?;
        Ok(([ours.0, theirs.0], [ours.1, theirs.1]))
    }

    fn are_current(&self, [ours, theirs]: Stamps) -> bool {
        self.source.store.is_current(ours) && self.target.store.is_current(theirs)
    }
}

fn older(one: Stamps, other: Stamps) -> Stamps {
    [one[0].older(other[0]), one[1].older(other[1])]
}
