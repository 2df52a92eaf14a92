//! The shadow of one file. The host's can only be replaced once the mount is gone, so nothing returns before then.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

use super::mount::Mount;
use super::{Difference, PrivateDirectory, is_pointer};
use crate::guard::records::Records;
use crate::guard::settings::{self, Changes};
use crate::guard::version::{MAX_BYTES, Version};
use crate::host::git::file;
use crate::plan::quarantine::Quarantine;
use crate::sys::files::{Alarm, Dir, Stat, Type};

const COPY: &str = "copy";
const LINK: &str = "link";
pub const LOCK: &str = "copy.lock";

const ATTEMPTS: usize = 8;

/// A link's mode, with the owner's bit for running it flipped.
const PROBED_MODE: u32 = 0o677;

pub struct FileShadow {
    pub path: PathBuf,
    /// Git follows a link to its config before it locks and replaces that, so only a link is mounted.
    pub is_git_config: bool,
    /// No command can have had the host's file open, so what changes there is the user's doing.
    pub is_sealed: bool,
    /// Where the link leads.
    pub copy_path: PathBuf,
    host: File,
    private: Dir,
    /// A link to the copy, and on top of that the copy itself. Once that is removed, the link leads nowhere.
    mounts: Vec<Mount>,
    /// The host's version, as last shown.
    pub base: Version,
    /// With the role's held changes.
    at_start: Version,
}

impl FileShadow {
    pub fn new(
        path: &Path,
        is_git_config: bool,
        is_sealed: bool,
        private: PrivateDirectory,
        records: &mut Records,
    ) -> io::Result<Self> {
        let (host, _) = file::open(path)?;
        let base = read(&host)?;
        let at_start = Some(records.with_held(path, base.clone())).filter(|held| matches!(held, Version::File { .. }));
        let at_start = at_start.unwrap_or_else(|| base.clone());
        let copy_path = private.path.join(COPY);
        private.dir.make_link(LINK.as_ref(), copy_path.as_os_str())?;
        let (path, private, mounts) = (path.into(), private.dir, Vec::new());
        let mut shadow = Self { path, is_git_config, is_sealed, copy_path, host, private, mounts, base, at_start };
        shadow.write(&shadow.at_start)?;
        shadow.cover().inspect_err(|_| shadow.unmount())?;
        Ok(shadow)
    }

    pub fn inside(&self) -> io::Result<Version> {
        Version::read(&self.private, COPY.as_ref(), MAX_BYTES)
    }

    pub fn has_users_base(&self) -> bool {
        self.is_sealed || is_pointer(&self.path)
    }

    /// Whether both sides have the user's version, so that there is nothing to carry over or to check.
    pub fn is_untouched(&self) -> bool {
        self.has_users_base()
            && self.is_in_place()
            && self.host.metadata().is_ok_and(|meta| meta.nlink() == 1)
            && [read(&self.host), self.inside()].iter().all(|it| it.as_ref().is_ok_and(|it| *it == self.base))
    }

    fn is_in_place(&self) -> bool {
        self.mounts.last().is_some_and(|top| top.is_at(&self.path))
    }

    /// Shows the host's changes inside. An error means that the host's file is gone, or is for the quarantine to judge.
    pub fn follow_host(&mut self) -> io::Result<()> {
        if self.is_in_place() { self.cover() } else { self.cover_new_file() }?;
        self.forget_mode_probe(COPY);
        let Some(host) = read(&self.host).ok().filter(|host| *host != self.base) else { return Ok(()) };
        let Ok(inside) = self.inside() else { return Ok(()) };
        let merged = match self.is_git_config {
            _ if !self.is_sealed => return Err(io::ErrorKind::InvalidData.into()),
            _ if inside == self.base || inside == host => Some(host.clone()),
            true => Changes::between(self.base.bytes(), inside.bytes())
                .and_then(|changes| Some(host.with_bytes(changes.applied_to(host.bytes())?))),
            false => None,
        };
        if merged.is_some_and(|merged| self.write(&merged).is_ok()) {
            self.base = host;
        }
        Ok(())
    }

    /// Has `alarm` ring when either side changes.
    pub fn watch(&self, alarm: &mut Alarm) -> io::Result<()> {
        alarm.add_path(self.path.parent().unwrap_or(&self.path))?;
        alarm.add_tree(&self.private, |_| false)
    }

    /// `git init` changes its config's mode, sees no change in the link's, and turns `core.fileMode` off. This takes
    /// that back, in the copy or in the lock that is about to replace it.
    pub fn forget_mode_probe(&self, name: &str) {
        let is_probed = self.is_git_config && self.private.stat(name).is_ok_and(|it| it.permissions() == PROBED_MODE);
        let mend = || {
            let probed = Version::read(&self.private, name.as_ref(), MAX_BYTES).ok()?;
            let text = str::from_utf8(probed.bytes()).ok()?;
            let [on, off] = ["\tfilemode = true\n", "\tfilemode = false\n"];
            let was_on = !String::from_utf8_lossy(self.base.bytes()).contains(off);
            let mended = (was_on && text.contains(off)).then(|| text.replace(off, on))?;
            self.base.with_bytes(mended.into()).write(&self.private, name.as_ref()).ok()
        };
        is_probed.then(mend);
    }

