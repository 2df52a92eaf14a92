//! The data files in `policies/`, which the build script has turned into plain JSON.

use crate::error::{Context, Result};

pub fn parse<T: serde::de::DeserializeOwned>(name: &str, text: &str) -> Result<T> {
    serde_json::from_str(text).with_context(|| format!("the built-in {name} is invalid"))
}

/// Reads the data file with this name.
macro_rules! data {
    ($name:literal) => {
        $crate::policy::data::parse($name, include_str!(concat!(env!("OUT_DIR"), "/", $name)))
    };
}
pub(crate) use data as load;
