//! The tools that a model's provider runs, and how a request asks for them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Pattern;
use crate::origin::Origin;

/// They are taken out of every request to `hosts`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostedTools {
    pub hosts: BTreeSet<Pattern>,
    pub shapes: ToolShapes,
    #[serde(rename = "from")]
    pub origin: Origin,
}

/// `policies/hosted-tools.json` describes each key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ToolShapes {
    pub apis: Vec<Pattern>,
    pub logins: Vec<Pattern>,
    pub lists: Vec<String>,
    pub choices: Vec<String>,
    pub local_types: Vec<String>,
    pub local_keys: Vec<String>,
    pub fields: Vec<String>,
    pub data: Vec<String>,
    pub urls: Vec<String>,
    pub local_urls: Vec<String>,
    pub stored: Vec<String>,
    pub models: Vec<String>,
    pub parameters: Vec<String>,
    pub paths: Vec<String>,
}
