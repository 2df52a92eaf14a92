//! `sandbox-run guarded`.

use std::ffi::OsString;
use std::io::{self, ErrorKind};

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use similar::TextDiff;

use super::output::{Colour, change_letter, note, print, shown_line};
use super::places::StateDir;
use crate::error::{Context, Error, Result};
use crate::guard::records::Store;
use crate::guard::records::held::{self, HeldChange};
use crate::guard::version::{MAX_BYTES, Version};
use crate::host::caller::Caller;
use crate::host::git::Repository;
use crate::host::paths::Resolver;
use crate::plan::quarantine::set_aside_names;
use crate::state::roles;
use crate::sys::files::Dir;
use crate::text::{quoted, shown};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only the changes of this role
    #[arg(long, value_name = "NAME", global = true)]
    role: Option<String>,
    /// Only the change with this ID, which `list` prints last
    #[arg(long, value_name = "ID", global = true)]
    id: Option<String>,
    /// The workspace [default: the repository around the current directory]
    #[arg(long, value_name = "DIR", global = true)]
    workspace: Option<PathBuf>,
    #[command(flatten)]
    state_dir: StateDir,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the held changes
    List(Paths),
    /// Show them as a diff
    Diff(Paths),
    /// Write them to your own files, where the host will run them
    Accept(Paths),
    /// Delete them
    Discard(Paths),
}

#[derive(Debug, Default, clap::Args)]
struct Paths {
    /// Only these files, or those in these directories
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

struct Stored {
    change: HeldChange,
    role: Option<String>,
    directory: PathBuf,
    name: OsString,
    time: Option<SystemTime>,
}

impl Stored {
    fn id(&self) -> String {
        shown(&self.name).chars().take(8).collect()
    }
}

/// Returns the exit status.
pub fn run(arguments: Arguments) -> Result<u8> {
    let (caller, resolver) = (Caller::current()?, Resolver::default());
    let state_dir = arguments.state_dir.resolved()?;
    let place = match &arguments.workspace {
        Some(workspace) => resolver.resolve(&caller.locate(workspace)).path,
        None => Repository::enclosing(&caller.cwd, &resolver).map_or(caller.cwd.clone(), |it| it.worktree),
    };
    let mut all = stored(&state_dir)?;
    all.retain(|it| {
        it.change.workspace.starts_with(&place)
            || it.change.path.starts_with(&place)
            || place.starts_with(&it.change.workspace)
    });
    all.retain(|it| arguments.role.is_none() || it.role == arguments.role);
    let action = arguments.action.unwrap_or(Action::List(Paths::default()));
    let (Action::List(only) | Action::Diff(only) | Action::Accept(only) | Action::Discard(only)) = &action;
    // The last name may be a link that the change replaces.
    let resolve = |path: PathBuf| {
        path.parent()
            .zip(path.file_name())
            .map_or_else(|| resolver.resolve(&path).path, |(dir, name)| resolver.resolve(dir).path.join(name))
    };
    let only: Vec<_> = only.paths.iter().map(|path| resolve(caller.locate(path))).collect();
    if let Some(path) = only.iter().find(|path| !all.iter().any(|it| it.change.path.starts_with(path))) {
        return Err(Error::new(format!("no change to {} is held", shown(path)))
            .help(format!("`{}` shows those that are", arguments.state_dir.hint("guarded list", Some(&place)))));
    }
    all.retain(|it| only.is_empty() || only.iter().any(|path| it.change.path.starts_with(path)));
    if let Some(id) = &arguments.id {
        all.retain(|it| it.id() == *id);
        if all.is_empty() {
            return Err(Error::new(format!("no change with the ID `{}` is held", shown(id)))
                .help(format!("`{}` shows those that are", arguments.state_dir.hint("guarded list", Some(&place)))));
        }
    }
    if all.is_empty() {
        let of_role = arguments.role.map(|role| format!(" for the role {}", shown(role))).unwrap_or_default();
        note(format!(
            "no change is held in {}{of_role}; a run that was given --state-dir needs the same here",
            shown(&place)
        ));
    }
    let name = |it: &Stored| shown(it.change.path.strip_prefix(&place).unwrap_or(&it.change.path));
    match action {
        Action::List(_) => print(all.iter().map(|it| row(it, &name(it))).collect::<String>())?,
        Action::Diff(_) => print(all.iter().map(|it| diff(it, &name(it))).collect::<String>())?,
        Action::Accept(_) => all
            .chunk_by(|a, b| a.change.path == b.change.path)
            .map(|changes| accepted(changes, &arguments.state_dir))
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .try_for_each(|(changes, version)| {
                let path = &changes[0].change.path;
                write(&state_dir, path, &version).with_context(|| format!("cannot write {}", shown(path)))?;
                changes.iter().try_for_each(forget)
            })?,
        Action::Discard(_) => all.iter().try_for_each(forget)?,
    }
    Ok(0)
}

/// After an undo, a role must not go on missing the files that the undone run removed.
pub fn forget_removals(state_dir: &Path, workspace: &Path, since: SystemTime) -> Result<()> {
    let is_undone = |it: &&Stored| {
        it.change.held == Version::Missing
            && it.change.workspace == workspace
            && it.time.is_some_and(|time| time >= since)
    };
    stored(state_dir)?.iter().filter(is_undone).try_for_each(forget)
}

/// By path, and oldest first.
fn stored(state_dir: &Path) -> Result<Vec<Stored>> {
    let of_roles = roles::list(&state_dir.join("roles"))?.into_iter().map(|role| (Some(role.name), role.directory));
    let mut all = Vec::new();
    for (role, directory) in of_roles.chain([(None, state_dir.into())]) {
        let directory = directory.join(held::DIRECTORY);
        let (names, dir) = match Dir::open(&directory).and_then(|dir| Ok((held::names(&dir)?, dir))) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
            listed => listed.with_context(|| format!("cannot list {}", shown(&directory)))?,
        };
        for name in names {
            let time = directory.join(&name).metadata().and_then(|meta| meta.modified()).ok();
            match HeldChange::load(&dir, &name) {
                Ok(change) => all.push(Stored { change, role: role.clone(), directory: directory.clone(), name, time }),
                Err(cause) => note(format!("cannot read the held change {}: {cause}", shown(directory.join(name)))),
            }
        }
    }
    all.sort_by(|a, b| (&a.change.path, a.time).cmp(&(&b.change.path, b.time)));
    Ok(all)
}

