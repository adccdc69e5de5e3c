//! The few settings that a client of a running instance needs.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use super::file::File;
use super::{ConfigError, DEFAULT_LISTEN, Flags, address, path, setting, target_endpoint};
use crate::pg::Endpoint;
use crate::proxy::CONSOLE_DATABASE;

/// The console at `listen`, as the role in `target`. No other setting is looked at.
pub fn console_endpoint(flags: Flags) -> Result<Endpoint, ConfigError> {
    let file = match setting("config", flags.config, None, path)? {
        Some(path) => File::read(&path)?,
        None => File::default(),
    };
    let target = setting("target", flags.target, file.target, target_endpoint)?
        .ok_or(ConfigError::Missing { key: "target", why: ", but it names the role to log in" })?;
    let (host, address) = setting("listen", flags.addresses.listen, file.listen, destination)?
        .unwrap_or_else(|| (DEFAULT_LISTEN.ip().to_string(), DEFAULT_LISTEN));
    Ok(target.through(&host, address, CONSOLE_DATABASE))
}

/// Where a client reaches what listens on `text`, with the name that its certificate should have.
fn destination(text: &str) -> Result<(String, SocketAddr), String> {
    let mut address = address(text)?;
    if address.port() == 0 {
        return Err("port 0 cannot be connected to; give the port that the log names".into());
    }
    if address.ip().is_unspecified() {
        let is_v4 = address.is_ipv4();
        address.set_ip(if is_v4 { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    let name = text.rsplit_once(':').filter(|_| text.parse::<SocketAddr>().is_err());
    Ok((name.map_or_else(|| address.ip().to_string(), |(host, _)| host.to_owned()), address))
}
