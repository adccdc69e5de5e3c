//! `freshgate demo`.

pub mod server;