    /// Whether the host has an edit that the command has not seen, since it made one of its own.
    pub fn has_diverged(&self) -> bool {
        read(&self.host).is_ok_and(|host| host != self.base)
    }

    /// In place, since the copy itself may be what is mounted.
    pub fn write(&self, version: &Version) -> io::Result<()> {
        let Version::File { mode, bytes } = version else { return Err(io::ErrorKind::InvalidInput.into()) };
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let mut copy = File::from(openat(self.private.as_file(), COPY, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
        copy.write_all(&bytes.0)?;
        copy.set_len(bytes.0.len() as u64)?;
        copy.set_permissions(PermissionsExt::from_mode(*mode))
    }

    /// Removes the copy, and leaves the host's file.
    pub fn remove(&mut self) -> io::Result<()> {
        self.private.unlink(OsStr::new(COPY))?;
        self.mounts.drain(1..).for_each(Mount::remove);
        Ok(())
    }

    pub fn unmount(&mut self) {
        self.mounts.drain(..).rev().for_each(Mount::remove);
    }

    /// Runs once no command is left to see the host's file. Gives the host what may return, and tells the rest.
    pub fn finish(&mut self, plan: &Quarantine, records: &mut Records) -> io::Result<Difference> {
        let (inside, mut base) = (self.inside()?, self.base.clone());
        let is_new = inside != self.at_start;
        if inside != base && !self.has_diverged() {
            let returned = match self.is_git_config && matches!(inside, Version::File { .. }) {
                true => {
                    settings::returned(base.bytes(), inside.bytes(), &self.path, plan).map(|it| base.with_bytes(it))
                }
                false => records.is_users(&self.path, &inside).then(|| inside.clone()),
            };
            // What cannot be written is held with the rest.
            if let Some(returned) =
                returned.filter(|returned| *returned != base && self.give(returned, records).is_ok())
            {
                base = returned;
            }
        }
        let is_same = |a: &Version, b: &Version| {
            self.is_git_config && Changes::between(a.bytes(), b.bytes()).is_some_and(|changes| changes.is_empty())
        };
        // A role's own earlier settings are no news, whatever else has changed around them.
        let is_known = |earlier: &Version| self.is_git_config && is_same(earlier, &inside);
        let is_new = is_new && !is_known(&records.with_held(&self.path, base.clone()));
        let held = if is_same(&base, &inside) { base.clone() } else { inside };
        Ok(Difference { path: self.path.clone(), base, held, is_new, is_git_config: self.is_git_config })
    }

    fn give(&mut self, version: &Version, records: &mut Records) -> io::Result<()> {
        self.unmount();
        drop(records.unused_room());
        let (root, path) = (Dir::open(Path::new("/"))?, self.path.clone());
        let (dir, name) = root.parent(&path)?;
        if !self.is_git_config {
            if self.is_sealed {
                records.vouch(&path, &self.base);
            }
            return version.write(&dir, name.as_ref());
        }
        // As git does it, so that no change of the host's git is lost.
        let lock = [name, OsStr::new("lock")].join(OsStr::new("."));
        dir.create(&lock, 0o600)?;
        let written = match Version::read(&dir, name.as_ref(), MAX_BYTES) {
            Ok(current) if current == self.base => version.write(&dir, name.as_ref()),
            _ => Err(io::ErrorKind::ResourceBusy.into()),
        };
        dir.unlink(&lock).and(written)
    }

    /// One git command may replace the host's file several times, also between our steps.
    fn cover_new_file(&mut self) -> io::Result<()> {
        for _ in 0..ATTEMPTS {
            self.unmount();
            self.host = file::open(&self.path)?.0;
            let covered = self.cover();
            let is_replaced = self.host.metadata()?.nlink() == 0;
            if !is_replaced && !covered.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
                return covered;
            }
        }
        Err(io::ErrorKind::ResourceBusy.into())
    }

    /// Makes the mounts that are lacking.
    fn cover(&mut self) -> io::Result<()> {
        let is_shown = !self.is_git_config && self.private.stat(COPY).is_ok_and(|copy| copy.kind() == Type::File);
        for name in [LINK, COPY].into_iter().take(if is_shown { 2 } else { 1 }).skip(self.mounts.len()) {
            self.mounts.push(Mount::new(self.private.as_file(), name.as_ref(), &self.path)?);
        }
        Ok(())
    }
}

pub fn read(file: &File) -> io::Result<Version> {
    let stat = Stat::of(file)?;
    if stat.size > MAX_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut bytes = vec![0; stat.size as usize];
    file.read_exact_at(&mut bytes, 0).map(|()| Version::file(stat.permissions(), bytes))
}
