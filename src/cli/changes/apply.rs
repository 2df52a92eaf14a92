//! `changes apply`.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::cli::output::{is_quiet, note, say};
use crate::cli::places::StateDir;
use crate::error::{Context, Error, Result};
use crate::guard::records;
use crate::state::eval::apply;
use crate::state::eval::journal::Journal;
use crate::state::eval::review::{ApplyStatus, Review};
use crate::state::eval::store::StoredCopy;
use crate::state::snapshots;
use crate::text::{counted, shown};

/// `changes diff --names` has the rest.
const LISTED: usize = 20;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Leave the paths that changed on both sides as they are, and write the rest
    #[arg(long)]
    skip_conflicts: bool,
    /// Give the commits this new branch
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// Take no snapshot first, so that `undo` cannot take this back
    #[arg(long)]
    no_snapshot: bool,
}

/// The caller holds the copy's lock.
pub fn run(stored: &StoredCopy, named_state: &StateDir, options: &Options) -> Result<()> {
    let state_dir = &named_state.resolved()?;
    let (skip_conflicts, branch) = (options.skip_conflicts, options.branch.as_deref());
    let (id, tree) = (&stored.slot.id, shown(stored.slot.tree_path()));
    let discard = named_state.hint(&format!("changes discard {id}"), None);
    Journal::recover(&stored.slot, stored.workspace_path())?;
    let review = Review::of(stored)?;
    let (conflicts, held_back) = (review.paths(ApplyStatus::Conflict), review.paths(ApplyStatus::HeldBack));
    if !conflicts.is_empty() && !skip_conflicts {
        let message = format!("nothing was written, since the workspace changed too:{}", lines(&conflicts));
        return Err(
            Error::new(message).help(format!("add --skip-conflicts to write the rest, and merge these from {tree}"))
        );
    }
    let (moved, mut unmoved): (Vec<_>, Vec<_>) =
        stored.record.repositories.iter().partition(|it| it.has_moved(&review.tree));
    if let Some(branch) = branch {
        moved.iter().try_for_each(|repository| repository.check_branch(stored, &review.tree, branch))?;
    }
    let snapshot = if options.no_snapshot { None } else { take_snapshot(stored, &review, state_dir)? };
    apply::write(stored, &review)?;
    let written = counted(review.paths(ApplyStatus::Ready).len(), "change");
    let undo = snapshot.as_ref().map(|(id, _)| named_state.hint(&format!("undo {id}"), Some(stored.workspace_path())));
    let back = undo.map(|undo| format!("\n  to take this back: {undo}"));
    say(format!("applied {written} from {id} to {}{}", shown(stored.workspace_path()), back.unwrap_or_default()));
    if stored.record.repositories.iter().any(|it| it.has_new_settings(&review.tree)) {
        say("git's config or hooks changed in the copy, and those do not come back");
    }

    let mut has_branch = false;
    unmoved.retain(|it| !moved.is_empty() && it.has_left_commits(&review.tree));
    for (repository, branch) in moved.into_iter().map(|it| (it, branch)).chain(unmoved.into_iter().map(|it| (it, None)))
    {
        let bring = || repository.bring_back(stored, &review.tree, branch);
        let brought = records::importing(state_dir, repository.host_common_dir(), bring);
        let refs = brought
            .context("cannot record whose commits these are")
            .flatten()
            .map_err(|error| error.help(format!("the commits are still in {tree}; apply again, or run `{discard}`")))?;
        let place = if repository.at.is_empty() { String::new() } else { format!(" in {}", shown(&repository.at)) };
        refs.iter().for_each(|name| say(format!("commits are at {}{place}", shown(name))));
        has_branch |= refs.iter().any(|name| name.starts_with("refs/heads/"));
    }
    if branch.is_some() && !has_branch {
        say("no branch was made, since the copy's HEAD has no new commit");
    }
    if !conflicts.is_empty() {
        say(format!("skipped, since the workspace changed too:{}", lines(&conflicts)));
    }
    if !held_back.is_empty() {
        say(format!("held back, since the host would run it later or the policy denies it:{}", lines(&held_back)));
    }
    let known = &stored.record.repositories;
    let unknown = Vec::from_iter(known.iter().flat_map(|it| it.unknown_submodules(stored, &review.tree, known)));
    if !unknown.is_empty() {
        say(format!(
            "these submodules were not checked out at launch, so their commits stay in the copy:{}",
            lines(&unknown)
        ));
    }
    // If git cannot tell, the copy's index is past use.
    let staged =
        stored.record.repositories.iter().flat_map(|it| it.only_staged(stored, &review.tree).unwrap_or_default());
    let staged = Vec::from_iter(staged);
    if !staged.is_empty() {
        say(format!("another version is staged in the copy, and does not come back:{}", lines(&staged)));
    } else if unknown.is_empty()
        && review.items.iter().all(|item| matches!(item.standing, ApplyStatus::Ready | ApplyStatus::Done))
    {
        return stored.slot.remove();
    }
    say(format!("the copy is kept; take what you trust from {tree}, then run `{discard}`"));
    apply::remember(stored)
}

/// It holds all that is about to be replaced or removed, ignored files too. Unset if there is nothing to write.
fn take_snapshot(stored: &StoredCopy, review: &Review, state_dir: &Path) -> Result<Option<(String, File)>> {
    let (workspace, id) = (stored.workspace_path(), &stored.slot.id);
    let ready = Vec::from_iter(review.items.iter().filter(|item| item.standing == ApplyStatus::Ready));
    if ready.is_empty() {
        return Ok(None);
    }
    let changed = Vec::from_iter(ready.iter().map(|item| workspace.join(&item.change.path)));
    let hidden = stored.record.withheld.paths.iter().map(|path| workspace.join(path)).collect();
    let own = stored.record.repositories.iter().find(|it| it.at.is_empty() && workspace.join(".git").exists());
    let git_dir = own.map(|it| it.host_common_dir()).filter(|it| !it.starts_with(workspace));
    let command = format!("{} {id}", snapshots::store::APPLY);
    let taken =
        snapshots::before_writing(state_dir, (workspace, git_dir), &changed, hidden, command, (is_quiet(), note));
    let tree = shown(stored.slot.tree_path());
    let help = format!("nothing was written; add --no-snapshot, or to make room, delete new files from {tree}");
    taken.map(Some).map_err(|error| error.help(help))
}

fn lines(paths: &[PathBuf]) -> String {
    let more = (paths.len() > LISTED).then(|| format!("and {} more", paths.len() - LISTED));
    paths.iter().take(LISTED).map(shown).chain(more).map(|line| format!("\n    {line}")).collect()
}
