//! System calls for limits and tracing.
