//! The command line.

mod changes;
mod doctor;
mod import;
mod options;
mod output;
mod roles;
