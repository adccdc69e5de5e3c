//! Makes and remembers proofs. Only routing asks.

use std::sync::Arc;

use super::facts::{Carrier, Cause, FIRST_USER_OID, Key, Object, Oid};
use super::node_tree::SERVER_BOUND_TYPES;
use super::proof::{Objection, Proof};
use super::walk::Goal;
use super::{Catalog, ResolutionKey, SearchPath, Verdict};
use crate::sql::{Quirks, Shape, Syntax};

impl Catalog {
    pub fn cached_proof(&self, shape: &Shape, path: Option<&SearchPath>) -> Option<Arc<Proof>> {
        self.proofs.get(&ResolutionKey(shape, path)).filter(|proof| self.still_holds(proof))
    }

    /// Without the session's `path`, the proof is true for any.
    pub async fn prove(&self, shape: &Shape, path: Option<&SearchPath>) -> Arc<Proof> {
        if let Some(proof) = self.cached_proof(shape, path) {
            return proof;
        }
        let (Ok(reads), Ok(text)) = (self.analyse(shape).await, shape.text()) else {
            return Proof::unproven().into();
        };
        let (mut walk, syntax) =
            (self.walk(Goal::Proof), Syntax { encoding: shape.encoding(), ..Syntax::default() });
        walk.enter(&reads, path);
        let Ok(resolution) = self.in_time(self.feed(&mut walk)).await else {
            return Proof::unproven().into();
        };
        // A shape has no literals, so it hides the name of every setting.
        let own = Quirks::of(text, syntax);
        let mut proof = walk.into_proof(&Quirks { hides_setting: false, ..own.clone() });
        (proof.names_settings, proof.stamp) = (own.hides_setting, resolution.stamp);
        if matches!(resolution.verdict, Verdict::All(_)) {
            proof.object(Objection::Unproven);
        }
        let (bytes, proof) =
            (shape.size() + path.map_or(0, SearchPath::size) + proof.size(), Arc::new(proof));
        self.proofs.insert((shape.clone(), path.cloned()), Arc::clone(&proof), bytes);
        proof
    }

    /// What speaks against a statement that has parameters of these `types`.
    pub async fn object_to_parameters(&self, types: &[Oid]) -> Option<Objection> {
        if types.iter().any(|oid| SERVER_BOUND_TYPES.contains(oid)) {
            return Some(Objection::SystemColumn);
        }
        types.iter().find(|oid| **oid >= FIRST_USER_OID)?;
        let may_be_checked = Box::pin(async {
            let (fact, _) = self.fact(Key::Hazards).await?;
            let checks =
                fact.hazards.iter().filter(|it| it.cause == Cause::Conversion && !it.is_immutable);
            for checked in checks.filter_map(|hazard| hazard.needs_type) {
                let (fact, _) = self.fact(Key::Carriers(checked)).await?;
                if types
                    .iter()
                    .any(|oid| fact.carriers.contains(&Carrier::Object(Object::Type(*oid))))
                {
                    return Some(true);
                }
            }
            Some(false)
        });
        may_be_checked.await.unwrap_or(true).then_some(Objection::Function)
    }

    pub fn still_holds(&self, proof: &Proof) -> bool {
        proof.stamp.is_some_and(|stamp| self.store.is_current(stamp))
    }
}
