//! Finds a run, and speaks to its supervisor.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use super::messages::{MAX_REQUEST_BYTES, Pending, Reply, Request};
use super::peer;
use crate::error::{Error, Result};
use crate::host::caller::Caller;
use crate::host::paths::Resolver;
use crate::policy::Change;
use crate::state::runs::{Run, Runs};
use crate::sys::process::send_signal;
use crate::sys::processes::Table;
use crate::sys::sockets;
use crate::text::{listed, shown};
use crate::walls::channel::Channel;

/// A run that was going on a moment ago.
pub struct Handle {
    runs: Runs,
    pub run: Run,
}

pub struct Connection {
    channel: Channel<Request, Reply>,
    id: String,
}

/// Resolved.
pub fn state_dir(given: Option<&Path>) -> Result<PathBuf> {
    let state_dir = Caller::current()?.state_dir(given);
    let missing = || Error::new("cannot find the state directory").help("set HOME, or add --state-dir DIR");
    Ok(Resolver::default().resolve(&state_dir.ok_or_else(missing)?).path)
}

/// The runs that `named` can mean, out of `all`: by name, or else by the start of an ID. With none named, those of the
/// innermost workspace around the current directory.
pub fn candidates<'a>(all: &'a [Run], named: Option<&str>) -> Result<Vec<&'a Run>> {
    let Some(named) = named else {
        let cwd = PathBuf::from(shown(Caller::current()?.cwd));
        let around = || all.iter().filter(|run| cwd.starts_with(&run.workspace));
        let innermost = around().map(|run| run.workspace.len()).max();
        return Ok(around().filter(|run| Some(run.workspace.len()) == innermost).collect());
    };
    let by_name: Vec<_> = all.iter().filter(|run| run.name.as_deref() == Some(named)).collect();
    let by_id = || all.iter().filter(|run| !named.is_empty() && run.id.starts_with(named)).collect();
    Ok(if by_name.is_empty() { by_id() } else { by_name })
}

pub fn not_found(named: Option<&str>, what: &str) -> Error {
    let message = match named {
        Some(named) => format!("no {what} has the name or ID {}", shown(named)),
        None => format!("no {what} has this workspace"),
    };
    Error::new(message).help("`sandbox-run ps` lists the runs; one that was given --state-dir needs the same here")
}

pub fn ambiguous(found: &[&Run]) -> Error {
    let names: Vec<_> = found.iter().map(|run| run.name.as_ref().unwrap_or(&run.id)).collect();
    Error::new(format!("{} runs fit: {}", found.len(), listed(&names))).help("name one; `sandbox-run ps` lists them")
}

impl Handle {
    pub fn find(state_dir: &Path, named: Option<&str>) -> Result<Self> {
        let missing = || not_found(named, "running sandbox");
        let runs = Runs::open(state_dir)?;
        // A whole ID needs no look at the others.
        let exact = named.filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit())).and_then(|id| runs.read(id));
        let all = exact.map_or_else(|| runs.list(), |run| vec![run]);
        match candidates(&all, named)?[..] {
            [] => Err(missing()),
            [run] => Ok(Self { runs, run: run.clone() }),
            ref several => Err(ambiguous(several)),
        }
    }

    pub fn connect(&self) -> Result<Connection> {
        let (connection, supervisor) = self.reach()?;
        let process = Table::open().ok().and_then(|table| table.process(supervisor.as_raw() as u32).ok()?);
        if process.is_some_and(|process| process.state == 'T') {
            return Err(
                Error::new(format!("run {} is suspended", self.run.id)).help("continue it with fg in its terminal")
            );
        }
        Ok(connection)
    }

    /// Gives what the user should know besides.
    pub fn update(&self, change: Change, save: bool, answers: Option<u64>) -> Result<Vec<String>> {
        match self.connect()?.call(&Request::Update { change, save, answers }, &[])?.0 {
            Reply::Done { notes } => Ok(notes),
            _ => Ok(Vec::new()),
        }
    }

    pub fn pending(&self) -> Result<Vec<Pending>> {
        match self.connect()?.call(&Request::Pending, &[])?.0 {
            Reply::Pending(pending) => Ok(pending),
            _ => Ok(Vec::new()),
        }
    }

    /// Gives a file whose lock is free once all of the run is gone.
    pub fn stop(&self) -> Result<Option<File>> {
        let record = self.runs.record(&self.run.id);
        let stopped = self.reach().and_then(|(connection, supervisor)| {
            // Zero would be our own group.
            (supervisor.as_raw() > 0).then(|| send_signal(supervisor, libc::SIGCONT));
            connection.call(&Request::Stop, &[])
        });
        match stopped {
            Err(error) if self.runs.read(&self.run.id).is_some() => Err(error),
            _ => Ok(record),
        }
    }

    fn reach(&self) -> Result<(Connection, nix::unistd::Pid)> {
        let id = self.run.id.clone();
        let unreachable = |why: &str| Error::new(format!("cannot reach run {id}: {why}"));
        let path = self.runs.socket(&id).ok_or_else(|| unreachable("it has ended"))?;
        let socket = sockets::connect(&path).map_err(|errno| unreachable(errno.desc()))?;
        let supervisor = peer::own_process(socket.as_fd()).ok_or_else(|| unreachable("it is another user's"))?;
        Ok((Connection { channel: Channel::over(socket), id }, supervisor))
    }
}

impl Connection {
    pub fn call(&self, request: &Request, attached: &[BorrowedFd]) -> Result<(Reply, Vec<OwnedFd>)> {
        if serde_json::to_vec(request).is_ok_and(|bytes| bytes.len() > MAX_REQUEST_BYTES) {
            return Err(
                Error::new(format!("a change takes at most {MAX_REQUEST_BYTES} bytes")).help("make it in parts")
            );
        }
        self.send(request, attached);
        self.receive()?.ok_or_else(|| self.closed())
    }

    /// A supervisor that is gone is told by `receive`.
    pub fn send(&self, request: &Request, attached: &[BorrowedFd]) {
        self.channel.send_with(request, attached);
    }

    /// Unset once the supervisor has hung up.
    pub fn receive(&self) -> Result<Option<(Reply, Vec<OwnedFd>)>> {
        match self.channel.receive().map(|received| (received.message, received.descriptors)) {
            Some((Reply::Failed(error), _)) => Err(Error(error)),
            reply => Ok(reply),
        }
    }

    pub fn closed(&self) -> Error {
        let error = Error::new(format!("run {} did not answer: it has ended, or this process is sandboxed", self.id));
        error.help("inside a sandbox, use `sandbox-run ask`")
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
