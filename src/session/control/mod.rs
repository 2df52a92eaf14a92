//! How the user's other commands reach a run, and how the command asks for more.

pub mod asks;
pub mod client;
pub mod messages;
mod peer;
pub mod server;
