//! Accepting connections, and taking each from its first byte to its last.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_postgres::error::SqlState;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::field::Empty;
use tracing::{Instrument, Level, Span};

use super::login::startup::{self, Opening, Startup};
use super::login::{self, LoginError, NewBackend};
use super::relay::{CLOSE_TIMEOUT, Relay};
use super::{CONSOLE_DATABASE, Proxy, waits, wire};
use crate::pg::{Diagnostic, Peer};

const CLIENTS: &str = "freshgate_clients";
const CLIENTS_LIMIT: &str = "freshgate_clients_limit";
const CONNECTIONS: &str = "freshgate_connections_total";
const REFUSED_LOGINS: &str = "freshgate_logins_refused_total";

/// Sockets beyond `max_connections`, for logins, cancel requests and the console.
const SPARE_SOCKETS: usize = 256;
/// The pause after a failure to accept, such as for lack of file descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// A client that is silent for this long is probed, so that a vanished one frees its backend.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// What a connection turned out to be.
enum Admitted<'a> {
    Cancel,
    Console { role: String },
    Client { role: String, backend: Box<NewBackend>, _permit: SemaphorePermit<'a> },
}

impl Proxy {
    /// Serves clients until `stop`, and then until they are done or `drain_seconds` have passed.
    pub async fn run(mut self, listener: TcpListener, stop: CancellationToken) {
        metrics::describe_gauge!(CLIENTS, "Clients that are logged in, the console's aside.");
        metrics::describe_counter!(REFUSED_LOGINS, "Logins that Freshgate or the target refused.");
        metrics::describe_gauge!(CLIENTS_LIMIT, "The setting proxy.max_connections.");
        metrics::describe_counter!(CONNECTIONS, "Connections accepted on the proxy's port.");
        metrics::gauge!(CLIENTS).set(0);
        metrics::gauge!(CLIENTS_LIMIT).set(self.settings.max_connections.get());
        metrics::counter!(CONNECTIONS).increment(0);
        metrics::counter!(REFUSED_LOGINS).increment(0);
        let is_local = listener.local_addr().is_ok_and(|at| at.ip().to_canonical().is_loopback());
        self.needs_password = !is_local && !self.settings.allow_passwordless;
        let proxy = Arc::new(self);
        let connections = TaskTracker::new();
        let drained = async {
            stop.cancelled().await;
            connections.close();
            let grace = Duration::from_secs(proxy.settings.drain_seconds.into());
            timeout(grace + CLOSE_TIMEOUT, connections.wait()).await.ok();
        };
        // Accepting goes on during the drain, for cancel requests.
        tokio::select! {
            () = drained => {}
            () = proxy.accept(listener, &connections, &stop) => {}
        }
    }

