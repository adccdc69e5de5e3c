//! Runs pgbench.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use crate::support::{eventually, programs, run_command};

const MAX_THREADS: u64 = 2;
const FEW_TRANSACTIONS: &str = "10";
/// How long one of two runs at a time. The machine's speed changes more slowly than this.
const TURN: Duration = Duration::from_millis(250);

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

/// The transactions a second of two that take short turns, until each has had `duration`.
pub async fn side_by_side([one, other]: [Pgbench; 2], duration: Duration) -> [f64; 2] {
    let mut both = [Paused::start(one).await, Paused::start(other).await];
    while both.iter().any(|it| it.time() < duration) {
        for paused in &mut both {
            paused.take_turn().await;
        }
    }
    let [one, other] = both;
    [one.finish().await, other.finish().await]
}

/// A pgbench that runs only in its turns, and logs when each transaction ends.
struct Paused {
    child: Child,
    logs: TempDir,
    /// When each began and ended, since the epoch.
    turns: Vec<(Duration, Duration)>,
}

impl Paused {
    /// Returns once its clients have logged in.
    async fn start(Pgbench(mut command): Pgbench) -> Self {
        let logs = TempDir::new().unwrap();
        command.args(["--time=3600", "--log"]).current_dir(&logs).stdout(Stdio::null());
        let paused = Self { child: command.spawn().unwrap(), logs, turns: Vec::new() };
        eventually("pgbench logs", async || !read_all(paused.logs.path()).is_empty()).await;
        paused.signal(Signal::STOP);
        paused
    }

    async fn take_turn(&mut self) {
        let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        // What the other has sent is answered first.
        sleep(TURN / 10).await;
        let began = now();
        self.signal(Signal::CONT);
        sleep(TURN).await;
        self.signal(Signal::STOP);
        self.turns.push((began, now()));
    }

    fn time(&self) -> Duration {
        self.turns.iter().map(|(began, ended)| *ended - *began).sum()
    }

    async fn finish(mut self) -> f64 {
        // It takes the alarm for the end of its time.
        [Signal::ALARM, Signal::CONT].into_iter().for_each(|signal| self.signal(signal));
        assert!(self.child.wait().await.unwrap().success(), "pgbench has failed");
        let is_in_a_turn = |line: &&str| {
            let mut fields = line.split(' ').skip(4).map(|field| field.parse().unwrap());
            let at = Duration::from_secs(fields.next().unwrap())
                + Duration::from_micros(fields.next().unwrap());
            self.turns.iter().any(|(began, ended)| (began..=ended).contains(&&at))
        };
        let transactions = read_all(self.logs.path()).lines().filter(is_in_a_turn).count();
        transactions as f64 / self.time().as_secs_f64()
    }

    fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.child.id().unwrap().cast_signed()).unwrap();
        kill_process(pid, signal).unwrap();
    }
}

fn read_all(directory: &Path) -> String {
    fs::read_dir(directory)
        .unwrap()
        .map(|it| fs::read_to_string(it.unwrap().path()).unwrap())
        .collect()
}
