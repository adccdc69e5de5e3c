//! An append-only run of records, cut into chunks that the spool may move to disk.

use std::sync::Arc;

use super::Spool;
use super::chunks::Chunk;
use super::meter::Charge;
use super::record::Record;

/// A chunk ends with the record that takes it past this size.
const CHUNK_BYTES: usize = 128 * 1024;

pub struct Buffer {
    spool: Arc<Spool>,
    chunks: Vec<Chunk>,
    end: Vec<u8>,
    end_charge: Charge,
    bytes: u64,
}

impl Buffer {
    pub fn new(spool: &Arc<Spool>) -> Self {
        let end_charge = spool.loose.charge(0);
        Self { spool: Arc::clone(spool), chunks: Vec::new(), end: Vec::new(), end_charge, bytes: 0 }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn push(&mut self, record: &Record<&[u8]>) {
        self.grow(|end| record.encode(end));
    }

    /// Takes over `other`'s chunks without reading them, however many there are.
    pub fn append(&mut self, mut other: Self) {
        if !other.chunks.is_empty() {
            self.seal();
            self.chunks.append(&mut other.chunks);
            self.bytes += other.bytes - other.end.len() as u64;
        }
        self.grow(|end| end.extend_from_slice(&other.end));
    }

    /// Turns the loose end into a chunk.
    pub fn seal(&mut self) {
        self.cut(true);
    }

    /// The contents, to be read now. The loose end stays in memory for that.
    pub fn chunks(&mut self) -> Vec<Chunk> {
        self.cut(false);
        self.chunks.clone()
    }

    /// Seals it, and gives `other` the chunks from `first` on as well. Returns how many it has.
    pub fn share_with(&mut self, other: &mut Self, first: usize) -> usize {
        self.seal();
        other.cut(false);
        other.chunks.extend_from_slice(&self.chunks[first..]);
        self.chunks.len()
    }

    fn cut(&mut self, may_spill: bool) {
        if !self.end.is_empty() {
            self.chunks.push(self.spool.store(std::mem::take(&mut self.end), may_spill));
            self.end_charge.clear();
        }
    }

    fn grow(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let before = self.end.len();
        write(&mut self.end);
        self.end_charge.add(self.end.len() - before);
        self.bytes += (self.end.len() - before) as u64;
        if self.end.len() >= CHUNK_BYTES {
            self.seal();
        }
    }
}
