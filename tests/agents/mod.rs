//! Agents and roles.

mod headless;
pub mod mock;
