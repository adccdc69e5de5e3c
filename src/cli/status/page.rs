//! A snapshot as lines of text. Colours appear only where standard output takes them.

use console::Alignment::{Left, Right};
use console::style;
use indicatif::{BinaryBytes, HumanCount};

use super::snapshot::{Instance, Problem, Set, Snapshot, TABLE_STATES, Table};
use super::text::{columns, printable};

/// What the blank lines and the count of tables take.
const FRAME_LINES: usize = 3;

/// At most `height` lines, if that is 14 or more. What is left out is counted.
pub fn lines(snapshot: &Snapshot, height: usize) -> Vec<String> {
    // An engine always has the set default. With --follow there is none.
    let has_engine = !snapshot.sets.is_empty();
    let mut lines = instance(&snapshot.status, has_engine);
    if has_engine {
        lines.push(String::new());
        lines.extend(sets(&snapshot.sets, height / 3));
    }
    // The first lines have shown an interruption.
    let others = snapshot.problems.iter().filter(|it| !it.is("interruption"));
    let room = height.saturating_sub(lines.len() + FRAME_LINES);
    let problems = problems(&Vec::from_iter(others), room / 2);
    let room = room.saturating_sub(problems.len());
    lines.extend([String::new(), census(&snapshot.tables, has_engine)]);
    if !snapshot.tables.is_empty() {
        lines.extend(tables(&snapshot.tables_by_urgency(), room));
    }
    lines.extend(problems);
    lines
}

fn instance(status: &Instance, has_engine: bool) -> Vec<String> {
    let [wal, spool] = [status.retained_wal_bytes, status.spool_bytes].map(BinaryBytes);
    let summary = format!(
        "Synchronization is {}. Lag {}{}.",
        state(&status.state),
        seconds(status.lag_seconds),
        if has_engine { format!(", retained WAL {wal}, spool {spool}") } else { String::new() },
    );
    let interruption = (status.error.as_deref())
        .map(|cause| format!("{} {}", style("No changes flow:").red(), printable(cause)));
    [summary].into_iter().chain(interruption).collect()
}

fn sets(sets: &[Set], height: usize) -> Vec<String> {
    let (shown, rest) = fit(sets, height, "sets");
    let row = |set: &Set| {
        let (count, lag) = (HumanCount(set.tables).to_string(), seconds(set.lag_seconds));
        [printable(&set.set), state(&set.state), printable(&set.timing), count, lag]
    };
    let heading = heading(["SET", "STATE", "TIMING", "TABLES", "LAG"]);
    let rows: Vec<_> = [heading].into_iter().chain(shown.iter().map(row)).collect();
    columns([Left, Left, Left, Right, Right], &rows).into_iter().chain(rest).collect()
}

fn census(tables: &[Table], has_engine: bool) -> String {
    let count = |name| {
        let count = tables.iter().filter(|table| table.state == name).count();
        (count > 0).then(|| format!("{} {}", HumanCount(count as u64), state(name)))
    };
    let counts = TABLE_STATES.into_iter().filter_map(count).collect::<Vec<_>>().join(", ");
    if tables.is_empty() && !has_engine {
        "No tables.".into()
    } else if tables.is_empty() {
        "No tables. Add some with --tables, or with ADD TABLE on the console.".into()
    } else {
        format!("Tables: {counts}.")
    }
}

fn tables(tables: &[&Table], height: usize) -> Vec<String> {
    let (shown, rest) = fit(tables, height, "tables");
    let row = |table: &&Table| {
        let lag = table.lag_seconds.map(seconds).unwrap_or_default();
        [printable(&table.table), printable(&table.set), state(&table.state), lag, note(table)]
    };
    let heading = heading(["TABLE", "SET", "STATE", "LAG", "NOTE"]);
    let rows: Vec<_> = [heading].into_iter().chain(shown.iter().map(row)).collect();
    columns([Left, Left, Left, Right, Left], &rows).into_iter().chain(rest).collect()
}

