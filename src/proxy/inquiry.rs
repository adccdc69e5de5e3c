//! Finds out whether a backend was signalled because its locks delayed a schema change.

use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Proxy;
use super::session::Signal;
use crate::freshness::ConflictMark;

#[derive(Default)]
pub struct Inquiry<'a> {
    asking: Option<BoxFuture<'a, Option<ConflictMark>>>,
    /// A mark outlasts the statement that it was made for, and explains no later cancel.
    spent: Option<ConflictMark>,
}

impl<'a> Inquiry<'a> {
    pub fn poll(
        &mut self,
        proxy @ Proxy { gate, catalog, .. }: &'a Proxy,
        (pid, signal): (i32, Signal),
        context: &mut Context,
    ) -> Poll<bool> {
        if self.asking.is_none() && (proxy.is_routed() || !gate.ends_readers()) {
            return Poll::Ready(false);
        }
        let asking = self.asking.get_or_insert_with(|| catalog.conflict_mark(pid).boxed());
        let mark = ready!(asking.poll_unpin(context));
        let is_conflict = mark.is_some() && (mark != self.spent || signal == Signal::Terminate);
        (self.asking, self.spent) = (None, mark.or(self.spent));
        Poll::Ready(is_conflict)
    }
}
