//! Spares a busy task from polling what seldom happens.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};

use futures_util::task::AtomicWaker;

pub struct Doorbell(Arc<Bell>);

struct Bell {
    has_rung: AtomicBool,
    task: AtomicWaker,
}

impl Doorbell {
    pub fn new() -> Self {
        Self(Arc::new(Bell { has_rung: true.into(), task: AtomicWaker::new() }))
    }

    /// The waker to poll the rare events with, the first time and whenever it has been woken since.
    /// All calls must come from one task.
    pub fn answer(&self, context: &Context) -> Option<Waker> {
        if !self.0.has_rung.load(SeqCst) {
            return None;
        }
        self.0.task.register(context.waker());
        self.0.has_rung.store(false, SeqCst);
        Some(Waker::from(Arc::clone(&self.0)))
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, SeqCst);
        self.task.wake();
    }
}
