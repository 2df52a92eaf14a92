//! The user's own ssh, started as git would start it.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::process::{Child, ChildStdin, ChildStdout, Stdio};

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::packets::{fail, pump};
use super::setup::Setup;

/// No terminal, whose escapes the command could type; no master that outlives the run; and nothing lent to the server.
const OPTIONS: &str =
    "-T -a -x -oControlMaster=no -oClearAllForwardings=yes -oPermitLocalCommand=no -oSendEnv=GIT_PROTOCOL";

pub struct Ssh {
    process: Child,
    pub input: Option<ChildStdin>,
    output: BufReader<ChildStdout>,
    complaints: File,
}

impl Ssh {
    /// `words` are the program on the server, the repository's path, and what else that takes.
    pub fn start(
        setup: &Setup,
        destination: &str,
        port: Option<u16>,
        words: &[&str],
        protocol: Option<&str>,
    ) -> io::Result<Self> {
        let mut command = match setup.variable("GIT_SSH_COMMAND").or(setup.get("core.sshcommand")) {
            Some(line) => setup.shell(&format!("{line} \"$@\"")),
            None => setup.command(setup.variable("GIT_SSH").unwrap_or("ssh")),
        };
        match setup.variable("GIT_SSH_VARIANT").or(setup.get("ssh.variant")) {
            None | Some("ssh" | "auto") => command.args(OPTIONS.split(' ')),
            Some("simple") => &mut command,
            Some(other) => return fail(format!("ssh.variant is {other}, and only OpenSSH's options are known")),
        };
        let quoted = |path: &str| format!("'{}'", path.replace('\'', r"'\''").replace('!', r"'\!'"));
        let words = words.iter().enumerate().map(|(index, &word)| if index == 1 { quoted(word) } else { word.into() });
        command.args(port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
        command.arg(destination).arg(words.collect::<Vec<_>>().join(" ")).envs(protocol.map(|it| ("GIT_PROTOCOL", it)));
        let complaints = File::from(memfd_create("ssh", MFdFlags::MFD_CLOEXEC)?);
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(complaints.try_clone()?).spawn();
        let mut process = started.or_else(|error| fail(format!("cannot start ssh: {error}")))?;
        let output = BufReader::new(process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        Ok(Self { input: process.stdin.take(), output, complaints, process })
    }

    /// A server that stops reading says why in its reply.
    pub fn send(&mut self, request: &mut dyn Read) -> io::Result<()> {
        match pump(request, self.input.as_mut().ok_or(io::ErrorKind::BrokenPipe)?) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
            _ => Ok(()),
        }
    }

    fn last_words(&self) -> io::Result<String> {
        let mut tail = vec![0; 2048];
        let length = self.complaints.read_at(&mut tail, self.complaints.metadata()?.len().saturating_sub(2048))?;
        // With `-v`, ssh tells of the user's config.
        let text = String::from_utf8_lossy(&tail[..length]);
        let lines = text.lines().skip(usize::from(length == 2048)).filter(|line| !line.starts_with("debug"));
        Ok(lines.collect::<Vec<_>>().join(" "))
    }
}

impl Read for Ssh {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.output.read(buffer)?;
        if count == 0 && !buffer.is_empty() {
            self.input = None;
            if !self.process.wait()?.success() {
                return fail(format!("ssh failed outside, where it can ask nothing: {}", self.last_words()?));
            }
        }
        Ok(count)
    }
}
