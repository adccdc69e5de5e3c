//! A connection's bytes, with or without TLS.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll};

use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};

/// Any two-way byte stream.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Duplex for T {}

/// A socket to a server or from a client.
pub enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
    /// TLS from a client.
    Tls(Box<tokio_rustls::TlsStream<TcpStream>>),
    /// TLS to a server.
    OpenSsl(Box<tokio_openssl::SslStream<TcpStream>>),
}

impl Stream {
    /// The `tls-server-end-point` data of a server's certificate, for SCRAM's channel binding.
    pub fn peer_channel_binding(&self) -> Option<Vec<u8>> {
        let Self::OpenSsl(tls) = self else { return None };
        super::tls::channel_binding(&tls.ssl().peer_certificate()?)
    }

    /// Waits with the socket out of the runtime's sight, since each packet would otherwise wake a
    /// thread even though nobody reads. If this is cancelled or fails, the connection is closed.
    ///
    /// A Unix socket buffers too few messages to be left alone, so for one this returns at once.
    pub async fn ignore_during(&mut self, pause: impl Future) -> io::Result<()> {
        let socket = match self {
            Self::Tcp(socket) => socket,
            Self::Tls(tls) => tls.get_mut().0,
            Self::OpenSsl(tls) => tls.get_mut(),
            Self::Unix(_) => return Ok(()),
        };
        // A lack of file descriptors must not end a healthy connection.
        let Ok(stand_in) = Socket::new(Domain::IPV4, Type::STREAM, None) else { return Ok(()) };
        stand_in.set_nonblocking(true)?;
        let unwatched =
            std::mem::replace(socket, TcpStream::from_std(stand_in.into())?).into_std()?;
        pause.await;
        *socket = TcpStream::from_std(unwatched)?;
        Ok(())
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Tcp(socket) => socket.as_fd(),
            Self::Unix(socket) => socket.as_fd(),
            Self::Tls(tls) => tls.get_ref().0.as_fd(),
            Self::OpenSsl(tls) => tls.get_ref().as_fd(),
        }
    }
}

macro_rules! delegate {
    ($stream:expr, $method:ident($($argument:expr),*)) => {
        match $stream.get_mut() {
            Stream::Tcp(inner) => Pin::new(inner).$method($($argument),*),
            Stream::Unix(inner) => Pin::new(inner).$method($($argument),*),
            Stream::Tls(inner) => Pin::new(inner).$method($($argument),*),
            Stream::OpenSsl(inner) => Pin::new(inner).$method($($argument),*),
        }
    };
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        delegate!(self, poll_read(cx, buf))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        delegate!(self, poll_write(cx, buf))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self, poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self, poll_shutdown(cx))
    }
}
