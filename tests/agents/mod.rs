//! Agents and roles.

pub mod mock;
