//! Every test that needs real PostgreSQL servers, in one binary so that it links once.

mod analysis;
mod clients;
mod connecting;
mod dashboard;
mod deploy;
mod engine;
mod failover;
mod faults;
mod objects;
mod program;
mod support;
mod topologies;
