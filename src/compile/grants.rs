//! The workspace and the policy's own grants, and the reasons to refuse one.

use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::expand::{NamedPath, NamedPaths, PathRequest};
use super::links;
use super::rules::Rules;
use crate::error::{Error, Result};
use crate::host::paths::{FileKind, Resolved};
use crate::origin::{Origin, Sourced};
use crate::plan::access::{Authority, Effect, OpensSeals, Right, Rule};
use crate::plan::eval::is_in_a_copy;
use crate::plan::view::is_among_devices;
use crate::policy::{WorkspaceMode, or_default};
use crate::text::{quoted, shown};

impl Rules<'_> {
    pub fn grant_workspace(&mut self, Sourced { value: workspace, origin }: &Sourced<Resolved>) -> Result<()> {
        let path = &workspace.path;
        let mode = or_default(&self.inputs.policy.workspace.mode);
        let effect = if mode == WorkspaceMode::Read { Effect::AllowRead } else { Effect::AllowWrite };
        let own_paths = self.inputs.mounts.all_paths(path);
        let others: Vec<_> = self.write_roots.iter().filter(|root| !own_paths.contains(root)).cloned().collect();
        links::refuse_planted(&others, &self.access, workspace, Right::Write, origin)?;
        refuse_kernel_tree(path, origin)?;
        for own in &own_paths {
            for seal in self.access.covering(None, own).into_iter().filter(|rule| rule.effect.seals()) {
                let may_hold_it =
                    seal.effect == Effect::Protected || self.is_agent_store(seal) || is_in_a_copy(&seal.path, own);
                if seal.path == *own || !may_hold_it {
                    return Err(sealed(path, own, seal).origin(origin).help("choose another workspace"));
                }
            }
        }
        if mode == WorkspaceMode::Write {
            let help = "use --workspace-mode read, or --workspace-mode copy to work on a private copy";
            refuse_unwritable(path, origin, help)?;
        }
        self.access.add(Rule::user(path, effect, origin).opening(OpensSeals::Everything));
        self.mirror(path, workspace, Authority::User, origin);
        Ok(())
    }

    /// Only a deny takes back a write grant, so a wide one in the user's policy undoes a read-only workspace.
    pub fn note_on_written_workspace(&self) -> Option<String> {
        let workspace = &self.inputs.workspace;
        let decision = self.access.decide(workspace, Right::Write);
        let Rule { path, origin, .. } = decision.rule.filter(|rule| decision.allowed && rule.path != *workspace)?;
        let (path, workspace) = (shown(path), quoted(workspace));
        Some(format!("the workspace is not read-only, since {origin} grants {path}; add --deny-write {workspace}"))
    }

    pub fn grant_named(&mut self, named: &NamedPaths, notes: &mut Vec<String>) -> Result<()> {
        let mut is_kept = |path: &NamedPath, judged: Result<()>| match judged {
            Err(refusal) if path.best_effort => {
                notes.push(format!("a grant is left out: {refusal}"));
                Ok(false)
            }
            judged => judged.map(|()| true),
        };
        let grants = named.0.iter().filter(|path| path.asked.grants());
        let (doubtful, plain): (Vec<_>, Vec<_>) =
            grants.partition(|path| links::planted(&self.write_roots, &path.resolved).is_some());
        for path in plain {
            is_kept(path, self.grant(path))?;
        }
        // All are judged before any is added, so that their order cannot matter.
        let mut sound = Vec::new();
        for path in doubtful {
            sound.extend(is_kept(path, self.refuse_planted(path))?.then_some(path));
        }
        sound.into_iter().try_for_each(|path| is_kept(path, self.grant(path)).map(drop))
    }

    /// A write grant on a missing path means something only if it lifts a guard. Runs before the guards are added.
    pub fn refuse_missing_grants(&mut self, lifts_a_guard: impl Fn(&Path) -> bool) -> Result<()> {
        let is_idle = |(path, _): &(PathBuf, _)| {
            !lifts_a_guard(path) || self.inputs.routes(&self.access, path, Right::Write).is_empty()
        };
        std::mem::take(&mut self.missing_grants).into_iter().find(is_idle).map_or(Ok(()), |(_, refusal)| Err(refusal))
    }

    fn refuse_planted(&self, path: &NamedPath) -> Result<()> {
        if !path.resolved.kind.exists() {
            return Ok(());
        }
        self.refuse_sealed(&path.named, &path.resolved.path, path.asked, &path.origin)?;
        let right = if path.asked == PathRequest::Rule(Effect::AllowWrite) { Right::Write } else { Right::Read };
        links::refuse_planted(&self.write_roots, &self.access, &path.resolved, right, &path.origin)
    }

    fn grant(&mut self, NamedPath { asked, named, resolved, optional, best_effort, origin }: &NamedPath) -> Result<()> {
        let path = &resolved.path;
        if !resolved.kind.exists() {
            if *asked == PathRequest::Rule(Effect::AllowWrite)
                && resolved.kind == FileKind::Missing
                && !*optional
                && !*best_effort
            {
                self.missing_grants.push((resolved.path.clone(), missing(named, resolved, origin)));
                return Ok(());
            }
            return if *optional { Ok(()) } else { Err(missing(named, resolved, origin)) };
        }
        if resolved.kind == FileKind::Device && self.access.allows(path, Right::Write) {
            return Ok(());
        }
        refuse_kernel_tree(path, origin)?;
        if *best_effort {
            self.refuse_sealed(named, path, *asked, origin)?;
        }
        let rule = match *asked {
            PathRequest::Rule(effect) => Rule::user(path, effect, origin),
            PathRequest::Socket => Rule::user(path, Effect::AllowRead, origin),
            PathRequest::Credential => {
                self.access.add(Rule::user(path, Effect::Guard, origin));
                Rule::user(path, Effect::AllowRead, origin).opening(OpensSeals::Stores)
            }
        };
        if *asked == PathRequest::Socket {
            if !matches!(resolved.kind, FileKind::Socket | FileKind::Directory) {
                let error = Error::new(format!("cannot grant {}: it is not a socket", shown(named)));
                return Err(error.origin(origin).help("for a file, use --allow-read"));
            }
            self.sockets.insert(path.clone());
        }
        if rule.effect == Effect::AllowWrite {
            refuse_unwritable(path, origin, "grant it with --allow-read instead")?;
        }
        self.mirror(named, resolved, Authority::User, origin);
        self.asked_grants.push((named.clone(), rule.clone()));
        self.access.add(rule);
        Ok(())
    }

    /// Runs once every seal is known.
    pub fn refuse_sealed_grants(&self) -> Result<()> {
        let inputs = self.inputs;
        if let Some(seal) = self.access.seal(&inputs.workspace) {
            return Err(sealed(&inputs.workspace, &inputs.workspace, seal).help("choose another workspace"));
        }
        self.asked_grants.iter().try_for_each(|(named, rule)| {
            self.refuse_sealed(named, &rule.path, PathRequest::Rule(rule.effect), &rule.origin)
        })
    }

    pub fn refuse_sealed(&self, named: &Path, path: &Path, asked: PathRequest, origin: &Origin) -> Result<()> {
        let covering = self.access.covering(None, path);
        let shown_store = |rule: &&Rule| rule.opens == OpensSeals::Stores && rule.is_explicit();
        // A store that is shown on purpose is still read-only.
        let kept = || {
            covering
                .iter()
                .copied()
                .find(|rule| rule.effect == Effect::Store)
                .filter(|_| covering.iter().any(shown_store))
        };
        let seal = self.access.seal(path).or_else(|| kept().filter(|_| asked == PathRequest::Rule(Effect::AllowWrite)));
        let Some(seal) = seal else { return Ok(()) };
        let help = match seal.effect {
            Effect::Store => format!("to show it read-only on purpose, use --allow-credential {}", quoted(path)),
            _ => "a protected root beats every grant; drop one of the two rules".into(),
        };
        Err(sealed(named, path, seal).origin(origin).help(help))
    }
}

