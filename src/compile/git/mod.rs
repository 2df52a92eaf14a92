//! Git inside the sandbox, and the files that the host runs later.

mod bridge;
mod excludes;
pub mod forge;
mod guards;
mod hooks;
mod listed;
mod programs;
mod settings;
pub mod shadows;
mod writable;

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::automatic::{AutomaticGrant, Implied};
use super::extras::Extras;
use super::inputs::Inputs;
use super::links;
use crate::error::Result;
use crate::host::git::config::{self, Config, ConfigEntry, Loader};
use crate::host::git::{Repository, layout};
use crate::host::paths::FileKind;
use crate::origin::Origin;
use crate::plan::access::{Access, OpensSeals, Right};
use crate::plan::bridge::Bridge;
use crate::plan::quarantine::{DotEnv, Quarantine, SHADOWS};
use crate::plan::view::GENERATED_DIR;
use crate::policy;
use crate::text::{quoted, shown};
pub(super) use bridge::denied_remote;
pub use bridge::refused_remote;
use guards::Guards;
use settings::Settings;
use writable::WritablePaths;

/// `policies/guarded.json`.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Data {
    files: Vec<String>,
    variables: Vec<String>,
    dot_env: DotEnv,
    git: GitData,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct GitData {
    runs: programs::Programs,
    harmless: Vec<String>,
    carried: Vec<String>,
    filters: Vec<String>,
    habits: Vec<String>,
    variables: Vec<String>,
    generated: Vec<(String, String)>,
}

#[derive(Default)]
struct Configs {
    /// The user's and the system's.
    user: Config,
    /// Of the workspace's repository.
    own: Config,
}

impl Configs {
    /// Whether the user's `key` may come from a file that a run can write. It then names no file into view.
    fn may_be_planted(&self, inputs: &Inputs, key: &str) -> bool {
        let sets_it = |entry: &ConfigEntry| entry.key == key || entry.key.starts_with("include");
        self.user.files.iter().map(|file| inputs.paths.resolve(file)).any(|file| {
            links::planted(&inputs.write_roots, &file).is_some()
                || links::within(&inputs.write_roots, &file.path)
                    && config::read(&file.path).is_some_and(|entries| entries.iter().any(sets_it))
        })
    }
}

/// What `grant` leaves for `finish`.
pub struct GitFindings {
    data: GitData,
    configs: Configs,
    quarantine: Quarantine,
}

impl GitFindings {
    /// Whether the host's `path` would be guarded, were it not granted.
    pub fn would_guard(&self, path: &Path) -> bool {
        let Quarantine { files, granted, .. } = &self.quarantine;
        granted.iter().any(|granted| granted == path)
            || self.quarantine.lists(path)
            || files.iter().any(|file| file.purpose.may_have_shadow() && path.starts_with(&file.path))
    }
}

fn loader<'a>(inputs: &'a Inputs) -> Loader<'a> {
    let repository = inputs.repository.as_ref();
    Loader {
        caller: inputs.caller,
        paths: inputs.paths,
        git_dir: repository.and_then(|repository| repository.git_dir.as_deref()),
        common_dir: repository.and_then(|repository| repository.common_dir.as_deref()),
    }
}

/// Grants the git directories and guards what exists. `access` holds the workspace and the policy's own rules.
pub fn grant(inputs: &Inputs, access: &Access, implied: &mut Implied, notes: &mut Vec<String>) -> Result<GitFindings> {
    let data: Data = policy::data::load!("guarded.json")?;
    let repository = inputs.repository.as_ref();
    let loader = loader(inputs);
    let configs = Configs { user: loader.load_shared(), own: loader.load_own() };
    let mut writable = WritablePaths::new(inputs, access);
    if let Some(repository) = repository.filter(|repository| !writable.is_copied(&repository.worktree)) {
        notes.extend(unverified_pointer(inputs, access, repository));
        grant_git_dirs(inputs, access, repository, &mut writable, implied);
    }
    hooks::grant(inputs, &configs, implied);
    let quarantine = Guards::plan(inputs, &writable, &data, &configs, implied, notes);
    let mut dot_env = DotEnv { files: quarantine.dot_env.files, ..data.dot_env };
    let is_loader = |store: &PathBuf| store.ends_with(&dot_env.loaded_by) && inputs.paths.kind(store).exists();
    dot_env.is_loaded = implied.agent_stores.iter().any(is_loader);
    dot_env.variables.retain(|_| dot_env.is_loaded);
    dot_env.variables.append(&mut dot_env.always);
    Ok(GitFindings { data: data.git, configs, quarantine: Quarantine { listed: data.files, dot_env, ..quarantine } })
}

