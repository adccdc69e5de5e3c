//! Logging in as an endpoint's role: the one login of all our own connections.

use bytes::BytesMut;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{SCRAM_SHA_256, SCRAM_SHA_256_PLUS};
use postgres_protocol::message::frontend;

use super::frame::Frame;
use super::scram::{ClientExchange, Credential};
use super::{AuthCheck, Challenge, ChannelBinding, ConnectError, Endpoint, LoginFailure, Peer};

/// A connection that is ready for its first statement.
pub(super) struct LoggedIn {
    pub server: Peer,
    pub greeting: Vec<Frame>,
    was_asked: bool,
}

impl Endpoint {
    /// Logs in and out again. Returns whether the server asked for the password.
    pub async fn try_login(&self) -> Result<bool, ConnectError> {
        self.in_time(async {
            let LoggedIn { server, was_asked, .. } = self.log_in(&[]).await?;
            Ok(server.leave().await.map(|()| was_asked)?)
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
        let attempt =
            |stream| self.authenticate(Peer { output: packet.clone(), ..Peer::new(stream) });
        let (mut server, check) = self.first_accepted(attempt).await?;
        let greeting = server.greeting().await?;
        check.greeting(&greeting)?;
        Ok(LoggedIn { server, greeting, was_asked: check.was_asked() })
    }

    /// Goes as far as AuthenticationOk.
    async fn authenticate(&self, mut server: Peer) -> Result<(Peer, AuthCheck), LoginFailure> {
        let (mut check, mut scram) = (self.auth_check(), None);
        let password = || self.password().map(String::into_bytes).ok_or(LoginFailure::NoPassword);
        loop {
            let Frame { tag: b'R', body } = server.reply().await? else { continue };
            match check.request(body).map_err(LoginFailure::Unfit)? {
                Challenge::Ok => return Ok((server, check)),
                Challenge::Cleartext => {
                    frontend::password_message(&password()?, &mut server.output)?
                }
                Challenge::Md5(salt) => {
                    let hash = md5_hash(self.user().as_bytes(), &password()?, salt);
                    frontend::password_message(hash.as_bytes(), &mut server.output)?;
                }
                Challenge::Scram { offers_binding } => {
                    scram = Some(self.start_scram(&mut server, &check, offers_binding)?);
                }
                Challenge::ScramContinue(challenge) => {
                    let cause = "the server's SCRAM challenge is malformed or too costly";
                    let proof = scram.as_mut().and_then(|scram| scram.answer(&challenge));
                    let proof = proof.ok_or_else(|| LoginFailure::unfit(cause))?;
                    frontend::sasl_response(proof.as_bytes(), &mut server.output)?;
                }
                Challenge::ScramFinal(last)
                    if scram.as_ref().is_some_and(|it| it.accepts(&last)) => {}
                Challenge::ScramFinal(_) => {
                    let cause = "the server did not prove that it knows the password";
                    return Err(LoginFailure::unfit(cause));
                }
                Challenge::Unsupported => {
                    let cause = "the server's login method is not supported; use scram-sha-256 or cert in its pg_hba.conf";
                    return Err(LoginFailure::unfit(cause));
                }
            }
        }
    }

    fn start_scram(
        &self,
        server: &mut Peer,
        check: &AuthCheck,
        offers_binding: bool,
    ) -> Result<ClientExchange, LoginFailure> {
        let password = || self.password().map(Credential::Password);
        let credential = self.scram_keys().or_else(password).ok_or(LoginFailure::NoPassword)?;
        let may_bind = check.channel_binding() != ChannelBinding::Disable;
        let (mechanism, scram) = match server.stream.peer_channel_binding().filter(|_| may_bind) {
            Some(binding) if offers_binding => {
                (SCRAM_SHA_256_PLUS, ClientExchange::new(credential, Some(binding)))
            }
            Some(_) => (SCRAM_SHA_256, ClientExchange::without_offer(credential)),
            None => (SCRAM_SHA_256, ClientExchange::new(credential, None)),
        };
        check.scram(mechanism == SCRAM_SHA_256_PLUS).map_err(LoginFailure::Unfit)?;
        let first = scram.first_message();
        frontend::sasl_initial_response(mechanism, first.as_bytes(), &mut server.output)?;
        Ok(scram)
    }
}
