//! The schema: parse, validate, merge. Every rule keeps its origin.

pub mod agent;
mod model;

pub use model::*;

use crate::error::{Context, Result};

/// Reads one of the data files in `policies/`.
pub fn data<T: serde::de::DeserializeOwned>(name: &str, text: &str) -> Result<T> {
    serde_json::from_str(text).with_context(|| format!("the built-in {name} is invalid"))
}
