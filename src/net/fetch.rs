//! Gets the secrets that come from a file or a command. It runs in the supervisor, since the gateway can do neither.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::error::{Context, Error, Result};
use crate::plan::network::{Secret, Source, fits_header};
use crate::sys;
use crate::text::shown;

const MAX_BYTES: u64 = 32 << 10;
const COMMAND_TIME: Duration = Duration::from_secs(30);
/// Between two looks at a command that is under way.
const TICK: Duration = Duration::from_millis(5);
const SHORTEST_TTL: Duration = Duration::from_millis(100);
const RETRY_TIME: Duration = Duration::from_secs(10);

/// Waits for the value.
pub fn first(secret: &Secret) -> Result<String> {
    let mut fetch = Fetch::start(secret)?;
    loop {
        match fetch.poll(secret)? {
            Some(value) => return Ok(value),
            None => std::thread::sleep(TICK),
        }
    }
}

/// A secret that has a `ttl`.
pub struct Renewal {
    pub secret: Secret,
    ttl: Duration,
    due: Instant,
    fetch: Option<Fetch>,
}

impl Renewal {
    pub fn of(secret: &Secret) -> Option<Self> {
        secret.ttl.map(|ttl| ttl.max(SHORTEST_TTL)).map(|ttl| Self {
            secret: secret.clone(),
            ttl,
            due: Instant::now() + ttl,
            fetch: None,
        })
    }

    /// Until `advance` has work.
    pub fn wait(&self) -> Duration {
        if self.fetch.is_some() { TICK } else { self.due.saturating_duration_since(Instant::now()) }
    }

    /// Never waits.
    pub fn advance(&mut self) -> Option<Result<String>> {
        if Instant::now() < self.due {
            return None;
        }
        let fetch = self.fetch.take().map_or_else(|| Fetch::start(&self.secret), Ok);
        let value = fetch.and_then(|fetch| self.fetch.insert(fetch).poll(&self.secret)).transpose()?;
        self.fetch = None;
        self.due = Instant::now() + if value.is_ok() { self.ttl } else { self.ttl.min(RETRY_TIME) };
        Some(value)
    }
}

struct Fetch {
    child: Option<Child>,
    bytes: Vec<u8>,
    deadline: Instant,
}

impl Fetch {
    fn start(secret: &Secret) -> Result<Self> {
        let mut fetch = Self { child: None, bytes: Vec::new(), deadline: Instant::now() + COMMAND_TIME };
        let started = match &secret.source {
            Source::Env => {
                fetch.bytes = std::env::var_os(&secret.env).unwrap_or_default().into_encoded_bytes();
                Ok(())
            }
            Source::File { path } => {
                let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
                let read = file.and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut fetch.bytes));
                read.map(drop).with_context(|| format!("cannot read {path}"))
            }
            Source::Command { argv, search_path, withheld } => {
                let mut command = Command::new(&argv[0]);
                withheld.iter().for_each(|name| _ = command.env_remove(name));
                command.args(&argv[1..]).current_dir("/").env("PATH", search_path.join(":"));
                // What it says of a failure may quote a secret.
                command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
                sys::process::restore_default(Signal::SIGCHLD);
                let child = sys::process::spawn_apart(&mut command);
                child.map(|child| fetch.child = Some(child)).with_context(|| format!("cannot run {}", argv[0]))
            }
        };
        started.map(|()| fetch).map_err(|error| failed(secret, &shown(error.message())))
    }

    fn poll(&mut self, secret: &Secret) -> Result<Option<String>> {
        let fail = |why: &str| failed(secret, why);
        if let Some(child) = &mut self.child {
            let status = child.try_wait().map_err(|error| fail(&error.to_string()))?;
            let output = child.stdout.as_mut().ok_or_else(|| fail("its command has no output"))?;
            fcntl(&*output, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map_err(|error| fail(error.desc()))?;
            match output.take(MAX_BYTES + 1 - self.bytes.len() as u64).read_to_end(&mut self.bytes) {
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(fail(&error.to_string())),
                _ => {}
            }
            match status {
                _ if self.bytes.len() as u64 > MAX_BYTES => {}
                Some(status) if status.success() => {}
                Some(status) => return Err(fail(&format!("its command failed ({status})"))),
                None if Instant::now() < self.deadline => return Ok(None),
                None => return Err(fail(&format!("its command took over {} seconds", COMMAND_TIME.as_secs()))),
            }
        }
        let is_short = self.bytes.len() as u64 <= MAX_BYTES || secret.source == Source::Env;
        let text = str::from_utf8(&self.bytes).map(|text| text.trim_start_matches('\u{feff}').trim());
        let value = text.ok().filter(|text| is_short && fits_header(text));
        value
            .map(|value| Some(value.into()))
            .ok_or_else(|| fail("its value is not one line of text, of 32 KiB at most"))
    }
}

impl Drop for Fetch {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child
            && matches!(child.try_wait(), Ok(None))
        {
            let _ = (killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL), child.wait());
        }
    }
}

fn failed(secret: &Secret, why: &str) -> Error {
    let error = Error::new(format!("cannot get the secret {}: {why}", shown(&secret.env))).origin(&secret.origin);
    match secret.source {
        Source::Command { .. } => error.help("run its command yourself to see why; here it has no terminal"),
        _ => error,
    }
}
