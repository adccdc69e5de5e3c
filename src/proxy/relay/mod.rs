//! Moves bytes between a client, its session and its backend, in one task. A message that passes
//! through costs one read and one write.

mod opening;
mod stopping;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use postgres_protocol::message::frontend;
use tokio::time::{Instant, Sleep, interval, sleep};
use tokio_postgres::error::SqlState;
use tracing::Span;

pub use self::opening::Lodging;
use super::Proxy;
use super::cancel::Registration;
use super::doorbell::Doorbell;
use super::giving_way::give_way;
use super::inquiry::Inquiry;
use super::pool::Tenant;
use super::prefetch::prefetch;
use super::session::Session;
use super::socket::Socket;
use crate::freshness::Reader;
use crate::pg::Diagnostic;
use crate::pg::frame::Fields;

/// How long a client gets to take the error that ends its connection.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// After this long, the backend is told that its client is not idle.
const LASTING_WAIT: Duration = Duration::from_millis(20);
/// After this long, a connection that a waiting read has goes back to its pool.
const LASTING_POOLED_WAIT: Duration = Duration::from_millis(5);
/// How often to check on a held client that has sent more than we read ahead.
const LOOK_FOR_END: Duration = Duration::from_millis(100);
/// Reading this much SQL takes long enough to delay the other tasks of a thread.
const HEAVY_BYTES: usize = 1 << 20;
/// How long what a pool's client has sent may still run once it has gone.
const GRACE: Duration = Duration::from_secs(1);

/// Why a message is held.
#[derive(Clone, Copy)]
pub enum Pause {
    Wait,
    /// For the catalog. That is soon over, so a pool's connection is kept.
    Lookup,
}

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
    /// While it is set, the client has half of a replica's message, and must get nothing but the rest.
    pub is_diverted: bool,
    client: Socket,
    /// In a pool, it comes and goes.
    backend: Option<Socket>,
    tenant: Option<Tenant<'a>>,
    registration: Registration<'a>,
    /// The one that the client has been told.
    pid: i32,
    /// While a cancel request is on its way to the target, no request is sent after it.
    cancelling: Option<BoxFuture<'a, bool>>,
    inquiry: Inquiry<'a>,
    /// Completes at the signal to stop, and after that at the end of the drain.
    stop: BoxFuture<'static, ()>,
    is_stopping: bool,
    /// Rings for a cancel request and for `stop`.
    doorbell: Doorbell,
    /// Kept from wait to wait, since putting a timer off costs less than starting one.
    lasting: Pin<Box<Sleep>>,
    /// Runs from the moment that a pool's client has gone.
    grace: Option<Pin<Box<Sleep>>>,
    /// Whether we have written since we last slept.
    expects_answer: bool,
    /// Whether the client's replies wait until the tasks that are ready have run.
    gives_way: bool,
    span: Span,
}

impl<'a> Relay<'a> {
    /// Relays until `event` gives something.
    pub async fn until<T>(
        &mut self,
        mut event: impl FnMut(&mut Session) -> Option<T>,
    ) -> Result<T, End> {
        poll_fn(|context| {
            self.pump(context)?;
            if let Some(value) = event(&mut self.session) {
                self.update_reader();
                return Poll::Ready(Ok(value));
            }
            // One side's short message is out, and it is the other's turn.
            let Session { up, down, .. } = &self.session;
            if std::mem::take(&mut self.expects_answer) && up.is_light() && down.is_light() {
                let is_at_rest = self.session.is_at_rest();
                let next = if is_at_rest { Some(&mut self.client) } else { self.backend.as_mut() };
                if let Some(next) = next {
                    self.proxy.spinner.watch(self.pid, &next.stream, &mut next.record);
                }
            }
            Poll::Pending
        })
        .await
    }

    /// Whether the client has sent all that it will.
    pub fn client_has_ended(&self) -> bool {
        self.client.has_ended
    }

    pub fn is_connected(&self) -> bool {
        self.backend.is_some()
    }

    /// In a pool, relays until the message that is held has a connection. It keeps that unless it
    /// has to wait again.
    pub async fn connect(&mut self) -> Result<Result<(), Diagnostic>, End> {
        let Some(pooled) = &mut self.session.pooled else { return Ok(Ok(())) };
        pooled.is_wanted = true;
        self.until(Session::take_connection).await
    }

