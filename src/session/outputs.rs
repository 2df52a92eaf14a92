//! The files that the runner writes for its caller: `--report`, `--learn` and `--events`.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::arguments::Arguments;
use super::learned;
use crate::error::{Context, Error, Result};
use crate::host::caller::Caller;
use crate::host::paths::{Resolved, Resolver};
use crate::origin::{Origin, Sourced};
use crate::plan::Plan;
use crate::plan::view::is_among_devices;
use crate::report::Report;
use crate::sys::files::Dir;
use crate::text::shown;

#[derive(Default)]
pub struct Outputs {
    report: Option<Output>,
    learned: Option<Output>,
    events: Option<Output>,
    /// What the `--learn` file holds, if it is in use as a policy. Else null.
    earlier_rounds: serde_json::Value,
}

struct Output {
    named: Sourced<PathBuf>,
    target: Location,
}

enum Location {
    /// `/dev/stdout` and the like, which cannot be replaced in one step.
    Stream(File),
    /// `is_vetted` once it is known that no command can have planted a link on the way.
    File { resolved: Resolved, is_vetted: bool },
}

impl Outputs {
    /// Finds the files, so that a run whose result could not be kept never starts.
    pub fn locate(&mut self, Arguments { report, learn, events, .. }: &Arguments, caller: &Caller) -> Result<()> {
        let locate = |path: &Option<PathBuf>, flag| path.as_ref().map(|path| Output::locate(caller.locate(path), flag));
        self.report = locate(report, "--report").transpose()?;
        self.learned = locate(learn, "--learn").transpose()?;
        self.events = locate(events, "--events").transpose()?;
        Ok(())
    }

    /// Refuses a report or events that would replace one of `inputs` or another output, and then writes none there.
    pub fn spare(&mut self, inputs: impl Iterator<Item = PathBuf>) -> Result<()> {
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let mut taken: Vec<_> = inputs.chain(self.learned.as_ref().and_then(Output::file).map(PathBuf::from)).collect();
        let mut refusal = Ok(());
        for (output, what) in [(&mut self.report, "report"), (&mut self.events, "events")] {
            let Some(file) = output.as_ref().and_then(Output::file).map(PathBuf::from) else { continue };
            let is_same =
                |other: &PathBuf| *other == file || identity(&file).is_some_and(|own| identity(other) == Some(own));
            if let Some(Output { named, .. }) = output.take_if(|_| taken.iter().any(is_same)) {
                let error =
                    Error::new(format!("cannot write the {what} to {}: the run uses that file", shown(&named.value)));
                refusal = refusal.and(Err(error.origin(&named.origin).help("name another file")));
            }
            taken.push(file);
        }
        refusal
    }

    /// Keeps what the `--learn` file holds if it is among `policies`, so that each round adds to the last.
    pub fn recall(&mut self, mut policies: impl Iterator<Item = PathBuf>) -> Result<()> {
        if let Some(Output { target: Location::File { resolved, .. }, .. }) = &self.learned
            && policies.any(|file| file.canonicalize().is_ok_and(|file| file == resolved.path))
        {
            self.earlier_rounds = learned::earlier(&resolved.path)?;
        }
        Ok(())
    }

    /// Those that the compiler has to guard.
    pub fn files(&self) -> Vec<Sourced<PathBuf>> {
        let outputs = [&self.report, &self.learned, &self.events].into_iter().flatten();
        outputs
            .filter(|output| matches!(output.target, Location::File { .. }))
            .map(|output| output.named.clone())
            .collect()
    }

    /// Removes an earlier report, which could pass for this run's, and makes the files that the plan guards.
    pub fn prepare(&mut self, plan: &Plan) -> Result<()> {
        for output in [&mut self.report, &mut self.learned, &mut self.events].into_iter().flatten() {
            if let Location::File { is_vetted, .. } = &mut output.target {
                *is_vetted = true;
            }
        }
        if let Some(Output { target: Location::File { resolved, .. }, .. }) = &self.report {
            unless(ErrorKind::NotFound, &resolved.path, |directory, name| directory.unlink(name))?;
        }
        let reserve = |directory: &Dir, name: &OsStr| directory.create(name, 0o666).and_then(|_| directory.adopt(name));
        plan.reserved.iter().try_for_each(|path| unless(ErrorKind::AlreadyExists, path, reserve))
    }

