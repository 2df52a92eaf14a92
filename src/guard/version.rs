//! What stands at a guarded path at one moment.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::sys::files::{Dir, Stamp, Stat, Type};

/// Of one file that is kept in memory.
pub const MAX_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Version {
    #[default]
    Missing,
    Directory,
    File {
        mode: u32,
        bytes: Bytes,
    },
    Link(Bytes),
    /// Too large, unreadable, or no regular file. Only a change of it can be told.
    #[serde(skip)]
    Unread(Stamp),
}

/// Stored as Base64.
#[derive(Clone, Debug, PartialEq)]
pub struct Bytes(pub Rc<[u8]>);

impl Version {
    pub fn file(mode: u32, bytes: impl Into<Rc<[u8]>>) -> Self {
        Self::File { mode, bytes: Bytes(bytes.into()) }
    }

    /// What is at `path` in `dir`. A file of more than `room` bytes is not read.
    pub fn read(dir: &Dir, path: &Path, room: u64) -> io::Result<Self> {
        dir.find(path)?.map_or(Ok(Self::Missing), |stat| Self::read_found(dir, path, &stat, room))
    }

    pub fn read_found(dir: &Dir, path: &Path, stat: &Stat, room: u64) -> io::Result<Self> {
        let content = || {
            let mut bytes = Vec::with_capacity(stat.size as usize + 1);
            dir.file(path)?.0.take(room + 1).read_to_end(&mut bytes)?;
            io::Result::Ok(Some(bytes).filter(|bytes| bytes.len() as u64 <= room))
        };
        let unread = Self::Unread(stat.stamp());
        let found = match stat.kind() {
            Type::Directory => Ok(Self::Directory),
            Type::Link => {
                dir.parent(path).and_then(|(dir, name)| Ok(Self::Link(Bytes(dir.link_text(name)?.as_bytes().into()))))
            }
            Type::File if stat.size <= room => {
                content().map(|bytes| bytes.map_or(unread.clone(), |bytes| Self::file(stat.permissions(), bytes)))
            }
            Type::File | Type::Special => Ok(unread.clone()),
        };
        match found {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::Missing),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(unread),
            found => found,
        }
    }

    /// What is at the absolute `path`.
    pub fn at(path: &Path, room: u64) -> io::Result<Self> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        match Dir::open(parent) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(Self::Missing),
            dir => Self::read(&dir?, name.as_ref(), room),
        }
    }

    /// Puts it at `path` in `dir`. A file is replaced in one step, and a directory goes only if it is empty.
    pub fn write(&self, dir: &Dir, path: &Path) -> io::Result<()> {
        let old = dir.find(path)?;
        if *self == Self::Missing && old.is_none() {
            return Ok(());
        }
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        let dir = dir.make_dirs(parent, 0o777)?;
        match (old.map(|old| old.is_dir()), self) {
            (_, Self::Unread(_)) => return Err(io::Error::other("it is larger than 4 MiB, or no regular file")),
            (None, _) | (Some(true), Self::Directory) | (Some(false), Self::File { .. }) => {}
            (Some(true), _) => dir.remove_dir(name)?,
            (Some(false), _) => dir.unlink(name)?,
        }
        match self {
            Self::File { mode, bytes } => dir.replace(name, 0o600, |file| {
                file.write_all(&bytes.0).and_then(|()| file.set_permissions(PermissionsExt::from_mode(*mode)))
            }),
            Self::Link(text) => dir.make_link(name, OsStrExt::from_bytes(&text.0)).and_then(|()| dir.adopt(name)),
            Self::Directory => dir.make_dirs(name, 0o777).map(drop),
            Self::Missing | Self::Unread(_) => Ok(()),
        }
    }

    /// A file's content, or a link's text.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::File { bytes, .. } | Self::Link(bytes) => &bytes.0,
            _ => &[],
        }
    }

    /// As git would record it.
    pub fn git_mode(&self) -> u32 {
        match self {
            Self::File { mode, .. } if mode & 0o100 != 0 => 0o100755,
            Self::File { .. } => 0o100644,
            Self::Link(_) => libc::S_IFLNK,
            _ => 0,
        }
    }

    /// The same file with another content.
    pub fn with_bytes(&self, bytes: Vec<u8>) -> Self {
        Self::file(if let Self::File { mode, .. } = self { *mode } else { 0o644 }, bytes)
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        BASE64_STANDARD.encode(&self.0).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)?;
        Ok(Self(bytes.into()))
    }
}
