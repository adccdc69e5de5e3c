//! Logging in over a raw stream, for connections that tokio-postgres cannot make.

use std::io;

use bytes::{Buf, BytesMut};
use postgres_protocol::authentication::{md5_hash, sasl};
use postgres_protocol::message::frontend;
use tokio::io::AsyncWriteExt;
use tokio_postgres::config::ChannelBinding;

use super::frame::Frame;
use super::{ConnectError, Endpoint, Stream};

/// No message of a login comes near this size.
const MAX_MESSAGE_BYTES: usize = 64 * 1024;

impl Endpoint {
    /// Logs in as the endpoint's role with more start-up `parameters`, up to ReadyForQuery.
    /// Returns the stream and the bytes already read past that message.
    pub async fn open_logged_in(
        &self,
        parameters: &[(&str, &str)],
    ) -> Result<(Stream, BytesMut), ConnectError> {
        let (mut stream, mut buffer, _) = self.authenticate(parameters).await?;
        until_ready(&mut stream, &mut buffer).await?;
        Ok((stream, buffer))
    }

    /// Logs in and out again. Returns whether the server asked for the password.
    pub async fn try_login(&self) -> Result<bool, ConnectError> {
        let (mut stream, mut buffer, was_asked) = self.authenticate(&[]).await?;
        self.in_time(async {
            until_ready(&mut stream, &mut buffer).await?;
            let mut farewell = BytesMut::new();
            frontend::terminate(&mut farewell);
            stream.write_all(&farewell).await?;
            Ok(stream.flush().await.map(|()| was_asked)?)
        })
        .await
    }

    async fn authenticate(
        &self,
        parameters: &[(&str, &str)],
    ) -> Result<(Stream, BytesMut, bool), ConnectError> {
        let mut stream = self.open().await?;
        let mut out = BytesMut::new();
        let identity = [("user", self.user()), ("database", self.dbname())];
        frontend::startup_message(identity.iter().chain(parameters).copied(), &mut out)?;
        let mut login = PasswordLogin {
            endpoint: self,
            binding: stream.peer_channel_binding(),
            scram: None,
            bound: false,
        };
        self.in_time(async move {
            let (mut buffer, mut was_asked) = (BytesMut::new(), false);
            loop {
                stream.write_all_buf(&mut out).await?;
                stream.flush().await?;
                let frame = Frame::read(&mut stream, &mut buffer, MAX_MESSAGE_BYTES).await?;
                match frame.tag {
                    b'E' => return Err(ConnectError::Refused(Box::new(frame.diagnostic()))),
                    b'R' if login.answer(&frame.body, &mut out)? => {
                        return Ok((stream, buffer, was_asked));
                    }
                    tag => was_asked |= tag == b'R',
                }
            }
        })
        .await
    }
}

/// A role that may not log in or connect is refused only after AuthenticationOk.
async fn until_ready(stream: &mut Stream, buffer: &mut BytesMut) -> Result<(), ConnectError> {
    loop {
        let frame = Frame::read(stream, buffer, MAX_MESSAGE_BYTES).await?;
        match frame.tag {
            b'E' => return Err(ConnectError::Refused(Box::new(frame.diagnostic()))),
            b'Z' => return Ok(()),
            _ => {}
        }
    }
}

struct PasswordLogin<'a> {
    endpoint: &'a Endpoint,
    binding: Option<Vec<u8>>,
    /// A SCRAM exchange whose server has not yet proved itself.
    scram: Option<sasl::ScramSha256>,
    bound: bool,
}

impl PasswordLogin<'_> {
    /// Answers one authentication request into `out`. True once the login is complete.
    fn answer(&mut self, mut request: &[u8], out: &mut BytesMut) -> io::Result<bool> {
        let kind = request.try_get_u32().map_err(io::Error::other)?;
        if kind == 10 {
            self.start_scram(request, out)?;
            return Ok(false);
        }
        if self.endpoint.channel_binding == ChannelBinding::Require && !self.bound {
            return Err(io::Error::other("the server did not use channel binding"));
        }
        match (kind, &mut self.scram, request) {
            (0, None, _) => return Ok(true),
            (3, None, _) => frontend::password_message(self.password()?, out)?,
            (5, None, &[a, b, c, d]) => {
                let hash =
                    md5_hash(self.endpoint.user().as_bytes(), self.password()?, [a, b, c, d]);
                frontend::password_message(hash.as_bytes(), out)?;
            }
            (11, Some(scram), _) => {
                scram.update(request)?;
                frontend::sasl_response(scram.message(), out)?;
            }
            (12, Some(scram), _) => {
                scram.finish(request)?;
                self.scram = None;
            }
            _ => return Err(io::Error::other("the server's login method is not supported")),
        }
        Ok(false)
    }

    fn start_scram(&mut self, mechanisms: &[u8], out: &mut BytesMut) -> io::Result<()> {
        let plus = sasl::SCRAM_SHA_256_PLUS;
        let offers_plus = mechanisms.split(|byte| *byte == 0).any(|name| name == plus.as_bytes());
        let wanted = self.endpoint.channel_binding != ChannelBinding::Disable;
        let (mechanism, binding) = match self.binding.take().filter(|_| wanted) {
            Some(data) if offers_plus => (plus, sasl::ChannelBinding::tls_server_end_point(data)),
            Some(_) => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unrequested()),
            None => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unsupported()),
        };
        self.bound = mechanism == plus;
        let scram = sasl::ScramSha256::new(self.password()?, binding);
        frontend::sasl_initial_response(mechanism, scram.message(), out)?;
        self.scram = Some(scram);
        Ok(())
    }

    fn password(&self) -> io::Result<&[u8]> {
        let password = self.endpoint.password.as_deref().map(str::as_bytes);
        password.ok_or_else(|| io::Error::other("the server asks for a password, and none is set"))
    }
}
