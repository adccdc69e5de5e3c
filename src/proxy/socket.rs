//! One end of a relay, read and written without blocking.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;

use super::pipe::Pipe;
use crate::pg::Stream;

pub struct Socket {
    pub stream: Stream,
    /// Nothing more will come from it.
    pub has_ended: bool,
    is_shut_down: bool,
    /// TLS may hold back bytes that it has accepted.
    needs_flush: bool,
}

impl Socket {
    pub fn new(stream: Stream) -> Self {
        Self { stream, has_ended: false, is_shut_down: false, needs_flush: false }
    }

    /// True if bytes or the end have come.
    pub fn read(&mut self, pipe: &mut Pipe, context: &mut Context) -> bool {
        let Some(room) = pipe.room().filter(|_| !self.has_ended) else { return false };
        let read = tokio_util::io::poll_read_buf(Pin::new(&mut self.stream), context, room);
        self.has_ended = matches!(read, Poll::Ready(Ok(0) | Err(_)));
        read.is_ready()
    }

    /// True if bytes have gone.
    pub fn write(&mut self, pipe: &mut Pipe, context: &mut Context) -> io::Result<bool> {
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

    /// Ends our direction, once all is written.
    pub fn shut_down(&mut self, pipe: &mut Pipe, context: &mut Context) {
        if !self.is_shut_down && pipe.outgoing().is_empty() {
            self.is_shut_down = Pin::new(&mut self.stream).poll_shutdown(context).is_ready();
        }
    }
}
