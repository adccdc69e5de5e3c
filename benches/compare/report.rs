//! Medians, spreads and ratios, as a Markdown table.

use std::fmt;

use crate::plan::Plan;
use crate::support::programs;

/// One figure from each round.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn push(&mut self, value: f64) {
        self.0.insert(self.0.partition_point(|other| *other < value), value);
    }

    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2].midpoint(self.0[(self.0.len() - 1) / 2])
    }

    pub fn percentile(&self, percent: usize) -> f64 {
        self.0[(self.0.len() * percent).div_ceil(100) - 1]
    }

    /// The median, and half the range as a share of it.
    fn show(&self, unit: &str) -> String {
        let (median, range) = (self.median(), self.0[self.0.len() - 1] - self.0[0]);
        let figure = format!("{} {unit}", number(median)).trim_end().to_owned();
        if range == 0.0 || median == 0.0 {
            return figure;
        }
        format!("{figure} ±{:.0}%", 50.0 * range / median)
    }
}

/// What Freshgate aims for.
#[derive(Clone, Copy)]
pub enum Goal {
    /// Our figure over the peer's is at least this.
    AtLeast(f64),
    /// Our figure over the peer's is at most this.
    AtMost(f64),
    /// The peer's time over ours is at least this.
    Faster(f64),
    /// Our figure itself is at most this.
    Within(f64),
    /// The ratio of times is reported, with no aim.
    Speedup,
    /// Our figure over the peer's is reported, with no aim.
    Reported,
}

pub struct Row {
    work: String,
    unit: &'static str,
    ours: Samples,
    /// The ratio is to the first.
    peers: Vec<(String, Samples)>,
    goal: Goal,
}

impl Row {
    pub fn new(work: impl Into<String>, unit: &'static str, ours: Samples, goal: Goal) -> Self {
        Self { work: work.into(), unit, ours, peers: Vec::new(), goal }
    }

    pub fn against(mut self, peer: impl Into<String>, samples: Samples) -> Self {
        self.peers.push((peer.into(), samples));
        self
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { work, unit, ours, peers, goal } = self;
        let share = peers.first().map_or(f64::NAN, |(_, peer)| ours.median() / peer.median());
        let ratio = match goal {
            _ if peers.is_empty() => String::new(),
            Goal::Faster(_) | Goal::Speedup => format!("{:.2}× as fast", 1.0 / share),
            _ => format!("{share:.2}×"),
        };
        let judged = |aim: String, is_met: bool| aim + if is_met { ": met" } else { ": **short**" };
        let goal = match *goal {
            Goal::AtLeast(aim) => judged(format!("≥ {aim}×"), share >= aim),
            Goal::AtMost(aim) => judged(format!("≤ {aim}×"), share <= aim),
            Goal::Faster(aim) => judged(format!("≥ {aim}×"), 1.0 / share >= aim),
            Goal::Within(aim) => {
                judged(format!("≤ {aim} {unit}").trim_end().into(), ours.median() <= aim)
            }
            Goal::Speedup | Goal::Reported => String::new(),
        };
        let peers =
            Vec::from_iter(peers.iter().map(|(name, s)| format!("{name}: {}", s.show(unit))));
        write!(f, "| {work} | {} | {} | {ratio} | {goal} |", ours.show(unit), peers.join("; "))
    }
}

pub fn print(rows: &[Row], plan: &Plan) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let processor = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model =
        processor.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    println!(
        "PostgreSQL {} on {cores} cores ({}). Medians of up to {} rounds, ± half their range.\n",
        programs().version(),
        model.map_or("unknown processor", |(_, model)| model),
        plan.rounds,
    );
    println!("| Work | Freshgate | Against | Ratio | Goal |\n|---|---|---|---|---|");
    rows.iter().for_each(|row| println!("{row}"));
}

/// A whole number with its thousands set off.
pub fn count(value: u64) -> String {
    if value < 1000 {
        value.to_string()
    } else {
        format!("{},{:03}", count(value / 1000), value % 1000)
    }
}

fn number(value: f64) -> String {
    match value {
        _ if value >= 100.0 || value.fract() == 0.0 => count(value.round() as u64),
        10.0.. => format!("{value:.1}"),
        0.1.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}
