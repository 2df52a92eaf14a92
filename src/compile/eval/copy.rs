//! Plans the workspace copy: where it goes, and what each repository in it gets.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{RepositoryWithRoots, shown_elsewhere};
use crate::compile::inputs::Inputs;
use crate::error::{Error, Result};
use crate::host::git::{Repository, config, layout};
use crate::plan::access::{Access, Effect};
use crate::plan::eval::{CopiedHistory, CopiedRepository, WorkspaceCopy};
use crate::plan::view::Alias;
use crate::policy::{History, or_default};
use crate::text::{listed, shown};

/// What a new git directory keeps of the repository's own config: who commits, and how files are compared.
const KEPT_SETTINGS: [(&str, &str); 7] = [
    ("user", "name"),
    ("user", "email"),
    ("core", "autocrlf"),
    ("core", "eol"),
    ("core", "filemode"),
    ("core", "ignorecase"),
    ("core", "symlinks"),
];

pub fn is_git_dir_of(inputs: &Inputs, path: &Path) -> bool {
    inputs.repository.as_ref().is_some_and(|own| own.common_dir.as_deref() == Some(path))
}

/// Where `history: head` would be undone: the git directory, and the other worktrees that lie in the workspace.
pub fn other_history(inputs: &Inputs) -> Result<Vec<PathBuf>> {
    let Some(history) = inputs.policy.workspace.history.as_ref().filter(|history| history.value == History::Head)
    else {
        return Ok(Vec::new());
    };
    if !inputs.is_copy() {
        let error = Error::new("only a workspace copy can have its history cut down to HEAD").origin(&history.origin);
        return Err(error.help("add --workspace-mode copy, or --git-history all"));
    }
    let Some(own) = &inputs.repository else { return Ok(Vec::new()) };
    if let Some(git_dir) = own.git_dir.as_ref().filter(|_| own.git_dir == own.common_dir) {
        let entries = config::read(&git_dir.join("config")).unwrap_or_default();
        if config::last(&entries, "core.bare").is_some_and(|bare| bare == "true") {
            let error = Error::new(format!("cannot cut the history down to HEAD: {} is bare", shown(git_dir)));
            return Err(error.origin(&history.origin).help("start in one of its worktrees"));
        }
    }
    let mut places = own.other_worktrees(inputs.paths);
    places.retain(|worktree| worktree.starts_with(&inputs.workspace) && inputs.paths.kind(worktree).exists());
    places.extend(own.common_dir.clone());
    Ok(places)
}

pub fn plan(
    inputs: &Inputs,
    access: &Access,
    holders: &[RepositoryWithRoots],
    notes: &mut Vec<String>,
) -> Result<Option<WorkspaceCopy>> {
    if !inputs.is_copy() {
        return Ok(None);
    }
    let (state_dir, tree) = inputs.state_dir.clone().zip(inputs.copy_tree()).ok_or_else(|| {
        Error::new("a workspace copy needs a state directory, and there is no home")
            .help("name one with --state-dir DIR")
    })?;
    for Alias { target, grant, .. } in inputs.aliases.iter().filter(|alias| !alias.is_seed) {
        let overlaps = grant.path.starts_with(&inputs.workspace) || inputs.workspace.starts_with(&grant.path);
        notes.extend((overlaps && grant.effect == Effect::AllowWrite).then(|| {
            format!("what is written in {} changes your own files, and not the copy ({})", shown(target), grant.origin)
        }));
    }
    let head_only = or_default(&inputs.policy.workspace.history) == History::Head;
    let mut repositories = Vec::new();
    if let Some(own) = &inputs.repository {
        let mut submodules = own.submodules(inputs.paths)?;
        submodules.retain(|it| it.worktree.starts_with(&inputs.workspace) && access.hiding(&it.worktree).is_none());
        for repository in [own].into_iter().chain(&submodules) {
            repositories.extend(plan_repository(inputs, access, repository, head_only, notes)?);
        }
    }
    let protected = holders.iter().filter_map(|holder| Some((holder.repository.common_dir.as_ref()?, &holder.roots)));
    let protected =
        protected.flat_map(|(dir, roots)| roots.iter().map(|(path, _)| (dir.clone(), path.into()))).collect();
    let (id, is_kept) = (inputs.copy_id.clone(), inputs.kept_copy.is_some());
    let (is_moved, state_is_moved) = (inputs.copy_is_moved(), inputs.state_is_moved());
    Ok(Some(WorkspaceCopy {
        tree,
        is_moved,
        state_dir,
        state_is_moved,
        id,
        is_kept,
        head_only,
        repositories,
        protected,
    }))
}

