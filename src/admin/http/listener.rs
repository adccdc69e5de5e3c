//! The HTTP port's connections. One port speaks HTTP and HTTPS, so that probes need no certificate.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::guard::Connection;
use crate::pg::Stream;

/// Further ones wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 512;
/// For the handshake, for a request's head or body, and for the pause between two requests.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// The pause after a failure to accept, such as for lack of file descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const TLS_HANDSHAKE: u8 = 0x16;

pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, routes: Router) -> Infallible {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let place = Arc::clone(&places).acquire_owned().await;
        match listener.accept().await {
            Ok((socket, address)) => {
                let (tls, routes) = (tls.clone(), routes.clone());
                tokio::spawn(async move {
                    if let Err(error) = converse(socket, address, tls, routes).await {
                        tracing::debug!(%address, %error, "an HTTP connection broke");
                    }
                    drop(place);
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept an HTTP connection");
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

async fn converse(
    socket: TcpStream,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    routes: Router,
) -> std::io::Result<()> {
    let stream = timeout(CLIENT_TIMEOUT, negotiate(socket, tls)).await??;
    let connection = Connection { peer: address.ip(), is_tls: matches!(stream, Stream::Tls(_)) };
    let service = TowerToHyperService::new(routes.layer(Extension(connection)));
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(CLIENT_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .await
        .map_err(std::io::Error::other)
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
