//! The files that the user's config and the agent's arguments name.
//!
//! `search` finds them before any rule is known, and `show` judges each once the denies and seals are. What a
//! sandboxed command can have written names nothing into view, and what names more files is guarded from every run.

mod instructions;
mod locate;
mod programs;
mod record;
mod scripts;
mod search;
mod show;
mod sources;

use std::collections::BTreeSet;
use std::path::PathBuf;

pub use programs::{Command, Launcher};
pub use search::{Search, guard_for_later};
pub use show::{check_reach, may_copy, show, why_hidden};

use super::settings::Config;
use crate::text::shown;

#[derive(Default)]
pub struct Found {
    /// A file comes after the one that names it.
    files: Vec<NamedFile>,
    /// The URLs that hooks call.
    urls: Vec<(Namer, String)>,
    /// The hooks that fetch a package to run with no registry in sight, each with the command that does.
    fetching: Vec<(Namer, String)>,
    /// The directories that Python lists to find a script's modules, resolved.
    listed: Vec<(Namer, PathBuf)>,
    /// Those that the scripts of blocking hooks read.
    pub variables: BTreeSet<String>,
    /// Whether the search stopped at its limit.
    is_cut_short: bool,
}

struct NamedFile {
    /// As the agent will spell it. It may go through links.
    path: PathBuf,
    /// Where else the agent may look for it, once a link on the way is a plain file inside.
    also_at: Option<PathBuf>,
    by: Namer,
    /// Whether a secret in it keeps it out.
    is_screened: bool,
    holds_secret: bool,
}

/// What names a file, and for what.
#[derive(Clone)]
pub struct Namer {
    /// For messages and for `explain`.
    label: String,
    /// Resolved. Unset for an argument or a variable.
    file: Option<PathBuf>,
    /// Whether no sandboxed command can have written it, nor what names it in turn.
    is_trusted: bool,
    /// Whether it comes from the user's files, which every later run reads too.
    is_lasting: bool,
    /// The directory beyond which it is not trusted.
    confined_to: Option<PathBuf>,
    purpose: Purpose,
    depth: usize,
}

impl Namer {
    fn of(config: &Config) -> Self {
        let (label, file) = (config.label.clone(), config.file().map(PathBuf::from));
        let is_lasting = config.given.is_none();
        Self {
            label,
            file,
            is_trusted: config.is_trusted,
            is_lasting,
            confined_to: None,
            purpose: Purpose::Read,
            depth: 0,
        }
    }

    fn caller(label: &str, purpose: Purpose) -> Self {
        Self {
            label: shown(label),
            file: None,
            is_trusted: true,
            is_lasting: false,
            confined_to: None,
            purpose,
            depth: 0,
        }
    }

    fn with(&self, purpose: Purpose) -> Self {
        Self { purpose, ..self.clone() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    Read,
    /// It holds the agent back.
    Safety,
    /// Settings, of which the agent gets a copy.
    Copied,
    /// A script speaks of it, and may not need it.
    Guess {
        is_guards: bool,
    },
    /// A guard speaks of it, far from itself. It may read it or protect it.
    Mentioned,
    /// A command adds to it, and may stop short of its work if it cannot.
    Log,
    /// A directory to work in, which a flag has to show.
    Ungranted,
    Directory,
    Workspace,
    Output,
}
