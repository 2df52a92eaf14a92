//! The runtime's paths and globs. Its deny globs, unlike ours, go through links to directories.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobBuilder, GlobMatcher};

use crate::error::Result;
use crate::policy::At;
use crate::policy::formats::translation::not_empty;
use crate::policy::paths::invalid_glob;
use crate::text::shown;

/// An entry of one of the file lists.
#[derive(Clone, Default)]
pub struct PathPattern {
    /// The whole path, or the part in front of the first wildcard.
    pub front: PathBuf,
    /// The parts from there on, as written. `**` stands alone.
    pub parts: Vec<String>,
    /// A read deny that wins a tie.
    pub wins_ties: bool,
    /// From a file that alone may reopen what it hides.
    pub managed: bool,
}

/// What a glob matches.
#[derive(Default)]
pub struct Matches {
    /// Each in its real directory. It may be a link itself.
    pub paths: Vec<PathBuf>,
    pub unlistable: Vec<PathBuf>,
}

impl PathPattern {
    /// A relative `path` starts at `start`, whose name is never a glob.
    pub fn at(path: &At<PathBuf>, literal: bool, start: &Path) -> Result<At<Self>> {
        let text = not_empty(path)?.to_string_lossy();
        let from_home = text == "~" || text.starts_with("~/");
        let mut front = if from_home { PathBuf::new() } else { start.to_owned() };
        let names: Vec<_> = Path::new(&*text).iter().map(|name| name.to_string_lossy()).collect();
        // No glob can go on with `..`, so what stands in front of one is a name, such as `[old]`.
        let last_parent = names.iter().rposition(|name| name == "..").unwrap_or(0);
        let is_plain = |at: usize, name: &str| literal || !is_wild(name) || (at < last_parent && !name.contains('*'));
        let mut names = names.into_iter().enumerate().peekable();
        while let Some((_, name)) = names.next_if(|(at, name)| is_plain(*at, name)) {
            front.push(&*name);
        }
        let mut parts = Vec::new();
        for (_, name) in names {
            // `**.pem` crosses directories.
            let rest = name.trim_start_matches('*');
            if name.starts_with("**") && !rest.is_empty() {
                parts.extend(["**".to_owned(), format!("*{rest}")]);
            } else if name == ".." || rest.trim_end_matches('*').contains("**") {
                let error = path.place.error(format!("cannot read the glob {}", shown(&path.value)));
                return Err(error.help("put ** between slashes, and no .. after a wildcard"));
            } else {
                parts.push(name.into_owned());
            }
        }
        if parts == ["**"] {
            parts.clear();
        }
        let front = if front.as_os_str().is_empty() { ".".into() } else { front };
        Ok(path.place.holding(Self { front, parts, ..Self::default() }))
    }

    pub fn path(path: impl Into<PathBuf>) -> Self {
        Self { front: path.into(), ..Self::default() }
    }

    pub fn winning_ties(entry: At<Self>) -> At<Self> {
        At { value: Self { wins_ties: true, ..entry.value }, place: entry.place }
    }

    /// The entry as a path: a glob is that too, if something has just that name.
    pub fn literal(&self) -> PathBuf {
        let parts = self.parts.strip_suffix(&["**".into()]).unwrap_or(&self.parts);
        self.front.iter().chain(parts.iter().map(AsRef::as_ref)).collect()
    }

    /// This entry with its first wildcard name taken as a plain one.
    pub fn past_first_wildcard(&self) -> Option<Self> {
        let plain = 1 + self.parts.get(1..)?.iter().take_while(|part| !is_wild(part)).count();
        let (names, parts) = self.parts.split_at(plain);
        let parts = if parts == ["**"] { Vec::new() } else { parts.into() };
        Some(Self { front: self.front.join(names.join("/")), parts, ..*self })
    }

    /// The parts in our syntax, which has more wildcards.
    pub fn native_parts(&self) -> Vec<String> {
        let with_plain = |marks: &str, part: &str| -> String {
            part.chars().map(|c| if marks.contains(c) { format!("[{c}]") } else { c.into() }).collect()
        };
        // Brackets that spell no class, as in `[user-id]`, are plain too.
        let native = |part: &String| {
            Some(with_plain(r"{}\", part))
                .filter(|glob| Glob::new(glob).is_ok())
                .unwrap_or_else(|| with_plain(r"{}\[", part))
        };
        self.parts.iter().map(native).collect()
    }

    /// Walks from `front`, which is the real path of this entry's. A deny follows links, and each of its parts also
    /// matches what has just that name.
    pub fn find(&self, front: PathBuf, denies: bool) -> Result<Matches> {
        let compiled = |part: &String| match part.as_str() {
            "**" => Ok(None),
            part => matcher(part).map(Some),
        };
        let parts = self.native_parts().iter().map(compiled).collect::<Result<Vec<_>>>()?;
        let (mut matches, mut seen, mut pending) = (Matches::default(), HashSet::new(), vec![(front, 0)]);
        while let Some((directory, first)) = pending.pop() {
            if is_kernels(&directory) || !seen.insert((directory.clone(), first)) {
                continue;
            }
            let entries = match directory.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>) {
                Ok(entries) => entries,
                Err(error) => {
                    let is_absent = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
                    matches.unlistable.extend((!is_absent).then_some(directory));
                    continue;
                }
            };
            // A `**` may match nothing, so the part after it is tried here as well.
            let last = (first..parts.len()).find(|&index| parts[index].is_some()).unwrap_or(parts.len() - 1);
            for entry in entries {
                let name = entry.file_name();
                let is_match = parts[last].as_ref().is_none_or(|part| part.is_match(&name))
                    || (denies && name == *self.parts[last]);
                if is_match && last + 1 == parts.len() {
                    matches.paths.push(entry.path());
                }
                let below =
                    [parts[first].is_none().then_some(first), (is_match && last + 1 < parts.len()).then_some(last + 1)];
                let real = match entry.file_type() {
                    _ if below == [None, None] => None,
                    Ok(kind) if kind.is_symlink() && denies => {
                        entry.path().canonicalize().ok().filter(|real| real.is_dir())
                    }
                    kind => kind.map_or(true, |kind| kind.is_dir()).then(|| entry.path()),
                };
                // A link to a directory above would lead the walk out over everything beside it.
                let real = real.filter(|real| !directory.starts_with(real));
                pending.extend(below.into_iter().flatten().filter_map(|index| Some((real.clone()?, index))));
            }
        }
        matches.paths.sort();
        matches.paths.dedup();
        Ok(matches)
    }
}

/// The kernel's trees are not walked for matches.
pub fn is_kernels(path: &Path) -> bool {
    path.starts_with("/proc") || path.starts_with("/sys")
}

pub fn is_wild(name: &str) -> bool {
    name.contains(['*', '?']) || name.split_once('[').is_some_and(|(_, rest)| rest.contains(']'))
}

pub fn matcher(glob: &str) -> Result<GlobMatcher> {
    Ok(GlobBuilder::new(glob)
        .literal_separator(true)
        .build()
        .map_err(|error| invalid_glob(glob, &error))?
        .compile_matcher())
}
