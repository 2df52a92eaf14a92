//! Finds work that the command meant for the host, and that would end with the run.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::error::{Context, Result, say};
use crate::host::git::{file, layout};
use crate::plan::Plan;
use crate::plan::access::Authority;
use crate::plan::view::{EntryKind, HostTree};
use crate::session::record::Record;
use crate::session::summary::Topic;
use crate::sys::files::{Copier, Dir, Stat};
use crate::text::{listed, shown};

/// Each takes a descriptor, and a glob can match any number.
const MOST_FILES: usize = 256;

/// How far the clock that stamps files may lag.
const TICK: Duration = Duration::from_millis(10);

pub struct Strays {
    started: SystemTime,
    /// The files that are granted for writing by themselves. A mount stays on the inode when the host replaces one.
    files: BTreeMap<PathBuf, (File, Stat)>,
}

impl Strays {
    pub fn new(plan: &Plan) -> Self {
        let mut strays = Self { started: SystemTime::now() - TICK, files: BTreeMap::new() };
        strays.hold_files(plan);
        strays
    }

    pub fn hold_files(&mut self, plan: &Plan) {
        for entry in plan.view.entries.iter().filter(|entry| entry.authority == Authority::User) {
            if let EntryKind::Host(HostTree { source, write: true, directory: false, .. }) = &entry.what
                && self.files.len() < MOST_FILES
                && !self.files.contains_key(source)
                && source.is_file()
                && let Ok(file) = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(source)
                && let Ok(stat) = Stat::of(&file)
            {
                self.files.insert(source.clone(), (file, stat));
            }
        }
    }

    /// Runs once the command is gone.
    pub fn finish(&self, plan: &Plan, record: &mut Record) {
        for (path, (file, _)) in self.files.iter().filter(|(path, (file, at_first))| is_stray(path, file, at_first)) {
            let kept = keep(path, file, &record.report.id).inspect_err(|error| say(error)).map(|kept| {
                let (path, kept) = (shown(path), shown(kept));
                format!("{path} was replaced during the run, so whatever the command wrote to it is in {kept}; next time grant its directory")
            });
            kept.into_iter().for_each(|line| record.summary.add_line(Topic::Results, line));
        }
        for (path, _) in self.files.iter().filter(|(_, (file, _))| has_log_beside(file)) {
            let line =
                format!("SQLite commits to a log beside {}, which was not granted; grant its directory", shown(path));
            record.summary.add_line(Topic::Results, line);
        }
        let mut gone = self.missing_worktrees(&plan.workspace);
        gone.retain(|path| plan.view.holder(path).is_some_and(|it| matches!(it.what, EntryKind::Private { .. })));
        if !gone.is_empty() {
            let line = format!(
                "a worktree was added in a private directory, so you have only its commits: {}; add it in the workspace",
                listed(&gone)
            );
            record.summary.add_line(Topic::Results, line);
        }
    }

    fn missing_worktrees(&self, workspace: &Path) -> Vec<PathBuf> {
        let is_new = |path: &Path| path.metadata().and_then(|it| it.modified()).is_ok_and(|time| time >= self.started);
        let linked = layout::pointer_target(&workspace.join(".git")).and_then(|it| layout::claimed_common_dir(&it));
        let records = Some(linked.unwrap_or_else(|| workspace.join(".git")).join("worktrees")).filter(|it| is_new(it));
        let added = records.iter().flat_map(|it| file::children(it)).filter(|(it, _)| is_new(&it.join("gitdir")));
        added.filter_map(|(git_dir, _)| layout::linked_worktree(&git_dir)).filter(|it| !it.exists()).collect()
    }
}

/// Whether `file` was written, and another has taken its place.
fn is_stray(path: &Path, file: &File, at_first: &Stat) -> bool {
    let Ok(held) = Stat::of(file) else { return false };
    let is_replaced = path.metadata().is_ok_and(|now| now.ino() != held.inode);
    is_replaced && (held.modified, held.size) != (at_first.modified, at_first.size)
}

/// Whether it is a SQLite database in write-ahead mode, which the 19th byte tells.
fn has_log_beside(file: &File) -> bool {
    let mut header = [0; 19];
    file.read_exact_at(&mut header, 0).is_ok() && header.starts_with(b"SQLite format 3\0") && header[18] == 2
}

fn keep(path: &Path, file: &File, run: &str) -> Result<PathBuf> {
    let kept = PathBuf::from(std::ffi::OsString::from_iter([path.as_os_str(), ".".as_ref(), run.as_ref()]));
    let write = || {
        let (dir, name) = Dir::open_parent(&kept)?;
        dir.replace(name, 0o600, |new| Copier::default().copy(file, &Stat::of(file)?, new))
    };
    write().with_context(|| format!("cannot keep what was written to {} after it was replaced", shown(path)))?;
    Ok(kept)
}
