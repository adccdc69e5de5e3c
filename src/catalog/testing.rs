//! The analysis of statements, for tests.
