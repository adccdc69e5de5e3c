//! The sync engine and the fence.
