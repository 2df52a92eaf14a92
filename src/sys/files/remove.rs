//! Removes a tree that an untrusted command filled: any depth, any permissions.

use std::ffi::OsStr;
use std::io::Result;
use std::path::PathBuf;

use super::{Dir, Type, in_parallel};
use crate::sys::random;

/// A directory with a longer path is moved to the top first, so that every path fits in one system call.
const LONG_PATH: usize = 2048;

impl Dir {
    /// Removes the directory `name` and all that is in it.
    pub fn remove_tree(&self, name: &OsStr) -> Result<()> {
        self.open_up(name, 0o700)?;
        let top = self.dir(name)?;
        let mut emptied = in_parallel(vec![PathBuf::new()], |path, more, emptied| {
            let dir = top.dir(&path)?;
            for (name, kind) in dir.entries()? {
                if kind != Type::Directory {
                    dir.unlink(&name)?;
                    continue;
                }
                dir.open_up(&name, 0o700)?;
                if path.as_os_str().len() < LONG_PATH {
                    more.push(path.join(name));
                } else {
                    let moved = PathBuf::from(random::number()?.to_string());
                    dir.rename(&name, &top, moved.as_os_str())?;
                    more.push(moved);
                }
            }
            emptied.push(path);
            Result::Ok(())
        })?;
        emptied.sort_unstable_by_key(|path| std::cmp::Reverse(path.as_os_str().len()));
        for path in emptied.iter().filter(|path| path.file_name().is_some()) {
            let (dir, name) = top.parent(path)?;
            dir.remove_dir(name)?;
        }
        self.remove_dir(name)
    }
}
