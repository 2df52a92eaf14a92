//! Runs a command on a kept copy again. What a copy must not show is left out when it is made, and nothing hides it
//! later, so a run that has more to withhold is refused.

use std::ffi::OsString;
use std::path::Path;

use super::making;
use super::select;
use super::store::{Store, StoredCopy};
use crate::error::{Context, Error, Result};
use crate::plan::Plan;
use crate::plan::access::Right;
use crate::plan::eval::WorkspaceCopy;
use crate::text::shown;

/// Returns the copy, locked.
pub fn open(plan: &Plan, copy: &WorkspaceCopy) -> Result<StoredCopy> {
    let slot = select::by_id(Store::open(&copy.state_dir)?.as_ref(), &copy.id)?;
    slot.lock()?;
    let mut stored = select::load(slot)?;
    refuse_exposed(plan, copy, &stored)?;
    // Whatever any of its runs may not write stays back.
    let writes = |path: &Path| path.starts_with(&plan.workspace) && plan.access.allows(path, Right::Write);
    if plan.access.rules().any(|rule| writes(&rule.path)) {
        let (held, more) = (&mut stored.record.held_back, making::held_back(plan));
        held.lifted.retain(|path| more.lifted.contains(path));
        for (list, more) in [(&mut held.paths, more.paths), (&mut held.patterns, more.patterns)] {
            list.extend(more);
            list.sort();
            list.dedup();
        }
    }
    Ok(stored)
}

fn refuse_exposed(plan: &Plan, copy: &WorkspaceCopy, stored: &StoredCopy) -> Result<()> {
    let (then, now, tree) = (&stored.record.withheld, making::withheld(plan, copy), stored.slot.tree()?);
    let refuse = |what: String| {
        let help = "give the run that makes the copy the same rule";
        Err(Error::new(format!("cannot run on copy {}: {what}", copy.id)).help(help))
    };
    if now.head_only && !then.head_only {
        return refuse("it has more history than HEAD's".into());
    }
    let is_new = |path: &&OsString, old: &[OsString]| {
        !Path::new(path).ancestors().any(|above| old.binary_search_by(|it| it.as_os_str().cmp(above.as_ref())).is_ok())
    };
    for path in now.paths.iter().filter(|path| is_new(path, &then.paths)) {
        if tree.find(path).with_context(|| format!("cannot look for {} in the copy", shown(path)))?.is_some() {
            return refuse(format!("it holds {}, which this run must not see", shown(path)));
        }
    }
    match now.from_history.iter().find(|path| is_new(path, &then.from_history)) {
        Some(path) => refuse(format!("its history may hold {}, which this run protects", shown(path))),
        None => Ok(()),
    }
}
