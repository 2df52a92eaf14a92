//! The proxy, the relay and secrets.
