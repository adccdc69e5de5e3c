//! The PostgreSQL-wire proxy.
