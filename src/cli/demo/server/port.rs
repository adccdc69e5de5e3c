//! A loopback port that stays ours while no server is listening on it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

/// A free port on 127.0.0.1, reserved until this value is dropped.
///
/// The reservation is a socket that is bound with `SO_REUSEADDR` and never listens. Linux then
/// gives the port to nobody who asks for any free one, yet lets a server that names it listen
/// there, also after a restart. Other systems forbid the second bind, so there the port is merely
/// one that was free a moment ago.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _reservation: Option<Socket>,
}

impl Port {
    pub fn reserve() -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        socket.set_reuse_address(true)?;
        let address = socket.local_addr()?.as_socket().expect("an IPv4 socket has an IP address");
        Ok(Self { address, _reservation: cfg!(target_os = "linux").then_some(socket) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }
}
