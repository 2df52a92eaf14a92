//! What a repository's refs point at.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::objects::ObjectId;
use crate::sys::files::{Dir, Stat, Type, stamps_every_write};

const MAX_PACKED_BYTES: u64 = 256 << 20;
const MAX_LOOSE_BYTES: u64 = 8192;

/// The objects that the refs and each worktree's `HEAD` name.
#[derive(Default)]
pub struct Tips {
    /// Each with the earliest `ctime` of a file that names it, in nanoseconds.
    pub objects: BTreeMap<ObjectId, i64>,
    /// Every file and directory that was looked for, each directory before what is in it.
    sources: Vec<(PathBuf, Option<Stat>)>,
}

impl Tips {
    /// An error means that there may be more.
    ///
    /// A link is an error too, since what it leads to can change while the repository does not.
    pub fn read(common_dir: &Dir) -> io::Result<Self> {
        let (mut tips, mut pending) = (Self::default(), vec![PathBuf::from("refs")]);
        tips.add_file(common_dir, "HEAD".into(), MAX_LOOSE_BYTES)?;
        for (name, _) in tips.list(common_dir, "worktrees".as_ref())? {
            let git_dir = Path::new("worktrees").join(name);
            tips.add_file(common_dir, git_dir.join("HEAD"), MAX_LOOSE_BYTES)?;
            pending.push(git_dir.join("refs"));
        }
        while let Some(directory) = pending.pop() {
            for (name, kind) in tips.list(common_dir, &directory)? {
                match kind {
                    Type::Directory => pending.push(directory.join(name)),
                    _ => tips.add_file(common_dir, directory.join(name), MAX_LOOSE_BYTES)?,
                }
            }
        }
        // Last, since `git pack-refs` moves refs there.
        tips.add_file(common_dir, "packed-refs".into(), MAX_PACKED_BYTES)?;
        Ok(tips)
    }

    /// Whether it is sure, with no reading, that nothing has changed. No command may have been writing before `since`.
    pub fn are_current(&self, common_dir: &Dir, since: SystemTime) -> bool {
        let is_as_it_was = |(path, then): &(PathBuf, Option<Stat>)| match (unless_missing(common_dir.stat(path)), then)
        {
            (Ok(Some(now)), Some(then)) => now.stamp() == then.stamp() && then.is_settled(since),
            (now, then) => matches!((now, then), (Ok(None), None)),
        };
        !self.sources.is_empty()
            && stamps_every_write(common_dir.as_file().as_fd())
            && self.sources.iter().all(is_as_it_was)
    }

    fn add_file(&mut self, common_dir: &Dir, path: PathBuf, limit: u64) -> io::Result<()> {
        let found = unless_missing(common_dir.read_then_stat(&path, limit))?;
        self.sources.push((path, found.as_ref().map(|(_, stat)| *stat)));
        let Some((text, stat)) = found else { return Ok(()) };
        let changed = stat.stamp().changed as i64;
        let words = text.split(|&byte| byte == b'\n').filter_map(|line| line.split(u8::is_ascii_whitespace).next());
        for tip in words.filter_map(ObjectId::parse) {
            self.objects.entry(tip).and_modify(|earliest| *earliest = changed.min(*earliest)).or_insert(changed);
        }
        Ok(())
    }

    fn list(&mut self, common_dir: &Dir, path: &Path) -> io::Result<Vec<(OsString, Type)>> {
        let stat = unless_missing(common_dir.stat(path))?;
        self.sources.push((path.into(), stat));
        let entries = stat.map(|_| unless_missing(common_dir.entries_of(path))).transpose()?;
        Ok(entries.flatten().unwrap_or_default())
    }
}

/// Whether `Tips::read` may look into `directory`, which is relative to the common directory.
pub fn holds_tips(directory: &Path) -> bool {
    match directory.strip_prefix("worktrees") {
        Ok(rest) => rest.iter().nth(1).is_none_or(|name| name == "refs"),
        Err(_) => directory.starts_with("refs"),
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
