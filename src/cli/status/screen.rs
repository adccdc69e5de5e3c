//! The page on a terminal, redrawn in place, with a bar for each copy that is under way.

use std::collections::BTreeMap;

use console::{Alignment, Term, measure_text_width, pad_str, style, truncate_str};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::page;
use super::snapshot::{Load, Snapshot, Table};
use super::text::printable;

const MAX_BARS: usize = 8;

pub struct Screen {
    terminal: Term,
    all: MultiProgress,
    /// The page, as the message of a bar that shows nothing else. Only `--watch` has it.
    text: Option<ProgressBar>,
    bars: BTreeMap<String, ProgressBar>,
}

impl Screen {
    pub fn new(watch: bool) -> Self {
        let terminal = Term::buffered_stdout();
        let target = ProgressDrawTarget::term_like(Box::new(terminal.clone()));
        let all = MultiProgress::with_draw_target(target);
        let text = watch.then(|| all.add(bar()).with_style(template("{msg}")));
        Self { terminal, all, text, bars: BTreeMap::new() }
    }

    /// Draws the bars, and under `--watch` the page above them.
    pub fn show(&mut self, snapshot: &Snapshot) {
        let height = usize::from(self.terminal.size().0);
        let loads = snapshot.tables.iter().filter_map(Table::load);
        let loads: Vec<Load> = loads.take(MAX_BARS.min(height / 4)).collect();
        self.set_bars(&loads);
        // Last, because removing a bar redraws nothing. One line is left for the cursor.
        self.set_text(&page::lines(snapshot, height.saturating_sub(loads.len() + 1)));
    }

    /// Replaces all, so that nobody takes old figures for current ones.
    pub fn show_outage(&mut self, cause: &str) {
        self.set_bars(&[]);
        if let Some(text) = &self.text {
            text.set_message(format!("{}\n{cause}", style("Trying again each second.").red()));
        }
    }

    fn set_text(&self, lines: &[String]) {
        let Some(text) = &self.text else { return };
        let width = usize::from(self.terminal.size().1);
        let lines: Vec<_> = lines.iter().map(|line| truncate_str(line, width, "…")).collect();
        text.set_message(lines.join("\n"));
    }

    fn set_bars(&mut self, loads: &[Load]) {
        self.bars.retain(|table, bar| {
            let goes_on = loads.iter().any(|load| load.table == table);
            if !goes_on {
                self.all.remove(bar);
            }
            goes_on
        });
        let widest = loads.iter().map(|load| measure_text_width(&printable(load.table))).max();
        let width = widest.unwrap_or_default().min(usize::from(self.terminal.size().1) / 3);
        for load in loads {
            let is_new = !self.bars.contains_key(load.table);
            let bar = self.bars.entry(load.table.to_owned()).or_insert_with(|| self.all.add(bar()));
            // The time left can be told only from two readings of one attempt.
            let has_pace = !is_new && load.rows > bar.position() && load.percent() != Some(100);
            bar.set_style(template(match (load.expected, has_pace) {
                (Some(_), true) => "{prefix} {wide_bar:.cyan} {msg:>3}% {eta:>4} left",
                (Some(_), false) => "{prefix} {wide_bar:.cyan} {msg:>3}%          ",
                (None, _) => "{prefix} {human_pos} rows so far",
            }));
            let starts_over = is_new || load.rows < bar.position();
            bar.update(|state| {
                state.set_len(load.expected.unwrap_or(load.rows));
                state.set_pos(load.rows);
            });
            if starts_over {
                bar.reset_eta();
            }
            // The bar's own percentage would round up to 100.
            bar.set_message(load.percent().unwrap_or_default().to_string());
            let name = printable(load.table);
            bar.set_prefix(pad_str(&name, width, Alignment::Left, Some("…")).into_owned());
        }
    }
}

/// It stays on the screen as it is when the program ends.
fn bar() -> ProgressBar {
    ProgressBar::hidden().with_finish(ProgressFinish::Abandon)
}

fn template(text: &str) -> ProgressStyle {
    ProgressStyle::with_template(text).expect("our templates are valid")
}