/// A count, and two lines for each problem that fits in `height`.
fn problems(problems: &[&Problem], height: usize) -> Vec<String> {
    if problems.is_empty() {
        return Vec::new();
    }
    let shown = &problems[..problems.len().min(height.saturating_sub(2) / 2)];
    let count = style(format!("Problems: {}.", HumanCount(problems.len() as u64))).yellow();
    let rest = if shown.len() < problems.len() { " --json lists all." } else { "" };
    let entry = |problem: &&Problem| {
        // These causes name their subjects.
        let is_named = problem.is("skipped_table") || problem.is("object_error");
        let table = problem.table.as_ref().filter(|_| !is_named);
        let table = table.map(|table| format!("{table}: ")).unwrap_or_default();
        [format!("{table}{}", problem.cause), format!("  Remedy: {}", problem.remedy)]
    };
    let entries = shown.iter().flat_map(entry).map(|line| printable(&line));
    [String::new(), format!("{count}{rest}")].into_iter().chain(entries).collect()
}

fn note(table: &Table) -> String {
    let progress = table.load().map(|load| match load.expected.zip(load.percent()) {
        Some((expected, percent)) => {
            format!("{percent}%, {} of about {} rows", HumanCount(load.rows), HumanCount(expected))
        }
        None => format!("{} rows", HumanCount(load.rows)),
    });
    let cause = table.error.as_deref().or(table.waiting_for.as_deref()).map(printable);
    progress.into_iter().chain(cause).collect::<Vec<_>>().join("; ")
}

/// The items that fit in `height` lines with a heading, and the line that stands for the others.
fn fit<'a, T>(items: &'a [T], height: usize, what: &str) -> (&'a [T], Option<String>) {
    if items.len() < height {
        return (items, None);
    }
    let (shown, rest) = items.split_at(height.saturating_sub(2));
    (shown, Some(format!("… {} more {what}; --json lists all", HumanCount(rest.len() as u64))))
}

fn heading<const N: usize>(titles: [&str; N]) -> [String; N] {
    titles.map(|title| style(title).bold().to_string())
}

fn state(name: &str) -> String {
    let plain = style(printable(name));
    match name {
        "Started" | "Active" => plain.green(),
        "Loading" | "Configuring" => plain.cyan(),
        "Stopped" | "Inactive" => plain.yellow(),
        "Error" => plain.red(),
        _ => plain,
    }
    .to_string()
}

fn seconds(seconds: f64) -> String {
    format!("{seconds:.*} s", if seconds < 10.0 { 3 } else { 0 })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ten_thousand_tables_fit_any_screen_with_the_urgent_ones_first() {
        let table = |number: u32| {
            let state = match number {
                9000 => "Error",
                8000 => "Loading",
                _ => "Active",
            };
            json!({
                "table": format!("public.t{number}"), "set": "s", "state": state,
                "lag_seconds": (number == 7000).then_some(12.3),
                "loaded_rows": (number == 8000).then_some(2999), "estimated_rows": 3000,
            })
        };
        let set = json!({"set": "s", "state": "Active", "timing": "event", "tables": 1, "lag_seconds": 0});
        let problem = json!({"table": "public.x", "cause": "no key", "remedy": "Add one."});
        let snapshot: Snapshot = serde_json::from_value(json!({
            "status": {"state": "Started", "lag_seconds": 0, "retained_wal_bytes": 0, "spool_bytes": 0, "error": "away"},
            "sets": vec![set; 100],
            "tables": Vec::from_iter((0..10_000).map(table)),
            "problems": vec![problem; 100],
        }))
        .unwrap();
        for height in 0..60 {
            assert!(lines(&snapshot, height).len() <= height.max(14), "{height}");
        }
        assert!(lines(&snapshot, usize::MAX).len() > 10_300);

        let page = lines(&snapshot, 32).join("\n");
        let page = console::strip_ansi_codes(&page);
        let in_order = [
            "9,998 Active",
            "t9000",
            "t8000",
            "99%, 2,999 of",
            "t7000",
            "12 s",
            "t0",
            "more tables",
            "Problems: 100. --json lists all.",
            "public.x: no key\n  Remedy: Add one.",
        ];
        let places =
            in_order.map(|part| page.find(part).unwrap_or_else(|| panic!("{part}: {page}")));
        assert!(places.is_sorted(), "{page}");
    }
}
