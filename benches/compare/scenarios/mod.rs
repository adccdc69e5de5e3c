//! The work that is measured. Each scenario starts its own servers, and checks its own data.

mod catch_up;
mod citus;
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

/// Round trips to a server.
const NEAR: Duration = Duration::ZERO;
const ONE_MS: Duration = Duration::from_millis(1);
const TEN_MS: Duration = Duration::from_millis(10);

/// In the order of the table.
pub const ALL: &[(&str, Scenario)] = &[
    ("reads-1", |plan| Box::pin(proxy::reads(plan, 1))),
    ("reads-spin", |plan| Box::pin(proxy::spinning(plan))),
    ("reads-32", |plan| Box::pin(proxy::reads(plan, 32))),
    ("reads-waiting", |plan| Box::pin(proxy::waiting_reads(plan))),
    ("reads-tolerant", |plan| Box::pin(proxy::tolerant_reads(plan, NEAR))),
    ("reads-pooled", |plan| Box::pin(proxy::pooled_reads(plan))),
    ("routed", |plan| Box::pin(routed::run(plan))),
    ("result", |plan| Box::pin(proxy::large_result(plan))),
    ("latency-idle", |plan| Box::pin(latency::idle(plan, NEAR))),
    ("latency-busy", |plan| Box::pin(latency::busy(plan))),
    ("load", |plan| Box::pin(load::run(plan, NEAR))),
    ("reload", |plan| Box::pin(load::again(plan))),
    ("many-tables", |plan| Box::pin(load::many_tables(plan))),
    ("catch-up-tpcb", |plan| Box::pin(catch_up::tpcb(plan, NEAR))),
    ("catch-up-updates", |plan| Box::pin(catch_up::updates(plan, 100))),
    ("catch-up-large", |plan| Box::pin(catch_up::updates(plan, 1))),
    ("catch-up-inserts", |plan| Box::pin(catch_up::inserts(plan))),
    ("small-table", |plan| Box::pin(latency::behind_large_update(plan))),
    ("source", |plan| Box::pin(source::throughput(plan))),
    ("clients", |plan| Box::pin(footprint::clients(plan, false))),
    ("clients-pooled", |plan| Box::pin(footprint::clients(plan, true))),
    ("large-row", |plan| Box::pin(footprint::large_row(plan))),
    ("backlog", |plan| Box::pin(scale::backlog(plan))),
    ("waiters", |plan| Box::pin(waiters::run(plan))),
    ("tables", |plan| Box::pin(scale::tables(plan))),
    ("partitions", |plan| Box::pin(scale::partitions(plan))),
    ("schema-full", |plan| Box::pin(schema::run(plan))),
    ("idle", |plan| Box::pin(footprint::idle(plan))),
    ("far-1ms-latency", |plan| Box::pin(latency::idle(plan, ONE_MS))),
    ("far-1ms-load", |plan| Box::pin(load::run(plan, ONE_MS))),
    ("far-1ms-catch-up", |plan| Box::pin(catch_up::tpcb(plan, ONE_MS))),
    ("far-10ms-reads", |plan| Box::pin(proxy::tolerant_reads(plan, TEN_MS))),
    ("far-10ms-latency", |plan| Box::pin(latency::idle(plan, TEN_MS))),
    ("far-10ms-load", |plan| Box::pin(load::run(plan, TEN_MS))),
    ("far-10ms-catch-up", |plan| Box::pin(catch_up::tpcb(plan, TEN_MS))),
    ("far-target", |plan| Box::pin(catch_up::with_far_target(plan, TEN_MS))),
    ("citus", |plan| Box::pin(citus::run(plan))),
];

/// Names a piece of work, with the distance to the source if there is one.
fn at_distance(round_trip: Duration, work: &str) -> String {
    match round_trip.as_millis() {
        0 => work.to_owned(),
        milliseconds => format!("Source {milliseconds} ms away. {work}"),
    }
}
