//! Clients at the proxy port: protocol, login, drivers.
