//! The work that is measured. Each scenario starts its own servers, and checks its own data.

mod catch_up;
mod footprint;
mod latency;
mod load;
mod proxy;
mod scale;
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

/// In the order of the table.
pub const ALL: &[(&str, Scenario)] = &[
    ("reads-1", |plan| Box::pin(proxy::reads(plan, 1))),
    ("reads-32", |plan| Box::pin(proxy::reads(plan, 32))),
    ("reads-waiting", |plan| Box::pin(proxy::waiting_reads(plan))),
    ("result", |plan| Box::pin(proxy::large_result(plan))),
    ("latency-idle", |plan| Box::pin(latency::idle(plan, NEAR))),
    ("latency-busy", |plan| Box::pin(latency::busy(plan))),
    ("load", |plan| Box::pin(load::run(plan, NEAR))),
    ("catch-up-tpcb", |plan| Box::pin(catch_up::tpcb(plan, NEAR))),
    ("catch-up-updates", |plan| Box::pin(catch_up::updates(plan))),
    ("catch-up-inserts", |plan| Box::pin(catch_up::inserts(plan))),
    ("small-table", |plan| Box::pin(latency::behind_large_update(plan))),
    ("source", |plan| Box::pin(source::throughput(plan))),
    ("clients", |plan| Box::pin(footprint::clients(plan))),
    ("backlog", |plan| Box::pin(scale::backlog(plan))),
    ("waiters", |plan| Box::pin(waiters::run(plan))),
    ("tables", |plan| Box::pin(scale::tables(plan))),
    ("idle", |plan| Box::pin(footprint::idle(plan))),
    ("far-1ms-latency", |plan| Box::pin(latency::idle(plan, ONE_MS))),
    ("far-1ms-load", |plan| Box::pin(load::run(plan, ONE_MS))),
    ("far-1ms-catch-up", |plan| Box::pin(catch_up::tpcb(plan, ONE_MS))),
    ("far-10ms-latency", |plan| Box::pin(latency::idle(plan, TEN_MS))),
    ("far-10ms-load", |plan| Box::pin(load::run(plan, TEN_MS))),
    ("far-10ms-catch-up", |plan| Box::pin(catch_up::tpcb(plan, TEN_MS))),
];

/// Names a piece of work, with the distance to the source if there is one.
fn at_distance(round_trip: Duration, work: &str) -> String {
    match round_trip.as_millis() {
        0 => work.to_owned(),
        milliseconds => format!("Source {milliseconds} ms away. {work}"),
    }
}
