//! Every test that needs real PostgreSQL servers, in one binary so that it links once.

mod analysis;
mod clients;
mod engine;
mod faults;
mod program;
mod support;
mod topologies;