    /// Runs before `prepare`, which then finds the file there.
    pub fn open_events(&self) -> Result<Option<File>> {
        let open = |output: &Output| match &output.target {
            Location::Stream(stream) => stream.try_clone(),
            Location::File { resolved, .. } => {
                let (directory, name) = Dir::open_parent(&resolved.path)?;
                // An earlier command may have left a second name for the old one.
                directory
                    .unlink(name)
                    .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
                directory.create(name, 0o666).and_then(|file| directory.adopt(name).map(|()| file))
            }
        };
        let opened =
            |output: &Output| open(output).with_context(|| format!("cannot write {}", shown(&output.named.value)));
        self.events.as_ref().map(opened).transpose()
    }

    /// For a run that never came to open them.
    pub fn write_events(&self, text: &str) -> Result<()> {
        self.events.iter().try_for_each(|output| output.write(text))
    }

    pub fn write_report(&self, report: &Report) -> Result<()> {
        let Some(output) = &self.report else { return Ok(()) };
        output.write(&(serde_json::to_string_pretty(report).context("cannot write the report")? + "\n"))
    }

    /// `policy` is unset if the command never ran.
    pub fn write_learned(&self, policy: Option<&serde_json::Value>) -> Result<()> {
        let Some(output) = &self.learned else { return Ok(()) };
        match (policy, &output.target) {
            (Some(policy), _) => {
                let mut all = self.earlier_rounds.clone();
                learned::add(&mut all, policy);
                output.write(&learned::render(&output.named.value, &all)?)
            }
            (None, Location::File { resolved, is_vetted: true }) => {
                unless(ErrorKind::NotFound, &resolved.path, |directory, name| {
                    if directory.read(name)?.is_some_and(|bytes| bytes.is_empty()) {
                        directory.unlink(name)
                    } else {
                        Ok(())
                    }
                })
            }
            (None, _) => Ok(()),
        }
    }
}

impl Output {
    fn locate(path: PathBuf, flag: &'static str) -> Result<Self> {
        let refuse = |why: &str| {
            let error = Error::new(format!("cannot write {}: {why}", shown(&path))).origin(flag);
            error.help("name a regular file in a directory that you can write, or /dev/fd/N")
        };
        let target = if path.starts_with("/proc") || is_among_devices(&path) {
            Location::Stream(open_stream(&path).map_err(|cause| refuse(&cause.to_string()))?)
        } else {
            let resolved = Resolver::default().resolve(&path);
            if resolved.path.symlink_metadata().is_ok_and(|object| !object.is_file()) {
                return Err(refuse("it is not a regular file"));
            }
            let directory = resolved.path.parent().unwrap_or(&resolved.path);
            access(&directory.join("."), AccessFlags::W_OK).map_err(|errno| refuse(errno.desc()))?;
            Location::File { is_vetted: resolved.links.iter().all(|link| is_the_systems(&link.path)), resolved }
        };
        Ok(Self { named: Sourced { value: path, origin: Origin::Flag(flag) }, target })
    }

    fn file(&self) -> Option<&Path> {
        if let Location::File { resolved, .. } = &self.target { Some(&resolved.path) } else { None }
    }

    fn write(&self, text: &str) -> Result<()> {
        let written = match &self.target {
            Location::Stream(stream) => (&*stream).write_all(text.as_bytes()),
            Location::File { is_vetted: false, .. } => {
                Err(io::Error::other("a link leads to it; name the link's target"))
            }
            Location::File { resolved, .. } => in_parent(&resolved.path, |directory, name| {
                directory.replace(name, 0o666, |file| file.write_all(text.as_bytes()))
            }),
        };
        written.with_context(|| format!("cannot write {}", shown(&self.named.value)))
    }
}

/// A file that the command's output goes to has to share its offset, or the two would write over each other.
fn open_stream(path: &Path) -> io::Result<File> {
    let own = File::options().append(true).open(path)?;
    let identity = |file: &File| file.metadata().ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()));
    let outputs = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    let is_same = |output: &File| identity(output).is_some_and(|it| Some(it) == identity(&own));
    Ok(outputs.into_iter().flatten().map(File::from).find(is_same).unwrap_or(own))
}

/// No sandbox can write `/`, where links such as `/home -> var/home` are.
fn is_the_systems(link: &Path) -> bool {
    link.parent().is_some_and(|directory| directory.parent().is_none())
}

/// Opens the directory anew, so that a link which has appeared since is an error.
fn in_parent(path: &Path, action: impl FnOnce(&Dir, &OsStr) -> io::Result<()>) -> io::Result<()> {
    Dir::open_parent(path).and_then(|(directory, name)| action(&directory, name))
}

fn unless(harmless: ErrorKind, path: &Path, action: impl FnOnce(&Dir, &OsStr) -> io::Result<()>) -> Result<()> {
    match in_parent(path, action) {
        Err(error) if error.kind() == harmless => Ok(()),
        result => result.with_context(|| format!("cannot write {}", shown(path))),
    }
}
