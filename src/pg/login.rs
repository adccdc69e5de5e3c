//! Logging in as an endpoint's role: the one login of all our own connections.

use std::io;

use bytes::{Buf, BytesMut};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{SCRAM_SHA_256, SCRAM_SHA_256_PLUS};
use postgres_protocol::message::frontend;
use tokio::io::AsyncWriteExt;

use super::frame::Frame;
use super::scram::{ClientExchange, Credential};
use super::{AuthCheck, ChannelBinding, ConnectError, Endpoint, LoginFailure, Stream};

/// No message of a login comes near this size, and no greeting near this many messages.
const MAX_MESSAGE_BYTES: usize = 64 * 1024;
const MAX_GREETING_MESSAGES: usize = 1024;

/// A connection that is ready for its first statement.
pub(super) struct LoggedIn {
    pub stream: Stream,
    /// The messages after AuthenticationOk, up to and with ReadyForQuery.
    pub greeting: Vec<Frame>,
    /// Bytes that were read past them.
    pub buffer: BytesMut,
    was_asked: bool,
}

impl Endpoint {
    /// Logs in as the endpoint's role with more start-up `parameters`, up to ReadyForQuery.
    /// Returns the stream and the bytes already read past that message.
    pub async fn open_logged_in(
        &self,
        parameters: &[(&str, &str)],
    ) -> Result<(Stream, BytesMut), ConnectError> {
        let LoggedIn { stream, buffer, .. } = self.in_time(self.log_in(parameters)).await?;
        Ok((stream, buffer))
    }

    /// Logs in and out again. Returns whether the server asked for the password.
    pub async fn try_login(&self) -> Result<bool, ConnectError> {
        self.in_time(async {
            let LoggedIn { mut stream, was_asked, .. } = self.log_in(&[]).await?;
            let mut farewell = BytesMut::new();
            frontend::terminate(&mut farewell);
            stream.write_all(&farewell).await?;
            Ok(stream.flush().await.map(|()| was_asked)?)
        })
        .await
    }

    pub(super) async fn log_in(
        &self,
        parameters: &[(&str, &str)],
    ) -> Result<LoggedIn, ConnectError> {
        let mut packet = BytesMut::new();
        let identity = [("user", self.user()), ("database", self.dbname())];
        frontend::startup_message(identity.iter().chain(parameters).copied(), &mut packet)?;
        let authenticate = |stream| Login::new(self, stream, packet.clone()).authenticate();
        let Login { mut stream, mut buffer, check, .. } = self.first_accepted(authenticate).await?;

        // A role that may not log in or connect is refused only after AuthenticationOk.
        let mut greeting: Vec<Frame> = Vec::new();
        while greeting.last().is_none_or(|frame| frame.tag != b'Z') {
            if greeting.len() == MAX_GREETING_MESSAGES {
                return Err(unfit("the server's greeting does not end").into());
            }
            greeting.push(next_frame(&mut stream, &mut buffer).await?);
        }
        check.greeting(&greeting)?;
        Ok(LoggedIn { stream, greeting, buffer, was_asked: check.was_asked() })
    }
}

/// The next message of a login. An ErrorResponse is a failure.
pub(super) async fn next_frame(
    stream: &mut Stream,
    buffer: &mut BytesMut,
) -> Result<Frame, LoginFailure> {
    let frame = Frame::read(stream, buffer, MAX_MESSAGE_BYTES).await?;
    if frame.tag == b'E' { Err(LoginFailure::Refused(frame)) } else { Ok(frame) }
}

struct Login<'a> {
    endpoint: &'a Endpoint,
    stream: Stream,
    buffer: BytesMut,
    out: BytesMut,
    check: AuthCheck,
    scram: Option<ClientExchange>,
}

impl<'a> Login<'a> {
    fn new(endpoint: &'a Endpoint, stream: Stream, packet: BytesMut) -> Self {
        let check = endpoint.auth_check();
        Self { endpoint, stream, buffer: BytesMut::new(), out: packet, check, scram: None }
    }

    /// Goes as far as AuthenticationOk.
    async fn authenticate(mut self) -> Result<Self, LoginFailure> {
        loop {
            self.stream.write_all_buf(&mut self.out).await?;
            self.stream.flush().await?;
            let frame = next_frame(&mut self.stream, &mut self.buffer).await?;
            if frame.tag == b'R' && self.answer(&frame.body)? {
                return Ok(self);
            }
        }
    }

    /// Answers one authentication request. True once the login is complete.
    fn answer(&mut self, mut request: &[u8]) -> Result<bool, LoginFailure> {
        self.check.request(request).map_err(LoginFailure::Unfit)?;
        let password = || self.endpoint.password.as_deref().ok_or(LoginFailure::NoPassword);
        match (request.try_get_u32(), &mut self.scram, request) {
            (Ok(0), ..) => return Ok(true),
            (Ok(3), ..) => frontend::password_message(password()?.as_bytes(), &mut self.out)?,
            (Ok(5), _, &[a, b, c, d]) => {
                let user = self.endpoint.user().as_bytes();
                let hash = md5_hash(user, password()?.as_bytes(), [a, b, c, d]);
                frontend::password_message(hash.as_bytes(), &mut self.out)?;
            }
            (Ok(10), ..) => self.start_scram(request)?,
            (Ok(11), Some(scram), _) => {
                let malformed = || unfit("the server's SCRAM challenge is malformed or too costly");
                let proof = scram.answer(request).ok_or_else(malformed)?;
                frontend::sasl_response(proof.as_bytes(), &mut self.out)?;
            }
            (Ok(12), Some(scram), _) if scram.accepts(request) => {}
            (Ok(12), ..) => {
                return Err(unfit("the server did not prove that it knows the password"));
            }
            _ => return Err(unsupported_method()),
        }
        Ok(false)
    }

    fn start_scram(&mut self, mechanisms: &[u8]) -> Result<(), LoginFailure> {
        let offers = |name: &str| mechanisms.split(|byte| *byte == 0).any(|n| n == name.as_bytes());
        if !offers(SCRAM_SHA_256) && !offers(SCRAM_SHA_256_PLUS) {
            return Err(unsupported_method());
        }
        let Endpoint { scram_keys, password, .. } = self.endpoint;
        let credential = scram_keys.clone().or_else(|| password.clone().map(Credential::Password));
        let credential = credential.ok_or(LoginFailure::NoPassword)?;
        let may_bind = self.check.channel_binding() != ChannelBinding::Disable;
        let (mechanism, scram) = match self.stream.peer_channel_binding().filter(|_| may_bind) {
            Some(binding) if offers(SCRAM_SHA_256_PLUS) => {
                (SCRAM_SHA_256_PLUS, ClientExchange::new(credential, Some(binding)))
            }
            Some(_) => (SCRAM_SHA_256, ClientExchange::without_offer(credential)),
            None => (SCRAM_SHA_256, ClientExchange::new(credential, None)),
        };
        self.check.scram(mechanism == SCRAM_SHA_256_PLUS).map_err(LoginFailure::Unfit)?;
        let first = self.scram.insert(scram).first_message();
        Ok(frontend::sasl_initial_response(mechanism, first.as_bytes(), &mut self.out)?)
    }
}

fn unsupported_method() -> LoginFailure {
    unfit(
        "the server's login method is not supported; use scram-sha-256 or cert in its pg_hba.conf",
    )
}

fn unfit(cause: &str) -> LoginFailure {
    LoginFailure::Unfit(io::Error::other(cause))
}