fn sealed(named: &Path, path: &Path, seal: &Rule) -> Error {
    let what = match seal.effect {
        Effect::Store if !seal.is_explicit() => "a credential store".to_owned(),
        Effect::Store => format!("a credential store by {}", seal.origin),
        _ => format!("a root protected by {}", seal.origin),
    };
    let relation = match (named == path, path == seal.path) {
        (true, true) => "it is".to_owned(),
        (true, false) => format!("it lies in {},", shown(&seal.path)),
        (false, true) => format!("it resolves to {},", shown(path)),
        (false, false) => format!("it resolves into {},", shown(&seal.path)),
    };
    Error::new(format!("cannot grant {}: {relation} {what}", shown(named)))
}

pub fn missing(named: &Path, resolved: &Resolved, origin: &Origin) -> Error {
    let why = match resolved.kind {
        FileKind::Unreachable => "you cannot reach it".to_owned(),
        _ if resolved.links.is_empty() => "it does not exist".to_owned(),
        _ => format!("it leads to {}, which does not exist", shown(&resolved.path)),
    };
    let help = "correct the path, create it, or write {path, optional: true} in a policy file";
    Error::new(format!("cannot grant {}: {why}", shown(named))).origin(origin).help(help)
}

pub fn refuse_kernel_tree(path: &Path, origin: &Origin) -> Result<()> {
    let (why, help) = if path.starts_with("/proc") {
        ("the sandbox has a /proc of its own", "drop the rule")
    } else if is_among_devices(path) {
        ("the sandbox has a /dev of its own", "grant a device node with --device")
    } else {
        return Ok(());
    };
    Err(Error::new(format!("cannot grant {}: {why}", shown(path))).origin(origin).help(help))
}

pub fn refuse_unwritable(path: &Path, origin: &Origin, help: &str) -> Result<()> {
    // A directory that is made at launch needs a parent that can be written.
    let mut tries = path.ancestors().map(|path| access(path, AccessFlags::W_OK));
    let writable = if path.starts_with("/sys") { None } else { tries.find(|tried| *tried != Err(Errno::ENOENT)) };
    let writable = writable.unwrap_or(Err(Errno::EPERM));
    writable.map_err(|errno| {
        Error::new(format!("cannot write to {}: {}", shown(path), errno.desc())).origin(origin).help(help)
    })
}
