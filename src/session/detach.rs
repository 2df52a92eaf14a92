//! `--detach`: the runner goes on in a session of its own, and the caller returns once the sandbox is ready.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sched::CloneFlags;

use super::stderr::say;
use crate::error::{Context, Result};
use crate::report::EXIT_REFUSED;
use crate::sys;
use crate::sys::descriptors::{STREAMS, replace};

/// The runner's link to its caller.
pub struct Detached {
    ready: PipeWriter,
    /// The caller's, while ours is the output file.
    stderr: Option<OwnedFd>,
}

/// Returns the caller's exit status.
pub fn start(id: &str, run: impl FnOnce(Detached) -> u8) -> u8 {
    let start = || {
        let (news, ready) = io::pipe()?;
        let mut news = Some(news);
        let runner = sys::clone::fork(CloneFlags::empty(), || {
            // Without a reader of our own, we learn of it if the caller has gone.
            news = None;
            let _ = nix::unistd::setsid();
            run(Detached { ready, stderr: None })
        })?;
        if news.is_some_and(|mut news| news.read_exact(&mut [0]).is_ok()) {
            return writeln!(io::stdout(), "{id}").map(|()| 0);
        }
        let ended = sys::process::wait(Some(runner), 0)?;
        io::Result::Ok(ended.and_then(|(_, status)| status.code()).map_or(EXIT_REFUSED, |code| code as u8))
    };
    sys::process::restore_default(nix::sys::signal::Signal::SIGCHLD);
    start().context("cannot detach").inspect_err(|error| say(error)).unwrap_or(EXIT_REFUSED)
}

impl Detached {
    /// Lets go of all that the caller may wait to see closed, but for `kept`.
    pub fn redirect(&mut self, output: &File, kept: &[BorrowedFd<'static>]) -> Result<()> {
        let mut redirect = || {
            let null = File::open("/dev/null")?;
            self.stderr = Some(STREAMS[2].try_clone_to_owned()?);
            sys::descriptors::release_inherited(kept)?;
            replace(STREAMS[0], null.as_fd())?;
            io::Result::Ok(STREAMS[1..].iter().try_for_each(|stream| replace(*stream, output.as_fd()))?)
        };
        redirect().context("cannot detach")
    }

    /// False if the caller has gone, so that nobody knows of the run.
    pub fn tell_ready(mut self) -> bool {
        self.stderr = None;
        self.ready.write_all(&[1]).is_ok()
    }

    /// So that the caller hears why the launch failed.
    pub fn take_stderr_back(&mut self) {
        self.stderr.take().into_iter().for_each(|stderr| _ = replace(STREAMS[2], stderr.as_fd()));
    }
}
