//! The file system that the command sees.

use std::path::PathBuf;

/// A read-only directory inside for the files that we generate.
pub const GENERATED_DIR: &str = "/run/sandbox-run";

/// The bytes of a file that exists in memory only.
#[derive(Clone, Debug)]
pub enum Content {
    Bytes(Vec<u8>),
    /// Copied at launch from this resolved path on the host.
    HostFile(PathBuf),
    /// Supplied at launch, in `Staged::files`.
    Staged,
}
