//! File operations for copies and state.
