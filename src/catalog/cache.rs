//! Caches that are bounded by bytes.

use std::hash::Hash;

use quick_cache::sync::Cache;
use quick_cache::{Equivalent, Weighter};

/// The bookkeeping and the fixed-size parts of an entry.
const ENTRY_BYTES: usize = 256;

/// Forgets what is least used once its entries weigh more than its capacity.
pub struct Bounded<K, V>(Cache<K, (V, usize), ByBytes>);

#[derive(Clone)]
struct ByBytes;

impl<K, V> Weighter<K, (V, usize)> for ByBytes {
    fn weight(&self, _: &K, (_, bytes): &(V, usize)) -> u64 {
        (ENTRY_BYTES + bytes) as u64
    }
}

impl<K: Eq + Hash, V: Clone> Bounded<K, V> {
    pub fn new(capacity_bytes: usize) -> Self {
        let entries = capacity_bytes / (4 * ENTRY_BYTES);
        Self(Cache::with_weighter(entries, capacity_bytes as u64, ByBytes))
    }

    pub fn get<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V> {
        self.0.get(key).map(|(value, _)| value)
    }

    /// `bytes` is what the key and the value take on the heap.
    pub fn insert(&self, key: K, value: V, bytes: usize) {
        self.0.insert(key, (value, bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_no_more_than_its_capacity() {
        let cache = Bounded::new(1 << 20);
        (0..10_000).for_each(|key| cache.insert(key, (), 10_000));
        let kept = (0..10_000).filter(|key| cache.get(key).is_some()).count();
        assert!((1..=(1 << 20) / 10_000).contains(&kept), "{kept} entries");
    }
}
