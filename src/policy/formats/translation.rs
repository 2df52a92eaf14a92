//! What a translation builds, and the steps that the formats share.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Format;
use super::keys::Treatment;
use crate::error::Result;
use crate::policy::document::{Document, PathEntry};
use crate::policy::forms::Either;
use crate::policy::paths::shell_expansion;
use crate::policy::tidy;
use crate::policy::tree::{Node, Syntax};
use crate::policy::values::Value;
use crate::policy::{At, Place, Policy, Surroundings};
use crate::text::shown;

#[derive(Clone, Copy)]
pub struct Purpose<'a> {
    pub role: Option<&'a str>,
    /// Where the command will work, unless the file says otherwise.
    pub workspace: &'a Path,
    /// The result is kept as a file, so it should depend on this moment as little as it can.
    pub import: bool,
}

pub struct Translation<'a> {
    pub format: Format,
    pub purpose: Purpose<'a>,
    pub around: Surroundings<'a>,
    /// Its relative paths start at the current directory.
    pub document: Document,
    /// What no native key can say: notes, treatments, the files read, a state directory.
    pub policy: Policy,
}

/// An agent as other tools name it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Harness {
    pub name: String,
    pub profile: String,
    /// Whether fleet mounts its `harness_options.add_dirs`.
    #[serde(default)]
    pub takes_add_dirs: bool,
    /// Whether the tools pass it a mode for a sandbox of its own.
    #[serde(default)]
    pub has_sandbox_modes: bool,
    /// Whether lux shows it the whole host.
    #[serde(default)]
    pub sees_host: bool,
    /// What lux protects from it, besides its list of stores: paths in the home, and variables that name a path.
    #[serde(default)]
    pub private: Vec<PathBuf>,
    #[serde(default)]
    pub private_variables: Vec<String>,
    /// Where lux puts its `authTokenFile`.
    pub token_file: Option<PathBuf>,
}

/// A mode of the agent's own sandbox, which is off inside ours.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum SandboxMode {
    ReadOnly,
    #[serde(alias = "workspace")]
    WorkspaceWrite,
    #[serde(alias = "unrestricted")]
    DangerFullAccess,
}

impl Harness {
    /// The first is fleet's default.
    pub fn all() -> Result<Vec<Self>> {
        crate::policy::data::load!("harnesses.json")
    }
}

impl<'a> Translation<'a> {
    pub(super) fn new(format: Format, purpose: Purpose<'a>, around: Surroundings<'a>) -> Self {
        Self { format, purpose, around, document: Document::default(), policy: Policy::default() }
    }

    pub(super) fn open(&mut self, file: &Path, usual: Syntax) -> Result<Node> {
        let (path, name) = (self.around.cwd.join(file), shown(file));
        let syntax =
            Some(Syntax::of(file).unwrap_or(usual)).filter(|&it| it != Syntax::Json).unwrap_or(Syntax::NodeJson);
        let tree = syntax.parse(&name, &self.around.reader.read(&path, &name)?)?;
        if let Some(other) = Format::of(&tree).filter(|&other| other != self.format) {
            return Err(tree.place.error(format!("{name} is not a file for {}", self.format)).help(other.hint()));
        }
        self.policy.files.extend(path.is_file().then_some(path));
        Ok(tree)
    }

    /// The directory that holds `file`. A pipe has none, so there it is the current one.
    pub(super) fn directory_of(&self, file: &Path) -> PathBuf {
        let path = self.around.cwd.join(file);
        let directory = path.parent().filter(|_| path.is_file() && !path.starts_with("/dev"));
        self.real(directory.unwrap_or(self.around.cwd))
    }

    /// Records how `key` is treated, in place of what was recorded before.
    pub(super) fn treat(&mut self, key: &str, place: &Place, how: Treatment) -> Result<()> {
        let words = match how {
            Treatment::Enforced(words) => format!("enforced: {words}"),
            Treatment::Irrelevant(words) => format!("irrelevant: {words}"),
            Treatment::Closed(words) => {
                self.note(place, format!("{key} is not supported and stays closed: {words}"));
                format!("unsupported, stays closed: {words}")
            }
            Treatment::Refused(help) => return Err(place.error(format!("cannot enforce {key}")).help(help)),
        };
        // Only the latest rows are searched, so that a file of many unknown keys stays quick.
        match self.policy.treatments.iter_mut().rev().take(200).find(|(earlier, _)| earlier == key) {
            Some(row) => row.1 = words,
            None => self.policy.treatments.push((key.to_owned(), words)),
        }
        Ok(())
    }

    pub(super) fn note(&mut self, place: &Place, text: impl AsRef<str>) {
        self.policy.notes.push(format!("{}: {}", place.under(""), text.as_ref()));
    }

    /// `path` from the root, with `~` expanded and no link followed.
    pub(super) fn absolute(&self, path: &Path) -> PathBuf {
        match (path.as_os_str().as_bytes(), self.around.home) {
            ([b'~'] | [b'~', b'/', ..], Some(home)) => home.join(path.iter().skip(1).collect::<PathBuf>()),
            _ => self.around.cwd.join(path),
        }
    }

    /// Where `path` leads, whether or not it exists.
    pub(super) fn real(&self, path: &Path) -> PathBuf {
        let path = self.absolute(path);
        let existing =
            path.ancestors().find_map(|part| Some((part.canonicalize().ok()?, path.strip_prefix(part).ok()?)));
        existing.map_or_else(|| tidy(&path), |(real, rest)| tidy(&real.join(rest)))
    }
}

/// Sets `variables`, in place of any of the same names.
pub fn set_variables(document: &mut Document, variables: Vec<(At<String>, Value)>) {
    let names: HashSet<_> = variables.iter().map(|(name, _)| &name.value).collect();
    document.env.set.0.retain(|(earlier, _)| !names.contains(&earlier.value));
    document.env.set.0.extend(variables);
}

pub fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

/// `path` as a native policy must spell it, for a tool that has no `${VAR}`.
pub fn unexpanded(path: &Path) -> PathBuf {
    let mut rest = path.as_os_str().as_bytes();
    let mut spelled = if shell_expansion(rest).is_some() { b"./".to_vec() } else { Vec::new() };
    while let Some((&byte, after)) = rest.split_first() {
        spelled.extend(rest.starts_with(b"${").then_some(b'$').into_iter().chain([byte]));
        rest = after;
    }
    OsString::from_vec(spelled).into()
}

/// The rule for just this path, which need not exist.
pub fn exactly(path: &Path) -> PathEntry {
    let literal = path.as_os_str().as_bytes().iter().any(|byte| b"*?[{!".contains(byte));
    PathEntry { path: unexpanded(path), optional: true, literal, ..PathEntry::default() }
}

pub fn rule(place: &Place, entry: PathEntry) -> At<Either<PathEntry>> {
    place.holding(Either::Long(entry))
}

/// Refuses a path that is empty, which would otherwise mean the directory that it starts at.
pub fn not_empty(path: &At<PathBuf>) -> Result<&Path> {
    if path.as_os_str().is_empty() { Err(path.place.error("a path cannot be empty")) } else { Ok(path) }
}

pub fn variable_name(name: &At<String>) -> Result<At<String>> {
    let fits = |c: char| c.is_ascii_alphanumeric() || c == '_';
    if name.starts_with(|c: char| fits(c) && !c.is_ascii_digit()) && name.chars().all(fits) {
        return Ok(name.clone());
    }
    // What follows an `=` may be a secret.
    let error = name.place.error(format!("`{}` is not a variable's name", shown(name.split('=').next().unwrap_or(""))));
    Err(error.help("use letters, digits and _, and start with no digit"))
}
