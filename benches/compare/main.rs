//! Freshgate against a direct connection, PgBouncer, Pgpool-II and a native subscription.
//!
//! `make bench` runs this at full size on a release build, and prints the table of
//! docs/performance.md. Under `cargo test` it is a smoke pass: tiny sizes and one round, where
//! only the checks that the data agree can fail.

#[path = "../../tests/citus/cluster.rs"]
mod citus;
mod datasets;
mod delay;
mod pgbench;
mod pgpool;
mod plan;
mod process;
mod replica;
mod report;
mod scenarios;
#[path = "../../tests/integration/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use more of it")]
mod support;
mod wire;

use std::process::ExitCode;
use std::time::Instant;

use plan::Plan;

#[tokio::main]
async fn main() -> ExitCode {
    let plan = match Plan::from_invocation() {
        Ok(plan) => plan,
        Err(mistake) => {
            eprintln!("{mistake}");
            return ExitCode::FAILURE;
        }
    };
    let mut rows = Vec::new();
    for (name, scenario) in scenarios::ALL.iter().filter(|(name, ..)| plan.includes(name)) {
        let began = Instant::now();
        let found = scenario(&plan).await;
        eprintln!("bench {name} ... ok ({:.0} s)", began.elapsed().as_secs_f64());
        if !plan.is_smoke {
            found.iter().for_each(|row| eprintln!("  {row}"));
        }
        rows.extend(found);
    }
    if !plan.is_smoke {
        report::print(&rows, &plan);
    }
    ExitCode::SUCCESS
}
