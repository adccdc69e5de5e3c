//! Statements that are sent without waiting for the replies to earlier ones.

use std::collections::VecDeque;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

/// The sender waits for replies when this much is unanswered.
const MAX_UNANSWERED_BYTES: usize = 1 << 20;

pub struct Pipeline<'a, E> {
    unanswered: VecDeque<(usize, BoxFuture<'a, Result<(), E>>)>,
    bytes: usize,
}

impl<'a, E: Send + 'a> Pipeline<'a, E> {
    pub fn new() -> Self {
        Self { unanswered: VecDeque::new(), bytes: 0 }
    }

    /// The driver sends a statement when its future is first polled, which this does at once.
    pub async fn send(
        &mut self,
        bytes: usize,
        statement: impl Future<Output = Result<(), E>> + Send + 'a,
    ) -> Result<(), E> {
        let mut statement = statement.boxed();
        if let std::task::Poll::Ready(result) = futures_util::poll!(&mut statement) {
            statement = std::future::ready(result).boxed();
        }
        // Leave the newest running, so that the target works while the next one is merged.
        self.settle_down_to(MAX_UNANSWERED_BYTES.saturating_sub(bytes)).await?;
        self.unanswered.push_back((bytes + 1, statement));
        self.bytes += bytes + 1;
        Ok(())
    }

    /// Waits for all replies. In order, so the failure is the first and not one that it caused.
    pub async fn settle(&mut self) -> Result<(), E> {
        self.settle_down_to(0).await
    }

    async fn settle_down_to(&mut self, limit: usize) -> Result<(), E> {
        while self.bytes > limit
            && let Some((bytes, reply)) = self.unanswered.pop_front()
        {
            self.bytes -= bytes;
            reply.await?;
        }
        Ok(())
    }
}