fn plan_repository(
    inputs: &Inputs,
    access: &Access,
    repository: &Repository,
    head_only: bool,
    notes: &mut Vec<String>,
) -> Result<Option<CopiedRepository>> {
    let Repository { worktree, git_dir: Some(git_dir), common_dir: Some(common_dir) } = repository else {
        return Ok(None);
    };
    let at = worktree.strip_prefix(&inputs.workspace).unwrap_or(Path::new(""));
    let prefix = inputs.workspace.strip_prefix(worktree).unwrap_or(Path::new(""));
    let (is_part, is_inside) = (!prefix.as_os_str().is_empty(), common_dir.starts_with(&inputs.workspace));
    let history = match (is_part, head_only, is_inside) {
        (true, ..) => CopiedHistory::Fresh,
        (_, true, _) => CopiedHistory::Head,
        (.., true) => CopiedHistory::InPlace,
        _ => CopiedHistory::Absorbed,
    };
    // A slot's own `HEAD` is its to see, even where the repository lies among what is hidden from it.
    let is_withheld =
        |dir: &Path| access.hiding(dir).is_some_and(|rule| rule.is_explicit() || rule.effect != Effect::Protected);
    let index = repository.index()?;
    if is_withheld(common_dir) && (is_inside || history == CopiedHistory::Absorbed) || is_part && !index.tracks(prefix)
    {
        return Ok(None);
    }
    if let Some(origin) = shown_elsewhere(inputs, access, &common_dir.join("objects")).filter(|_| head_only) {
        let error = Error::new(format!("cannot cut the history down to HEAD: this shows {}", shown(common_dir)));
        return Err(error.origin(origin).help("show less, or use --git-history all"));
    }
    let entries = config::read(&common_dir.join("config")).unwrap_or_default();
    if history == CopiedHistory::Absorbed
        && git_dir != common_dir
        && config::last(&entries, "extensions.refstorage").is_some_and(|format| format != "files")
    {
        let error = Error::new(format!("cannot copy {}: it is a linked worktree with a reftable", shown(worktree)));
        return Err(error.help("add --git-history head"));
    }
    if !is_part && !head_only && !layout::alternates(common_dir).is_empty() {
        notes.push(format!(
            "commits in the copy may not come back, since the repository borrows objects; \
             to end that, run `git repack -a -d` and remove {}",
            shown(layout::alternates_file(common_dir))
        ));
    }

    let top = inputs.workspace.join(at);
    let hides_any = access.rules().any(|rule| rule.effect.hides() && rule.path.starts_with(&top));
    let is_sparse = inputs.paths.kind(&git_dir.join("info/sparse-checkout")).exists();
    let (mut absent, mut readable) = (HashSet::new(), Vec::new());
    for path in index.paths().filter(|_| hides_any || is_sparse).filter_map(|path| path.strip_prefix(prefix).ok()) {
        let on_host = top.join(path);
        let rule = access.hiding(&on_host);
        if rule.is_some() || is_sparse && on_host.symlink_metadata().is_err() {
            absent.insert(path.to_owned());
        }
        if rule.is_some_and(|rule| rule.effect != Effect::Protected) && !is_part {
            readable.push(at.join(path));
        }
    }
    if !readable.is_empty() {
        notes
            .push(format!("hidden, but tracked by git: {}; `git show` can read what was committed", listed(&readable)));
    }

    let mut settings = Vec::new();
    for (section, name) in KEPT_SETTINGS {
        if let Some(value) = config::last(&entries, &format!("{section}.{name}")) {
            settings.extend(
                [format!("[{section}]\n\t{name} = ").into(), config::quote(value.as_bytes()), "\n".into()].concat(),
            );
        }
    }
    let (git_dir, common_dir) = (git_dir.clone(), common_dir.clone());
    Ok(Some(CopiedRepository { at: at.into(), prefix: prefix.into(), git_dir, common_dir, history, settings, absent }))
}
