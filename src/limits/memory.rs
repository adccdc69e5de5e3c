//! One memory budget for all clients.
//!
//! Each client has an [`Account`], which says how much it holds in all. It asks before it takes much,
//! or takes something that it will keep. The rest it only reports, so a client that has filled the
//! budget can still send the statement that frees it.
//!
//! Accounts count in steps, so that short messages never touch the counter that all threads share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio_postgres::error::SqlState;

use crate::pg::Diagnostic;

const STEP_BYTES: usize = 64 << 10;
/// A client that holds no more than this is never refused.
const ALLOWANCE_BYTES: usize = 256 << 10;
/// A client that holds more than one such part of the budget is large.
const LARGE_PARTS: usize = 64;
/// Large clients leave one such part to the others.
const RESERVED_PARTS: usize = 4;

const USED: &str = "freshgate_client_memory_bytes";
const LIMIT: &str = "freshgate_client_memory_limit_bytes";
const REFUSALS: &str = "freshgate_client_memory_refusals_total";

/// In bytes.
#[derive(Clone, Copy)]
pub struct MemoryLimits {
    pub total: usize,
    /// Of one message with SQL text.
    pub statement: usize,
}

#[derive(Clone)]
pub struct MemoryBudget(Arc<Totals>);

struct Totals {
    limit: AtomicUsize,
    statement_limit: AtomicUsize,
    used: AtomicUsize,
}

/// One client's part of the budget. Dropping it gives that back.
pub struct Account {
    budget: MemoryBudget,
    counted: usize,
}

impl MemoryBudget {
    pub fn new(MemoryLimits { total, statement }: MemoryLimits) -> Self {
        Self(Arc::new(Totals {
            limit: total.into(),
            statement_limit: statement.into(),
            used: 0.into(),
        }))
    }

    /// Nothing is taken away from a client that holds more than they allow.
    pub fn set_limits(&self, MemoryLimits { total, statement }: MemoryLimits) {
        self.0.limit.store(total, Relaxed);
        self.0.statement_limit.store(statement, Relaxed);
    }

    pub fn open_account(&self) -> Account {
        Account { budget: self.clone(), counted: 0 }
    }

    /// Sets the gauges. Call it for each scrape.
    pub fn export_metrics(&self) {
        metrics::describe_gauge!(USED, "Memory that is held for clients.");
        metrics::describe_gauge!(LIMIT, "The setting proxy.max_memory_megabytes, in bytes.");
        metrics::describe_counter!(REFUSALS, "Requests that were refused for want of memory.");
        metrics::gauge!(USED).set(self.0.used.load(Relaxed) as f64);
        metrics::gauge!(LIMIT).set(self.0.limit.load(Relaxed) as f64);
        metrics::counter!(REFUSALS).increment(0);
    }

    /// The most that all clients may hold, for one of them to hold `bytes`.
    fn ceiling_for(&self, bytes: usize) -> usize {
        let limit = self.0.limit.load(Relaxed);
        match bytes {
            ..=ALLOWANCE_BYTES => usize::MAX,
            _ if bytes <= limit / LARGE_PARTS => limit,
            _ => limit - limit / RESERVED_PARTS,
        }
    }
}

impl Account {
    #[inline]
    pub fn max_statement_bytes(&self) -> usize {
        self.budget.0.statement_limit.load(Relaxed)
    }

    /// Lets the client hold `bytes` in all, if the budget has room for that.
    pub fn ask(&mut self, bytes: usize) -> Result<(), Diagnostic> {
        if bytes <= ALLOWANCE_BYTES {
            self.report(bytes);
            return Ok(());
        }
        let (ceiling, counted) = (self.budget.ceiling_for(bytes), in_steps(bytes));
        let others = |used: usize| used - self.counted;
        let grant = |used| others(used).checked_add(counted).filter(|used| *used <= ceiling);
        match self.budget.0.used.fetch_update(Relaxed, Relaxed, grant) {
            Ok(_) => {
                self.counted = counted;
                Ok(())
            }
            Err(used) => Err(self.refusal(bytes, ceiling.saturating_sub(others(used)))),
        }
    }

    /// Takes note that the client holds `bytes` in all, whether or not there is room.
    #[inline]
    pub fn report(&mut self, bytes: usize) {
        let counted = in_steps(bytes);
        if counted != self.counted {
            // A decrease wraps around.
            self.budget.0.used.fetch_add(counted.wrapping_sub(self.counted), Relaxed);
            self.counted = counted;
        }
    }

    /// Whether the client holds more than it would be given now.
    #[inline]
    pub fn is_overdrawn(&self) -> bool {
        self.counted > ALLOWANCE_BYTES
            && self.budget.0.used.load(Relaxed) > self.budget.ceiling_for(self.counted)
    }

    fn refusal(&self, needed: usize, left: usize) -> Diagnostic {
        metrics::counter!(REFUSALS).increment(1);
        let megabytes = self.budget.0.limit.load(Relaxed) >> 20;
        Diagnostic::new(SqlState::OUT_OF_MEMORY, "out of memory for Freshgate's clients")
            .with_detail(format!(
                "This connection would hold {needed} bytes, and {left} are left for it; proxy.max_memory_megabytes is {megabytes}."
            ))
            .with_hint("Try again, send less at a time, close prepared statements, or raise proxy.max_memory_megabytes.")
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.report(0);
    }
}

fn in_steps(bytes: usize) -> usize {
    bytes - bytes % STEP_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEGABYTE: usize = 1 << 20;

    #[test]
    fn large_clients_leave_room_for_others_and_the_smallest_need_none() {
        let budget = MemoryBudget::new(MemoryLimits { total: 64 * MEGABYTE, statement: 0 });
        let take = |bytes| {
            let mut account = budget.open_account();
            account.ask(bytes).ok().map(|()| account)
        };
        let take_all = |bytes| Vec::from_iter(std::iter::from_fn(|| take(bytes)));
        let (large, medium) = (take_all(12 * MEGABYTE), take_all(MEGABYTE));
        assert_eq!((large.len(), medium.len()), (4, 16));
        assert!(large[0].is_overdrawn() && !medium[0].is_overdrawn());
        assert!(take(ALLOWANCE_BYTES).is_some());

        drop((large, medium));
        assert_eq!(budget.0.used.load(Relaxed), 0);
    }
}
