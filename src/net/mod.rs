//! The gateway: proxy, name relay, port forwards and secret broker, in a confined process of its own.
//!
//! The sandbox's network namespace has only loopback. Init makes sockets in it, and the gateway accepts on them and
//! dials from the host's namespace. Without namespaces, the mediator hands it each connection. `handle` is the
//! supervisor's side and `process` the gateway's. `admit` decides on each connection and request, and the rest carries
//! bytes.
//!
//! The process serves one run, so its rules and its bounded pools are statics.

mod accept;
mod admit;
mod broker;
mod channel;
mod client;
mod confine;
pub mod decode;
mod dial;
mod dns;
mod download;
mod fetch;
pub mod graphql;
mod handle;
mod handover;
pub mod hosted;
mod http;
mod inspect;
mod lenient;
mod login;
mod names;
mod process;
mod pump;
mod relay;
mod replies;
mod resolve;
mod resolver_files;
mod server;
mod setup;
pub mod socks;
mod stream;
mod subjects;
mod swap;
mod tls;
mod trust;
mod tunnel;
mod upload;
mod upstream;

pub use handle::Gateway;
pub use process::{ARGUMENT, main};
