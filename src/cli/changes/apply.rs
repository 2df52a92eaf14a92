//! `changes apply`.

use std::path::{Path, PathBuf};

use crate::cli::output::say;
use crate::error::{Context, Error, Result};
use crate::guard::records;
use crate::state::eval::apply;
use crate::state::eval::journal::Journal;
use crate::state::eval::review::{ApplyStatus, Review};
use crate::state::eval::store::StoredCopy;
use crate::text::{counted, shown};

/// `changes diff --names` has the rest.
const LISTED: usize = 20;

/// The caller holds the copy's lock.
pub fn run(stored: &StoredCopy, state_dir: &Path, skip_conflicts: bool, branch: Option<&str>) -> Result<()> {
    let (id, tree) = (&stored.slot.id, shown(stored.slot.tree_path()));
    Journal::recover(&stored.slot, stored.workspace_path())?;
    let review = Review::of(stored)?;
    let (conflicts, held_back) = (review.paths(ApplyStatus::Conflict), review.paths(ApplyStatus::HeldBack));
    if !conflicts.is_empty() && !skip_conflicts {
        let message = format!("nothing was written, since the workspace changed too:{}", lines(&conflicts));
        return Err(
            Error::new(message).help(format!("add --skip-conflicts to write the rest, and merge these from {tree}"))
        );
    }
    let moved = Vec::from_iter(stored.record.repositories.iter().filter(|it| it.has_moved(&review.tree)));
    if let Some(branch) = branch {
        moved.iter().try_for_each(|repository| repository.check_branch(stored, &review.tree, branch))?;
    }
    apply::write(stored, &review)?;
    let written = counted(review.paths(ApplyStatus::Ready).len(), "change");
    say(format!("applied {written} from {id} to {}", shown(stored.workspace_path())));

    let mut has_branch = false;
    for repository in moved {
        let bring = || repository.bring_back(stored, &review.tree, branch);
        let brought = records::importing(state_dir, repository.host_common_dir(), bring);
        let refs = brought.context("cannot record whose commits these are").flatten().map_err(|error| {
            error.help(format!(
                "the commits are still in {tree}; apply again, or run `sandbox-run changes discard {id}`"
            ))
        })?;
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
    if review.items.iter().all(|item| matches!(item.standing, ApplyStatus::Ready | ApplyStatus::Done)) {
        return stored.slot.remove();
    }
    say(format!("the copy is kept; take what you trust from {tree}, then run `sandbox-run changes discard {id}`"));
    Ok(())
}

fn lines(paths: &[PathBuf]) -> String {
    let more = (paths.len() > LISTED).then(|| format!("and {} more", paths.len() - LISTED));
    paths.iter().take(LISTED).map(shown).chain(more).map(|line| format!("\n    {line}")).collect()
}
