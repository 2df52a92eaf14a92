//! What git inside may have done for it outside, with the user's own credentials: fetching, pushing and signing.

use std::ffi::OsString;

use globset::{Glob, GlobMatcher};
use serde::{Deserialize, Serialize};

use crate::text::{quoted, shown};

/// Inside: where git's helpers connect.
pub const SOCKET: &str = "/run/sandbox-run/bridge";
/// The first argument with which our own program becomes one of those helpers.
pub const HELPER: &str = "git-helper";

const BRANCHES: &str = "refs/heads/";
const TAGS: &str = "refs/tags/";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bridge {
    pub fetch: bool,
    pub push: Option<Pushable>,
    pub remotes: Vec<Remote>,
    /// Git's `gpg.format`.
    pub sign: Option<String>,
    pub outside: Outside,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    pub name: String,
    /// Without a login.
    pub url: String,
    pub is_for_push: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pushable {
    pub all_but_default: bool,
    /// Of whole ref names.
    pub globs: Vec<String>,
}

/// What the programs outside start with. No sandboxed command can write any of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outside {
    pub search_path: OsString,
    /// The caller's variables that they do not get.
    pub withheld: Vec<OsString>,
    /// For the files that a signer reads.
    pub scratch: OsString,
    /// The system's bundle.
    pub certificates: Option<OsString>,
    /// Of the repository, for its remotes and the conditions in the user's config.
    pub git_dir: Option<OsString>,
    pub common_dir: Option<OsString>,
}

/// One ref that a push would change.
pub struct RefChange<'a> {
    pub name: &'a str,
    pub is_new: bool,
    pub is_deleted: bool,
}

impl Bridge {
    /// One row for each grant.
    pub fn describe(&self) -> Vec<(String, String)> {
        let row = |Remote { name, url, is_for_push }: &Remote| match self.push.as_ref().filter(|_| *is_for_push) {
            Some(push) => ("push".into(), format!("{} ({}): {}", shown(url), shown(name), push.describe())),
            None => ("fetch".into(), format!("{} ({})", shown(url), shown(name))),
        };
        let idle = (self.fetch && self.remotes.is_empty()).then(|| match &self.push {
            Some(push) => ("push".into(), format!("no remote: {}", push.describe())),
            None => ("fetch".into(), "no remote".into()),
        });
        let sign = self.sign.iter().map(|format| ("sign".into(), format!("commits and tags, with your {format} key")));
        self.remotes.iter().map(row).chain(idle).chain(sign).collect()
    }
}

impl Pushable {
    /// A glob that does not start with `refs/` is of branches.
    pub fn whole(glob: &str) -> String {
        if glob.starts_with("refs/") { glob.into() } else { format!("{BRANCHES}{glob}") }
    }

    pub fn matcher(glob: &str) -> Result<GlobMatcher, String> {
        if ![BRANCHES, TAGS].iter().any(|start| glob.strip_prefix(start).is_some_and(|rest| !rest.is_empty())) {
            return Err("it matches no branch and no tag".into());
        }
        Glob::new(glob).map(|glob| glob.compile_matcher()).map_err(|error| error.kind().to_string())
    }

    /// Why each change is refused, if it is. `defaults` gives the names of the remote's default branch, and is asked
    /// only if that matters.
    pub fn judge<E>(
        &self,
        changes: &[RefChange],
        defaults: impl FnOnce() -> Result<Vec<String>, E>,
    ) -> Result<Vec<Option<String>>, E> {
        let globs: Vec<_> = self.globs.iter().flat_map(|glob| Self::matcher(glob)).collect();
        let is_listed = |change: &RefChange| globs.iter().any(|glob| glob.is_match(change.name));
        let depends = |it: &RefChange| it.name.starts_with(BRANCHES) && !it.is_deleted && !is_listed(it);
        let defaults = if self.all_but_default && changes.iter().any(depends) { defaults()? } else { Vec::new() };
        Ok(changes.iter().map(|change| self.refusal(change, is_listed(change), &defaults)).collect())
    }

    fn refusal(&self, change: &RefChange, is_listed: bool, defaults: &[String]) -> Option<String> {
        let branch = change.name.strip_prefix(BRANCHES);
        let liftable = match branch {
            _ if change.is_deleted => return Some("--allow-push deletes nothing".into()),
            // Git would take such a branch for another ref.
            Some(name) if name == "HEAD" || name.starts_with("refs/") => {
                return Some("--allow-push makes no branch with the name of another ref".into());
            }
            None if !change.name.starts_with(TAGS) => return Some("--allow-push is for branches and tags".into()),
            None if !change.is_new => return Some("--allow-push moves no tag".into()),
            _ if is_listed => return None,
            // The flag with a glob alone would take the branches away.
            None => {
                let kept = if self.all_but_default { "--allow-push " } else { "" };
                let flags = format!("{kept}--allow-push={}", quoted(change.name));
                return Some(format!("a tag may start a release; push without it, or use {flags}"));
            }
            Some(_) if !self.all_but_default => "it is not among the allowed branches",
            Some(_) if defaults.is_empty() => "the remote does not say which branch is its default",
            // A server's file system may ignore case.
            Some(_) if defaults.iter().any(|it| it.eq_ignore_ascii_case(change.name)) => "it is the default branch",
            Some(_) => return None,
        };
        Some(format!("{liftable}; to allow it, use --allow-push={}", quoted(branch.unwrap_or(change.name))))
    }

    pub fn describe(&self) -> String {
        let globs = self.globs.iter().map(|glob| shown(glob.strip_prefix(BRANCHES).unwrap_or(glob)));
        let all = self.all_but_default.then(|| "every branch but the default".to_owned());
        all.into_iter().chain(globs).collect::<Vec<_>>().join(", ")
    }
}
