//! `sandbox-run shim`.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::output::{note, print};
use crate::error::{Context, Error, Result};
use crate::host::caller::Caller;
use crate::host::paths::Resolver;
use crate::host::toolchains::{SHIM_MARK, is_shim, programs};
use crate::policy::is_built_in;
use crate::session::arguments::{self, NAME};
use crate::sys::files::Dir;
use crate::text::{forwarding_script, quoted, shown};

#[derive(clap::Args)]
#[command(override_usage = "sandbox-run shim DIR [OPTIONS] -- AGENT [ARG...]")]
pub struct Arguments {
    /// Where to write it: a directory that comes early in PATH
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    #[command(flatten)]
    run: arguments::Arguments,
}

/// `words` is the whole command line, whose options the script repeats.
pub fn run(Arguments { directory, run }: &Arguments, words: &[OsString]) -> Result<u8> {
    let (caller, paths) = (Caller::current()?, Resolver::default());
    let path: Vec<_> = std::env::split_paths(caller.var("PATH").unwrap_or_default()).collect();
    let missing = || Error::new("a shim needs a program to start").help("write: shim DIR [OPTIONS] -- AGENT");
    let agent = Path::new(run.command.first().ok_or_else(missing)?);
    let name = agent.file_name().ok_or_else(|| Error::new(format!("{} is no program's name", quoted(agent))))?;
    let file = caller.cwd.join(directory).join(name);
    if file.symlink_metadata().is_ok() && !is_shim(&file, &paths) {
        let error = Error::new(format!("cannot write {}: it exists, and is no shim", shown(&file)));
        return Err(error.help("choose another directory, and put it earlier in PATH"));
    }
    let is_path = agent.as_os_str() != name;
    let agent = if is_path { caller.cwd.join(agent) } else { agent.into() };
    if is_path && (paths.resolve(&agent).path == paths.resolve(&file).path || is_shim(&agent, &paths)) {
        return Err(Error::new(format!("{} is a shim itself", shown(&agent))).help("name the real program"));
    }
    run.options.load(&caller)?;
    if let Some(pipe) = run.options.policy_files().find(|file| file.starts_with("/dev") && !file.is_file()) {
        let error = Error::new(format!("a shim cannot read the policy {} again", shown(pipe)));
        return Err(error.help("save it as a file, and name that"));
    }

    let mut line = vec![runner(&path, &paths)?.into()];
    line.extend(anchored(options(words, directory)?, &caller.cwd));
    line.extend(["--".into(), agent.into()].into_iter().chain(run.command[1..].iter().cloned()));
    let written = Dir::open_or_make(&paths.resolve(&caller.cwd.join(directory)).path, 0o755)
        .and_then(|dir| dir.replace(name, 0o755, |file| file.write_all(&forwarding_script(SHIM_MARK, &line))));
    written.with_context(|| format!("cannot write {}", shown(&file)))?;
    print(format!("wrote {}\n", shown(&file)))?;
    advise(&file, name, is_path, &path);
    Ok(0)
}

/// By its name on `PATH` if that leads to us, since a package manager keeps that path over an upgrade.
fn runner(path: &[PathBuf], paths: &Resolver) -> Result<PathBuf> {
    let own = std::env::current_exe().context("cannot find this executable")?;
    let mut named = programs(path, NAME.as_ref(), paths);
    Ok(named.find(|file| file.is_absolute() && paths.resolve(file).path == own).unwrap_or(own))
}

fn options(words: &[OsString], directory: &Path) -> Result<Vec<OsString>> {
    let mut options: Vec<_> = words.iter().skip(1).take_while(|word| *word != "--").cloned().collect();
    let at = options.windows(2).position(|pair| pair[0] == "shim" && pair[1] == directory.as_os_str());
    let at = at.ok_or_else(|| Error::new("DIR has to follow `shim`").help("write: shim DIR [OPTIONS] -- AGENT"))?;
    options.drain(at..at + 2);
    Ok(options)
}

/// The shim runs in any directory, and must not take a stranger's file of the same name for its policy.
fn anchored(mut options: Vec<OsString>, cwd: &Path) -> Vec<OsString> {
    let anchor = |flag: &str, value: &OsStr| -> OsString {
        let stands_alone = value.as_bytes().starts_with(b"${") || is_built_in(value.as_ref());
        if flag == "--policy" && stands_alone || Path::new(value).starts_with("~") {
            value.into()
        } else {
            cwd.join(value).into()
        }
    };
    for flag in ["--policy", "--state-dir"] {
        for index in 0..options.len() {
            let joined = options[index].as_bytes().strip_prefix(flag.as_bytes()).and_then(|it| it.strip_prefix(b"="));
            if let Some(value) = joined {
                options[index] = [flag.into(), anchor(flag, OsStr::from_bytes(value))].join(OsStr::new("="));
            } else if index > 0 && options[index - 1] == flag {
                options[index] = anchor(flag, &options[index]);
            }
        }
    }
    options
}

fn advise(file: &Path, name: &OsStr, is_path: bool, path: &[PathBuf]) {
    let paths = Resolver::default();
    let found: Vec<_> = programs(path, name, &paths).collect();
    if found.first().is_none_or(|first| paths.resolve(first).path != paths.resolve(file).path) {
        let directory = quoted(file.parent().unwrap_or(file));
        note(format!("typing {} does not start it yet; use: export PATH={directory}:\"$PATH\"", shown(name)));
    }
    if !is_path && found.iter().all(|file| is_shim(file, &paths)) {
        note(format!("PATH has no other {} for it to start; install one", shown(name)));
    }
}
