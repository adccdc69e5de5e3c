//! Prepared statements and portals by their names, with the memory that they take.

use crate::pg::MAX_NAME_BYTES;

/// The table keeps this much room, however empty it is.
const RESTING_ENTRIES: usize = 64;

/// The name of a prepared statement or a portal, cut short as PostgreSQL cuts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name([u8; MAX_NAME_BYTES]);

impl Name {
    pub const EMPTY: Self = Self([0; MAX_NAME_BYTES]);

    pub fn new(name: &[u8]) -> Self {
        let (mut padded, length) = ([0; MAX_NAME_BYTES], name.len().min(MAX_NAME_BYTES));
        padded[..length].copy_from_slice(&name[..length]);
        Self(padded)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0[..memchr::memchr(0, &self.0).unwrap_or(MAX_NAME_BYTES)]
    }

    /// Whether it is that of the unnamed statement or portal, which the next one replaces.
    pub fn is_empty(&self) -> bool {
        self.0[0] == 0
    }
}

/// A value, with the bytes that it has on the heap.
type Entry<T> = (T, usize);

pub struct Named<T> {
    /// Most clients use no other, and so need no table.
    unnamed: Option<Entry<T>>,
    entries: foldhash::HashMap<Name, Entry<T>>,
    heap_bytes: usize,
}

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self { unnamed: None, entries: Default::default(), heap_bytes: 0 }
    }
}

impl<T> Named<T> {
    pub fn get(&self, name: &Name) -> Option<&T> {
        let entry = if name.is_empty() { self.unnamed.as_ref() } else { self.entries.get(name) };
        entry.map(|(value, _)| value)
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.entries.keys().chain(self.unnamed.as_ref().map(|_| &Name::EMPTY))
    }

    pub fn insert(&mut self, name: Name, value: T, heap_bytes: usize) {
        let old = match name.is_empty() {
            true => self.unnamed.replace((value, heap_bytes)),
            false => self.entries.insert(name, (value, heap_bytes)),
        };
        self.heap_bytes += heap_bytes;
        self.forget(old);
    }

    pub fn remove(&mut self, name: &Name) {
        let old = if name.is_empty() { self.unnamed.take() } else { self.entries.remove(name) };
        self.forget(old);
        self.shrink();
    }

    pub fn retain(&mut self, keeps: impl Fn(&Name, &T) -> bool) {
        let old = self.unnamed.take_if(|(value, _)| !keeps(&Name::EMPTY, value));
        self.forget(old);
        if !self.entries.is_empty() {
            let gone = self.entries.extract_if(|name, (value, _)| !keeps(name, value));
            self.heap_bytes -= gone.map(|(_, (_, bytes))| bytes).sum::<usize>();
            self.shrink();
        }
    }

    fn forget(&mut self, old: Option<Entry<T>>) {
        self.heap_bytes -= old.map_or(0, |(_, bytes)| bytes);
    }

    pub fn bytes(&self) -> usize {
        self.heap_bytes + self.entries.capacity() * size_of::<(Name, Entry<T>)>()
    }

    fn shrink(&mut self) {
        let enough = RESTING_ENTRIES.max(2 * self.entries.len());
        if self.entries.capacity() > 2 * enough {
            self.entries.shrink_to(enough);
        }
    }
}
