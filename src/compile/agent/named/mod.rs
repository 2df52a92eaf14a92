//! The files that the user's config and the agent's arguments name.
//!
//! `search` finds them before any rule is known, and `show` judges each once the denies and seals are. What a
//! sandboxed command can have written names nothing into view, and what names more files is guarded from every run.

mod programs;
mod search;
mod show;
mod sources;

use std::path::PathBuf;

pub use programs::{Command, Launcher};
pub use search::{Search, guard_for_later};
pub use show::{check_reach, show, why_hidden};

#[derive(Default)]
pub struct Found {
    /// A file comes after the one that names it.
    files: Vec<NamedFile>,
    /// The URLs that hooks call.
    urls: Vec<(Namer, String)>,
    /// The hooks that fetch a package to run, each with the command that does.
    fetching: Vec<(Namer, String)>,
    /// Whether the search stopped at its limit.
    is_cut_short: bool,
}

impl Found {
    /// Each way in which a file is spelled.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().flat_map(|file| [&file.path].into_iter().chain(&file.also_at))
    }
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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    Read,
    /// It holds the agent back.
    Safety,
    /// Settings, of which the agent gets a copy.
    Copied,
    /// A script speaks of it, and may not need it.
    Guess,
    /// A directory to work in, which a flag has to show.
    Ungranted,
    Directory,
    Workspace,
    Output,
}