/// Generates the git config and plans the quarantine, once `access` is final. It adds no rule.
pub fn finish(
    inputs: &Inputs,
    access: &Access,
    findings: GitFindings,
    extras: &mut Extras,
) -> Result<(Quarantine, Option<Bridge>)> {
    let GitFindings { data, configs, quarantine } = findings;
    let ignored = excludes::generate(inputs, access, &mut extras.notes);
    extras.notes.extend(borrowed_objects(inputs, access));
    extras.notes.extend(hooks::out_of_view(inputs, access, &configs));
    let (bridge, to_bridge) = bridge::compile(inputs, access, &configs, extras)?;
    Settings { inputs, access, configs: &configs }.place(&data, ignored, to_bridge, extras)?;
    let mut harmless_settings = data.harmless;
    harmless_settings.extend(data.carried);
    Ok((Quarantine { harmless_settings, ..quarantine }, bridge))
}

/// The git directories get the rights that the worktree has. A part of a worktree gets none, since they hold the rest.
fn grant_git_dirs(
    inputs: &Inputs,
    access: &Access,
    repository: &Repository,
    writable: &mut WritablePaths,
    implied: &mut Implied,
) {
    let is_shown = access.allows(&repository.worktree, Right::Read);
    let Some(common_dir) = repository.common_dir.as_ref().filter(|_| is_shown) else { return };
    let write = access.allows(&repository.worktree, Right::Write);
    let mut grant = |path, write, origin| {
        implied.grants.push(AutomaticGrant {
            path,
            write,
            opens: OpensSeals::Nothing,
            origin: Origin::BuiltIn(origin),
        });
    };
    // Inside another run, the config is a link to its shadow, where git also makes its lock.
    if let Some(shadow) = shadow_of(&common_dir.join("config")).filter(|_| !inputs.engine.capabilities.has_mounts()) {
        grant(shadow, write, "the repository's git directory");
    }
    if !common_dir.starts_with(&repository.worktree) {
        grant(common_dir.clone(), write, "the repository's git directory");
        writable.git_dir = write.then(|| common_dir.clone());
        // The pointer may spell the path with links, which have to be there too.
        let is_linked = |spelled: &PathBuf| {
            let resolved = inputs.paths.resolve(spelled);
            !resolved.links.is_empty() && Some(resolved.path) == repository.git_dir
        };
        if let Some(spelled) = layout::pointer_target(&repository.worktree.join(".git")).filter(is_linked) {
            grant(spelled, write, "the repository's git directory");
        }
    }
    if write {
        // Git takes a worktree whose pointer it cannot see for gone, and tries to prune it.
        for other in repository.linked_worktrees(inputs.paths).filter(|other| !access.allows(other, Right::Read)) {
            grant(other.join(".git"), false, "the pointer of another worktree");
        }
    }
}

fn shadow_of(config: &Path) -> Option<PathBuf> {
    let copy = config.read_link().ok()?;
    let holds_shadows = |directory: &Path| directory.with_extension("") == Path::new(GENERATED_DIR).join(SHADOWS);
    let shadow = copy.parent().filter(|it| it.parent().is_some_and(holds_shadows) && it.file_name().is_some())?;
    (shadow.join("link").read_link().ok()? == copy).then(|| shadow.into())
}

fn unverified_pointer(inputs: &Inputs, access: &Access, repository: &Repository) -> Option<String> {
    if repository.common_dir.is_some() || !access.allows(&repository.worktree, Right::Read) {
        return None;
    }
    let claimed = layout::claimed_git_dir(&repository.worktree, inputs.paths)?;
    (claimed.kind == FileKind::Directory && !access.allows(&claimed.path, Right::Read)).then(|| {
        format!(
            "{} names {}, which does not point back, so git cannot use it; if you made that pointer, use --allow-write {}",
            shown(repository.worktree.join(".git")),
            shown(&claimed.path),
            quoted(&claimed.path),
        )
    })
}

/// A run can write that list, so it earns a note and no grant.
fn borrowed_objects(inputs: &Inputs, access: &Access) -> Option<String> {
    let common_dir = inputs.repository.as_ref()?.common_dir.as_ref().filter(|dir| access.allows(dir, Right::Read))?;
    let mut lenders = layout::alternates(common_dir).into_iter().map(|lender| inputs.paths.resolve(&lender).path);
    let lender = lenders.find(|lender| lender.ends_with("objects") && !access.allows(lender, Right::Read))?;
    Some(format!(
        "the repository borrows objects that are out of view; if you set that up, use --allow-read {}",
        quoted(&lender)
    ))
}
