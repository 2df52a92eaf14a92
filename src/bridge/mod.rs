//! Fetches, pushes and signs for the command, outside, with the user's own credentials.
//!
//! Git's helpers `inside` connect to a socket. For each connection the supervisor starts a `worker`, which takes one
//! request in git's packets: a verb, and a URL that only chooses among the remotes of the launch.

mod credentials;
mod fetch;
mod handle;
mod http;
pub mod inside;
mod lfs;
mod link;
pub mod packets;
mod push;
mod setup;
pub mod sign;
mod ssh;
pub mod update;
mod web;
pub mod worker;

pub use handle::Workers;
