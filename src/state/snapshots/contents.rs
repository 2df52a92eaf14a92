//! Brings the bytes of a scan's files into the pool: first git's object files, and then what those do not hold.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytesize::ByteSize;
use indicatif::ProgressBar;

use super::blobs::{BlobFinder, is_object_file};
use super::listing::{Listed, ListedFile, Listing, Node, Source};
use super::pool::{Digest, Pool, digest_file};
use super::scan::{Occasion, Scan, ScannedDirectory, is_out_of_reach};
use super::scope::Checkout;
use crate::error::{Context, Error, Result};
use crate::host::git::packs;
use crate::sys::files::{Dir, Stat, in_parallel};
use crate::text::{counted, shown};

/// The newest object files are the likeliest to be unpushed, so this much of them is copied rather than linked.
const COPIED_OBJECTS_BYTES: u64 = 1 << 20;
const BLOCK_BYTES: u64 = 4096;

/// A larger file with holes is left out. It costs the command nothing to make, and would take hours to read.
const LARGEST_SPARSE: u64 = 16 << 30;

/// Reading more than this takes long enough for a note.
const MANY_BYTES: u64 = 512 << 20;
const MANY_FILES: usize = 50_000;

/// A workspace as it is now.
pub struct Present {
    pub listing: Listing,
    /// Left out, though the user would expect them. Sorted.
    pub lacking: Vec<PathBuf>,
}

/// A file that is still to be read.
struct Unread<'a> {
    directory: &'a Path,
    is_git: bool,
    checkout: Option<&'a Checkout>,
    entry: &'a mut Listed,
    size: u64,
    modified: u64,
    may_link: bool,
}

pub struct Recorder<'a> {
    pub pool: &'a Pool,
    pub progress: &'a ProgressBar,
    /// Told how much there is to read, if that will take long.
    pub warn: &'a (dyn Fn(String) + Sync),
}

impl Recorder<'_> {
    pub fn record(&self, scan: &Scan) -> Result<Present> {
        let mut scanned = scan.run()?;
        let (directories, occasion) = (&mut scanned.directories, scan.occasion);
        self.announce(directories);

        let mut objects = unread(directories);
        objects.retain(|file| file.is_git && is_object_file(file.directory, &file.entry.name));
        objects.sort_by_key(|file| std::cmp::Reverse(file.modified));
        let mut allowance = COPIED_OBJECTS_BYTES;
        for file in &mut objects {
            let left = allowance.checked_sub(file.size.next_multiple_of(BLOCK_BYTES));
            (allowance, file.may_link) = (left.unwrap_or(allowance), left.is_none());
        }
        let mut lacking = self.read_all(objects, occasion, None)?;

        let object_files = object_files(directories);
        forget_lost_blobs(directories, &object_files.values().map(|(digest, _)| *digest).collect(), occasion);
        let others = unread(directories);
        self.refuse_too_much(&others, occasion)?;
        lacking.extend(self.read_all(others, occasion, Some(&BlobFinder::new(self.pool, object_files)))?);

        lacking.extend(scanned.lacking);
        lacking.sort();
        let directories = scanned.directories.into_iter().map(|it| (it.path.into(), it.entries)).collect();
        Ok(Present { listing: Listing { directories, ignores: scanned.ignores, hidden: scan.hidden.clone() }, lacking })
    }

    fn announce(&self, directories: &mut [ScannedDirectory]) {
        let files = unread(directories);
        let bytes = files.iter().fold(0, |sum, file| file.size.saturating_add(sum));
        self.progress.set_length(files.len() as u64);
        if bytes > MANY_BYTES || files.len() > MANY_FILES {
            self.progress.suspend(|| (self.warn)(format!("{} ({})", counted(files.len(), "file"), ByteSize(bytes))));
        }
    }

    /// Spares the user a wait that can only end with a full disk.
    fn refuse_too_much(&self, files: &[Unread], occasion: Occasion) -> Result<()> {
        let is_untracked = |it: &&Unread| it.checkout.is_none_or(|of| of.object(&it.path()).is_none());
        let large = files.iter().filter(|file| (MANY_BYTES / 16..LARGEST_SPARSE).contains(&file.size));
        let (needed, free) = (large.filter(is_untracked).map(|it| it.size).sum::<u64>(), self.pool.free_bytes());
        match free {
            Ok(free) if needed > free.max(MANY_BYTES) && matches!(occasion, Occasion::Launch) => Err(Error::new(
                format!("the untracked files take {}, and only {} are free", ByteSize(needed), ByteSize(free)),
            )),
            _ => Ok(()),
        }
    }

    /// Returns the paths that had to be left out.
    fn read_all(&self, files: Vec<Unread>, occasion: Occasion, blobs: Option<&BlobFinder>) -> Result<Vec<PathBuf>> {
        in_parallel(files, |file, _, lacking| {
            let path = file.path();
            file.entry.node = match self.read(&file, &path, occasion, blobs) {
                Err(error) if is_out_of_reach(&error) || error.kind() == ErrorKind::FileTooLarge => {
                    lacking.extend((error.kind() != ErrorKind::NotFound).then_some(path));
                    Node::LeftOut
                }
                read => Node::File(read.with_context(|| format!("cannot record {}", shown(&path)))?),
            };
            self.progress.inc(1);
            Ok(())
        })
    }

    fn read(
        &self,
        job: &Unread,
        path: &Path,
        occasion: Occasion,
        blobs: Option<&BlobFinder>,
    ) -> io::Result<ListedFile> {
        let (dir, name) = (Dir::open(job.directory)?, &job.entry.name);
        let permissions = dir.stat(name)?.permissions();
        let (file, stat) = occasion.insist(path, 0o400, || dir.file(name))?;
        if stat.has_holes() && stat.size > LARGEST_SPARSE {
            return Err(ErrorKind::FileTooLarge.into());
        }
        let (is_settled, digest) = (stat.is_settled(SystemTime::now()), digest_file(&file)?);
        let mut listed = ListedFile { permissions, stamp: stat.stamp(), digest, source: Source::Whole };
        let finder = blobs.zip(job.checkout).filter(|_| stat.size <= packs::LARGEST);
        if matches!(occasion, Occasion::DryRun { .. }) || self.pool.has_copy(&digest, stat.size) {
            // There is nothing to add.
        } else if let Some(blob) = finder.and_then(|(blobs, checkout)| blobs.find(checkout, path, &digest)) {
            listed.source = blob;
        } else if job.may_link && self.pool.add_link(&dir, name, &stat, &digest).is_ok() {
            // The new link has moved it.
            listed.stamp.changed = Stat::of(&file)?.stamp().changed;
        } else {
            listed.digest = self.pool.add_copy(&file)?;
        }
        if !is_settled {
            listed.stamp.changed = 0;
        }
        Ok(listed)
    }
}

