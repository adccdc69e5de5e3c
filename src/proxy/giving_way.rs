//! Keeping a pool's connections at work while clients stand in line for them.
//!
//! What counts then is how soon a backend gets its next statement. So a client's replies are written
//! only after the other tasks that are ready have sent theirs. And a thread that runs out of tasks offers
//! its core once before it sleeps: if the server shares the cores, several replies have come by then,
//! and none of them has to wake it. With a core to spare, the offer returns at once.

use std::cell::Cell;
use std::task::Context;

thread_local! {
    static HAS_GIVEN_WAY: Cell<bool> = const { Cell::new(false) };
}

/// Has this task run again after those that are ready.
pub fn give_way(context: &Context) {
    HAS_GIVEN_WAY.set(true);
    context.waker().wake_by_ref();
}

/// For the runtime to call when a thread has no more tasks.
pub fn before_sleep() {
    if HAS_GIVEN_WAY.take() {
        std::thread::yield_now();
    }
}
