//! The part of a profile that says what a login file holds, and how its agent refreshes it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::sys::settings::Key;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Broker {
    pub access: Key,
    pub refresh: Key,
    pub id: Option<Key>,
    /// A key for the profile's first API, which the file may hold in place of tokens.
    pub api_key: Option<Key>,
    /// Milliseconds since 1970. Without it, the access token's own `exp` counts.
    pub expires_at_ms: Option<Key>,
    /// An RFC 3339 time.
    pub refreshed_at: Option<Key>,
    /// What is no secret. Nothing else of the file enters the sandbox.
    #[serde(default)]
    pub carried: Vec<Key>,
    /// The hosts that may receive the access token.
    pub hosts: Vec<String>,
    /// Paths that would turn the token, or one of the APIs' keys, into a credential that the command can read.
    #[serde(default)]
    pub refused_paths: Vec<String>,
    /// Takes a JSON body by POST, and answers as OAuth 2.0 does.
    pub url: String,
    #[serde(default)]
    pub body: BTreeMap<String, String>,
    /// More fields of the body, from the login file. A list is joined with spaces.
    pub body_from_login: BTreeMap<String, Key>,
    /// Held for the whole refresh.
    #[serde(default)]
    pub refresh_locks: Vec<Lock>,
    /// Held while the file is read again and replaced.
    #[serde(default)]
    pub write_locks: Vec<Lock>,
}

/// One of the agent's own locks, in its directory.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    pub name: String,
    pub kind: LockKind,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LockKind {
    /// Held by whoever made it, as long as its modification time stays fresh.
    Directory,
    /// Held with `flock`.
    File,
}
