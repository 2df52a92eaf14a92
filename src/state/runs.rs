//! The runs that are going on: in `runs/` of the state directory, or in memory for one that leaves no state.
//!
//! A run holds a lock on `ID.json` for as long as its runner lives, so a killed one is never taken for running. That
//! file has the count of refusals, at a fixed width, and then the record. `ID.sock` is the control channel.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::host::caller::passing_runs;
use crate::sys::files::Dir;
use crate::sys::sockets;
use crate::text::shown;

const DIRECTORY: &str = "runs";
pub const VERSION: u32 = 1;
const COUNT_BYTES: usize = 21;

/// Its texts are escaped.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub id: String,
    pub name: Option<String>,
    pub pid: u32,
    pub role: Option<String>,
    pub workspace: String,
    /// Where the command finds it, if that is another place.
    #[serde(default, rename = "movedTo", skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<String>,
    /// Whether the command can change the workspace's own files.
    #[serde(default, rename = "inPlace")]
    pub is_in_place: bool,
    pub command: Vec<String>,
    pub started: String,
    #[serde(default)]
    pub refused: u64,
    pub ports: Vec<Port>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub outer: u16,
    pub inner: u16,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    version: u32,
    state_dir: String,
    #[serde(flatten)]
    run: Run,
}

/// Those of one state directory.
pub struct Runs {
    state_dir: String,
    places: Vec<Dir>,
}

/// One run's place in the list.
pub struct Entry {
    runs: Runs,
    file: File,
    pub run: Run,
    pub control: UnixListener,
}

impl Runs {
    /// `state_dir` is resolved.
    pub fn open(state_dir: &Path) -> Result<Self> {
        let lasting = match Dir::open(&state_dir.join(DIRECTORY)) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            opened => Some(opened.with_context(|| format!("cannot list the runs in {}", shown(state_dir)))?),
        };
        let passing = Dir::open(&passing_runs()).ok().filter(is_private);
        Ok(Self { state_dir: shown(state_dir), places: lasting.into_iter().chain(passing).collect() })
    }

    /// Unless it `keeps_state`, the state directory is only used if memory cannot be.
    pub fn enter(state_dir: &Path, run: Run, keeps_state: bool) -> Result<Entry> {
        let failed = |cause: io::Error| {
            let error = Error::new(format!("cannot list the run in {}: {cause}", shown(state_dir)));
            error.help("choose another place with --state-dir DIR")
        };
        let lasting = |path: &Path| if keeps_state { Dir::open_or_make(path, 0o700) } else { Dir::open(path) };
        let passing = (!keeps_state).then(|| Dir::open_or_make(&passing_runs(), 0o700).ok().filter(is_private));
        let place = passing.flatten().map_or_else(|| lasting(&state_dir.join(DIRECTORY)), Ok).map_err(failed)?;
        // Held until the record is written, so that of two with one name the second finds the first.
        let turn = run.name.as_ref().map(|_| place.dir("").and_then(|turn| turn.as_file().lock().map(|()| turn)));
        let (_turn, runs) =
            (turn.transpose().map_err(failed)?, Self { state_dir: shown(state_dir), places: vec![place] });
        if let Some(name) = &run.name
            && let Some(other) = runs.list().into_iter().find(|other| other.name == run.name)
        {
            let error = Error::new(format!("run {} has the name {name} already", other.id)).origin("--name");
            return Err(error.help(format!("choose another, or end that one: sandbox-run stop {name}")));
        }
        let control = sockets::unbound().map_err(|errno| failed(errno.into()))?.into();
        let file = runs.places[0].create(format!("{}.json", run.id).as_ref(), 0o600).map_err(failed)?;
        let entry = Entry { runs, file, run, control };
        let listen = || Ok(sockets::listen(entry.control.as_fd(), &socket_in(&entry.runs.places[0], &entry.run.id))?);
        entry.file.lock().and_then(|()| listen()).and_then(|()| entry.write()).map_err(failed)?;
        Ok(entry)
    }

    /// The oldest first. It removes what killed runs have left.
    pub fn list(&self) -> Vec<Run> {
        let entries = self.places.iter().flat_map(|place| place.entries().unwrap_or_default());
        let mut runs: Vec<_> =
            entries.filter_map(|(name, _)| self.read(name.to_str()?.strip_suffix(".json")?)).collect();
        runs.sort_by(|a, b| (&a.started, &a.id).cmp(&(&b.started, &b.id)));
        runs
    }

    pub fn read(&self, id: &str) -> Option<Run> {
        let (place, mut file) = self.find(id, "json")?;
        if !matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) {
            // An empty one is about to be locked.
            (file.metadata().ok()?.len() > 0).then(|| remove(place, id));
            return None;
        }
        let mut text = String::new();
        file.read_to_string(&mut text).ok()?;
        let (count, record) = text.split_once('\n')?;
        let Stored { version, state_dir, run } = serde_json::from_str(record.lines().next()?).ok()?;
        let is_ours = version == VERSION && state_dir == self.state_dir && run.id == id;
        is_ours.then_some(Run { refused: count.trim().parse().ok()?, ..run })
    }

    pub fn socket(&self, id: &str) -> Option<PathBuf> {
        self.find(id, "json").map(|(place, _)| socket_in(place, id))
    }

    /// Its lock can be had once the runner is gone.
    pub fn record(&self, id: &str) -> Option<File> {
        self.find(id, "json").map(|(_, file)| file)
    }

    /// The events of a run that keeps none afterwards.
    pub fn passing_log(&self, id: &str) -> Option<File> {
        self.find(id, "jsonl").map(|(_, file)| file)
    }

    fn find(&self, id: &str, kind: &str) -> Option<(&Dir, File)> {
        self.places.iter().find_map(|place| Some((place, place.file(format!("{id}.{kind}")).ok()?.0)))
    }
}

/// Any user could have made it first.
fn is_private(place: &Dir) -> bool {
    place.stat(".").is_ok_and(|it| it.owner.0 == nix::unistd::geteuid().as_raw() && it.permissions() & 0o077 == 0)
}

fn socket_in(place: &Dir, id: &str) -> PathBuf {
    sockets::path_in(place.as_file(), &format!("{id}.sock"))
}

fn remove(place: &Dir, id: &str) {
    ["sock", "jsonl", "json"].iter().for_each(|kind| _ = place.unlink(format!("{id}.{kind}").as_ref()));
}

impl Entry {
    pub fn make_passing_log(&self) -> io::Result<File> {
        self.runs.places[0].create(format!("{}.jsonl", self.run.id).as_ref(), 0o600)
    }

    pub fn count_refusal(&mut self) {
        self.run.refused += 1;
        let _ = self.file.write_all_at(self.count().as_bytes(), 0);
    }

    pub fn write(&self) -> io::Result<()> {
        let stored = Stored { version: VERSION, state_dir: self.runs.state_dir.clone(), run: self.run.clone() };
        self.file.write_all_at(format!("{}{}\n", self.count(), serde_json::to_string(&stored)?).as_bytes(), 0)
    }

    fn count(&self) -> String {
        format!("{:1$}\n", self.run.refused, COUNT_BYTES - 1)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        remove(&self.runs.places[0], &self.run.id);
        // The lock goes with the process, which is what `stop` waits for.
        std::mem::forget(self.file.try_clone());
    }
}