    /// Relays while `wait` runs. `None` if a cancel request ends it.
    pub async fn during<T>(
        &mut self,
        pause: Pause,
        wait: impl Future<Output = T>,
    ) -> Result<Option<T>, End> {
        let mut wait = pin!(wait);
        let brief = if self.tenant.is_some() { LASTING_POOLED_WAIT } else { LASTING_WAIT };
        self.lasting.as_mut().reset(Instant::now() + brief);
        let (mut is_lasting, mut next_look) = (false, None);
        let outcome = poll_fn(|context| {
            if let Poll::Ready(value) = wait.as_mut().poll(context) {
                return Poll::Ready(Ok(Some(value)));
            }
            if !is_lasting && self.lasting.poll_unpin(context).is_ready() {
                is_lasting = true;
                // Any message stops the backend's `idle_in_transaction_session_timeout` and
                // `idle_session_timeout`, until it is next ready.
                frontend::flush(self.session.up.inject());
                if let (Pause::Wait, Some(tenant)) = (pause, &mut self.tenant) {
                    tenant.is_waiting = true;
                    self.session.pooled.iter_mut().for_each(|pooled| pooled.is_wanted = false);
                }
            }
            self.pump(context)?;
            self.update_reader();
            if self.session.up.is_full() {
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
        .await;
        self.tenant.iter_mut().for_each(|tenant| tenant.is_waiting = false);
        outcome
    }

    /// The gate asks for a reader's backend only while it waits.
    fn update_reader(&self) {
        self.reader.set_pid(self.backend.is_some().then(|| pid_in(self.session.backend().key())));
    }

    /// Only in a pool, where a client stands in line between its turns while many others run.
    fn prefetch(&self) {
        if let Some(tenant) = &self.tenant {
            prefetch(self);
            self.session.prefetch();
            tenant.prefetch();
        }
    }

    /// Does all that can be done without blocking.
    fn pump(&mut self, context: &mut Context) -> Result<(), End> {
        self.prefetch();
        (self.client.is_drained, self.gives_way) = (false, false);
        self.backend.iter_mut().for_each(|backend| backend.is_drained = false);
        while self.exchange(context)? {}
        if let Some(bell) = self.doorbell.answer(context) {
            let rare = &mut Context::from_waker(&bell);
            self.poll_stop(rare)?;
            while self.poll_cancel(rare) {
                while self.exchange(context)? {}
            }
        }
        while let Some(signal) = self.session.unexplained_signal() {
            let signalled = (pid_in(self.session.backend().key()), signal);
            let Poll::Ready(cause) = self.inquiry.poll(self.proxy, signalled, context) else {
                return Ok(());
            };
            self.session.explain_signal(cause);
            while self.exchange(context)? {}
        }
        let is_written = self.session.down.outgoing().is_empty();
        if self.backend.as_ref().is_some_and(|backend| backend.has_ended) && is_written {
            return Err(End::Closed);
        }
        match (&self.session.pooled, &mut self.backend) {
            (Some(_), _) if self.session.has_left_work() => {}
            (Some(pooled), _) if self.client.has_ended || pooled.has_left => {
                let grace = self.grace.get_or_insert_with(|| Box::pin(sleep(GRACE)));
                if self.session.is_at_rest() && is_written || grace.poll_unpin(context).is_ready() {
                    return Err(End::Closed);
                }
            }
            // The backend answers what it has been sent, and then closes in turn.
            (None, Some(backend))
                if self.client.has_ended
                    && !self.session.is_paused()
                    && self.cancelling.is_none() =>
            {
                backend.shut_down(&mut self.session.up, context);
            }
            _ => {}
        }
        self.session.shrink();
        self.session.report_memory();
        if self.is_stopping
            && self.session.is_at_rest()
            && !self.session.is_in_transaction()
            && is_written
        {
            return Err(End::shutdown("No transaction was open.".into()));
        }
        Ok(())
    }

    /// True if bytes have moved.
    fn exchange(&mut self, context: &mut Context) -> Result<bool, End> {
        let down = &mut self.session.down;
        if self.is_diverted {
            return self.client.write(down, context).or(Err(End::Closed));
        }
        let mut has_moved = self.backend.as_mut().is_some_and(|it| it.read(down, context));
        has_moved |= self.client.read(&mut self.session.up, context);
        has_moved |= self.advance(context)?;
        let mut has_written = match &mut self.backend {
            Some(backend) => backend.write(&mut self.session.up, context).unwrap_or(false),
            None => self.session.stand_in(),
        };
        if !self.gives_way {
            let written = self.client.write(&mut self.session.down, context);
            has_written |= written.or(Err(End::Closed))?;
        }
        self.expects_answer |= has_written;
        Ok(has_moved || has_written)
    }

    /// True if a pool's connection has come or gone.
    fn advance(&mut self, context: &mut Context) -> Result<bool, End> {
        self.session.advance_replies().map_err(End::Fatal)?;
        if self.session.take_catalog_change() {
            self.proxy.catalog.invalidate();
        }
        if self.cancelling.is_some() {
            return Ok(false);
        }
        // The connection goes back before the next message, so that others get their turn.
        let has_moved = self.tend(context)?;
        if !self.session.up.has_input() {
            return Ok(has_moved);
        }
        self.session.report_memory();
        let advanced = if self.session.up.undecided().len() < HEAVY_BYTES {
            self.session.advance_requests()
        } else {
            tokio::task::block_in_place(|| self.session.advance_requests())
        };
        advanced.map_err(End::Fatal)?;
        Ok(self.tend(context)? || has_moved)
    }

    #[inline]
    fn tend(&mut self, context: &mut Context) -> Result<bool, End> {
        let Some(tenant) = &mut self.tenant else { return Ok(false) };
        let has_moved = tenant.step(&mut self.session, &mut self.backend, context);
        if !has_moved.map_err(End::Fatal)? {
            return Ok(false);
        }
        if std::mem::take(&mut tenant.has_handed_over) {
            self.gives_way = true;
            give_way(context);
        }
        self.session.advance_replies().map_err(End::Fatal).map(|()| true)
    }
}

/// The PID in the body of a BackendKeyData.
fn pid_in(key: &[u8]) -> i32 {
    Fields(key).u32().unwrap_or_default().cast_signed()
}
