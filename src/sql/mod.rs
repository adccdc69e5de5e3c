//! SQL text in, facts out. No I/O.
