//! The runner's own record of the guarded files, for when init is killed or cannot put an original back.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::{State, Watch, disk};
use crate::events::{Event, Guarded};
use crate::guard::records::Records;
use crate::guard::shadows::Shadows;
use crate::plan::Plan;
use crate::plan::quarantine::{AtLaunch, GuardReason, Quarantine, Watched};
use crate::plan::view::moved;
use crate::text::shown;

pub struct Backstop<'a> {
    plan: &'a Plan,
    records: &'a RefCell<Records<'a>>,
    /// Over the host's paths.
    watch: Watch<'a>,
}

impl<'a> Backstop<'a> {
    /// Runs before the command starts.
    pub fn new(plan: &'a Plan, records: &'a RefCell<Records<'a>>) -> Self {
        let mut on_host = Cow::Borrowed(&plan.quarantine);
        if !plan.view.aliases.is_empty() {
            let Quarantine { files, roots, git_dirs, lifted, patterns, dot_env, .. } = on_host.to_mut();
            let files = files.iter_mut().map(|file| &mut file.path).chain(&mut dot_env.files);
            let directories = patterns.iter_mut().map(|pattern| &mut pattern.directory).chain(roots).chain(git_dirs);
            for path in files.chain(directories).chain(lifted) {
                *path = plan.host_path(path);
            }
        }
        // Git's own files never lose their shadows, as one that git has to replace does.
        let at_launch = |file: &Watched| match (file.at_launch, file.purpose) {
            (AtLaunch::Shadowed, GuardReason::GitConfig | GuardReason::GitHooks)
                if file.path.iter().any(|name| name == ".git") =>
            {
                AtLaunch::Held
            }
            (other, _) => other,
        };
        Self { plan, records, watch: Watch::over(on_host, at_launch) }
    }

    /// The check at exit, in place of init's.
    pub fn sweep(&mut self) -> Vec<Event> {
        let is_replaced = |path: &Path, state: &State| matches!(state, State::Held(inode, _) if disk::inode(path).is_some_and(|now| now != *inode));
        let files = self.watch.plan.files.iter().zip(&self.watch.states);
        let replaced = files.filter(|(file, state)| is_replaced(&file.path, state)).map(|(file, _)| {
            let cause = "it was replaced, and only init knew whether by the host".into();
            Event::Guarded(Guarded::Unchecked { path: shown(&file.path), cause })
        });
        let (replaced, records) = (replaced.collect(), &mut *self.records.borrow_mut());
        records.is_outside = true;
        let events = [replaced, records.end(), self.watch.check(true, &mut Shadows::new(self.plan), records)].concat();
        events.into_iter().map(|event| self.save_original(event)).collect()
    }

    /// If `event` tells of an original that could not be put back, saves it elsewhere and adds where.
    pub fn save_original(&self, mut event: Event) -> Event {
        if let Event::Guarded(Guarded::NotRestored { path, saved_as, .. }) = &mut event {
            let directories = [std::env::temp_dir(), "/var/tmp".into(), "/dev/shm".into()];
            let save = |bytes| directories.iter().find_map(|directory| save(bytes, directory).ok());
            *saved_as = self.original(path).and_then(save).map(shown);
        }
        event
    }

    /// `name` is how init or the runner prints the file's path.
    fn original(&self, name: &str) -> Option<&[u8]> {
        let mut files = self.plan.quarantine.files.iter().zip(&self.watch.plan.files).zip(&self.watch.states);
        files.find_map(|((inside, on_host), state)| {
            let State::Unheld(snapshot) = state else { return None };
            let is_named = |path: &Path| shown(path) == name || shown(moved(path, &on_host.path, &inside.path)) == name;
            snapshot.contents().find_map(|(path, bytes)| is_named(path).then_some(bytes))
        })
    }
}

fn save(bytes: &[u8], directory: &Path) -> std::io::Result<PathBuf> {
    let mut file = tempfile::Builder::new().prefix("sandbox-run-original-").tempfile_in(directory)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file.keep()?.1)
}
