//! Policy and facts in, `Plan` out. Every decision is made here, before the first namespace exists.

mod agent;
mod draft;
mod eval;
mod git;
mod network;
mod toolchains;
