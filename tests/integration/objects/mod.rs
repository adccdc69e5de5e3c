//! `--schema full`, with the source as the oracle.

mod access;
mod commands;
mod following;
mod materialized;
mod oracle;
mod own;
mod random;
mod refusals;
mod safety;

/// Three tenants' orders, and one object of each kind.
const SHOP: &str = include_str!("shop.sql");
