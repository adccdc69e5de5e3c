//! Accepting connections, and taking each from its first byte to its last.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_postgres::error::SqlState;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::field::Empty;
use tracing::{Instrument, Level, Span};

use super::login::startup::{self, Opening, Startup};
use super::login::{self, LoginError};
use super::relay::{CLOSE_TIMEOUT, Lodging, Relay};
use super::route::{self, Passport};
use super::{CONSOLE_DATABASE, MAX_CONSOLE_SESSIONS, Proxy, Terms, pool, waits, wire};
use crate::limits::{Lobby, Place, Places, Seat};
use crate::pg::{Diagnostic, Peer};

const CLIENTS: &str = "freshgate_clients";
const CONNECTIONS: &str = "freshgate_connections_total";
const REFUSED_LOGINS: &str = "freshgate_logins_refused_total";

/// All of `max_connections` may log in at once, and this many more connections.
const SPARE_SEATS: usize = 256;
/// A client that is silent for this long is probed, so that a vanished one frees its backend.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// What a connection turned out to be.
enum Admitted<'a> {
    Cancel,
    Console {
        role: String,
        _place: Place<'a>,
    },
    Client {
        role: String,
        lodging: Box<Lodging<'a>>,
        passport: Option<Box<Passport<'a>>>,
        _place: Place<'a>,
    },
}

impl Proxy {
    /// Serves clients until `stop`, and then until they are done or `drain_seconds` have passed.
    pub async fn run(mut self, listener: TcpListener, stop: CancellationToken) {
        metrics::describe_gauge!(CLIENTS, "Clients that are logged in, the console's aside.");
        metrics::describe_counter!(REFUSED_LOGINS, "Logins that Freshgate or the target refused.");
        metrics::describe_counter!(CONNECTIONS, "Connections accepted on the proxy's port.");
        metrics::gauge!(CLIENTS).increment(0);
        metrics::counter!(CONNECTIONS).increment(0);
        metrics::counter!(REFUSED_LOGINS).increment(0);
        self.is_local = listener.local_addr().is_ok_and(|at| at.ip().to_canonical().is_loopback());
        let proxy = Arc::new(self);
        let connections = TaskTracker::new();
        let drained = async {
            stop.cancelled().await;
            connections.close();
            let grace = Duration::from_secs(proxy.terms.get().settings.drain_seconds.into());
            timeout(grace + CLOSE_TIMEOUT, connections.wait()).await.ok();
        };
        let tending = OptionFuture::from(proxy.pools.as_ref().map(|pools| pools.tend()));
        // Accepting goes on during the drain, for cancel requests.
        tokio::select! {
            () = drained => {}
            Some(()) = tending => {}
            () = proxy.accept(listener, &connections, &stop) => {}
        }
    }

    async fn accept(
        self: &Arc<Self>,
        listener: TcpListener,
        connections: &TaskTracker,
        stop: &CancellationToken,
    ) {
        let mut lobby = Lobby::new(listener, "proxy");
        loop {
            let seats = self.terms.get().settings.max_connections.get() as usize + SPARE_SEATS;
            let (socket, address, seat) = lobby.accept(seats).await;
            metrics::counter!(CONNECTIONS).increment(1);
            let (proxy, stop) = (Arc::clone(self), stop.child_token());
            connections.spawn(async move { proxy.serve(socket, address, seat, stop).await });
        }
    }

