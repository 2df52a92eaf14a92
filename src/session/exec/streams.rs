//! The streams of a command that `exec` starts.
//!
//! A pipe or a socket is passed as it is. A file would lead to the host's mount, and a process that stays behind could go
//! on reading the user's terminal. So those are copied, through a pipe or a terminal of the sandbox's own.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::PollFlags;
use nix::sched::CloneFlags;
use nix::sys::stat::fstat;
use nix::sys::termios::{OutputFlags, SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use nix::unistd::{Whence, getpgrp, isatty, lseek, tcgetpgrp};

use crate::error::{Context, Error, Result};
use crate::session::stderr::say;
use crate::sys;
use crate::sys::descriptors::STREAMS;
use crate::walls::descriptors::kind;
use crate::walls::poll_all;

const STEP: &str = "cannot set up the command's streams";
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Streams {
    input: Option<Input>,
    outputs: Vec<Output>,
    /// The sandbox's master, and our terminal.
    terminal: Option<(File, BorrowedFd<'static>)>,
    /// Ours, before it was made raw.
    modes: Option<Termios>,
    /// The command's end of the pipe for our input.
    unread: Option<OwnedFd>,
}

struct Input {
    to: File,
    pending: Vec<u8>,
}

struct Output {
    from: File,
    to: BorrowedFd<'static>,
}

impl Streams {
    /// Gives the command's three streams too.
    pub fn open(make_terminal: impl FnOnce() -> Result<Vec<OwnedFd>>) -> Result<(Self, Vec<OwnedFd>)> {
        let (mut streams, [stdin, stdout, stderr]) = (Self::default(), STREAMS);
        let is_terminal = |stream| isatty(stream) == Ok(true);
        let is_interactive = is_terminal(stdin) && is_terminal(stdout) && may_read();
        let mut slave = None;
        if let Some(own) = [stdout, stderr].into_iter().find(|&stream| is_terminal(stream)) {
            let [master, inner] = make_terminal()?.try_into().map_err(|_| Error::new(STEP))?;
            streams.join_terminals(own, master.into(), inner.as_fd(), is_interactive).context(STEP)?;
            slave = Some(inner);
        }
        let mut given: Vec<OwnedFd> = Vec::new();
        for (index, stream) in STREAMS.into_iter().enumerate() {
            let found = fstat(stream).context(STEP)?;
            let is_like_stdout =
                || fstat(stdout).is_ok_and(|it| (it.st_dev, it.st_ino) == (found.st_dev, found.st_ino));
            let inner = match &slave {
                _ if matches!(kind(&found), libc::S_IFIFO | libc::S_IFSOCK) => stream.try_clone_to_owned(),
                Some(slave) if is_terminal(stream) && (index > 0 || is_interactive) => slave.try_clone(),
                _ if index == 0 => streams.pipe_input(),
                // One pipe keeps the order of the two.
                _ if index == 2 && is_like_stdout() => given[1].try_clone(),
                _ => streams.pipe_output(stream),
            };
            given.push(inner.context(STEP)?);
        }
        Ok((streams, given))
    }

    fn join_terminals(
        &mut self,
        own: BorrowedFd<'static>,
        master: File,
        slave: BorrowedFd,
        is_interactive: bool,
    ) -> io::Result<()> {
        let mut modes = tcgetattr(own)?;
        never_wait(&master)?;
        self.outputs.push(Output { from: master.try_clone()?, to: own });
        if is_interactive {
            self.input = Some(Input { to: master.try_clone()?, pending: Vec::new() });
            tcsetattr(slave, SetArg::TCSANOW, &modes)?;
            self.modes = Some(modes.clone());
            cfmakeraw(&mut modes);
            tcsetattr(own, SetArg::TCSADRAIN, &modes)?;
        } else {
            // Ours still ends the lines.
            modes.output_flags -= OutputFlags::OPOST;
            tcsetattr(slave, SetArg::TCSANOW, &modes)?;
        }
        self.terminal = Some((master, own));
        self.resize();
        Ok(())
    }

    fn pipe_input(&mut self) -> io::Result<OwnedFd> {
        let (reader, writer) = io::pipe()?;
        never_wait(&writer)?;
        self.input = Some(Input { to: OwnedFd::from(writer).into(), pending: Vec::new() });
        self.unread.insert(reader.into()).try_clone()
    }

    fn pipe_output(&mut self, to: BorrowedFd<'static>) -> io::Result<OwnedFd> {
        let (reader, writer) = io::pipe()?;
        never_wait(&reader)?;
        self.outputs.push(Output { from: OwnedFd::from(reader).into(), to });
        Ok(writer.into())
    }

    pub fn resize(&self) {
        self.terminal.iter().for_each(|(master, own)| _ = sys::terminal::copy_size(*own, master.as_fd()));
    }

    /// The outputs, and then the input.
    pub fn sources(&self) -> impl Iterator<Item = (BorrowedFd<'_>, PollFlags)> {
        let input = self.input.as_ref().and_then(|input| match input.pending.is_empty() {
            true => may_read().then_some((STREAMS[0], PollFlags::POLLIN)),
            false => Some((input.to.as_fd(), PollFlags::POLLOUT)),
        });
        self.outputs.iter().map(|output| (output.from.as_fd(), PollFlags::POLLIN)).chain(input)
    }

    /// Nothing tells a job that is running that it has come to the foreground.
    pub fn patience(&self) -> Option<Duration> {
        (self.input.is_some() && !may_read()).then_some(Duration::from_millis(200))
    }

    /// `ready` is in the order of `sources`.
    pub fn carry(&mut self, ready: &[bool]) {
        let mut ready = ready.iter();
        self.outputs.retain(|output| ready.next() != Some(&true) || output.carry() != Some(0));
        if ready.next() == Some(&true) {
            self.input.take_if(|input| !input.carry());
        }
    }

    /// Runs when the command has ended.
    pub fn finish(mut self) {
        // A pipe holds no more than this, so the rest is from what the command has left running.
        const MOST_ROUNDS: usize = 32;
        let drain =
            |output: &Output| (0..MOST_ROUNDS).map(|_| output.carry()).find(|it| it.is_none_or(|count| count == 0));
        self.outputs.retain(|output| drain(output) != Some(Some(0)) && isatty(output.to) != Ok(true));
        // The caller goes on reading a file where the command left off.
        let in_pipe = self.unread.as_ref().and_then(|pipe| sys::descriptors::unread(pipe.as_fd()).ok());
        let unread = in_pipe.unwrap_or(0) + self.input.take().map_or(0, |input| input.pending.len());
        let _ = lseek(STREAMS[0], -(unread as i64), Whence::SeekCur);
        if !self.outputs.is_empty() {
            let _ = sys::clone::fork(CloneFlags::empty(), || self.stay_behind());
        }
    }

    /// Copies for a process that the command has left running, which would otherwise die at its next write.
    fn stay_behind(&mut self) -> u8 {
        let kept = self.outputs.iter().flat_map(|output| [output.from.as_raw_fd(), output.to.as_raw_fd()]);
        let _ = (nix::unistd::setsid(), sys::descriptors::release_others(kept));
        while !self.outputs.is_empty() {
            let Ok(ready) = poll_all(self.sources(), None) else { break };
            self.carry(&ready);
        }
        0
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        if let (Some(modes), Some((_, own))) = (&self.modes, &self.terminal) {
            let _ = tcsetattr(own, SetArg::TCSADRAIN, modes);
        }
    }
}

impl Input {
    /// False at its end.
    fn carry(&mut self) -> bool {
        if self.pending.is_empty() {
            self.pending.resize(BUFFER_BYTES, 0);
            let count = nix::unistd::read(STREAMS[0], &mut self.pending).unwrap_or(0);
            self.pending.truncate(count);
            return count > 0;
        }
        match self.to.write(&self.pending) {
            Ok(count) => self.pending.drain(..count).count() > 0,
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        }
    }
}

impl Output {
    /// How many bytes it copied: 0 at the end of either side, and unset if none waits.
    fn carry(&self) -> Option<usize> {
        let mut bytes = [0; BUFFER_BYTES];
        let count = match (&self.from).read(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
            read => read.unwrap_or(0),
        };
        let written = self.to.try_clone_to_owned().and_then(|to| File::from(to).write_all(&bytes[..count]));
        Some(
            written
                .inspect_err(|error| say(format!("cannot write the command's output: {error}")))
                .map_or(0, |()| count),
        )
    }
}

/// In the background, a read of the terminal would stop us.
fn may_read() -> bool {
    tcgetpgrp(STREAMS[0]).ok().is_none_or(|foreground| foreground == getpgrp())
}

fn never_wait(file: impl AsFd) -> io::Result<()> {
    Ok(fcntl(file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop)?)
}
