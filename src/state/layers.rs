//! The layers that take the writes to images, in `layers/` of the state directory.
//!
//! A runner holds a lock on its layer, so one that has none was left by a killed run.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use nix::sched::CloneFlags;

use crate::error::{Context, Result};
use crate::sys::files::Dir;
use crate::sys::subordinate::Subordinate;
use crate::sys::{clone, process, random};
use crate::text::shown;

const DIRECTORY: &str = "layers";

/// It is ours for as long as this lasts.
pub struct Layer {
    all: Dir,
    own: Dir,
    name: OsString,
    pub path: PathBuf,
}

impl Layer {
    /// `state_dir` is resolved.
    pub fn make(state_dir: &Path) -> Result<Self> {
        let make = || {
            let all = Dir::open_or_make(&state_dir.join(DIRECTORY), 0o700)?;
            // So that nobody takes it for abandoned before it is locked.
            let turn = all.dir("")?;
            turn.as_file().lock_shared()?;
            let name = OsString::from(format!("{:016x}", random::number()?));
            all.make_dir(&name, 0o700)?;
            Self::claim(state_dir, all, name)
        };
        let made = make().with_context(|| format!("cannot make a layer for the image in {}", shown(state_dir)));
        made.map_err(|error| error.help("choose another place with --state-dir DIR"))
    }

    /// Those that killed runs have left.
    pub fn abandoned(state_dir: &Path) -> Vec<Self> {
        let find = || {
            let turn = Dir::open(&state_dir.join(DIRECTORY))?;
            turn.as_file().lock()?;
            let claim = |(name, _)| Self::claim(state_dir, turn.dir("").ok()?, name).ok();
            io::Result::Ok(turn.entries()?.into_iter().filter_map(claim).collect())
        };
        find().unwrap_or_default()
    }

    fn claim(state_dir: &Path, all: Dir, name: OsString) -> io::Result<Self> {
        let own = all.dir(&name)?;
        own.as_file().try_lock()?;
        Ok(Self { path: state_dir.join(DIRECTORY).join(&name), all, own, name })
    }

    pub fn disk_usage(&self) -> u64 {
        self.own.disk_usage()
    }

    pub fn remove(self) -> Result<()> {
        let removed = match self.all.remove_tree(&self.name) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Subordinate::of_caller().map_or(Err(error), |ids| remove_with(ids, &self.all, &self.name))
            }
            // Its runner had just removed it when we came to claim it.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        };
        removed.with_context(|| format!("cannot remove the layer {}", shown(&self.path)))
    }
}

/// The files of subordinate ids can only be removed in a user namespace that has those ids.
fn remove_with(ids: Subordinate, all: &Dir, name: &OsStr) -> io::Result<()> {
    let (mapped, mapping) = io::pipe()?;
    let mut mapping = Some(mapping);
    let remover = clone::fork(CloneFlags::CLONE_NEWUSER, || {
        mapping = None;
        u8::from((&mapped).read(&mut [0]).and_then(|_| all.remove_tree(name)).is_err())
    })?;
    let outcome = ids.map(remover).map_err(io::Error::other);
    drop(mapping);
    let _ = process::wait(Some(remover), 0);
    outcome.and_then(|()| all.find(name)?.map_or(Ok(()), |_| Err(ErrorKind::PermissionDenied.into())))
}
