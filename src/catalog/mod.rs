//! From names to table ids on the target.

#[cfg(feature = "test-support")]
pub mod testing {}
