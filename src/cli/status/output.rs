//! Where answers go: JSON, plain text, or a terminal.

use std::io::{self, IsTerminal, Write};
use std::time::SystemTime;

use super::client::Answer;
use super::page;
use super::screen::Screen;
use super::text::printable_json;

/// The height of a page that is neither redrawn in place nor printed once into a pipe or a file.
const PAGE_LINES: usize = 50;

pub struct Output {
    form: Form,
    watch: bool,
    /// The outage that has been reported, until it ends.
    outage: Option<String>,
}

enum Form {
    Json,
    Plain,
    Terminal(Screen),
}

impl Output {
    pub fn new(json: bool, watch: bool) -> Self {
        let can_redraw = std::env::var_os("TERM").is_some_and(|name| name != "dumb");
        let form = if json {
            Form::Json
        } else if io::stdout().is_terminal() && can_redraw {
            Form::Terminal(Screen::new(watch))
        } else {
            Form::Plain
        };
        Self { form, watch, outage: None }
    }

    pub fn show(&mut self, Answer { json, snapshot }: &Answer) -> io::Result<()> {
        self.outage = None;
        match (&mut self.form, self.watch) {
            (Form::Json, true) => print([printable_json(&json.to_string())]),
            (Form::Json, false) => print(format!("{json:#}").lines().map(printable_json)),
            (Form::Plain, true) => {
                let time = format!("--- {}", humantime::format_rfc3339_seconds(SystemTime::now()));
                print([time].into_iter().chain(page::lines(snapshot, PAGE_LINES)))
            }
            (Form::Plain, false) => print(page::lines(snapshot, usize::MAX)),
            (Form::Terminal(screen), watch) => {
                if !watch {
                    print(page::lines(snapshot, PAGE_LINES))?;
                }
                screen.show(snapshot);
                Ok(())
            }
        }
    }

    /// Off a terminal, each cause is told once, on standard error.
    pub fn show_outage(&mut self, cause: &str) {
        if let Form::Terminal(screen) = &mut self.form {
            screen.show_outage(cause);
        } else if self.outage.as_deref() != Some(cause) {
            let _ = writeln!(io::stderr(), "freshgate: {cause}; trying again each second");
        }
        self.outage = Some(cause.to_owned());
    }
}

fn print(lines: impl IntoIterator<Item = String>) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    lines.into_iter().try_for_each(|line| writeln!(out, "{line}"))?;
    out.flush()
}
