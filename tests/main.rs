//! Black-box runs of the real binary. `scripts/test` runs them as root and as an unprivileged user.

mod agents;
mod evals;
mod hosts;
mod manual;
mod network;
mod policy;
mod support;
mod walls;
mod work;
