//! The guarantee.
