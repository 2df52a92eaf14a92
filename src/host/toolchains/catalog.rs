//! `policies/toolchains.json`, and where its paths are for this caller.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::host::caller::Caller;
use crate::host::paths::joined;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Catalog {
    pub toolchains: Vec<Toolchain>,
    pub prefixes: Vec<Prefix>,
    pub parts: Vec<PathBuf>,
    pub shared: Vec<PathBuf>,
    pub links_followed_in: Vec<PathBuf>,
    pub skipped: Vec<PathBuf>,
    pub setting_groups: BTreeMap<String, Vec<String>>,
    pub signs: Vec<String>,
    pub judged_by_urls: Vec<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Toolchain {
    pub trees: Vec<Tree>,
    pub always: bool,
    pub pass: Vec<String>,
    pub set: BTreeMap<String, String>,
    pub store: Option<Store>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Store {
    pub path: PathBuf,
    pub variable: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tree {
    pub path: Option<PathBuf>,
    pub variable: Option<String>,
    pub only: Vec<PathBuf>,
    pub settings: Vec<String>,
}

/// A kind of installation that is shown whole.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Prefix {
    pub marks: Vec<PathBuf>,
    pub interpreter: Option<PathBuf>,
    pub settings: Vec<String>,
}

impl Tree {
    pub fn place(&self, caller: &Caller) -> Option<PathBuf> {
        let moved = self.variable.as_ref().and_then(|name| caller.var(name)).map(PathBuf::from);
        moved.filter(|path| path.is_absolute()).or_else(|| expand(self.path.as_ref()?, caller))
    }
}

/// Expands `~`, and follows the XDG variables.
pub fn expand(path: &Path, caller: &Caller) -> Option<PathBuf> {
    let in_home = match path.as_os_str().as_bytes() {
        [b'~', b'/', rest @ ..] | [b'~', rest @ ..] => Path::new(OsStr::from_bytes(rest)),
        _ => return Some(path.into()),
    };
    caller.moved_by_xdg(in_home).or_else(|| Some(joined(caller.homes().next()?, in_home)))
}
