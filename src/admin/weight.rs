//! How large a console message or the body of a request may be, and the memory that it comes to take.

use tokio_postgres::error::SqlState;

use crate::pg::Diagnostic;

/// Room for the longest names of 50,000 tables.
pub const MAX_REQUEST_BYTES: usize = 8 << 20;
const MAX_LIST_ITEMS: usize = 100_000;

/// How often the text is copied on its way into a command.
const COPIES: usize = 4;
/// Each of these may begin another name, piece of a pattern or JSON value, or be an escaped one.
const SEPARATORS: &[u8] = b",.*[{\\";
/// The most that one of those takes beside its text.
const PIECE_BYTES: usize = 512;

/// An upper bound for the memory that `request` takes once it is parsed.
pub fn of(request: &[u8]) -> Result<usize, Diagnostic> {
    if memchr::memchr_iter(b',', request).count() >= MAX_LIST_ITEMS {
        let message = format!("a request may list at most {MAX_LIST_ITEMS} names or values");
        return Err(Diagnostic::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
            .with_hint("Send fewer at a time, or use a pattern such as sales.*."));
    }
    let pieces = 1 + request.iter().filter(|byte| SEPARATORS.contains(byte)).count();
    Ok(COPIES * request.len() + PIECE_BYTES * pieces)
}
