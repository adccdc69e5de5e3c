//! Moves bytes between a client, its session and its backend, in one task. A message that passes
//! through costs one read and one write.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use postgres_protocol::message::frontend;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, Sleep, interval, sleep, timeout};
use tokio_postgres::error::SqlState;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::cancel::{self, Registration};
use super::doorbell::Doorbell;
use super::inquiry::Inquiry;
use super::login::NewBackend;
use super::session::{Backend, Client, Hold, Session, Topic};
use super::socket::Socket;
use super::{Proxy, wire};
use crate::freshness::Reader;
use crate::pg::frame::{self, Fields};
use crate::pg::{Diagnostic, Peer, ServerRun};

/// How long a client gets to take the error that ends its connection.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// The most that a cancel request on its way to the target delays the client's next statement.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);
/// After this long, the backend is told that its client is not idle.
const LASTING_WAIT: Duration = Duration::from_millis(20);
/// How often to check on a held client that has sent more than we read ahead.
const LOOK_FOR_END: Duration = Duration::from_millis(100);
/// Reading this much SQL takes long enough to delay the other tasks of a thread.
const HEAVY_BYTES: usize = 1 << 20;

/// Why a connection ends.
pub enum End {
    /// The client or the backend has closed it.
    Closed,
    Fatal(Box<Diagnostic>),
}

impl End {
    fn shutdown(detail: String) -> Self {
        let message = "terminating connection because Freshgate is shutting down";
        Self::Fatal(Diagnostic::new(SqlState::ADMIN_SHUTDOWN, message).with_detail(detail).into())
    }
}

pub struct Relay<'a> {
    pub proxy: &'a Proxy,
    pub session: Session,
    pub reader: Arc<Reader>,
    /// The gate's generation that the backend's view of the catalog is known to be no older than.
    pub catalog_generation: u64,
    client: Socket,
    backend: Socket,
    registration: Registration<'a>,
    /// While a cancel request is on its way to the target, no request is sent after it.
    cancelling: Option<BoxFuture<'a, ()>>,
    inquiry: Inquiry<'a>,
    /// Completes at the signal to stop, and after that at the end of the drain.
    stop: BoxFuture<'static, ()>,
    is_stopping: bool,
    /// Rings for a cancel request and for `stop`.
    doorbell: Doorbell,
    /// Kept from wait to wait, since putting a timer off costs less than starting one.
    lasting: Pin<Box<Sleep>>,
    /// Whether we have written since we last slept.
    expects_answer: bool,
    span: Span,
}

impl<'a> Relay<'a> {
    pub fn new(
        proxy: &'a Proxy,
        client: Peer,
        backend: NewBackend,
        (role, address): (String, String),
        stop: CancellationToken,
        span: Span,
    ) -> Self {
        let key = backend.key();
        let backend_pid = Fields(&key).u32().unwrap_or_default().cast_signed();
        span.record("pid", backend_pid);
        let registration = proxy.cancels.register(&key);
        let mut register = proxy.terms.get().register;
        register.waitfordata = backend.waitfordata.unwrap_or(register.waitfordata);
        let mut session = Session::new(
            Client::new(register),
            Backend::new(backend.server.unwrap_or(ServerRun::UNKNOWN), key),
            proxy.memory.open_account(),
        );
        session.up.room().expect("it is empty").extend_from_slice(&client.input);
        session.down.inject().extend_from_slice(&client.output);
        let greeting = session.down.room().expect("it is empty");
        for message in &backend.greeting {
            let body = if message.tag == b'K' { &registration.key } else { &message.body };
            frame::put(greeting, message.tag, &[body]);
        }
        greeting.extend_from_slice(&backend.peer.input);
        // The greeting is no part of the answer. A breach in it comes up again at the next look.
        if backend.server.is_none() && session.advance_replies().is_ok() {
            session.ask(Topic::Server);
        }
        Self {
            proxy,
            session,
            reader: Arc::new(Reader { backend_pid, role, client: address }),
            client: Socket::new(client.stream),
            backend: Socket::new(backend.peer.stream),
            registration,
            cancelling: None,
            inquiry: Inquiry::default(),
            stop: stop.cancelled_owned().boxed(),
            is_stopping: false,
            catalog_generation: 0,
            doorbell: Doorbell::new(),
            lasting: Box::pin(sleep(LASTING_WAIT)),
            expects_answer: false,
            span,
        }
    }

    /// Relays until `event` gives something.
    pub async fn until<T>(
        &mut self,
        mut event: impl FnMut(&mut Hold) -> Option<T>,
    ) -> Result<T, End> {
        poll_fn(|context| {
            self.pump(context)?;
            if let Some(value) = event(&mut self.session.hold) {
                return Poll::Ready(Ok(value));
            }
            // One side's short message is out, and it is the other's turn.
            let Session { up, down, .. } = &self.session;
            if std::mem::take(&mut self.expects_answer) && up.is_light() && down.is_light() {
                let is_at_rest = self.session.is_at_rest();
                let next = if is_at_rest { &mut self.client } else { &mut self.backend };
                self.proxy.spinner.watch(self.reader.backend_pid, &next.stream, &mut next.record);
            }
            Poll::Pending
        })
        .await
    }

