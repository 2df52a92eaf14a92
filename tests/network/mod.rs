//! The proxy, the relay and secrets.

pub mod mock;
