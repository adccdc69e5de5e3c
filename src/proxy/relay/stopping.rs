//! What cuts a relay's work short: a cancel request, the signal to stop, and the end of the connection.

use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use postgres_protocol::message::frontend;
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use super::{End, Relay};
use crate::proxy::{cancel, wire};

/// The most that a cancel request on its way to the target delays the client's next statement.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

impl Relay<'_> {
    /// True if a cancel request has begun or ended.
    pub(super) fn poll_cancel(&mut self, context: &mut Context) -> bool {
        if let Some(cancelling) = &mut self.cancelling {
            let Poll::Ready(has_landed) = cancelling.poll_unpin(context) else { return false };
            self.tenant.iter_mut().filter(|_| !has_landed).for_each(|tenant| tenant.spoil());
            self.cancelling = None;
            return true;
        }
        let Poll::Ready(Some(request)) = self.registration.requests.poll_recv(context) else {
            return false;
        };
        if self.session.cancel() {
            self.cancelling = Some(self.cancel_backend().inspect(move |_| drop(request)).boxed());
        }
        true
    }

    /// False if the request may not have reached the backend yet.
    fn cancel_backend(&self) -> impl Future<Output = bool> + use<> {
        let (target, key) = (self.proxy.home.clone(), self.session.backend().key().clone());
        let span = self.span.clone();
        async move {
            let sent = timeout(CANCEL_TIMEOUT, cancel::forward(&target, &key)).await;
            let sent = sent.unwrap_or_else(|elapsed| Err(io::Error::from(elapsed).into()));
            if let Err(error) = &sent {
                tracing::warn!(parent: &span, %error, "cannot pass a cancel request on to the {}", target.side());
            }
            sent.is_ok()
        }
    }

    pub(super) fn poll_stop(&mut self, context: &mut Context) -> Result<(), End> {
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
        if let Some(tenant) = self.tenant.take()
            && let Some(backend) = self.backend.take()
        {
            // Nobody should wait for the statement of a client that has gone. But one may send a last
            // statement and log out, as it may on a direct connection.
            let may_finish = matches!(end, End::Closed) && self.session.has_left_commit();
            if !may_finish && !backend.has_ended && self.session.cancel() {
                // The backend then fails to report the cancel, and goes on to no other statement.
                backend.reset();
                self.cancel_backend().await;
            } else {
                tenant.vacate(backend);
            }
        }
        if let (End::Fatal(error), false) = (end, self.is_diverted) {
            wire::put_error(self.session.down.inject(), "FATAL", &error);
            match &mut self.backend {
                Some(_) if self.session.cancel() => _ = self.cancel_backend().await,
                Some(backend) => {
                    frontend::terminate(self.session.up.inject());
                    backend.stream.write_all(self.session.up.outgoing()).await.ok();
                }
                None => {}
            }
            self.client.stream.write_all(self.session.down.outgoing()).await?;
        }
        self.client.stream.shutdown().await
    }
}
