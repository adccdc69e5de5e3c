//! Counts bytes for as long as they are in use.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A sum of live [`Charge`]s.
#[derive(Clone, Default)]
pub struct Meter(Arc<AtomicU64>);

pub struct Charge {
    meter: Meter,
    pub bytes: u64,
}

impl Meter {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { meter: self.clone(), bytes: 0 };
        charge.add(bytes);
        charge
    }
}

impl Charge {
    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
        self.meter.0.fetch_add(bytes as u64, Relaxed);
    }

    pub fn clear(&mut self) {
        self.meter.0.fetch_sub(std::mem::take(&mut self.bytes), Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.clear();
    }
}
