//! What git runs inside: a remote helper, a signer, and a transfer agent for Git LFS. They hold nothing and decide nothing.

mod lfs;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::packets::{self, FLUSH, fail, pump};
use crate::plan::bridge::SOCKET;
use crate::sys::descriptors::STREAMS;

/// Returns the exit status.
pub fn main(words: &[OsString]) -> u8 {
    let done = match words {
        [job, name, url] if job == "remote" && url != name => remote(&url.to_string_lossy()),
        [job, name, ..] if job == "remote" => fail(format!(
            "{0} was removed or renamed, and stays listed until this run ends; to pass over it, \
             use `git -c remote.{0}.skipFetchAll fetch --all`",
            name.display()
        )),
        [job] if job == "lfs" => lfs::serve(),
        [job, program, arguments @ ..] if job == "sign" => signer(program, arguments),
        _ => fail("only git inside a sandbox runs this"),
    };
    let say = |error: &io::Error| {
        let _ = writeln!(io::stderr(), "sandbox-run: {}", error.to_string().trim_start_matches("sandbox-run: "));
    };
    done.inspect_err(say).map_or(1, |()| 0)
}

fn connect(request: &str) -> io::Result<UnixStream> {
    let mut bridge = UnixStream::connect(SOCKET).or_else(|error| fail(format!("cannot reach {SOCKET}: {error}")))?;
    packets::write(&mut bridge, request).map(|()| bridge)
}

/// See gitremote-helpers(7).
fn remote(url: &str) -> io::Result<()> {
    let mut git = File::from(STREAMS[1].try_clone_to_owned()?);
    let service = loop {
        let mut line = String::new();
        io::stdin().read_line(&mut line)?;
        match line.trim_end().strip_prefix("connect ") {
            Some(service) => break service.to_owned(),
            None if line == "capabilities\n" => git.write_all(b"connect\n\n")?,
            None => return Ok(()),
        }
    };
    let mut bridge = connect(&format!("{service} {url}"))?;
    git.write_all(b"\n")?;
    let mut sending = bridge.try_clone()?;
    std::thread::Builder::new()
        .spawn(move || (pump(&mut io::stdin(), &mut sending), sending.shutdown(Shutdown::Write)))?;
    match pump(&mut bridge, &mut git) {
        // The worker has ended without reading git's goodbye, or git without reading the server's.
        Err(error) if [io::ErrorKind::ConnectionReset, io::ErrorKind::BrokenPipe].contains(&error.kind()) => Ok(()),
        done => done.map(drop),
    }
}

/// Stands in for `program`. Whatever is not signing, such as verifying, is left to the real one in here.
fn signer(program: &OsString, arguments: &[OsString]) -> io::Result<()> {
    match arguments {
        [flag, verb, .., file] if flag == "-Y" && verb == "sign" => {
            std::fs::write(OsString::from_iter([file.clone(), ".sig".into()]), signature(&std::fs::read(file)?)?)
        }
        _ if arguments.iter().any(|word| word == "-bsau") => {
            let mut object = Vec::new();
            io::stdin().read_to_end(&mut object)?;
            io::stdout().write_all(&signature(&object)?)?;
            io::stdout().flush()?;
            // Git looks for this line.
            io::stderr().write_all(b"\n[GNUPG:] SIG_CREATED \n")
        }
        _ => fail(format!("cannot run {}: {}", program.display(), Command::new(program).args(arguments).exec())),
    }
}

fn signature(object: &[u8]) -> io::Result<Vec<u8>> {
    let mut bridge = connect("sign")?;
    // If it has stopped reading, its answer says why.
    let _ = packets::write(&mut bridge, object).and_then(|()| bridge.write_all(FLUSH));
    let parts: io::Result<Vec<_>> = std::iter::from_fn(|| packets::data(&mut bridge).transpose()).collect();
    Ok(parts?.concat())
}