impl Unread<'_> {
    fn path(&self) -> PathBuf {
        self.directory.join(&self.entry.name)
    }
}

fn unread(directories: &mut [ScannedDirectory]) -> Vec<Unread<'_>> {
    let mut files = Vec::new();
    for ScannedDirectory { path, entries, checkout, is_git, .. } in directories {
        for entry in entries {
            if let Node::File(ListedFile { source: Source::Unread, stamp, .. }) = entry.node {
                let (size, modified, checkout) = (stamp.size, stamp.modified, checkout.as_deref());
                files.push(Unread {
                    directory: path,
                    is_git: *is_git,
                    checkout,
                    entry,
                    size,
                    modified,
                    may_link: false,
                });
            }
        }
    }
    files
}

fn object_files(directories: &[ScannedDirectory]) -> foldhash::HashMap<PathBuf, (Digest, u64)> {
    let entries =
        directories.iter().filter(|it| it.is_git).flat_map(|it| it.entries.iter().map(move |entry| (it, entry)));
    let objects = entries.filter_map(|(directory, Listed { name, node })| match node {
        Node::File(file) if is_object_file(&directory.path, name) => {
            Some((directory.path.join(name), (file.digest, file.stamp.size)))
        }
        _ => None,
    });
    objects.collect()
}

/// A file whose blob lay in an object file that git has dropped is looked for again, or that one would be kept for
/// ever. An undo need not, for a file that it will leave as it is.
fn forget_lost_blobs(directories: &mut [ScannedDirectory], holders: &foldhash::HashSet<Digest>, occasion: Occasion) {
    for ScannedDirectory { path, entries, .. } in directories {
        let wanted = occasion.target().map_or(&[][..], |target| target.entries(path));
        for Listed { name, node } in entries {
            if let Node::File(file) = node
                && matches!(file.source, Source::Blob { holder, .. } if !holders.contains(&holder))
                && !matches!(Listed::among(wanted, name), Some(Node::File(it)) if it.digest == file.digest)
            {
                file.source = Source::Unread;
            }
        }
    }
}
