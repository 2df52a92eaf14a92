//! What every phase of the compiler reads.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::engine::EngineChoice;
use super::image::Image;
use super::system::Defaults;
use super::{Request, links, placements, workspace};
use crate::error::{Context, Result};
use crate::host::caller::Caller;
use crate::host::git::Repository;
use crate::host::paths::{Resolved, Resolver};
use crate::host::second_mounts::SecondMounts;
use crate::origin::Sourced;
use crate::plan::access::{Access, Right};
use crate::plan::eval::{COPIES, TREE};
use crate::plan::routes::{Route, Routes};
use crate::plan::view::{Alias, GENERATED_DIR, moved};
use crate::plan::walls::EngineName;
use crate::policy::{Policy, WorkspaceMode, or_default};
use crate::sys::random;

/// Which of some paths a commit in a git directory holds. It takes a sandbox, and the compiler starts none itself.
pub type HistorySearch = fn(EngineName, &Path, &[&Path]) -> Result<Option<usize>>;

pub struct Inputs<'a> {
    pub policy: &'a Policy,
    pub caller: &'a Caller,
    pub paths: &'a Resolver,
    pub mounts: SecondMounts,
    pub engine: EngineChoice,
    pub defaults: Defaults,
    pub image: Option<Image>,
    /// The policy's mounts and seeds, before any is checked.
    pub aliases: Vec<Alias>,
    /// Empty when a policy is only being asked about.
    pub command: &'a [OsString],
    /// The ID of the workspace copy to run on again.
    pub kept_copy: Option<&'a str>,
    /// That, or a new one. Empty without a copy.
    pub copy_id: String,
    own_program: Option<&'a Path>,
    pub is_attended: bool,
    pub search_history: HistorySearch,
    /// Resolved.
    pub workspace: PathBuf,
    /// How it was chosen, and the links that lead to it.
    pub named_workspace: Sourced<Resolved>,
    /// The repository whose worktree is, or holds, the workspace.
    pub repository: Option<Repository>,
    /// Every path of the caller's homes on the host. Resolved.
    pub homes: Vec<PathBuf>,
    /// `$HOME` inside. Resolved.
    pub home: PathBuf,
    /// The root of our state, which holds `roles/` and `copies/`. Resolved; it may not exist yet.
    pub state_dir: Option<PathBuf>,
    /// Where a run may have planted links, for the phases that come before the access tree. A glob counts as its base.
    pub write_roots: Vec<PathBuf>,
}

impl<'a> Inputs<'a> {
    pub fn gather(
        policy: &'a Policy,
        caller: &'a Caller,
        request: Request<'a>,
        paths: &'a Resolver,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let engine = EngineChoice::make(policy, caller, notes)?;
        let copy_id = match request.kept_copy {
            Some(id) => id.into(),
            None if or_default(&policy.workspace.mode) != WorkspaceMode::Copy => String::new(),
            None => format!("{:012x}", random::number().context("cannot get random bytes")? >> 16),
        };
        let mounts = SecondMounts::read(paths)?;
        let named_workspace = workspace::choose(policy, caller, paths, &mounts, notes)?;
        let workspace = named_workspace.value.path.clone();
        let scratch_home = engine.scratch.as_ref().map(|scratch| scratch.join("home"));
        let mut inputs = Self {
            defaults: Defaults::load()?,
            command: request.command,
            kept_copy: request.kept_copy,
            copy_id,
            own_program: request.own_program,
            is_attended: request.is_attended,
            search_history: request.search_history,
            repository: Repository::enclosing(&workspace, paths),
            homes: caller.homes().flat_map(|home| mounts.all_paths(&paths.resolve(home).path)).collect(),
            home: scratch_home.unwrap_or_else(|| workspace::home(caller, paths, &workspace)),
            state_dir: caller.state_dir(request.state_dir).map(|dir| paths.resolve(&dir).path),
            image: None,
            aliases: Vec::new(),
            write_roots: Vec::new(),
            policy,
            caller,
            paths,
            mounts,
            engine,
            workspace,
            named_workspace,
        };
        inputs.image = Image::choose(&inputs)?;
        // An image keeps toolchains in `/root`, which the private home must not cover.
        if inputs.image.as_ref().is_some_and(|image| image.has_files_in(&inputs.home)) {
            inputs.home = paths.resolve(workspace::SPARE_HOME.as_ref()).path;
        }
        inputs.aliases = placements::asked_aliases(&inputs);
        let written = policy.filesystem.allow_write.iter().map(|rule| inputs.resolve(&rule.path).path);
        inputs.write_roots = links::write_roots(&inputs, written);
        Ok(inputs)
    }

