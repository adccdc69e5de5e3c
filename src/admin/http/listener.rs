//! The HTTP port's connections. One port speaks HTTP and HTTPS, so that probes need no certificate.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::guard::Connection;
use crate::limits::{Lobby, Seat};
use crate::live::Live;
use crate::pg::Stream;
use crate::proxy::{Terms, Tls};

/// A further one displaces one that is idle.
pub const MAX_CONNECTIONS: usize = 512;
/// For the handshake, for a request's head or body, and for the pause between two requests.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a body that was refused is still taken. Closing on it would lose the client the refusal.
const LINGER: Duration = Duration::from_secs(1);
const MAX_HEAD_BYTES: usize = 64 * 1024;
const TLS_HANDSHAKE: u8 = 0x16;

pub async fn serve(listener: TcpListener, terms: Live<Terms>, routes: Router) -> Infallible {
    let mut lobby = Lobby::new(listener, "http");
    loop {
        let (socket, address, seat) = lobby.accept(MAX_CONNECTIONS).await;
        let (seat, routes) = (Arc::new(seat), routes.clone());
        let tls = terms.get().tls.as_ref().map(Tls::for_https);
        tokio::spawn(async move {
            tokio::select! {
                ended = converse(socket, address, &seat, tls, routes) => if let Err(error) = ended {
                    tracing::debug!(%address, %error, "an HTTP connection broke");
                },
                () = seat.displaced() => {}
            }
        });
    }
}

async fn converse(
    socket: TcpStream,
    address: SocketAddr,
    seat: &Arc<Seat>,
    tls: Option<TlsAcceptor>,
    routes: Router,
) -> std::io::Result<()> {
    let mut stream = timeout(CLIENT_TIMEOUT, negotiate(socket, tls)).await??;
    let connection = Connection { peer: address.ip(), is_tls: matches!(stream, Stream::Tls(_)) };
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|mut request| {
        seat.set_busy();
        request.extensions_mut().insert(connection);
        request.extensions_mut().insert(Arc::clone(seat));
        routes.call(request).inspect(|_| seat.set_silent())
    });
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(CLIENT_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(&mut stream), service)
        .await
        .map_err(std::io::Error::other)?;
    timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await.ok();
    Ok(())
}

async fn negotiate(socket: TcpStream, tls: Option<TlsAcceptor>) -> std::io::Result<Stream> {
    socket.set_nodelay(true)?;
    let mut first = [0];
    socket.peek(&mut first).await?;
    Ok(match tls.filter(|_| first == [TLS_HANDSHAKE]) {
        Some(tls) => Stream::Tls(Box::new(tls.accept(socket).await?.into())),
        None => Stream::Tcp(socket),
    })
}
