//! The runs that are going on, in `runs/` of the state directory.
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
use crate::sys::files::Dir;
use crate::sys::sockets;
use crate::text::shown;

pub const DIRECTORY: &str = "runs";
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
struct Stored {
    version: u32,
    #[serde(flatten)]
    run: Run,
}

pub struct Runs(Dir);

/// One run's place in the list.
pub struct Entry {
    runs: Runs,
    file: File,
    pub run: Run,
    pub control: UnixListener,
}

impl Runs {
    /// Unset if no run was ever listed there. `state_dir` is resolved.
    pub fn open(state_dir: &Path) -> Result<Option<Self>> {
        match Dir::open(&state_dir.join(DIRECTORY)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            dir => {
                dir.map(|dir| Some(Self(dir))).with_context(|| format!("cannot list the runs in {}", shown(state_dir)))
            }
        }
    }

    pub fn enter(state_dir: &Path, run: Run) -> Result<Entry> {
        let failed = |cause: io::Error| {
            Error::new(format!("cannot list the run in {}: {cause}", shown(state_dir)))
                .help("choose another place with --state-dir DIR")
        };
        let runs = Self(Dir::open_or_make(&state_dir.join(DIRECTORY), 0o700).map_err(failed)?);
        // Held until the record is written, so that of two with one name the second finds the first.
        let _turn = match &run.name {
            Some(name) => {
                let turn = runs.0.dir("").and_then(|turn| turn.as_file().lock().map(|()| turn)).map_err(failed)?;
                if let Some(other) = runs.list().into_iter().find(|other| other.name == run.name) {
                    let error = Error::new(format!("run {} has the name {name} already", other.id)).origin("--name");
                    return Err(error.help(format!("choose another, or end that one: sandbox-run stop {name}")));
                }
                Some(turn)
            }
            None => None,
        };
        let control = sockets::unbound().map_err(|errno| failed(errno.into()))?.into();
        let file = runs.0.create(format!("{}.json", run.id).as_ref(), 0o600).map_err(failed)?;
        let entry = Entry { runs, file, run, control };
        let listen = || Ok(sockets::listen(entry.control.as_fd(), &entry.runs.socket(&entry.run.id))?);
        entry.file.lock().and_then(|()| listen()).and_then(|()| entry.write()).map_err(failed)?;
        Ok(entry)
    }

    /// The oldest first. It removes what killed runs have left.
    pub fn list(&self) -> Vec<Run> {
        let names = self.0.entries().unwrap_or_default().into_iter().filter_map(|(name, _)| name.into_string().ok());
        let mut runs: Vec<_> = names.filter_map(|name| self.read(name.strip_suffix(".json")?)).collect();
        runs.sort_by(|a, b| (&a.started, &a.id).cmp(&(&b.started, &b.id)));
        runs
    }

    pub fn read(&self, id: &str) -> Option<Run> {
        let (mut file, stat) = self.0.file(format!("{id}.json")).ok()?;
        if !matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) {
            // An empty one is about to be locked.
            (stat.size > 0).then(|| self.remove(id));
            return None;
        }
        let mut text = String::new();
        file.read_to_string(&mut text).ok()?;
        let (count, record) = text.split_once('\n')?;
        let Stored { version, run } = serde_json::from_str(record.lines().next()?).ok()?;
        Some(Run { refused: count.trim().parse().ok()?, ..run }).filter(|run| version == VERSION && run.id == id)
    }

    pub fn socket(&self, id: &str) -> PathBuf {
        sockets::path_in(self.0.as_file(), &format!("{id}.sock"))
    }

    /// Its lock can be had once the runner is gone.
    pub fn record(&self, id: &str) -> Option<File> {
        self.0.file(format!("{id}.json")).ok().map(|(file, _)| file)
    }

    fn remove(&self, id: &str) {
        ["sock", "jsonl", "json"].iter().for_each(|kind| _ = self.0.unlink(format!("{id}.{kind}").as_ref()));
    }
}

impl Entry {
    /// For the events of a run that keeps none afterwards.
    pub fn passing_log(&self) -> io::Result<File> {
        self.runs.0.create(format!("{}.jsonl", self.run.id).as_ref(), 0o600)
    }

    pub fn count_refusal(&mut self) {
        self.run.refused += 1;
        let _ = self.file.write_all_at(self.count().as_bytes(), 0);
    }

    pub fn write(&self) -> io::Result<()> {
        let record = serde_json::to_string(&Stored { version: VERSION, run: self.run.clone() })?;
        self.file.write_all_at(format!("{}{record}\n", self.count()).as_bytes(), 0)
    }

    fn count(&self) -> String {
        format!("{:1$}\n", self.run.refused, COUNT_BYTES - 1)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.runs.remove(&self.run.id);
        // The lock goes with the process, which is what `stop` waits for.
        std::mem::forget(self.file.try_clone());
    }
}
