//! Files that were renamed into a shadow while they were still being written. That rename is a copy, so the rest of
//! their bytes has to follow.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::Shadows;
use crate::guard::version::{MAX_BYTES, Version};
use crate::sys::files::{Dir, Stat, lease};

/// Each takes a descriptor.
pub const MAX_UNFINISHED: usize = 64;

pub struct Unfinished {
    source: File,
    target: PathBuf,
    /// What the target was last given.
    given: Version,
}

impl Unfinished {
    /// Unset if nobody writes to `from`.
    pub fn open(from: &Path, to: &Path, given: &Version) -> Option<Self> {
        let (source, _) = Dir::open_parent(from).and_then(|(dir, name)| dir.file(name)).ok()?;
        lease::has_writer(&source).then(|| Self { source, target: to.into(), given: given.clone() })
    }

    fn read(&self) -> Option<Version> {
        let stat = Stat::of(&self.source).ok().filter(|stat| stat.size <= MAX_BYTES)?;
        let mut bytes = vec![0; stat.size as usize];
        self.source.read_exact_at(&mut bytes, 0).ok().map(|()| Version::file(stat.permissions(), bytes))
    }
}

impl Shadows<'_> {
    /// Copies them again, unless something else has been put in their place.
    pub(super) fn catch_up(&mut self) {
        for mut file in std::mem::take(&mut self.unfinished) {
            let is_open = lease::has_writer(&file.source);
            if !self.covers(&file.target) || !Version::at(&file.target, MAX_BYTES).is_ok_and(|it| it == file.given) {
                continue;
            }
            if let Some(now) = file.read().filter(|now| *now != file.given && self.put(&file.target, now).is_ok()) {
                file.given = now;
            }
            self.unfinished.extend(is_open.then_some(file));
        }
    }
}
