//! Files that were renamed into a shadow while they were still being written. That rename is a copy, so the rest of
//! their bytes has to follow.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::Shadows;
use super::file::read;
use crate::guard::version::{MAX_BYTES, Version};
use crate::sys::files::{Dir, lease};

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
}

impl Shadows<'_> {
    /// Copies them again, unless something else has been put in their place.
    pub(super) fn catch_up(&mut self) {
        for mut file in std::mem::take(&mut self.unfinished) {
            let is_open = lease::has_writer(&file.source);
            if !self.covers(&file.target) || !Version::at(&file.target, MAX_BYTES).is_ok_and(|it| it == file.given) {
                continue;
            }
            if let Some(now) =
                read(&file.source).ok().filter(|now| *now != file.given && self.put(&file.target, now).is_ok())
            {
                file.given = now;
            }
            self.unfinished.extend(is_open.then_some(file));
        }
    }
}
