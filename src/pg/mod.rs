//! PostgreSQL plumbing.
