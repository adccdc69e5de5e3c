//! Giving tokio-postgres a connection that is already logged in.
//!
//! The driver's own login cannot obey `require_auth` or try again without TLS, and it cannot be
//! skipped. So we log in ourselves, drop the driver's start-up packet, and answer it as a server that
//! asks for no password would. From then on, bytes pass unchanged.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::login::LoggedIn;
use super::pulse::Pulse;
use super::{Stream, frame};

pub struct Handover {
    stream: Stream,
    /// AuthenticationOk, and all that the server has sent since.
    unread: Bytes,
    /// All that the driver writes before its first read is its start-up packet.
    has_read: bool,
    pub pulse: Arc<Pulse>,
}

impl Handover {
    pub fn new(LoggedIn { server, greeting, .. }: LoggedIn) -> Self {
        let mut unread = BytesMut::new();
        frame::put(&mut unread, b'R', &[&[0; 4]]);
        for message in greeting {
            frame::put(&mut unread, message.tag, &[&message.body]);
        }
        unread.extend_from_slice(&server.input);
        Self {
            stream: server.stream,
            unread: unread.freeze(),
            has_read: false,
            pulse: Arc::default(),
        }
    }
}

impl AsyncRead for Handover {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            let read = Pin::new(&mut self.stream).poll_read(cx, buf);
            if read.is_ready() {
                self.pulse.has_read()
            } else {
                self.pulse.listens(true)
            }
            return read;
        }
        self.has_read = true;
        let count = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Handover {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        if !self.has_read {
            return Poll::Ready(Ok(buf.len()));
        }
        let written = Pin::new(&mut self.stream).poll_write(cx, buf);
        let bytes = if let Poll::Ready(Ok(count)) = written { Some(&buf[..count]) } else { None };
        self.pulse.has_written(bytes);
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
