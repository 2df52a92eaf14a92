//! Run an AI agent, or any command, so that it can do its work and touch nothing else.
#![allow(dead_code)]

mod cli;
mod compile;
mod error;
mod guard;
mod host;
mod net;
mod origin;
mod plan;
mod policy;
mod report;
mod settings;
mod state;
mod sys;
mod text;
