//! Crashes, gaps, limits and random work: nothing is lost, and the source comes to no harm.
