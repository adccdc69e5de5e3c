//! What `--schema full` costs.

use std::time::{Duration, Instant};

use super::latency::milliseconds;
use crate::plan::Plan;
use crate::process::cpu_percent;
use crate::replica::execute;
use crate::report::{Goal, Row, Samples, count};
use crate::support::{Pair, Sql, eventually};
use crate::wire::Wire;

/// Lets the comparison that follows each piece of DDL end.
const PAUSE: Duration = Duration::from_millis(100);

pub async fn run(plan: &Plan) -> Vec<Row> {
    let sizes = [plan.size(1000, 4), plan.size(10, 1)];
    let [many, few] = sizes.map(|tables| format!("{} objects", count(3 * tables)));
    let [(reads, idle), (short_reads, short_idle)] =
        [measure(plan, sizes[0]).await, measure(plan, sizes[1]).await];
    let (read, nothing) =
        ("Replace a view, then read it", "Nothing happening, with `--schema full`");
    vec![
        Row::new(format!("{read}, among {many}"), "ms", reads, Goal::Reported)
            .against(&few, short_reads),
        Row::new(format!("{nothing} and {many}"), "% of a core", idle, Goal::Reported)
            .against(&few, short_idle),
    ]
}

/// Each table has a function and a view.
async fn measure(plan: &Plan, tables: u64) -> (Samples, Samples) {
    let pair = Pair::start().await;
    let source = pair.source.connect().await;
    let create = format!(
        "DO $$ BEGIN FOR n IN 1..{tables} LOOP
            EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY); CREATE FUNCTION f%1$s(int) RETURNS int IMMUTABLE RETURN $1;
                CREATE VIEW v%1$s AS SELECT f%1$s(id) FROM t%1$s', n);
            COMMIT;
        END LOOP; END $$"
    );
    execute(&source, &create).await;
    let freshgate = pair.freshgate().tables("public.*").flag("--schema", "full").start().await;
    let (mut reader, console) = (Wire::waiting(freshgate.port()), freshgate.console().await);
    assert_eq!(reader.value(&format!("SELECT count(*) FROM v{tables}")), "0");
    let is_settled = async || !console.lines("SHOW OBJECTS").await.concat().contains("|Loading|");
    eventually("all objects are made", is_settled).await;

    let (mut reads, mut idle) = (Samples::default(), Samples::default());
    for _ in 0..plan.rounds {
        let mut times = Samples::default();
        for _ in 0..plan.size(20, 1) {
            tokio::time::sleep(PAUSE).await;
            let value = rand::random::<u16>();
            source.run(&format!("CREATE OR REPLACE VIEW replaced AS SELECT {value}")).await;
            let began = Instant::now();
            assert_eq!(reader.value("TABLE replaced"), value.to_string());
            times.push(milliseconds(began.elapsed()));
        }
        reads.push(times.median());
        tokio::time::sleep(plan.duration(2)).await;
        idle.push(cpu_percent(freshgate.pid(), plan.duration(4)).await);
    }
    (reads, idle)
}
