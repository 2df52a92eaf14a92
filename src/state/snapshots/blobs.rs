//! Finds a file's bytes among the object files in the pool, which spares a copy of all that is committed.

use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;

use super::listing::Source;
use super::pool::{self, Digest, Pool};
use super::scope::Checkout;
use crate::host::git::packs;
use crate::text::hexadecimal;

/// The packs of a repository that has more are not all searched, since each takes a descriptor.
const MOST_PACKS: usize = 64;

/// Whether a file in a git directory is named after its content, and so is never written again.
pub fn is_object_file(directory: &Path, name: &OsStr) -> bool {
    let stem = name.as_bytes().split(|&byte| byte == b'.').next().unwrap_or_default();
    let digits = stem.iter().rev().take_while(|byte| byte.is_ascii_hexdigit()).count();
    digits >= 38 && directory.iter().any(|name| name == "objects")
}

/// Nothing unless the bytes are the `expected` ones.
pub fn read(pool: &Pool, holder: &Digest, offset: u64, expected: &Digest) -> Option<Vec<u8>> {
    let (file, _) = pool.file(holder).ok()?;
    let bytes = if offset == 0 { packs::loose_blob(&file) } else { packs::packed_blob(&file, offset) };
    bytes.filter(|bytes| pool::digest(bytes) == *expected)
}

pub struct BlobFinder<'a> {
    pool: &'a Pool,
    /// Each object file by its path on the host, with its size.
    object_files: HashMap<PathBuf, (Digest, u64)>,
    /// For each `objects` directory that was asked about: each pack's index, open, and the pack.
    packs: Mutex<HashMap<PathBuf, Packs>>,
}

type Packs = Arc<Vec<(File, Digest)>>;

impl<'a> BlobFinder<'a> {
    pub fn new(pool: &'a Pool, object_files: HashMap<PathBuf, (Digest, u64)>) -> Self {
        Self { pool, object_files, packs: Mutex::default() }
    }

    /// The index may lie and a filter may stand between, so the blob counts only if it has the file's `digest`.
    pub fn find(&self, checkout: &Checkout, path: &Path, digest: &Digest) -> Option<Source> {
        let (id, directory) = (checkout.object(path)?, checkout.repository.common_dir.as_ref()?.join("objects"));
        let in_pack = |(index, pack): &(File, Digest)| Some((*pack, packs::offset_in_pack(index, id)?));
        let (holder, offset) = self.packs(&directory).iter().find_map(in_pack).or_else(|| {
            let loose = directory.join(hexadecimal(id.get(..1)?)).join(hexadecimal(&id[1..]));
            self.object_files.get(&loose).map(|(holder, _)| (*holder, 0))
        })?;
        read(self.pool, &holder, offset, digest).map(|_| Source::Blob { holder, offset })
    }

    fn packs(&self, objects: &Path) -> Packs {
        let mut packs = self.packs.lock().unwrap_or_else(PoisonError::into_inner);
        // A workspace may hold hundreds of repositories.
        if packs.values().map(|open| open.len()).sum::<usize>() > 4 * MOST_PACKS {
            packs.clear();
        }
        match packs.entry(objects.into()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(unknown) => unknown.insert(self.open_packs(&objects.join("pack"))).clone(),
        }
    }

    fn open_packs(&self, directory: &Path) -> Packs {
        let is_pack = |path: &Path| path.as_os_str().as_bytes().ends_with(b".pack") && path.parent() == Some(directory);
        let mut packs = Vec::from_iter(self.object_files.iter().filter(|(path, _)| is_pack(path)));
        packs.sort_by_key(|(_, (_, size))| std::cmp::Reverse(size));
        let open = packs.into_iter().take(MOST_PACKS).filter_map(|(path, (pack, _))| {
            let (index, _) = self.object_files.get(&path.with_extension("idx"))?;
            Some((self.pool.file(index).ok()?.0, *pack))
        });
        Arc::new(open.collect())
    }
}
