//! The files in `deploy/`, and what docs/operations.md says, against the real programs.

mod manifests;
mod pgbouncer;
mod prometheus;
