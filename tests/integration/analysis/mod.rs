//! What a statement reads, with PostgreSQL as the oracle.
