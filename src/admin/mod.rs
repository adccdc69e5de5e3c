//! Operator commands and their fronts.
