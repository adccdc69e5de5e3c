//! Spares a busy task from polling what seldom happens.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Wake, Waker};

/// How often any bell has rung. All tasks read it, so it is in the processor's cache when their own
/// bells are not.
static RINGS: AtomicU64 = AtomicU64::new(1);

pub struct Doorbell {
    bell: Arc<Bell>,
    heard: u64,
}

struct Bell {
    has_rung: AtomicBool,
    /// Never taken out: a ring that was heard early may still be on its way here.
    task: OnceLock<Waker>,
}

impl Doorbell {
    pub fn new() -> Self {
        Self { bell: Arc::new(Bell { has_rung: true.into(), task: OnceLock::new() }), heard: 0 }
    }

    /// The waker to poll the rare events with, the first time and whenever it has been woken since.
    /// All calls must come from one task.
    pub fn answer(&mut self, context: &Context) -> Option<Waker> {
        let rings = RINGS.load(SeqCst);
        if std::mem::replace(&mut self.heard, rings) == rings || !self.bell.has_rung.load(SeqCst) {
            return None;
        }
        self.bell.task.get_or_init(|| context.waker().clone());
        self.bell.has_rung.store(false, SeqCst);
        Some(Waker::from(Arc::clone(&self.bell)))
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, SeqCst);
        RINGS.fetch_add(1, SeqCst);
        self.task.get().inspect(|task| task.wake_by_ref());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_ring_wakes_the_task_whether_or_not_the_last_was_answered() {
        let (mut task, mut doorbell) = (Doorbell::new(), Doorbell::new());
        let idle = Context::from_waker(Waker::noop());
        let waker = task.answer(&idle).unwrap();
        let bell = doorbell.answer(&Context::from_waker(&waker)).unwrap();
        assert!(doorbell.answer(&Context::from_waker(&waker)).is_none());
        for _ in 0..2 {
            bell.wake_by_ref();
            assert!(task.answer(&idle).is_some());
        }
    }
}
