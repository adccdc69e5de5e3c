//! Finding what a statement reads, with PostgreSQL as the oracle.

mod changes;
mod corpus;
mod generated;
mod generator;
mod limits;
mod mutated;
mod oracle;
mod served;
mod sessions;
