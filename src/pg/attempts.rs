//! Trying each way to a server that its connection string allows, until one is accepted.
//!
//! Under `sslmode=prefer` and `allow`, a failed handshake or a refused login leads to a second
//! attempt, without TLS or with it. Every connection that we make comes through here.

use std::io;

use super::address::{Address, Place};
use super::frame::Frame;
use super::tls::Encryption;
use super::{ConnectError, Endpoint, Peer, Stream};

/// Why one attempt did not get in.
#[derive(Debug)]
pub enum LoginFailure {
    /// No socket could be opened, or the server is silent.
    Unreachable(io::Error),
    /// TLS could not be set up, or the connection broke off.
    Broken(io::Error),
    /// The server's ErrorResponse.
    Refused(Frame),
    NoPassword,
    /// The server is not what the connection string requires, or breaks the protocol.
    Unfit(io::Error),
}

impl From<io::Error> for LoginFailure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::TimedOut => Self::Unreachable(error),
            _ => Self::Broken(error),
        }
    }
}

impl From<LoginFailure> for ConnectError {
    fn from(failure: LoginFailure) -> Self {
        use LoginFailure::*;
        match failure {
            Unreachable(error) | Broken(error) | Unfit(error) => Self::Io(error),
            Refused(frame) => Self::Refused(Box::new(frame.diagnostic())),
            NoPassword => Self::NoPassword,
        }
    }
}

impl LoginFailure {
    pub(super) fn unfit(cause: &str) -> Self {
        Self::Unfit(io::Error::other(cause))
    }

    /// Whether no other way is tried. A server that is full or starting must not cost us TLS.
    fn is_final(&self) -> bool {
        match self {
            Self::Refused(frame) => {
                let code = frame.diagnostic().code;
                ["53", "57"].iter().any(|class| code.code().starts_with(class))
            }
            Self::Unfit(_) => true,
            Self::Unreachable(_) | Self::Broken(_) | Self::NoPassword => false,
        }
    }

    /// Of several failures, the first of the highest rank is reported. "No pg_hba.conf entry" only
    /// says that this was not the way in.
    fn rank(&self) -> u8 {
        match self {
            Self::Unreachable(_) => 0,
            Self::Refused(frame) if frame.diagnostic().code.code() == "28000" => 1,
            _ => 2,
        }
    }
}

impl Endpoint {
    /// Connects and negotiates TLS, for a request that needs no login.
    pub async fn open(&self) -> Result<Stream, ConnectError> {
        Ok(self.first_accepted(|stream| async { Ok(stream) }).await?)
    }

    /// Sends somebody else's start-up `packet`, and waits until the server goes on with the login.
    /// Returns its first message, for the caller to pass through [`Self::auth_check`].
    pub async fn start_login(&self, packet: &[u8]) -> Result<(Peer, Frame), LoginFailure> {
        self.first_accepted(|stream| async move {
            let mut server = Peer { output: packet.into(), ..Peer::new(stream) };
            server.reply().await.map(|first| (server, first))
        })
        .await
    }

    /// Runs `attempt` on a new connection for each way in turn, until it succeeds.
    pub(super) async fn first_accepted<T, F: Future<Output = Result<T, LoginFailure>>>(
        &self,
        attempt: impl Fn(Stream) -> F,
    ) -> Result<T, LoginFailure> {
        let (address, mut reported) = (self.address(), None::<LoginFailure>);
        for place in address.places(self.tls.is_required()) {
            for &encryption in self.tls.attempts() {
                let opened = self.in_time(self.open_at(address, place, encryption)).await;
                // Without TLS on the server's side, a second attempt would only repeat the first.
                let has_alternative = match &opened {
                    Ok(Stream::Unix(_)) => false,
                    Ok(Stream::Tcp(_)) => encryption == Encryption::Off,
                    _ => true,
                };
                let failure = match opened {
                    Ok(stream) => match attempt(stream).await {
                        Ok(accepted) => return Ok(accepted),
                        Err(failure) => failure,
                    },
                    Err(failure) => failure,
                };
                if failure.is_final() {
                    return Err(failure);
                }
                let tries_again = has_alternative
                    && matches!(failure, LoginFailure::Broken(_) | LoginFailure::Refused(_));
                if reported.as_ref().is_none_or(|earlier| failure.rank() > earlier.rank()) {
                    reported = Some(failure);
                }
                if !tries_again {
                    break;
                }
            }
        }
        Err(reported.unwrap_or_else(|| {
            let text = "requirepeer needs a Unix socket, and none was found; name its directory as the host";
            LoginFailure::Unreachable(io::Error::other(text))
        }))
    }

    async fn open_at(
        &self,
        address: &Address,
        place: Place<'_>,
        tls: Encryption,
    ) -> Result<Stream, LoginFailure> {
        let socket = match place {
            // As in libpq, sslmode does not apply to a Unix socket.
            Place::Unix(directory) => {
                let socket = address.dial_unix(directory).await;
                return socket.map(Stream::Unix).map_err(LoginFailure::Unreachable);
            }
            Place::Tcp(host) => address.dial_tcp(host).await,
        };
        let socket = socket.map_err(LoginFailure::Unreachable)?;
        if tls == Encryption::Off {
            return Ok(Stream::Tcp(socket));
        }
        match self.tls.negotiate(socket, address.name()).await? {
            Stream::Tcp(_) if tls == Encryption::Needed => {
                let text = "the server has no TLS, which sslmode requires";
                Err(LoginFailure::Unreachable(io::Error::other(text)))
            }
            stream => Ok(stream),
        }
    }
}
