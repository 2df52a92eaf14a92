//! Black-box runs of the real binary. `cargo test` runs the first tier, and `scripts/test` both.

mod agents;
mod architecture;
mod evals;
mod helpers;
mod hosts;
mod images;
mod live;
mod manual;
mod mediator;
mod network;
mod policy;
mod push;
mod support;
mod undo;
mod upgrade;
mod walls;
mod work;
