//! Finding what a statement reads, with PostgreSQL as the oracle.

mod bodies;
mod changes;
mod corpus;
mod generated;
mod generator;
mod limits;
mod mutated;
mod oracle;
mod postgis;
mod served;
mod sessions;
