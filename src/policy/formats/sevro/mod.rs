//! sevro's `sevro.json`.

mod environment;

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Translation;
use super::keys::Treatment::{Closed, Enforced, Irrelevant};
use super::keys::{Keys, Table, Unknown};
use super::translation::{exactly, not_empty, overlap, rule, unexpanded};
use crate::error::{Error, Result};
use crate::policy::document::{Document, List, Mount, PathEntry, Seed};
use crate::policy::forms::Either;
use crate::policy::native::check_role;
use crate::policy::tree::{Node, Syntax, suggestion};
use crate::policy::{At, Base, NetworkMode};
use crate::text::shown;
use environment::Environment;

pub const KEYS: Table = &[
    ("format", Enforced("the version of the file")),
    ("environment.inherit", Enforced("passed; each must be set")),
    ("environment.set", Enforced("set")),
    ("filesystem.readOnlyRoots", Enforced("readable")),
    ("filesystem.optionalReadOnlyRoots", Enforced("readable, if it exists")),
    ("runtime.seedDirectories", Enforced("in the runtime root, where writes stay private")),
    ("runtime.sharedCacheDirectories", Enforced("in the runtime root, writable, for its roles alone")),
    ("runtime.artifactDirectories", Closed("the file names no place for results; add --collect PATH:DEST")),
    ("network.localHttp", Enforced("the sandbox has a loopback of its own")),
    ("hooks.nativeGoal hooks.plugins nativeTranscripts codexState", Irrelevant("not a sandbox setting")),
];

const VERSION: &str = "sevro.runtime.v1";
const MAX_BYTES: u64 = 64 << 10;
const ROLES: [&str; 5] = ["candidate", "checks", "hooks", "semantic", "advisory"];

/// Private and writable in every sandbox.
const RUNTIME_ROOT: &str = "/var/tmp";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Directory {
    source: At<String>,
    target: At<String>,
    roles: Option<List<String>>,
}

/// What the file's paths are read against.
struct Paths {
    project: PathBuf,
    environment: Environment,
}

pub fn translate(file: &Path, to: &mut Translation) -> Result<()> {
    let tree = to.open(file, Syntax::Json)?;
    if !to.around.cwd.join(file).symlink_metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_BYTES) {
        return Err(Error::new(format!(
            "sevro takes only a regular file of at most 64 KiB, and {} is none",
            shown(file)
        ))
        .help("name the file itself, not a link or a pipe"));
    }
    let format: At<String> = tree.require("format")?;
    if format.value != VERSION {
        let error = format.place.error(format!("cannot read the format `{}`", shown(&format.value)));
        return Err(error.help(format!("the only one is {VERSION}")));
    }
    Keys { tables: &[KEYS], unknown: |_| Unknown::Fails, prefix: "" }.treat(&tree, to)?;
    tree.is_on("network.localHttp")?;
    let (role, place) = (to.purpose.role.unwrap_or(ROLES[0]), &format.place);
    let paths = Paths { project: to.directory_of(file), environment: Environment::read(&tree, to)? };

    // sevro also hides its results and itself, which the file does not name. This base shows neither.
    to.document.filesystem.base = place.setting(Base::System);
    to.document.workspace.path = place.setting(".");
    to.document.home.ephemeral = place.setting(true);
    to.document.agent.share_config = place.setting(false);
    let runs_agent = !matches!(role, "checks" | "hooks");
    to.document.network.mode = place.setting(if runs_agent { NetworkMode::Allowlist } else { NetworkMode::None });
    to.document.agent.name = (!runs_agent).then(|| place.holding("none"));
    check_role(role, &ROLES.map(String::from)).map_err(|error| error.origin("--role"))?;
    // An import has the rights of one role, so no other may select it.
    let declared = ROLES.into_iter().filter(|other| !to.purpose.import || *other == role);
    to.document.roles.0 = declared.map(|role| (place.holding(role), Document::default())).collect();
    let is_home = to.around.home.is_some_and(|home| to.real(home).starts_with(&paths.project));
    let project = Some(&paths.project).filter(|project| !is_home && **project != to.real(to.purpose.workspace));
    to.document.filesystem.deny_read.extend(project.map(|project| rule(place, exactly(project))));

    let mut taken = directories(&tree, role, &paths, to)?;
    taken.extend(project.map(|project| (project.clone(), "the project")));
    read_roots(&tree, &taken, &paths, to)
}

