//! Makes and remembers proofs. Only routing asks.

use std::sync::Arc;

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

    pub fn still_holds(&self, proof: &Proof) -> bool {
        proof.stamp.is_some_and(|stamp| self.store.is_current(stamp))
    }
}
