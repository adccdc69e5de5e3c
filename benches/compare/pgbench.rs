//! Runs pgbench.

use std::time::Duration;

use tokio::process::Command;

use crate::support::{programs, run_command};

const MAX_THREADS: u64 = 2;
const FEW_TRANSACTIONS: &str = "10";

pub struct Pgbench(Command);

pub struct Outcome {
    pub transactions: f64,
    pub per_second: f64,
}

impl Pgbench {
    /// TPC-B against a loopback port, unless a flag says otherwise.
    pub fn new(port: u16, clients: u64, protocol: &str) -> Self {
        let mut command = Command::new(programs().path("pgbench"));
        command.env_clear().kill_on_drop(true).args([
            "--no-vacuum".into(),
            format!("--client={clients}"),
            format!("--jobs={}", clients.min(MAX_THREADS)),
            format!("--protocol={protocol}"),
            format!("postgresql://postgres@127.0.0.1:{port}/app?sslmode=disable"),
        ]);
        Self(command)
    }

    pub fn flag(mut self, flag: &str) -> Self {
        self.0.arg(flag);
        self
    }

    /// Settings for each connection, as in `PGOPTIONS`.
    pub fn options(mut self, options: &str) -> Self {
        self.0.env("PGOPTIONS", options);
        self
    }

    /// pgbench counts whole seconds. For less than one, each client makes a few transactions.
    pub async fn run(mut self, duration: Duration) -> Outcome {
        match duration.as_secs() {
            0 => self.0.args(["--transactions", FEW_TRANSACTIONS]),
            seconds => self.0.args(["--time", &seconds.to_string()]),
        };
        let report = run_command(&mut self.0, "").await.success();
        let figure = |label: &str| {
            let rest = report.lines().find_map(|line| line.strip_prefix(label));
            let figure = rest.and_then(|rest| rest.split([' ', '/']).next()?.parse().ok());
            figure.unwrap_or_else(|| panic!("pgbench did not report {label:?}:\n{report}"))
        };
        Outcome {
            transactions: figure("number of transactions actually processed: "),
            per_second: figure("tps = "),
        }
    }
}
