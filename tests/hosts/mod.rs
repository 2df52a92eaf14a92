//! Limits, tracing, and what different hosts can enforce.
