//! The work that is measured. Each scenario starts its own servers, and checks its own data.

mod catch_up;
mod footprint;
mod latency;
mod load;
mod proxy;
mod routed;
mod scale;
mod schema;
mod source;
mod waiters;

use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use crate::plan::Plan;
use crate::report::Row;

type Scenario = fn(&Plan) -> LocalBoxFuture<'_, Vec<Row>>;

/// Round trips to the source.
const NEAR: Duration = Duration::ZERO;
const ONE_MS: Duration = Duration::from_millis(1);
const TEN_MS: Duration = Duration::from_millis(10);

/// In the order of the table. The number thins out the rounds of those that take long.
pub const ALL: &[(&str, usize, Scenario)] = &[
    ("reads-1", 1, |plan| Box::pin(proxy::reads(plan, 1))),
    ("reads-32", 1, |plan| Box::pin(proxy::reads(plan, 32))),
    ("reads-waiting", 1, |plan| Box::pin(proxy::waiting_reads(plan))),
    ("reads-tolerant", 1, |plan| Box::pin(proxy::tolerant_reads(plan, NEAR))),
    ("reads-pooled", 1, |plan| Box::pin(proxy::pooled_reads(plan))),
    ("routed", 1, |plan| Box::pin(routed::run(plan))),
    ("result", 1, |plan| Box::pin(proxy::large_result(plan))),
    ("latency-idle", 1, |plan| Box::pin(latency::idle(plan, NEAR))),
    ("latency-busy", 1, |plan| Box::pin(latency::busy(plan))),
    ("load", 1, |plan| Box::pin(load::run(plan, NEAR))),
    ("catch-up-tpcb", 1, |plan| Box::pin(catch_up::tpcb(plan, NEAR))),
    ("catch-up-updates", 2, |plan| Box::pin(catch_up::updates(plan))),
    ("catch-up-inserts", 2, |plan| Box::pin(catch_up::inserts(plan))),
    ("small-table", 2, |plan| Box::pin(latency::behind_large_update(plan))),
    ("source", 1, |plan| Box::pin(source::throughput(plan))),
    ("clients", 1, |plan| Box::pin(footprint::clients(plan, false))),
    ("clients-pooled", 3, |plan| Box::pin(footprint::clients(plan, true))),
    ("backlog", 2, |plan| Box::pin(scale::backlog(plan))),
    ("waiters", 1, |plan| Box::pin(waiters::run(plan))),
    ("tables", 1, |plan| Box::pin(scale::tables(plan))),
    ("schema-full", 1, |plan| Box::pin(schema::run(plan))),
    ("idle", 1, |plan| Box::pin(footprint::idle(plan))),
    ("far-1ms-latency", 1, |plan| Box::pin(latency::idle(plan, ONE_MS))),
    ("far-1ms-load", 3, |plan| Box::pin(load::run(plan, ONE_MS))),
    ("far-1ms-catch-up", 3, |plan| Box::pin(catch_up::tpcb(plan, ONE_MS))),
    ("far-10ms-reads", 1, |plan| Box::pin(proxy::tolerant_reads(plan, TEN_MS))),
    ("far-10ms-latency", 1, |plan| Box::pin(latency::idle(plan, TEN_MS))),
    ("far-10ms-load", 3, |plan| Box::pin(load::run(plan, TEN_MS))),
    ("far-10ms-catch-up", 3, |plan| Box::pin(catch_up::tpcb(plan, TEN_MS))),
];

/// Names a piece of work, with the distance to the source if there is one.
fn at_distance(round_trip: Duration, work: &str) -> String {
    match round_trip.as_millis() {
        0 => work.to_owned(),
        milliseconds => format!("Source {milliseconds} ms away. {work}"),
    }
}
