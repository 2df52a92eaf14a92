//! Holds a rule's mutations to some repositories. GraphQL names things by id, so only the server knows where one lies.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// `policies/forges.json` describes the keys that come from there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subjects {
    /// Each is `OWNER/NAME`.
    pub repositories: BTreeSet<String>,
    pub fields: BTreeMap<String, String>,
    pub query: String,
    pub own: String,
    pub found: Vec<String>,
}

impl Subjects {
    pub fn listed(&self) -> String {
        Vec::from_iter(self.repositories.iter().map(String::as_str)).join(" or ")
    }
}
