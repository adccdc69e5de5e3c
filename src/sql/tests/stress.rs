//! No text may overflow the stack or stall a thread.

use std::sync::mpsc;
use std::time::Duration;

use crate::sql::{Reads, Shape, Syntax, statements};

/// Leaves a wide margin.
const STACK_BYTES: usize = Reads::STACK_BYTES / 4;
/// Far above what a linear pass needs on a busy machine, and far below what backtracking would.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(20);

/// What comes before, around and after a core, in each way that SQL can nest or repeat.
const NESTINGS: [(&str, &str, &str, &str); 26] = [
    ("SELECT 1 FROM t", "", "", " JOIN t"),
    ("COPY (", "EXPLAIN ", "TABLE t) TO STDOUT", ""),
    ("SELECT ", "(", "1", ")"),
    ("SELECT ", "f(", "1", ")"),
    ("SELECT ", "CAST(", "1", " AS int)"),
    ("SELECT ", "position(", "1", " IN a)"),
    ("SELECT ", "ARRAY[", "1", "]"),
    ("SELECT ", "CASE WHEN a THEN ", "1", " END"),
    ("SELECT ", "CASE ", "1", ""),
    ("SELECT ", "NOT ", "a", ""),
    ("SELECT ", "interval ", "''", ""),
    ("SELECT ", "", "a", " OR a"),
    ("SELECT ", "", "a", "::int"),
    ("SELECT ", "", "a", ".a"),
    ("SELECT ", "", "a", "[]::a[]"),
    ("SELECT ", "+", "1", ""),
    ("SELECT ", "/*", "", "*/"),
    ("SELECT ", "(SELECT ", "1", " FROM t)"),
    ("SELECT 1 FROM ", "(", "t", " JOIN t ON true)"),
    ("SELECT 1 FROM ", "t JOIN ", "t", " ON true"),
    ("SELECT 1 FROM ", "((SELECT 1 FROM ", "t", ") a JOIN t ON true)"),
    ("", "WITH a AS (", "TABLE t", ") TABLE a"),
    ("", "(", "TABLE t", ")"),
    ("", "", "SELECT 1 FROM t", " UNION SELECT 1"),
    ("WITH a AS (TABLE t)", "", "", ", a AS (TABLE a)"),
    ("SET CURRENT QUERY WAITFORDATA = ", "(", "1", ")"),
];

fn analyse(text: &str) {
    for statement in statements(text.as_bytes(), Syntax::default()) {
        let shape = Shape::of(&text.as_bytes()[statement.range], Syntax::default());
        _ = shape.text().map(|text| Reads::of(str::from_utf8(text).unwrap()));
    }
}

#[test]
fn nesting_and_repetition_of_any_depth_end_in_time() {
    for (start, open, core, close) in NESTINGS {
        let (done, finished) = mpsc::channel();
        let run = move || {
            for depth in [5, 10, 20, 31, 63, 100, 240, 490, 999, 4000, 100_000] {
                // A parser backtracks most when the innermost part is wrong.
                for core in [core, "a a a"] {
                    analyse(&[start, &open.repeat(depth), core, &close.repeat(depth)].concat());
                }
            }
            done.send(()).unwrap();
        };
        // An overflow aborts the process, and prints only the thread's name.
        let name = [start, open, core, close].concat();
        std::thread::Builder::new().name(name.clone()).stack_size(STACK_BYTES).spawn(run).unwrap();
        assert_eq!(finished.recv_timeout(CLIENT_TIMEOUT), Ok(()), "{name}");
    }
}