/// Places the seeds and the shared caches. Returns their sources, each with what it is.
fn directories(tree: &Node, role: &str, paths: &Paths, to: &mut Translation) -> Result<Vec<(PathBuf, &'static str)>> {
    let (mut sources, mut targets) = (Vec::<(PathBuf, &str)>::new(), Vec::new());
    for (key, shared) in [("runtime.seedDirectories", false), ("runtime.sharedCacheDirectories", true)] {
        for At { value: Directory { source, target, roles }, place } in at_most(16, tree.list(key)?)? {
            check_target(&target, &targets)?;
            let (named, real) = paths.resolve(&source, to)?;
            if let Some((other, what)) = sources.iter().find(|(other, _)| shared && overlap(other, &real)) {
                return Err(overlapping(&source, other, what));
            }
            let is_for_role = match roles {
                Some(roles) => check_roles(&roles)?.iter().any(|listed| listed.value == role),
                None if shared => return Err(place.error("the key `roles` is missing")),
                None => role != "checks",
            };
            let (source, inside) = (unexpanded(&named), Path::new(RUNTIME_ROOT).join(&target.value));
            let document = &mut to.document;
            match (is_for_role, shared) {
                (false, _) => document.filesystem.deny_read.push(rule(&place, exactly(&named))),
                (true, true) => {
                    document.filesystem.mounts.push(place.holding(Mount { source, target: inside, write: true }))
                }
                (true, false) => document.home.seed.push(place.holding(Either::Long(Seed {
                    source,
                    target: Some(inside),
                    optional: false,
                }))),
            }
            sources.push((real, if shared { "a shared cache" } else { "the source of a seed" }));
            targets.push(target.value);
        }
    }
    Ok(sources)
}

fn read_roots(tree: &Node, taken: &[(PathBuf, &str)], paths: &Paths, to: &mut Translation) -> Result<()> {
    let home = to.real(to.around.home()?);
    let stores = [".ssh", ".aws", ".gnupg", ".claude", ".codex", ".local/share/keyrings"]
        .map(|store| to.real(&home.join(store)));
    for (key, optional) in [("filesystem.readOnlyRoots", false), ("filesystem.optionalReadOnlyRoots", true)] {
        for root in at_most(64, tree.list::<String>(key)?)? {
            let (named, real) = paths.resolve(&root, to)?;
            let stores = stores.iter().map(|store| (store, "a credential store"));
            let mut others = taken.iter().map(|(path, what)| (path, *what)).chain(stores);
            if home.starts_with(&real) {
                return Err(overlapping(&root, &home, "the home"));
            } else if let Some((other, what)) = others.find(|(other, _)| overlap(other, &real)) {
                return Err(overlapping(&root, other, what));
            } else if real.exists() && !real.is_dir() {
                return Err(root.place.error(format!("{} is not a directory", shown(&named))));
            }
            to.document.filesystem.allow_read.push(rule(&root.place, PathEntry { optional, ..exactly(&named) }));
        }
    }
    Ok(())
}

impl Paths {
    /// The path as a rule should name it, and its real path.
    fn resolve(&self, written: &At<String>, to: &Translation) -> Result<(PathBuf, PathBuf)> {
        let path = not_empty(&written.place.holding(self.environment.expand(written)?))?.to_owned();
        let named = if path.starts_with("~") { path } else { self.project.join(path) };
        Ok((named.clone(), to.real(&named)))
    }
}

fn overlapping(path: &At<String>, other: &Path, what: &str) -> Error {
    let error = path.place.error(format!("cannot grant {}: it overlaps {}, {what}", shown(&path.value), shown(other)));
    error.help("name a directory that neither holds it nor lies in it")
}

fn at_most<T>(limit: usize, list: List<T>) -> Result<List<T>> {
    match list.get(limit) {
        Some(extra) => Err(extra.place.error(format!("sevro takes at most {limit} entries here"))),
        None => Ok(list),
    }
}

fn check_target(target: &At<String>, earlier: &[String]) -> Result<()> {
    let fits = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let is_name =
        target.starts_with(|c: char| c.is_ascii_lowercase()) && target.len() <= 64 && target.chars().all(fits);
    if is_name && !matches!(target.as_str(), "home" | "tmp") && !earlier.contains(target) {
        return Ok(());
    }
    let error = target.place.error(format!("cannot use `{}` as a target", shown(&target.value)));
    Err(error.help("use a name of its own, in lower-case letters, digits and -, other than home and tmp"))
}

fn check_roles(roles: &List<String>) -> Result<&List<String>> {
    match roles.iter().find(|role| !ROLES.contains(&role.as_str())) {
        Some(role) => Err(role
            .place
            .error(format!("unknown role `{}`", shown(&role.value)))
            .help(suggestion(role, "roles", &ROLES))),
        None => Ok(roles),
    }
}
