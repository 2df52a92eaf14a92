//! Which of a repository's tips the user made, and which a sandboxed command may have.
//!
//! One line for each, in the order in which they were first seen: `u ID` or `c ID`. A last `+` says that a run is going,
//! or was killed, so what is new is not known to be the user's. The file is made when a run first moves a ref.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use nix::fcntl::{FcntlArg, fcntl};
use nix::time::{ClockId, clock_gettime};

use super::store::Store;
use crate::host::git::objects::ObjectId;
use crate::host::git::refs::{self, Tips};
use crate::sys::descriptors::proc_path;
use crate::sys::files::{Alarm, Dir};

const HEADER: &[u8] = b"sandbox-run tips 1\n";
const RUNNING: &[u8] = b"+\n";
const ENDED: &[u8] = b"-\n";

#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    User,
    Command,
}

pub struct Ledger {
    /// Opened outside, since the view may lack it. Each run holds a lock on the byte whose offset is its time of launch,
    /// which tells other runs of it and leaves nothing behind.
    pub common_dir: Dir,
    name: OsString,
    at_launch: Tips,
    /// In nanoseconds, like the next.
    began: i64,
    /// When the oldest of the other runs began.
    others_began: Option<i64>,
    /// As of the launch, with the user's new tips. Empty if nothing can be recorded.
    pub text: Vec<u8>,
    pub is_written: bool,
}

impl Ledger {
    /// Runs before the command starts.
    pub fn begin(common_dir: &Path, name: OsString, store: Option<&Store>) -> io::Result<Self> {
        let now = clock_gettime(ClockId::CLOCK_REALTIME_COARSE)?;
        let mut ledger = Self {
            common_dir: Dir::open(common_dir)?,
            name,
            at_launch: Tips::default(),
            began: now.tv_sec() * 1_000_000_000 + now.tv_nsec(),
            others_began: None,
            text: Vec::new(),
            is_written: false,
        };
        // Where there are no such locks, the mark in the file has to do.
        let _ = ledger.lock(libc::F_RDLCK, ledger.began, 1);
        let before = ledger.oldest_other_run();
        ledger.at_launch = Tips::read(&ledger.common_dir).unwrap_or_default();
        ledger.others_began = before.or(ledger.oldest_other_run());
        ledger.text = match store {
            Some(store) if store.has(&ledger.name) => ledger.write(store).unwrap_or_default(),
            Some(_) => ledger.opening(b""),
            None => Vec::new(),
        };
        Ok(ledger)
    }

    /// A path to the common directory that works anywhere.
    pub fn place(&self) -> PathBuf {
        proc_path(self.common_dir.as_file())
    }

    /// Makes the file as soon as a ref has moved, in case both the runner and init are killed.
    pub fn poll(&mut self, store: &Store) {
        if !self.is_written && self.has_moved() {
            // It is tried again, and the end tells of an error.
            let _ = self.write(store);
        }
    }

    /// Has `alarm` ring when `poll` may have something to do.
    pub fn watch(&self, alarm: &mut Alarm) -> io::Result<()> {
        if self.is_written { Ok(()) } else { alarm.add_tree(&self.common_dir, refs::holds_tips) }
    }

    /// Runs once every process inside is gone.
    pub fn end(&mut self, store: &Store) -> io::Result<()> {
        if !self.is_written && (self.has_moved() || store.has(&self.name)) {
            self.write(store)?;
        }
        let Some((file, text)) = self.is_written.then(|| self.open(store)).transpose()? else { return Ok(()) };
        let _ = self.lock(libc::F_UNLCK, 0, 0);
        // The last run to end speaks for all. While the mark stays, no new tip passes for the user's.
        if let (None, Ok(tips)) = (self.oldest_other_run(), self.present_tips()) {
            let _ = match lines(Author::Command, tips.iter(), &text) {
                new if new.is_empty() && text.ends_with(RUNNING) => file.set_len((text.len() - RUNNING.len()) as u64),
                new => (&file).write_all(&[&new, ENDED].concat()),
            };
        }
        Ok(())
    }