    async fn accept(
        self: &Arc<Self>,
        listener: TcpListener,
        connections: &TaskTracker,
        stop: &CancellationToken,
    ) {
        let sockets = self.settings.max_connections.get() as usize + SPARE_SOCKETS;
        let sockets = Arc::new(Semaphore::new(sockets));
        while let Ok(place) = Arc::clone(&sockets).acquire_owned().await {
            match listener.accept().await {
                Ok((socket, address)) => {
                    metrics::counter!(CONNECTIONS).increment(1);
                    let (proxy, stop) = (Arc::clone(self), stop.child_token());
                    connections.spawn(async move {
                        proxy.serve(socket, address, stop).await;
                        drop(place);
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    async fn serve(&self, socket: TcpStream, address: SocketAddr, stop: CancellationToken) {
        // At the highest level, so that a line of any level has it.
        let span = tracing::error_span!("client", %address, role = Empty, pid = Empty);
        // Boxed, so that an idle client does not carry the state of its login.
        match Box::pin(self.greet(socket, &stop).instrument(span.clone())).await {
            None | Some((_, Admitted::Cancel)) => {}
            Some((mut client, Admitted::Console { role })) => {
                if client.flush().await.is_ok() {
                    let serving = self.console.serve(Box::new(client.stream), role);
                    stop.run_until_cancelled(serving.instrument(span)).await;
                }
            }
            Some((client, Admitted::Client { role, backend, _permit })) => {
                // Entering a span costs time at every poll, so at every message. Relaying logs only
                // at this level, but for warnings, which name the span as their parent.
                let entered =
                    if tracing::enabled!(Level::DEBUG) { span.clone() } else { Span::none() };
                let who = (role, address.to_string());
                let mut relay = Relay::new(self, client, *backend, who, stop, span);
                metrics::gauge!(CLIENTS).increment(1);
                let Err(end) = waits::serve(&mut relay).instrument(entered).await;
                timeout(CLOSE_TIMEOUT, Box::pin(relay.close(end))).await.ok();
                metrics::gauge!(CLIENTS).decrement(1);
            }
        }
    }

    /// Takes a connection through its login, or tells it why not.
    async fn greet(
        &self,
        socket: TcpStream,
        stop: &CancellationToken,
    ) -> Option<(Peer, Admitted<'_>)> {
        let seconds = self.settings.login_timeout_seconds.get();
        let deadline = Instant::now() + Duration::from_secs(seconds.into());
        socket.set_nodelay(true).ok()?;
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE / 6);
        SockRef::from(&socket).set_tcp_keepalive(&keepalive).ok()?;

        let negotiated = timeout_at(deadline, startup::negotiate(socket, self.tls.as_ref())).await;
        let (stream, head) = negotiated
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
            .inspect_err(|error| tracing::debug!(%error, "no start-up packet"))
            .ok()?;
        let mut client = Peer::new(stream);
        let admitted = timeout_at(deadline, self.admit(&mut client, head, stop));
        let error = match admitted.await {
            Ok(Ok(admitted)) => return Some((client, admitted)),
            Ok(Err(error)) => error,
            Err(_) => Diagnostic::new(SqlState::QUERY_CANCELED, "canceling login due to timeout")
                .with_detail(format!("proxy.login_timeout_seconds is {seconds}."))
                .into(),
        };
        match &error {
            LoginError::Client(_) => return None,
            LoginError::Target(frame) => client.put(frame),
            LoginError::Refused(why) => wire::put_error(&mut client.output, "FATAL", why),
        }
        tracing::info!(cause = ?error.to_string(), "login refused");
        metrics::counter!(REFUSED_LOGINS).increment(1);
        timeout(CLOSE_TIMEOUT, client.flush()).await.ok();
        None
    }

    async fn admit(
        &self,
        client: &mut Peer,
        head: [u8; 8],
        stop: &CancellationToken,
    ) -> Result<Admitted<'_>, LoginError> {
        let opening =
            startup::read(&mut client.stream, head, self.settings.max_startup_bytes.get());
        let startup = match opening.await? {
            Opening::Startup(startup) => startup,
            Opening::Cancel { key } => {
                self.cancels.cancel(&key).await;
                client.stream.shutdown().await?;
                return Ok(Admitted::Cancel);
            }
        };
        let role = startup.user();
        Span::current().record("role", role.as_str());
        self.vet(&startup, client.is_tls(), stop)?;
        if startup.database() == CONSOLE_DATABASE {
            let startup = startup.for_database(self.target.dbname());
            let _room = self.target.make_room().await;
            login::log_in(self, client, &startup, None).await?.0.peer.leave().await.ok();
            return Ok(Admitted::Console { role });
        }
        let register = startup.register()?;
        let _permit = self.free_connections.try_acquire().map_err(|_| {
            let limit = self.settings.max_connections.get();
            Diagnostic::new(SqlState::TOO_MANY_CONNECTIONS, "sorry, too many clients already")
                .with_detail(format!("Freshgate's proxy.max_connections is {limit}."))
                .with_hint("Close idle connections, or raise the setting.")
        })?;
        let backend = Box::new(login::place(self, client, &startup, register).await?);
        Ok(Admitted::Client { role, backend, _permit })
    }

    /// The refusals that need no word with the target.
    fn vet(
        &self,
        startup: &Startup,
        tls: bool,
        stop: &CancellationToken,
    ) -> Result<(), Diagnostic> {
        let (database, served) = (startup.database(), self.target.dbname());
        let (code, message, hint) = if stop.is_cancelled() {
            (SqlState::CANNOT_CONNECT_NOW, "Freshgate is shutting down".into(), "Try again.".into())
        } else if self.settings.require_tls && !tls {
            (
                SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
                "TLS is required by Freshgate's proxy.require_tls".into(),
                "Connect with sslmode=require or stricter.".into(),
            )
        } else if startup.is_replication() {
            (
                SqlState::FEATURE_NOT_SUPPORTED,
                "Freshgate does not relay replication connections".into(),
                "Connect to the target server itself.".into(),
            )
        } else if database != served && database != CONSOLE_DATABASE {
            (
                SqlState::INVALID_CATALOG_NAME,
                format!("database \"{database}\" is not served by Freshgate"),
                format!("Connect to \"{served}\", or to \"{CONSOLE_DATABASE}\" for the console."),
            )
        } else {
            return Ok(());
        };
        Err(Diagnostic::new(code, message).with_hint(hint))
    }
}
