//! The control schema on the target.
