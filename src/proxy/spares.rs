//! Empty buffers that a thread keeps for whichever client needs one next.
//!
//! With many clients, the processor's caches have lost a client's own memory by its next message. The
//! buffer that was given back last is still there, and a client at rest needs none.

use std::cell::RefCell;

/// A thread keeps this many of each kind.
const MAX_SPARES: usize = 256;

pub struct Spares<T>(RefCell<Vec<T>>);

impl<T> Spares<T> {
    pub const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }

    pub fn take(&self) -> Option<T> {
        self.0.borrow_mut().pop()
    }

    pub fn give_back(&self, spare: T) {
        let mut spares = self.0.borrow_mut();
        if spares.len() < MAX_SPARES {
            spares.push(spare);
        }
    }
}
