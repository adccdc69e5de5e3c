//! The threads on which SQL is parsed. There it has the stack that it needs, delays no traffic, and
//! cannot take a connection down with a panic. Their number bounds the memory of parse trees.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::sql::Reads;

const MAX_THREADS: usize = 4;

/// Only its pool is used, whose threads start on demand and end when they have been idle.
static POOL: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_current_thread()
        .thread_name("sql-analysis")
        .thread_stack_size(Reads::STACK_BYTES)
        .max_blocking_threads(MAX_THREADS)
        .build()
        .expect("a runtime without drivers needs nothing from the system")
});

/// Reads queue up here and not in the pool, so that one which gives up leaves no work behind.
static TURNS: Semaphore = Semaphore::const_new(MAX_THREADS);

/// The right to one of the threads.
pub struct Analyst(SemaphorePermit<'static>);

impl Analyst {
    pub async fn next_free() -> Option<Self> {
        TURNS.acquire().await.ok().map(Self)
    }

    /// `None` if the analysis panics.
    pub async fn run<T: Send + 'static>(
        self,
        analysis: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let work = move || {
            let _turn = self.0;
            analysis()
        };
        POOL.spawn_blocking(work).await.ok()
    }
}
