//! The schema: parse, validate, merge. Every rule keeps its origin.
//!
//! A file, another tool's file and the flags each become a [`document::Document`]. Documents are merged, in layer
//! order, into one [`Policy`].

mod change;
pub mod data;
pub mod document;
mod formats;
pub mod forms;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
mod load;
mod located;
mod merge;
mod model;
mod native;
mod paths;
mod tree;
pub mod values;

pub use change::Change;
pub use formats::Format;
pub use load::{ProjectPolicy, Request, is_built_in, survey};
pub use located::{At, Place};
pub use model::*;
pub use native::check_role_name;
pub use paths::{Surroundings, tidy};
pub use tree::{PolicyReader, files_in, read_file, read_yaml, suggestion};