fn row(stored @ Stored { change, role, time, .. }: &Stored, name: &str) -> String {
    let letter = change_letter(change.base != Version::Missing, change.held != Version::Missing);
    let time = time.map(|time| Colour::Dim.paint(humantime::format_rfc3339_seconds(time))).unwrap_or_default();
    format!("{letter}\t{name}\t{time}\t{}\t{}\n", role.as_deref().unwrap_or_default(), stored.id())
}

/// It is for reading, so nothing in it can steer a terminal or hide a line.
fn diff(Stored { change: HeldChange { base, held, .. }, role, .. }: &Stored, name: &str) -> String {
    let [old, new] =
        [base, held].map(|it| Vec::from_iter(it.bytes().split(|&byte| byte == b'\n').map(shown_line)).join("\n"));
    let kind = |version: &Version| match version {
        Version::File { mode, .. } => format!("mode {mode:o}"),
        Version::Link(_) => "a link".into(),
        _ => "missing".into(),
    };
    let of_role = role.as_ref().map(|role| format!(", held for the role {role}")).unwrap_or_default();
    let header = Colour::Bold.paint(format!("--- {name} ({})\n+++ {name} ({}{of_role})", kind(base), kind(held)));
    let hunks = TextDiff::configure()
        .timeout(std::time::Duration::from_secs(2))
        .diff_lines(&old, &new)
        .unified_diff()
        .to_string();
    let paint = |line: &str| match line.as_bytes().first() {
        Some(b'+') => Colour::Green.paint(line) + "\n",
        Some(b'-') => Colour::Red.paint(line) + "\n",
        _ => format!("{line}\n"),
    };
    header + "\n" + &hunks.lines().map(paint).collect::<String>()
}

/// What the changes to one file make of it.
fn accepted<'a>(changes: &'a [Stored], state_dir: &StateDir) -> Result<(&'a [Stored], Version)> {
    let path = &changes[0].change.path;
    let current = Version::at(path, MAX_BYTES).with_context(|| format!("cannot read {}", shown(path)))?;
    let version = changes.iter().try_fold(current, |version, it| it.change.applied_to(&version)).ok_or_else(|| {
        let (why, how) = match changes.len() {
            1 => ("it has changed since", "copy what you want from".into()),
            _ => (
                "several runs have changed it, each in its own way",
                format!(
                    "choose one with --id {}, or copy what you want from",
                    Vec::from_iter(changes.iter().map(Stored::id)).join(" or --id ")
                ),
            ),
        };
        let diff = state_dir.hint(&format!("guarded diff {}", quoted(path)), Some(&changes[0].change.workspace));
        Error::new(format!("cannot accept {}: {why}", shown(path)))
            .help(format!("{how} `{diff}`, then discard it; nothing was written"))
    })?;
    Ok((changes, version))
}

fn write(state_dir: &Path, path: &Path, version: &Version) -> io::Result<()> {
    version.write(&Dir::open(Path::new("/"))?, path.strip_prefix("/").unwrap_or(path))?;
    Store::open(state_dir).map_or(Ok(()), |store| store.vouch(path, version))
}

/// With the file that it was set aside as, if that is still the same.
fn forget(Stored { change, directory, name, .. }: &Stored) -> Result<()> {
    let set_aside =
        set_aside_names(change.path.as_os_str()).map(PathBuf::from).take_while(|file| file.symlink_metadata().is_ok());
    let same = set_aside.filter(|file| Version::at(file, MAX_BYTES).is_ok_and(|version| version == change.held));
    let mut files = Vec::from_iter(same).into_iter().chain([directory.join(name)]);
    files.try_for_each(|file| std::fs::remove_file(&file).with_context(|| format!("cannot remove {}", shown(&file))))
}
