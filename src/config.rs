//! The settings of every module, composed.