    async fn serve(
        &self,
        socket: TcpStream,
        address: SocketAddr,
        seat: Seat,
        stop: CancellationToken,
    ) {
        // At the highest level, so that a line of any level has it.
        let span = tracing::error_span!("client", %address, role = Empty, pid = Empty);
        // Boxed, so that an idle client does not carry the state of its login.
        match Box::pin(self.greet(socket, seat, &stop).instrument(span.clone())).await {
            None | Some((_, Admitted::Cancel)) => {}
            Some((mut client, Admitted::Console { role, _place })) => {
                if let (Ok(()), Some(console)) = (client.flush().await, &self.console) {
                    let memory = self.memory.open_account();
                    let serving = console.serve(Box::new(client.stream), role, memory);
                    stop.run_until_cancelled(serving.instrument(span)).await;
                }
            }
            Some((client, Admitted::Client { role, lodging, passport, _place })) => {
                // Entering a span costs time at every poll, so at every message. Relaying logs only
                // at this level, but for warnings, which name the span as their parent.
                let entered =
                    if tracing::enabled!(Level::DEBUG) { span.clone() } else { Span::none() };
                let who = (role, address.to_string());
                let mut relay = Relay::new(self, client, *lodging, who, stop, span);
                metrics::gauge!(CLIENTS).increment(1);
                let Err(end) = match self.router.as_ref().zip(passport) {
                    None => waits::serve(&mut relay).instrument(entered).await,
                    Some((router, it)) => {
                        Box::pin(route::serve(&mut relay, router, *it).instrument(entered)).await
                    }
                };
                timeout(CLOSE_TIMEOUT, Box::pin(relay.close(end))).await.ok();
                metrics::gauge!(CLIENTS).decrement(1);
            }
        }
    }

    /// Takes a connection through its login, or tells it why not.
    async fn greet(
        &self,
        socket: TcpStream,
        seat: Seat,
        stop: &CancellationToken,
    ) -> Option<(Peer, Admitted<'_>)> {
        let terms = &*self.terms.get();
        let mut cut_off = pin!(cut_off(terms, &seat));
        socket.set_nodelay(true).ok()?;
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE / 6);
        SockRef::from(&socket).set_tcp_keepalive(&keepalive).ok()?;

