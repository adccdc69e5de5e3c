//! Real clusters and a running `freshgate` for the tests.