    /// `policy` must have the same engine and the same rules for files.
    pub fn under(self, policy: &'a Policy) -> Self {
        Self { policy, ..self }
    }

    /// Resolves a path of the policy's, which starts at the workspace if it is relative.
    pub fn resolve(&self, path: &Path) -> Resolved {
        self.paths.resolve(&self.workspace.join(path))
    }

    /// Whether a subcommand needs `--state-dir` to find what this run keeps.
    pub fn state_is_moved(&self) -> bool {
        self.caller.state_dir(None).map(|usual| self.paths.resolve(&usual).path) != self.state_dir
    }

    pub fn is_copy(&self) -> bool {
        or_default(&self.policy.workspace.mode) == WorkspaceMode::Copy
    }

    /// Unset without a copy, or a state directory to hold it.
    pub fn copy_tree(&self) -> Option<PathBuf> {
        Some(self.state_dir.as_ref().filter(|_| self.is_copy())?.join(COPIES).join(&self.copy_id).join(TREE))
    }

    /// Only a mount can put a copy in the workspace's place.
    pub fn copy_is_moved(&self) -> bool {
        self.is_copy() && !self.engine.capabilities.has_mounts()
    }

    /// Where the command finds `path`.
    pub fn inside(&self, path: &Path) -> PathBuf {
        let copy = self.copy_tree().filter(|_| self.copy_is_moved());
        copy.map_or_else(|| path.into(), |copy| moved(path, &self.workspace, &copy))
    }

    /// The same for a word of the command, which stays as it is unless it starts with the workspace's path.
    pub fn word_inside(&self, word: &OsStr) -> OsString {
        match word.as_bytes().strip_prefix(self.workspace.as_os_str().as_bytes()) {
            Some(rest @ ([] | [b'/', ..])) => {
                OsString::from_iter([self.inside(&self.workspace).as_os_str(), OsStr::from_bytes(rest)])
            }
            _ => word.into(),
        }
    }

    /// Inside: where the run's own files go.
    pub fn generated_dir(&self) -> PathBuf {
        self.engine.scratch.as_ref().map_or_else(|| GENERATED_DIR.into(), |scratch| scratch.join("run"))
    }

    /// What `env.set` gives a variable.
    pub fn set_value(&self, name: &str) -> Option<&'a OsStr> {
        self.policy.env.set.iter().rfind(|set| set.value.0 == name).map(|set| set.value.1.as_os_str())
    }

    /// Whether the user's own set-up enters, beyond what tools need to work.
    pub fn shares_config(&self) -> bool {
        self.policy.agent.share_config.as_ref().is_none_or(|share| share.value)
    }

    pub fn wants_briefing(&self) -> bool {
        self.policy.agent.briefing.as_ref().map_or(self.caller.is_interactive, |briefing| briefing.value)
    }

    /// Whether someone is likely to be there to change its rules.
    pub fn may_be_updated(&self) -> bool {
        self.is_attended || self.caller.is_interactive
    }

    /// Our own program, where the command may have a use for `ask`, or git for its helpers.
    pub fn offered_program(&self) -> Option<&Path> {
        let is_wanted = self.is_attended || self.wants_briefing() || self.policy.git.first_grant().is_some();
        self.own_program.filter(|_| self.engine.has_own_sockets() && is_wanted)
    }

    /// The open routes to the host's file at the resolved `path`, by any of its paths.
    pub fn routes<'r>(&'r self, access: &'r Access, path: &Path, right: Right) -> Vec<Route<'r>> {
        let routes = Routes { access, aliases: &self.aliases, copied: self.is_copy().then_some(&self.workspace) };
        let paths = self.mounts.all_paths(path);
        let through_image = self.image.iter().filter(|_| right == Right::Read).flat_map(|image| {
            let routes = Routes { aliases: std::slice::from_ref(&image.alias), ..routes };
            paths.iter().flat_map(move |path| routes.to(path, right).skip(1))
        });
        paths
            .iter()
            .flat_map(|path| routes.to(path, right))
            .chain(through_image)
            .filter(|route| route.decision.allowed)
            .collect()
    }
}