        let negotiated = tokio::select! {
            negotiated = startup::negotiate(socket, terms.tls.as_ref()) => negotiated,
            why = &mut cut_off => Err(std::io::Error::other(why.message)),
        };
        let (stream, head) =
            negotiated.inspect_err(|error| tracing::debug!(%error, "no start-up packet")).ok()?;
        let mut client = Peer::new(stream);
        let admitted = tokio::select! {
            admitted = self.admit(terms, &mut client, head, &seat, stop) => admitted,
            why = cut_off => Err(why.into()),
        };
        let error = match admitted {
            Ok(admitted) => return Some((client, admitted)),
            Err(error) => error,
        };
        match &error {
            LoginError::Client(_) => return None,
            LoginError::Target(frame) => client.put(frame),
            own => wire::put_error(&mut client.output, "FATAL", &own.diagnostic(self.home.side())),
        }
        tracing::info!(cause = ?error.diagnostic(self.home.side()).message, "login refused");
        metrics::counter!(REFUSED_LOGINS).increment(1);
        timeout(CLOSE_TIMEOUT, client.flush()).await.ok();
        None
    }

    async fn admit(
        &self,
        terms: &Terms,
        client: &mut Peer,
        head: [u8; 8],
        seat: &Seat,
        stop: &CancellationToken,
    ) -> Result<Admitted<'_>, LoginError> {
        let opening =
            startup::read(&mut client.stream, head, terms.settings.max_startup_bytes.get());
        let opening = opening.await?;
        seat.set_busy();
        let startup = match opening {
            Opening::Startup(startup) => startup,
            Opening::Cancel { key } => {
                self.cancels.cancel(&key).await;
                client.stream.shutdown().await?;
                return Ok(Admitted::Cancel);
            }
        };
        let role = startup.user();
        Span::current().record("role", role.as_str());
        self.vet(terms, &startup, client.is_tls(), stop)?;
        if self.is_console(&startup.database()) {
            let (startup, limit) = (startup.for_database(self.home.dbname()), MAX_CONSOLE_SESSIONS);
            let login = async {
                let _room = self.home.make_room().await;
                let (backend, _) = login::log_in(self, terms, (client, seat), &startup).await?;
                backend.peer.leave().await.ok();
                Ok(())
            };
            let refusal = || {
                too_many_clients()
                    .with_detail(format!("The console takes {limit} sessions."))
                    .with_hint("Close idle ones.")
            };
            let ((), _place) = with_place(&self.console_sessions, limit, login, refusal).await?;
            return Ok(Admitted::Console { role, _place });
        }
        let limit = terms.settings.max_connections.get() as usize;
        let login = async {
            let Some(pools) = &self.pools else {
                let placed =
                    login::place(self, terms, (client, seat), &startup, startup.registers()?);
                let (backend, proof) = placed.await?;
                return Ok((Lodging::Own(backend), proof.map(Arc::new)));
            };
            let joining = pool::join((self, pools), terms, (client, seat), &startup);
            pools.in_turn(joining).await.map(|(newcomer, proof)| (Lodging::Pooled(newcomer), proof))
        };
        let refusal = || {
            too_many_clients()
                .with_detail(format!("Freshgate's proxy.max_connections is {limit}."))
                .with_hint("Close idle connections, or raise the setting.")
        };
        let era = self.router.is_some().then(|| self.home.era());
        let ((lodging, proof), _place) = with_place(&self.clients, limit, login, refusal).await?;
        let passport = era.map(|era| Box::new(Passport::new(startup, proof, &self.home, era)));
        Ok(Admitted::Client { role, lodging: Box::new(lodging), passport, _place })
    }

    fn is_console(&self, database: &str) -> bool {
        database == CONSOLE_DATABASE && self.console.is_some()
    }

    /// The refusals that need no word with the server.
    fn vet(
        &self,
        terms: &Terms,
        startup: &Startup,
        tls: bool,
        stop: &CancellationToken,
    ) -> Result<(), Diagnostic> {
        let (database, served) = (startup.database(), self.home.dbname());
        let (code, message, hint) = if stop.is_cancelled() {
            (SqlState::CANNOT_CONNECT_NOW, "Freshgate is shutting down".into(), "Try again.".into())
        } else if terms.settings.require_tls && !tls {
            (
                SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
                "TLS is required by Freshgate's proxy.require_tls".into(),
                "Connect with sslmode=require or stricter.".into(),
            )
        } else if startup.is_replication() {
            (
                SqlState::FEATURE_NOT_SUPPORTED,
                "Freshgate does not relay replication connections".into(),
                format!("Connect to the {} server itself.", self.home.side()),
            )
        } else if database != served && !self.is_console(&database) {
            let port = if self.is_routed() { " on the other port" } else { "" };
            (
                SqlState::INVALID_CATALOG_NAME,
                format!("database \"{database}\" is not served by Freshgate"),
                format!(
                    "Connect to \"{served}\", or to \"{CONSOLE_DATABASE}\"{port} for the console."
                ),
            )
        } else {
            return Ok(());
        };
        Err(Diagnostic::new(code, message).with_hint(hint))
    }
}

/// Takes the place only after the login, so that those who never finish one keep nobody out.
async fn with_place<T>(
    places: &Places,
    limit: usize,
    login: impl Future<Output = Result<T, LoginError>>,
    refusal: impl Fn() -> Diagnostic,
) -> Result<(T, Place<'_>), LoginError> {
    if places.are_taken(limit) {
        return Err(refusal().into());
    }
    Ok((login.await?, places.take(limit).ok_or_else(refusal)?))
}

fn too_many_clients() -> Diagnostic {
    Diagnostic::new(SqlState::TOO_MANY_CONNECTIONS, "sorry, too many clients already")
}

/// Returns when a login may go on no longer, with the reason.
async fn cut_off(terms: &Terms, seat: &Seat) -> Diagnostic {
    let seconds = terms.settings.login_timeout_seconds.get();
    tokio::select! {
        () = sleep(Duration::from_secs(seconds.into())) => {
            Diagnostic::new(SqlState::QUERY_CANCELED, "canceling login due to timeout")
                .with_detail(format!("proxy.login_timeout_seconds is {seconds}."))
        }
        () = seat.displaced() => {
            Diagnostic::new(SqlState::TOO_MANY_CONNECTIONS, "too many clients are logging in")
                .with_hint("Try again, or raise Freshgate's proxy.max_connections.")
        }
    }
}
