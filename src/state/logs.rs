//! The events of runs that keep them, in `logs/` of the state directory, and the output of detached runs.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

use crate::log::Event;
use crate::sys::files::Dir;

const DIRECTORY: &str = "logs";
pub const EVENTS: &str = "jsonl";
pub const OUTPUT: &str = "out";

pub struct Kept {
    pub id: String,
    /// Unset if the run did not start.
    pub first: Option<Event>,
    pub modified: SystemTime,
    pub bytes: u64,
}

/// `kind` is `EVENTS` or `OUTPUT`.
pub fn append(state_dir: &Path, id: &str, kind: &str) -> io::Result<File> {
    let directory = Dir::open_or_make(&state_dir.join(DIRECTORY), 0o700)?;
    let flags = OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_CREAT | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    Ok(openat(directory.as_file(), format!("{id}.{kind}").as_str(), flags, Mode::S_IRUSR | Mode::S_IWUSR)?.into())
}

pub fn open(state_dir: &Path, id: &str, kind: &str) -> Option<File> {
    Dir::open(&state_dir.join(DIRECTORY)).ok()?.file(format!("{id}.{kind}")).ok().map(|(file, _)| file)
}

/// Passes over a line that is half written, or that a full disk has cut short.
pub fn events(state_dir: &Path, id: &str) -> Option<impl Iterator<Item = Event> + use<>> {
    let lines = BufReader::new(open(state_dir, id, EVENTS)?).split(b'\n').map_while(Result::ok);
    Some(lines.filter_map(|line| serde_json::from_slice(&line).ok()))
}

pub fn list(state_dir: &Path) -> Vec<Kept> {
    let Ok(directory) = Dir::open(&state_dir.join(DIRECTORY)) else { return Vec::new() };
    let describe = |name: &str| {
        let id = name.strip_suffix(EVENTS)?.strip_suffix('.')?;
        let (file, stat) = directory.file(name).ok()?;
        let output = directory.stat(format!("{id}.{OUTPUT}")).map_or(0, |output| output.allocated);
        let first = BufReader::new(file).lines().next().and_then(|line| serde_json::from_str(&line.ok()?).ok());
        let modified = SystemTime::UNIX_EPOCH + Duration::from_nanos(stat.stamp().modified);
        Some(Kept { id: id.into(), first, modified, bytes: stat.allocated + output })
    };
    directory.entries().unwrap_or_default().iter().filter_map(|(name, _)| describe(name.to_str()?)).collect()
}

pub fn remove(state_dir: &Path, id: &str) -> io::Result<()> {
    let directory = Dir::open(&state_dir.join(DIRECTORY))?;
    let _ = directory.unlink(format!("{id}.{OUTPUT}").as_ref());
    directory.unlink(format!("{id}.{EVENTS}").as_ref())
}
