//! An open directory. A `path` is relative to it and may hold no link; a `name` is one component.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{Error, ErrorKind, Read, Result, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat, openat2, readlinkat, renameat};
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, fstatat, mkdirat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, fchownat, linkat, symlinkat, unlinkat};

use super::{Stat, Type, in_parallel};
use crate::sys::random;

/// For more paths than this, one flush of the whole file system is faster than one for each.
const FLUSHED_SINGLY: usize = 200;

static IS_ROOT: LazyLock<bool> = LazyLock::new(|| nix::unistd::geteuid().is_root());

pub struct Dir(File);

fn open(start: impl AsFd, path: &Path, flags: OFlag) -> Result<File> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    match openat2(start, path, how) {
        Err(Errno::ELOOP) => Err(Error::new(ErrorKind::NotADirectory, "a symbolic link is in the way")),
        result => Ok(result?.into()),
    }
}

fn unless_absent<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

impl Dir {
    /// Opens a resolved path.
    pub fn open(path: &Path) -> Result<Self> {
        open(AT_FDCWD, path, OFlag::O_DIRECTORY).map(Self)
    }

    /// Opens a resolved path, after making what is missing of it.
    pub fn open_or_make(path: &Path, permissions: u32) -> Result<Self> {
        for existing in path.ancestors() {
            match Self::open(existing) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                dir => return dir?.make_dirs(path.strip_prefix(existing).unwrap_or(path), permissions),
            }
        }
        Err(ErrorKind::NotFound.into())
    }

    /// The directory that holds a resolved path, and the name in it.
    pub fn open_parent(path: &Path) -> Result<(Self, &OsStr)> {
        Ok((Self::open(path.parent().unwrap_or(path))?, path.file_name().unwrap_or(OsStr::new("."))))
    }

    /// Takes any descriptor of a directory, `O_PATH` too.
    pub fn reopen(descriptor: BorrowedFd) -> Result<Self> {
        open(descriptor, Path::new(""), OFlag::O_DIRECTORY).map(Self)
    }

    /// For locking and flushing.
    pub fn as_file(&self) -> &File {
        &self.0
    }

    pub fn dir(&self, path: impl AsRef<Path>) -> Result<Self> {
        open(&self.0, path.as_ref(), OFlag::O_DIRECTORY).map(Self)
    }

    /// The directory that holds `path`, and the name in it.
    pub fn parent<'a>(&self, path: &'a Path) -> Result<(Self, &'a OsStr)> {
        Ok((self.dir(path.parent().unwrap_or(path))?, path.file_name().unwrap_or(OsStr::new("."))))
    }

    pub fn entries(&self) -> Result<Vec<(OsString, Type)>> {
        self.entries_of("")
    }

    pub fn entries_of(&self, path: impl AsRef<Path>) -> Result<Vec<(OsString, Type)>> {
        use nix::dir::Type as Listed;
        let (path, mut entries) = (path.as_ref(), Vec::new());
        for entry in nix::dir::Dir::from_fd(self.dir(path)?.0.into())? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                _ if name == "." || name == ".." => continue,
                Some(Listed::Directory) => Type::Directory,
                Some(Listed::File) => Type::File,
                Some(Listed::Symlink) => Type::Link,
                Some(_) => Type::Special,
                None => self.find(path.join(name))?.map_or(Type::Special, |stat| stat.kind()),
            };
            entries.push((name.to_owned(), kind));
        }
        Ok(entries)
    }

    pub fn stat(&self, name: impl AsRef<OsStr>) -> Result<Stat> {
        Ok(fstatat(&self.0, name.as_ref(), AtFlags::AT_SYMLINK_NOFOLLOW)?.into())
    }

    /// What is at `path`. Nothing is, if a file or a link stands where one of its parents belongs.
    pub fn find(&self, path: impl AsRef<Path>) -> Result<Option<Stat>> {
        let file = unless_absent(open(&self.0, path.as_ref(), OFlag::O_PATH | OFlag::O_NOFOLLOW))?;
        file.as_ref().map(Stat::of).transpose()
    }

    /// The bytes that all below takes on the disk, less what cannot be read. A hard link counts each time.
    pub fn disk_usage(&self) -> u64 {
        let sizes = in_parallel(vec![PathBuf::new()], |path, more, sizes| {
            let Ok(dir) = self.dir(&path) else { return Ok(()) };
            for (name, kind) in dir.entries().unwrap_or_default() {
                sizes.extend(dir.stat(&name).map(|stat| stat.allocated));
                more.extend((kind == Type::Directory).then(|| path.join(name)));
            }
            Result::Ok(())
        });
        sizes.into_iter().flatten().sum()
    }

    /// Opens a regular file for reading.
    pub fn file(&self, path: impl AsRef<Path>) -> Result<(File, Stat)> {
        // Without O_NONBLOCK, a FIFO that took the file's place would hang us.
        let file = open(&self.0, path.as_ref(), OFlag::O_NONBLOCK | OFlag::O_NOCTTY)?;
        let stat = Stat::of(&file)?;
        if stat.kind() == Type::File { Ok((file, stat)) } else { Err(Error::other("it is not a regular file")) }
    }

    /// Opens a regular file that has no other name, to write at its end.
    pub fn file_to_append(&self, path: &Path) -> Result<File> {
        let file = open(&self.0, path, OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)?;
        let found = file.metadata()?;
        let is_alone = found.is_file() && std::os::unix::fs::MetadataExt::nlink(&found) == 1;
        if is_alone { Ok(file) } else { Err(Error::other("it is not a regular file with one name")) }
    }

    /// The bytes of a regular file, if there is one.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        let Some((mut file, _)) = unless_absent(self.file(path))? else { return Ok(None) };
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }

    /// The bytes of a regular file, and what it is once they are read. A short one takes the fewest system calls.
    pub fn read_then_stat(&self, path: &Path, limit: u64) -> Result<(Vec<u8>, Stat)> {
        let (file, mut bytes) = (open(&self.0, path, OFlag::O_NONBLOCK | OFlag::O_NOCTTY)?, vec![0; 256]);
        // It fails on a directory and on a FIFO.
        let count = file.read_at(&mut bytes, 0)?;
        let stat = Stat::of(&file)?;
        if stat.size == count as u64 {
            bytes.truncate(count);
            return Ok((bytes, stat));
        }
        bytes.clear();
        let is_cut = (&file).take(limit).read_to_end(&mut bytes)? as u64 == limit;
        if is_cut { Err(ErrorKind::FileTooLarge.into()) } else { Ok((bytes, Stat::of(&file)?)) }
    }

    pub fn link_text(&self, name: &OsStr) -> Result<OsString> {
        Ok(readlinkat(&self.0, name)?)
    }

    /// Makes a file that did not exist.
    pub fn create(&self, name: &OsStr, permissions: u32) -> Result<File> {
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        Ok(openat(&self.0, name, flags, Mode::from_bits_truncate(permissions))?.into())
    }

    /// Opens a file that is only there to be locked, after making it if need be.
    pub fn lock_file(&self, name: &OsStr) -> Result<File> {
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        Ok(openat(&self.0, name, flags, Mode::from_bits_truncate(0o600))?.into())
    }

    /// Puts a file at `name` in one step, once `fill` has written all of it.
    pub fn replace(&self, name: &OsStr, permissions: u32, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
        let temporary = OsString::from(format!(".sandbox-run-{:016x}", random::number()?));
        let mut file = self.create(&temporary, permissions)?;
        let written = fill(&mut file).and_then(|()| self.adopt(&temporary));
        written.and_then(|()| self.rename(&temporary, self, name)).inspect_err(|_| drop(self.unlink(&temporary)))
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.replace(name.as_ref(), 0o644, |file| file.write_all(bytes))
    }

    pub fn make_link(&self, name: &OsStr, text: &OsStr) -> Result<()> {
        Ok(symlinkat(text, &self.0, name)?)
    }

    /// Returns whether the directory is new.
    pub fn make_dir(&self, name: &OsStr, permissions: u32) -> Result<bool> {
        match mkdirat(&self.0, name, Mode::from_bits_truncate(permissions)) {
            Err(Errno::EEXIST) => Ok(false),
            result => Ok(result.map(|()| true)?),
        }
    }

    pub fn make_dirs(&self, path: impl AsRef<Path>, permissions: u32) -> Result<Self> {
        path.as_ref().iter().try_fold(self.dir("")?, |dir, name| {
            if dir.make_dir(name, permissions)? {
                dir.adopt(name)?;
            }
            dir.dir(name)
        })
    }

    pub fn rename(&self, name: &OsStr, to: &Self, new_name: &OsStr) -> Result<()> {
        Ok(renameat(&self.0, name, &to.0, new_name)?)
    }

    pub fn hard_link(&self, name: &OsStr, to: &Self, new_name: &OsStr) -> Result<()> {
        Ok(linkat(&self.0, name, &to.0, new_name, AtFlags::empty())?)
    }

    pub fn unlink(&self, name: &OsStr) -> Result<()> {
        Ok(unlinkat(&self.0, name, UnlinkatFlags::NoRemoveDir)?)
    }

    pub fn remove_dir(&self, name: &OsStr) -> Result<()> {
        Ok(unlinkat(&self.0, name, UnlinkatFlags::RemoveDir)?)
    }

    pub fn set_permissions(&self, name: &OsStr, permissions: u32) -> Result<()> {
        Ok(fchmodat(&self.0, name, Mode::from_bits_truncate(permissions), FchmodatFlags::NoFollowSymlink)?)
    }

    /// Keeps the set-group and sticky bits.
    pub fn set_own_permissions(&self, permissions: u32) -> Result<()> {
        let mode = self.0.metadata()?.permissions().mode();
        let is_so = mode & 0o777 == permissions;
        if is_so { Ok(()) } else { self.0.set_permissions(Permissions::from_mode(mode & 0o7000 | permissions)) }
    }

    /// Adds the permissions in `needed`, if any is lacking. Returns what is then at `name`.
    pub fn open_up(&self, name: &OsStr, needed: u32) -> Result<Stat> {
        let stat = self.stat(name)?;
        if stat.mode & needed == needed {
            return Ok(stat);
        }
        self.set_permissions(name, stat.permissions() | needed)?;
        self.stat(name)
    }

    /// Waits until the file or directory at `path` is on the disk.
    fn flush(&self, path: &Path) -> Result<()> {
        unless_absent(open(&self.0, path, OFlag::O_NONBLOCK))?.map_or(Ok(()), |file| file.sync_all())
    }

    pub fn flush_all(&self, paths: &[impl AsRef<Path> + Sync]) -> Result<()> {
        if paths.len() > FLUSHED_SINGLY {
            return Ok(nix::unistd::syncfs(&self.0)?);
        }
        in_parallel(paths.iter().collect(), |path, _, _: &mut Vec<()>| self.flush(path.as_ref())).map(drop)
    }

    pub fn set_modified(&self, name: &OsStr, time: TimeSpec) -> Result<()> {
        Ok(utimensat(&self.0, name, &TimeSpec::UTIME_OMIT, &time, UtimensatFlags::NoFollowSymlink)?)
    }

    /// Gives what root has just made to `owner`. Any other caller can only set the group, to one of theirs.
    pub fn hand_over(&self, name: &OsStr, (user, group): (u32, u32)) -> Result<()> {
        match fchownat(&self.0, name, IS_ROOT.then(|| user.into()), Some(group.into()), AtFlags::AT_SYMLINK_NOFOLLOW) {
            // The root of a user namespace, or of a squashed network mount, cannot give files away.
            Err(Errno::EINVAL | Errno::EPERM | Errno::EOPNOTSUPP | Errno::ENOSYS) => Ok(()),
            result => Ok(result?),
        }
    }

    /// Gives what root has just made to the owner of this directory.
    pub fn adopt(&self, name: &OsStr) -> Result<()> {
        if *IS_ROOT { self.hand_over(name, self.stat(".")?.owner) } else { Ok(()) }
    }
}
