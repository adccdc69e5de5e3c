//! One end of a relay, read and written without blocking.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncWrite, Interest, Ready};

use super::pipe::Pipe;
use super::spin;
use crate::pg::Stream;

pub struct Socket {
    pub stream: Stream,
    /// Nothing more will come from it.
    pub has_ended: bool,
    pub record: spin::Record,
    /// A read has found nothing, so the task will be woken for more. Clear it when the task is.
    pub is_drained: bool,
    is_shut_down: bool,
    /// TLS may keep back bytes that it has accepted.
    needs_flush: bool,
}

impl Socket {
    pub fn new(stream: Stream) -> Self {
        let (has_ended, record, is_drained, is_shut_down, needs_flush) = Default::default();
        Self { stream, has_ended, record, is_drained, is_shut_down, needs_flush }
    }

    /// Whether it is open, and all that it has accepted has gone.
    pub fn is_quiet(&self) -> bool {
        !self.has_ended && !self.needs_flush
    }

    /// True if bytes or the end have come.
    #[inline]
    pub fn read(&mut self, pipe: &mut Pipe, context: &mut Context) -> bool {
        !self.is_drained && !self.has_ended && self.read_into(pipe, context)
    }

    fn read_into(&mut self, pipe: &mut Pipe, context: &mut Context) -> bool {
        let Some(room) = pipe.room() else { return false };
        let read = tokio_util::io::poll_read_buf(Pin::new(&mut self.stream), context, room);
        self.has_ended = matches!(read, Poll::Ready(Ok(0) | Err(_)));
        self.is_drained = read.is_pending();
        read.is_ready()
    }

    /// Looks for the end behind bytes that there is no room to read.
    pub fn look_for_end(&mut self) {
        let socket = match &self.stream {
            Stream::Tcp(socket) => socket,
            Stream::Tls(secured) => secured.get_ref().0,
            Stream::OpenSsl(secured) => secured.get_ref(),
            Stream::Unix(_) => return,
        };
        let readiness = socket.ready(Interest::READABLE).now_or_never();
        self.has_ended |= readiness.is_some_and(|ready| ready.is_ok_and(Ready::is_read_closed));
    }

    /// True if bytes have gone.
    #[inline]
    pub fn write(&mut self, pipe: &mut Pipe, context: &mut Context) -> io::Result<bool> {
        if pipe.outgoing().is_empty() && !self.needs_flush {
            return Ok(false);
        }
        self.write_from(pipe, context)
    }

    fn write_from(&mut self, pipe: &mut Pipe, context: &mut Context) -> io::Result<bool> {
        let mut has_moved = false;
        let mut write_all = || {
            while !pipe.outgoing().is_empty() {
                match ready!(Pin::new(&mut self.stream).poll_write(context, pipe.outgoing()))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    count => pipe.wrote(count),
                }
                (has_moved, self.needs_flush) = (true, true);
            }
            if self.needs_flush {
                ready!(Pin::new(&mut self.stream).poll_flush(context))?;
                self.needs_flush = false;
            }
            Poll::Ready(Ok(()))
        };
        match write_all() {
            Poll::Ready(Err(error)) => Err(error),
            _ => Ok(has_moved),
        }
    }

    /// Closes it so that the peer's next write fails.
    pub fn reset(self) {
        socket2::SockRef::from(&self.stream).set_linger(Some(Duration::ZERO)).ok();
    }

    /// Ends our direction, once all is written.
    pub fn shut_down(&mut self, pipe: &mut Pipe, context: &mut Context) {
        if !self.is_shut_down && pipe.outgoing().is_empty() {
            self.is_shut_down = Pin::new(&mut self.stream).poll_shutdown(context).is_ready();
        }
    }
}
