//! Notices that a comparison has made up, until the stream brings the cue to queue them.
//!
//! The cue is a transaction that is committed after the catalog was read. So the notices take a
//! place in commit order, after all that was written before their DDL.

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::sync::model::Observation;

/// Past this many, as when capture is far behind under frequent DDL, tables are reloaded instead.
const MAX_OBSERVATIONS: usize = 20_000;

#[derive(Default)]
pub struct Cues(Mutex<HashMap<u64, Vec<Observation>>>);

impl Cues {
    /// Returns their cue, unless too many wait already.
    pub fn post(&self, observations: Vec<Observation>) -> Option<u64> {
        let (waiting, cue) = (&mut *self.0.lock(), rand::random());
        (waiting.values().map(Vec::len).sum::<usize>() < MAX_OBSERVATIONS).then(|| {
            waiting.insert(cue, observations);
            cue
        })
    }

    /// There are none for the cue of another instance, or of an earlier run.
    pub fn take(&self, cue: u64) -> Vec<Observation> {
        self.0.lock().remove(&cue).unwrap_or_default()
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
