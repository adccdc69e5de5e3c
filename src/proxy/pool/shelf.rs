//! The statements that a replica's connection keeps prepared, for whichever client runs them next.

use bytes::BytesMut;

use crate::pg::frame;

/// When there are this many, the one that was used least recently is closed.
const MAX_STATEMENTS: usize = 256;
/// A longer statement is parsed for each run.
const MAX_TEXT_BYTES: usize = 16 * 1024;

#[derive(Default)]
pub struct Shelf {
    /// By all that their Parse depends on: their names, and when they were last used.
    statements: foldhash::HashMap<Vec<u8>, (u64, u64)>,
    uses: u64,
}

impl Shelf {
    /// The name for the statement that `key` stands for, and whether it has to be parsed. Any Close
    /// that makes room for it goes to `out`.
    pub fn find(&mut self, key: &[u8], out: &mut BytesMut) -> (String, bool) {
        self.uses += 1;
        if let Some((number, used)) = self.statements.get_mut(key) {
            *used = self.uses;
            return (name(*number), false);
        } else if key.len() > MAX_TEXT_BYTES {
            return (String::new(), true);
        } else if self.statements.len() == MAX_STATEMENTS {
            let oldest = self.statements.iter().min_by_key(|(_, (_, used))| *used);
            self.remove(&oldest.map(|(key, _)| key.clone()).unwrap_or_default(), out);
        }
        self.statements.insert(key.to_vec(), (self.uses, self.uses));
        (name(self.uses), true)
    }

    pub fn remove(&mut self, key: &[u8], out: &mut BytesMut) {
        if let Some((number, _)) = self.statements.remove(key) {
            frame::put(out, b'C', &[b"S", name(number).as_bytes(), b"\0"]);
        }
    }
}

fn name(number: u64) -> String {
    format!("freshgate {number}")
}
