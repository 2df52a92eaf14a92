//! Records the present state of a workspace, and puts a snapshot back.

use std::path::PathBuf;

use indicatif::ProgressBar;

use super::contents::{Present, Recorder};
use super::differences::{self, Difference};
use super::listing::Listing;
use super::restore::{Exceptions, Restorer};
use super::scan::{Occasion, Scan};
use super::store::{Catalog, Snapshot, Store};
use super::worktrees::OthersWork;
use crate::error::{Context, Error, Result};
use crate::host::caller::Caller;
use crate::text::listed;

#[derive(Default)]
pub struct Outcome {
    /// Each path, after A, M or D for what the undo does to it. Git's object files are only counted.
    pub paths: Vec<(char, PathBuf)>,
    pub object_files: usize,
    /// The snapshot left these out, and they are gone.
    pub lost: Vec<PathBuf>,
    /// The snapshot left these files out, and they have been written since.
    pub rewritten: Vec<PathBuf>,
    /// They cannot be read, so they were not compared.
    pub unread: Vec<PathBuf>,
    /// The other worktrees whose work was left alone.
    pub spared: Vec<PathBuf>,
    /// Whether refs or settings that they share go back all the same.
    pub loses_refs: bool,
    pub loses_settings: bool,
    pub exceptions: Exceptions,
}

pub struct Undo<'a> {
    pub store: &'a Store,
    pub caller: &'a Caller,
    pub snapshot: &'a Snapshot,
    /// Whether the user has given its ID.
    pub is_named: bool,
    pub progress: &'a ProgressBar,
}

impl Undo<'_> {
    pub fn rehearse(&self, catalog: &Catalog) -> Result<Outcome> {
        let target = self.store.listing(self.snapshot)?;
        let present = self.look(catalog, &target, Occasion::DryRun { target: &target })?;
        Ok(self.compare(&present, &target).0)
    }

    /// The caller has the store's turn, and keeps runs away.
    pub fn run(&self, catalog: &mut Catalog) -> Result<Outcome> {
        let Self { store, snapshot: Snapshot { id, .. }, progress, .. } = *self;
        let target = store.listing(self.snapshot)?;
        if let Some(unfinished) = catalog.unfinished.as_ref().and(catalog.latest()) {
            Restorer::remove_temporaries(&store.listing(unfinished)?, &unfinished.id);
        }
        let unchanged = |error: Error| error.help("nothing was changed; mend that, and undo again");
        let present = self.look(catalog, &target, Occasion::Undo { target: &target }).map_err(unchanged)?;
        let (mut outcome, changes, others) = self.compare(&present, &target);
        if outcome.loses_refs && !self.is_named && catalog.unfinished.is_none() {
            let message = format!(
                "this would also take back the refs of {}, since a reftable holds those of all worktrees",
                listed(&outcome.spared)
            );
            let help = format!("nothing was changed; to go ahead, add the ID {id}. A second undo brings them back");
            return Err(Error::new(message).help(help));
        }
        if !changes.is_empty() || others.iter().flat_map(OthersWork::merged).next().is_some() {
            let command = format!("undo {id}{}", if catalog.unfinished.is_some() { ", run again" } else { "" });
            let coming = Vec::from_iter(changes.iter().filter(|it| it.present.is_none()).map(|it| &*it.path));
            store.add(catalog, &present.listing, &coming, command).map_err(unchanged)?;
            catalog.unfinished = Some(id.clone());
            store.save(catalog).map_err(unchanged)?;

            progress.set_message("putting the snapshot back");
            let restorer = Restorer { pool: &store.pool, target: &target, id, progress };
            let kept = others.iter().try_for_each(OthersWork::keep).context("cannot keep another worktree's work");
            let written = kept.and_then(|()| restorer.write(&changes));
            outcome.exceptions =
                written.map_err(|it| it.help("nothing is lost; mend that, and undo again for the rest"))?;
        }
        if catalog.unfinished.take().is_some() {
            store.save(catalog)?;
        }
        Ok(outcome)
    }

    fn look(&self, catalog: &Catalog, target: &Listing, occasion: Occasion) -> Result<Present> {
        let Self { store, caller, progress, .. } = *self;
        let newest = catalog.snapshots.first().filter(|newest| newest.id != self.snapshot.id);
        let newest = newest.and_then(|newest| store.listing(newest).ok());
        let (workspace, previous) = (&*store.workspace, newest.as_ref().unwrap_or(target));
        let git_dir = target.roots().find(|root| *root != workspace);
        let coming = store.coming(self.snapshot);
        progress.set_message("looking at the workspace");
        let scan = Scan {
            workspace,
            git_dir,
            hidden: &target.hidden,
            needed: &coming.iter().map(PathBuf::as_path).collect(),
            occasion,
            previous,
            caller,
        };
        Recorder { pool: &store.pool, progress, warn: &drop }.record(&scan)
    }

    fn compare<'l>(
        &self,
        present: &'l Present,
        target: &'l Listing,
    ) -> (Outcome, Vec<Difference<'l>>, Vec<OthersWork>) {
        let differences::Differences { mut changes, lost, left_out } = differences::between(&present.listing, target);
        let others = OthersWork::find_all(self.store, self.snapshot, &present.listing, target);
        changes.retain(|change| !others.iter().any(|it| it.holds(change)));
        let spared = others.iter().flat_map(|it| &it.busy).map(|it| it.worktree.clone()).collect();
        let is_rewritten = |path: &PathBuf| {
            let found = path.symlink_metadata().ok().filter(|it| it.is_file() || it.is_dir());
            let written = found.and_then(|it| it.modified().ok());
            !target.hidden.contains(path.as_os_str()) && written.is_some_and(|time| time >= self.snapshot.file_time())
        };
        let rewritten = left_out.into_iter().filter(is_rewritten).collect();
        let mut outcome = Outcome { lost, rewritten, spared, unread: present.lacking.clone(), ..Outcome::default() };
        outcome.loses_refs = changes.iter().any(|change| others.iter().any(|it| it.loses_refs(change)));
        outcome.loses_settings = others.iter().any(|it| it.loses_settings);
        for (index, change) in changes.iter().enumerate() {
            let letter = change.present.map_or('A', |_| if change.target.is_some() { 'M' } else { 'D' });
            // A directory that comes or goes goes without saying if anything in it is named.
            let holds_next = changes.get(index + 1).is_some_and(|next| next.path.starts_with(&change.path));
            if change.is_object_file() {
                outcome.object_files += 1;
            } else if letter == 'M' || !holds_next {
                outcome.paths.push((letter, change.path.clone()));
            }
        }
        outcome.paths.extend(others.iter().flat_map(OthersWork::merged).map(|path| ('M', path)));
        (outcome, changes, others)
    }
}