    fn has_moved(&self) -> bool {
        self.present_tips().ok().is_none_or(|tips| tips.iter().any(|tip| !self.at_launch.objects.contains_key(tip)))
    }

    fn present_tips(&self) -> io::Result<Vec<ObjectId>> {
        // Another run may have a file mapped, and only its first write to that moves the stamp.
        let first_began = self.began.min(self.others_began.unwrap_or(self.began));
        if self.at_launch.are_current(&self.common_dir, UNIX_EPOCH + Duration::from_nanos(first_began as u64)) {
            return Ok(self.at_launch.objects.keys().cloned().collect());
        }
        Tips::read(&self.common_dir).map(|tips| tips.objects.into_keys().collect())
    }

    /// Gives the file's new text.
    pub fn write(&mut self, store: &Store) -> io::Result<Vec<u8>> {
        let (mut file, text) = self.open(store)?;
        let opening = self.opening(&text);
        file.write_all(&opening).inspect_err(|_| _ = file.set_len(text.len() as u64))?;
        self.is_written = true;
        Ok([text, opening].concat())
    }

    /// What this run adds to `text` when it begins.
    fn opening(&self, text: &[u8]) -> Vec<u8> {
        if text.iter().rfind(|byte| b"+-".contains(byte)) == RUNNING.first() {
            return Vec::new();
        }
        let users = self
            .at_launch
            .objects
            .iter()
            .filter(|(_, changed)| self.others_began.is_none_or(|began| **changed < began));
        [if text.is_empty() { HEADER } else { b"" }, &lines(Author::User, users.map(|(tip, _)| tip), text), RUNNING]
            .concat()
    }

    /// Locked, and read to its end.
    fn open(&self, store: &Store) -> io::Result<(File, Vec<u8>)> {
        let (mut file, mut text) = (store.file(&self.name)?, Vec::new());
        file.lock()?;
        file.read_to_end(&mut text)?;
        match text.is_empty() || text.starts_with(HEADER) {
            true => Ok((file, text)),
            false => Err(io::Error::new(ErrorKind::InvalidData, "its record is in a newer format")),
        }
    }

    fn oldest_other_run(&self) -> Option<i64> {
        let before = |time: &i64| {
            let mut lock = range(libc::F_WRLCK, 0, Some(*time).filter(|&time| time > 0)?);
            fcntl(self.common_dir.as_file(), FcntlArg::F_OFD_GETLK(&mut lock)).ok()?;
            (i32::from(lock.l_type) != libc::F_UNLCK).then_some(lock.l_start)
        };
        std::iter::successors(before(&i64::MAX), before).last()
    }

    fn lock(&self, kind: i32, start: i64, length: i64) -> nix::Result<i32> {
        fcntl(self.common_dir.as_file(), FcntlArg::F_OFD_SETLK(&range(kind, start, length)))
    }
}

fn range(kind: i32, start: i64, length: i64) -> libc::flock {
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: start, l_len: length, l_pid: 0 }
}

/// For those of `new` that `text` lacks.
fn lines<'a>(author: Author, new: impl Iterator<Item = &'a ObjectId>, text: &[u8]) -> Vec<u8> {
    let known: HashSet<_> = tips(text).map(|(id, _)| id).collect();
    let letter = if author == Author::User { 'u' } else { 'c' };
    new.filter(|tip| !known.contains(tip)).flat_map(|tip| format!("{letter} {}\n", tip.text()).into_bytes()).collect()
}

pub fn tips(text: &[u8]) -> impl Iterator<Item = (ObjectId, Author)> {
    // From the line's end, since a full disk may have cut the one before it short.
    text.split(|&byte| byte == b'\n').filter_map(|line| {
        let (front, id) = line.split_at(line.iter().rposition(|&byte| byte == b' ')?);
        Some((ObjectId::parse(&id[1..])?, if front == b"u" { Author::User } else { Author::Command }))
    })
}
