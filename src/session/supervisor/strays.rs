//! Finds work that the command meant for the host, and that would end with the run.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::error::{Context, Error, Result, say};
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
    files: BTreeMap<PathBuf, File>,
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
            {
                self.files.insert(source.clone(), file);
            }
        }
    }

    /// Runs once the command is gone.
    pub fn finish(&self, plan: &Plan, record: &mut Record) {
        for (path, file) in self.files.iter().filter(|(path, file)| is_written_since_replaced(path, file)) {
            let told = keep(path, file, &record.report.id).map(|kept| {
                let (path, kept) = (shown(path), shown(kept));
                Error::new(format!("{path} was replaced during the run, so the command's version is in {kept}"))
                    .help("to share a file that you edit meanwhile, grant its directory")
            });
            say(&told.unwrap_or_else(|error| error));
        }
        let gone = self.private_worktrees(&plan.workspace);
        if !gone.is_empty() {
            let line = format!(
                "a worktree was added in a private directory, so you have only its commits: {}; add it in the workspace",
                listed(&gone)
            );
            record.summary.add_line(Topic::Results, line);
        }
    }

    fn private_worktrees(&self, workspace: &Path) -> Vec<PathBuf> {
        let is_new = |path: &Path| path.metadata().and_then(|it| it.modified()).is_ok_and(|time| time >= self.started);
        let records = Some(workspace.join(".git/worktrees")).filter(|it| is_new(it));
        let added = records.iter().flat_map(|it| file::children(it)).filter(|(it, _)| is_new(&it.join("gitdir")));
        added.filter_map(|(git_dir, _)| layout::linked_worktree(&git_dir)).filter(|it| !it.exists()).collect()
    }
}

/// Losing its name moves only a file's change time, and a later write moves both.
fn is_written_since_replaced(path: &Path, file: &File) -> bool {
    let Ok(held) = file.metadata() else { return false };
    let is_there = path.metadata().is_ok_and(|now| (now.dev(), now.ino()) == (held.dev(), held.ino()));
    !is_there && (held.mtime(), held.mtime_nsec()) >= (held.ctime(), held.ctime_nsec())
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
