//! Denies, seals and guards.

use std::path::{Path, PathBuf};

use super::expand::{NamedPaths, PathRequest};
use super::links;
use super::rules::Rules;
use crate::error::{Error, Result};
use crate::host::paths::{FileKind, Resolved};
use crate::origin::{Origin, Sourced};
use crate::plan::access::{Effect, Right, Rule};
use crate::plan::routes::Route;
use crate::text::shown;

const POLICY_FILE: Origin = Origin::BuiltIn("a policy file in use");
const OUTPUT: Origin = Origin::BuiltIn("the runner's output");

impl Rules<'_> {
    /// `named` has the path as it was given, which leads to `resolved`.
    pub fn restrict(&mut self, named: Rule, resolved: &Resolved) {
        let paths = self.inputs.paths;
        let mut path = resolved.path.as_path();
        if resolved.kind == FileKind::Unreachable && links::within(&self.write_roots, path) {
            // The command could `chmod` the directory that is in the way, so the rule goes on that.
            let in_the_way = |dir: &&Path| {
                paths.kind(dir).exists() && nix::unistd::access(*dir, nix::unistd::AccessFlags::X_OK).is_err()
            };
            path = path.ancestors().find(in_the_way).unwrap_or(path);
        }
        let links: Vec<_> = resolved.links.iter().flat_map(|link| self.inputs.mounts.all_paths(&link.path)).collect();
        let rule = named.on(path);
        if rule.effect.seals() {
            let names = links.iter().filter(|link| link.file_name() == named.path.file_name());
            self.lasting.extend(names.map(|link| named.on(link)).chain([rule.clone()]));
        }
        self.pinned_links.extend(links);
        self.add_restriction(rule);
    }

    /// Adds a restriction on a resolved path, and on the other paths of its files.
    pub fn add_restriction(&mut self, rule: Rule) {
        self.restrict_elsewhere(&rule);
        self.access.add(rule);
    }

    pub fn restrict_elsewhere(&mut self, rule: &Rule) {
        for other in self.second_mounts.elsewhere(rule) {
            self.lasting.extend(other.effect.seals().then(|| other.clone()));
            self.access.add(other);
        }
    }

    /// Every later run loads what is in this directory. If it is missing, it is quarantined when it appears.
    pub fn guard_user_config(&mut self) {
        let Some(directory) = self.inputs.caller.config_dir() else { return };
        let resolved = self.inputs.paths.resolve(&directory);
        let effect = if resolved.kind.exists() { Effect::Guard } else { Effect::DenyWrite };
        self.restrict(
            Rule::automatic(directory, effect, &Origin::BuiltIn("your policy and agent profiles")),
            &resolved,
        );
    }

    /// Nothing can guard a path that does not exist yet, short of a stub in the user's tree.
    pub fn refuse_missing(&self, named: &NamedPaths) -> Result<()> {
        for path in named.0.iter().filter(|path| path.resolved.kind == FileKind::Missing) {
            let (verb, help) = match path.asked {
                PathRequest::Rule(Effect::Protected) if !path.optional => {
                    ("protect", "create it first, or correct the path")
                }
                PathRequest::Rule(Effect::DenyWrite) if !path.optional => (
                    "deny writes to",
                    "create it first, or write {path, optional: true} in a policy file to have it quarantined if it appears",
                ),
                _ => continue,
            };
            let existing = path.resolved.path.ancestors().find(|dir| self.inputs.paths.kind(dir).exists());
            if existing.is_some_and(|dir| !self.inputs.routes(&self.access, dir, Right::Write).is_empty()) {
                let message =
                    format!("cannot {verb} {}: it does not exist, and the command could create it", shown(&path.named));
                return Err(Error::new(message).origin(&path.origin).help(help));
            }
        }
        Ok(())
    }

    /// Whether a write to `path` would change the host's file, and not the one in a workspace copy.
    pub fn writes_host(&self, path: &Path) -> bool {
        self.inputs.routes(&self.access, path, Right::Write).iter().any(Route::reaches_host)
    }

    /// Makes the policy files and the runner's outputs read-only. Returns the outputs that have to exist for that.
    pub fn guard_own_files(&mut self, outputs: &[Sourced<PathBuf>]) -> Result<Vec<PathBuf>> {
        let inputs = self.inputs;
        for file in &inputs.policy.files {
            let resolved = inputs.paths.resolve(file);
            if resolved.kind.exists() && !resolved.path.starts_with("/proc") {
                self.restrict(Rule::automatic(file, Effect::DenyWrite, &POLICY_FILE), &resolved);
            }
        }
        let mut reserved = Vec::new();
        for output in outputs {
            let resolved = links::checked(inputs, &self.access, &output.value, &output.origin)?;
            if self.writes_host(&resolved.path) {
                if !inputs.engine.holds_denies {
                    let message = format!(
                        "cannot keep the command from forging {}, which lies in a write root",
                        shown(&output.value)
                    );
                    return Err(Error::new(message).origin(&output.origin).help("name a file outside the write roots"));
                }
                inputs.paths.assume(&resolved.path, FileKind::File);
                self.restrict(Rule::automatic(&output.value, Effect::DenyWrite, &OUTPUT), &resolved);
                reserved.push(resolved.path);
            }
        }
        Ok(reserved)
    }
}