    /// Relays while `wait` runs. `None` if a cancel request ends it.
    pub async fn during<T>(&mut self, wait: impl Future<Output = T>) -> Result<Option<T>, End> {
        let mut wait = pin!(wait);
        self.lasting.as_mut().reset(Instant::now() + LASTING_WAIT);
        let (mut is_lasting, mut next_look) = (false, None);
        poll_fn(|context| {
            if let Poll::Ready(value) = wait.as_mut().poll(context) {
                return Poll::Ready(Ok(Some(value)));
            }
            if !is_lasting && self.lasting.poll_unpin(context).is_ready() {
                is_lasting = true;
                // Any message stops the backend's `idle_in_transaction_session_timeout` and
                // `idle_session_timeout`, until it is next ready.
                frontend::flush(self.session.up.inject());
            }
            self.pump(context)?;
            if self.session.up.room().is_none() {
                let looks = next_look.get_or_insert_with(|| interval(LOOK_FOR_END));
                while looks.poll_tick(context).is_ready() {
                    self.client.look_for_end();
                }
            }
            if self.client.has_ended {
                return Poll::Ready(Err(End::Closed));
            }
            if self.session.hold.is_cancelled() { Poll::Ready(Ok(None)) } else { Poll::Pending }
        })
        .await
    }

    /// Does all that can be done without blocking.
    fn pump(&mut self, context: &mut Context) -> Result<(), End> {
        while self.exchange(context)? {}
        if let Some(bell) = self.doorbell.answer(context) {
            let rare = &mut Context::from_waker(&bell);
            self.poll_stop(rare)?;
            while self.poll_cancel(rare) {
                while self.exchange(context)? {}
            }
        }
        while let Some(signal) = self.session.unexplained_signal() {
            let signalled = (self.reader.backend_pid, signal);
            let Poll::Ready(cause) = self.inquiry.poll(self.proxy, signalled, context) else {
                return Ok(());
            };
            self.session.explain_signal(cause);
            while self.exchange(context)? {}
        }
        if self.backend.has_ended && self.session.down.outgoing().is_empty() {
            return Err(End::Closed);
        }
        // The backend answers what it has been sent, and then closes in turn.
        if self.client.has_ended && !self.session.is_paused() && self.cancelling.is_none() {
            self.backend.shut_down(&mut self.session.up, context);
        }
        if self.session.is_at_rest() {
            self.session.shrink();
        }
        self.session.report_memory();
        if self.is_stopping
            && self.session.is_at_rest()
            && !self.session.is_in_transaction()
            && self.session.down.outgoing().is_empty()
        {
            return Err(End::shutdown("No transaction was open.".into()));
        }
        Ok(())
    }

    /// True if bytes have moved.
    fn exchange(&mut self, context: &mut Context) -> Result<bool, End> {
        let mut has_read = self.backend.read(&mut self.session.down, context);
        has_read |= self.client.read(&mut self.session.up, context);
        self.advance()?;
        let mut has_written = self.backend.write(&mut self.session.up, context).unwrap_or(false);
        has_written |= self.client.write(&mut self.session.down, context).or(Err(End::Closed))?;
        self.expects_answer |= has_written;
        Ok(has_read || has_written)
    }

    fn advance(&mut self) -> Result<(), End> {
        self.session.advance_replies().map_err(End::Fatal)?;
        if self.session.take_catalog_change() {
            self.proxy.catalog.invalidate();
        }
        if self.cancelling.is_some() {
            return Ok(());
        }
        self.session.report_memory();
        let advanced = if self.session.up.undecided().len() < HEAVY_BYTES {
            self.session.advance_requests()
        } else {
            tokio::task::block_in_place(|| self.session.advance_requests())
        };
        advanced.map_err(End::Fatal)
    }

    /// True if a cancel request has begun or ended.
    fn poll_cancel(&mut self, context: &mut Context) -> bool {
        if let Some(cancelling) = &mut self.cancelling {
            return cancelling.poll_unpin(context).map(|()| self.cancelling = None).is_ready();
        }
        let Poll::Ready(Some(request)) = self.registration.requests.poll_recv(context) else {
            return false;
        };
        if self.session.cancel() {
            self.cancelling = Some(self.cancel_backend().map(|()| drop(request)).boxed());
        }
        true
    }

    fn cancel_backend(&self) -> impl Future<Output = ()> + use<'a> {
        let (target, key) = (&self.proxy.target, self.session.backend().key().clone());
        let span = self.span.clone();
        async move {
            let sent = timeout(CANCEL_TIMEOUT, cancel::forward(target, &key)).await;
            if let Err(error) = sent.unwrap_or_else(|elapsed| Err(io::Error::from(elapsed).into()))
            {
                tracing::warn!(parent: &span, %error, "cannot pass a cancel request on to the target");
            }
        }
    }

    fn poll_stop(&mut self, context: &mut Context) -> Result<(), End> {
        while self.stop.poll_unpin(context).is_ready() {
            let seconds = self.proxy.terms.get().settings.drain_seconds;
            if std::mem::replace(&mut self.is_stopping, true) {
                return Err(End::shutdown(format!("proxy.drain_seconds ({seconds}) has passed.")));
            }
            self.stop = sleep(Duration::from_secs(seconds.into())).boxed();
        }
        Ok(())
    }

    pub async fn close(&mut self, end: End) -> io::Result<()> {
        if let End::Fatal(error) = end {
            wire::put_error(self.session.down.inject(), "FATAL", &error);
            if self.session.cancel() {
                self.cancel_backend().await;
            } else {
                frontend::terminate(self.session.up.inject());
                self.backend.stream.write_all(self.session.up.outgoing()).await.ok();
            }
            self.client.stream.write_all(self.session.down.outgoing()).await?;
        }
        self.client.stream.shutdown().await
    }
}
