//! Finds what globs match, in one parallel walk that follows no links.
//!
//! Files have names such as `[id]`, so each name in a pattern also matches what is really called that.

use std::path::{Path, PathBuf};
use std::sync::mpsc;

use globset::{Candidate, Glob, GlobBuilder, GlobSet, GlobSetBuilder};
use ignore::{DirEntry, WalkBuilder, WalkState};

use super::paths::FileKind;
use crate::text::plain_glob;

/// The kernel's own file systems are endless or slow to walk, and hold nobody's files. Only a search that
/// starts in one enters it.
const AVOIDED: [&str; 2] = ["/proc", "/sys"];

pub struct Search<'a> {
    /// A resolved directory.
    pub base: PathBuf,
    pub pattern: &'a str,
    pub except: &'a [String],
    /// Whether the matches are granted. An exception then takes access away, and so holds in both its readings.
    pub grants: bool,
}

pub struct Match {
    /// The index of the search.
    pub search: usize,
    pub path: PathBuf,
    pub kind: MatchKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MatchKind {
    Plain(FileKind),
    Link,
    /// A directory that could hold a match, but cannot be listed.
    Unlistable,
}

/// The searches that share a base and exceptions, so that one look at a path serves them all.
struct Group<'a> {
    base: &'a Path,
    patterns: GlobSet,
    /// The first name of each pattern, unless one could match nearly anything.
    first_names: Option<GlobSet>,
    except: GlobSet,
    except_written: &'a [String],
    grants: bool,
    /// For each pattern: its search, and whether it matches directories only.
    members: Vec<(usize, bool)>,
    depth: usize,
}

/// The matches in no order, or the index of a search whose pattern is invalid.
pub fn find(searches: &[Search]) -> Result<Vec<Match>, (usize, globset::Error)> {
    let mut order: Vec<usize> = (0..searches.len()).collect();
    let key = |&index: &usize| (&searches[index].base, searches[index].except, searches[index].grants);
    order.sort_by_key(key);
    let groups = order.chunk_by(|a, b| key(a) == key(b)).map(|members| Group::new(searches, members));
    let groups = groups.collect::<Result<Vec<_>, _>>()?;

    let mut roots: Vec<&Path> = groups.iter().map(|group| group.base).collect();
    roots.dedup_by(|inner, outer| inner.starts_with(outer));
    let Some((first, others)) = roots.split_first() else { return Ok(Vec::new()) };
    let mut walk = WalkBuilder::new(first);
    for root in others {
        walk.add(root);
    }
    let (sender, matches) = mpsc::channel();
    walk.standard_filters(false).build_parallel().run(|| {
        Box::new(|entry| match entry {
            Ok(entry) => visit(&groups, &entry, &sender),
            Err(error) => {
                if let Some(directory) = unlistable(&error) {
                    for group in groups.iter().filter(|group| group.enters(directory)) {
                        let report = |&(search, _): &(usize, bool)| Match {
                            search,
                            path: directory.into(),
                            kind: MatchKind::Unlistable,
                        };
                        group.members.iter().map(report).for_each(|found| drop(sender.send(found)));
                    }
                }
                WalkState::Continue
            }
        })
    });
    Ok(matches.try_iter().collect())
}

fn visit(groups: &[Group], entry: &DirEntry, matches: &mpsc::Sender<Match>) -> WalkState {
    let (path, Some(file_type)) = (entry.path(), entry.file_type()) else { return WalkState::Continue };
    for group in groups {
        let Some(relative) = group.relative(path).filter(|relative| !relative.as_os_str().is_empty()) else { continue };
        let candidate = Candidate::new(relative);
        if !group.patterns.is_match_candidate(&candidate) || group.excepts(relative, file_type.is_dir()) {
            continue;
        }
        for (search, directories_only) in
            group.patterns.matches_candidate(&candidate).iter().map(|&hit| group.members[hit])
        {
            if file_type.is_dir() || !directories_only {
                let kind =
                    if file_type.is_symlink() { MatchKind::Link } else { MatchKind::Plain(FileKind::of(file_type)) };
                let _ = matches.send(Match { search, path: path.into(), kind });
            }
        }
    }
    let wanted = || {
        let is_avoided = AVOIDED.iter().any(|avoided| path.as_os_str() == *avoided);
        groups.iter().any(|group| if is_avoided { group.base.starts_with(path) } else { group.enters(path) })
    };
    if file_type.is_dir() && !wanted() { WalkState::Skip } else { WalkState::Continue }
}

fn unlistable(error: &ignore::Error) -> Option<&Path> {
    match error {
        ignore::Error::WithDepth { err, .. } => unlistable(err),
        ignore::Error::WithPath { path, err } if err.io_error()?.kind() != std::io::ErrorKind::NotFound => Some(path),
        _ => None,
    }
}

impl<'a> Group<'a> {
    fn new(searches: &'a [Search], members: &[usize]) -> Result<Self, (usize, globset::Error)> {
        let first = &searches[members[0]];
        let patterns = || members.iter().map(|&index| (index, searches[index].pattern));
        let exceptions = || first.except.iter().map(|pattern| (members[0], pattern.as_str()));
        let depth =
            |pattern: &str| if pattern.contains("**") { usize::MAX } else { pattern.split_terminator('/').count() };
        let first_names = patterns().map(|(index, pattern)| (index, pattern.split('/').next().unwrap_or(pattern)));
        let is_selective = !patterns().any(|(_, pattern)| pattern.starts_with('*'));
        Ok(Self {
            base: &first.base,
            first_names: is_selective.then(|| compile(first_names, members[0])).transpose()?,
            patterns: compile(patterns(), members[0])?,
            except: compile(exceptions(), members[0])?,
            except_written: first.except,
            grants: first.grants,
            members: patterns().map(|(index, pattern)| (index, pattern.ends_with('/'))).collect(),
            depth: patterns().map(|(_, pattern)| depth(pattern)).max().unwrap_or(0),
        })
    }

    fn relative<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        use std::os::unix::ffi::OsStrExt;
        let base = self.base.as_os_str().as_bytes();
        let rest = path.as_os_str().as_bytes().strip_prefix(base.strip_suffix(b"/").unwrap_or(base))?;
        let rest = if rest.is_empty() { rest } else { rest.strip_prefix(b"/")? };
        Some(Path::new(std::ffi::OsStr::from_bytes(rest)))
    }

    fn excepts(&self, relative: &Path, is_directory: bool) -> bool {
        let is_excepted = |path: &Path| {
            let hits = self.except.matches(path).into_iter().map(|hit| &self.except_written[hit]);
            hits.filter(|pattern| is_directory || path != relative || !pattern.ends_with('/'))
                .any(|pattern| self.grants || namesake(pattern, self.base, path).is_none())
        };
        let mut paths = relative.ancestors().filter(|path| !path.as_os_str().is_empty());
        !self.except.is_empty() && paths.any(|path| self.except.is_match(path) && is_excepted(path))
    }

    fn enters(&self, directory: &Path) -> bool {
        match self.relative(directory) {
            Some(relative) => {
                let first = self.first_names.as_ref().zip(relative.iter().next());
                relative.components().count() < self.depth
                    && first.is_none_or(|(names, name)| names.is_match(name))
                    && !self.excepts(relative, true)
            }
            None => self.base.starts_with(directory),
        }
    }
}

fn compile<'a>(
    patterns: impl Iterator<Item = (usize, &'a str)>,
    first: usize,
) -> Result<GlobSet, (usize, globset::Error)> {
    let mut set = GlobSetBuilder::new();
    for (search, pattern) in patterns {
        set.add(parse(pattern).map_err(|error| (search, error))?);
    }
    set.build().map_err(|error| (first, error))
}

fn parse(pattern: &str) -> Result<Glob, globset::Error> {
    let names: Vec<_> = pattern.trim_end_matches('/').split('/').map(both_readings).collect();
    one_reading(&names.join("/"))
}

fn one_reading(pattern: &str) -> Result<Glob, globset::Error> {
    GlobBuilder::new(pattern).literal_separator(true).allow_unclosed_class(true).empty_alternates(true).build()
}

/// A choice between `name` as a pattern, and with plain brackets and braces. `*` and `?` match themselves anyway.
fn both_readings(name: &str) -> String {
    if !name.contains(['[', '{', '\\']) || one_reading(name).is_err() {
        return name.into();
    }
    let plain =
        if name.contains('\\') { plain_glob(name) } else { plain_glob(name).replace(r"\*", "*").replace(r"\?", "?") };
    // A comma that is plain in `name` would end the first choice.
    let (mut pattern, mut depth, mut rest) = (String::new(), 0, name);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '\\' => rest.chars().take(2).map(char::len_utf8).sum(),
            '[' => class_length(rest).unwrap_or(1),
            _ => first.len_utf8(),
        };
        depth += i32::from(first == '{') - i32::from(first == '}');
        pattern.extend([if first == ',' && depth == 0 { "\\" } else { "" }, &rest[..length]]);
        rest = &rest[length..];
    }
    format!("{{{pattern},{plain}}}")
}

/// Of the class that starts `text`. A `]` that comes first in it is a member.
fn class_length(text: &str) -> Option<usize> {
    let first_member = if text[1..].starts_with(['!', '^']) { 2 } else { 1 };
    text.match_indices(']').find(|&(at, _)| at > first_member).map(|(at, _)| at + 1)
}

/// What is really called `[id]`, if `pattern` has that name and `relative` leads through an `i` beside it. A name with
/// a `*` is always meant as a pattern.
pub fn namesake(pattern: &str, base: &Path, relative: &Path) -> Option<PathBuf> {
    let mut names = pattern.split('/').filter(|name| name.contains(['?', '[', '{', '\\']) && !name.contains('*'));
    names.find_map(|name| {
        relative.ancestors().find_map(|path| {
            let own = path.file_name().filter(|own| *own != name)?;
            let beside = base.join(path).with_file_name(name);
            (beside.symlink_metadata().is_ok() && one_reading(name).ok()?.compile_matcher().is_match(own))
                .then_some(beside)
        })
    })
}

/// What is left of `pattern` below the relative path `way`. An empty one means that `way` itself matches.
pub fn remainders(pattern: &str, way: &Path) -> Vec<String> {
    let names: Vec<_> = pattern.split_inclusive('/').collect();
    let is_any_depth = |at: usize| names.get(at).is_some_and(|name| name.trim_end_matches('/') == "**");
    let mut reached = vec![0];
    for step in way {
        let matches = |name: &&str| parse(name).is_ok_and(|glob| glob.compile_matcher().is_match(step));
        let onward = |from: usize| {
            let at = (from..).find(|&at| !is_any_depth(at))?;
            (names.get(at).is_some_and(matches) || at > from && at == names.len()).then(|| names.len().min(at + 1))
        };
        reached = reached.iter().flat_map(|&at| is_any_depth(at).then_some(at).into_iter().chain(onward(at))).collect();
        reached.sort_unstable();
        reached.dedup();
    }
    reached.into_iter().map(|at| names[at..].concat()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_as_a_pattern_and_as_itself() {
        for (name, matched, other) in [
            ("[id]", "i", "id"),
            ("[a,]x,y", ",x,y", "y"),
            ("[],]", "]", "\\"),
            ("{a,{b,}}c", "c", "a"),
            (r"a\*", "a*", r"a\b"),
            ("[id].*", "[id].js", "id.js"),
            ("[é*", "[éa", "é"),
        ] {
            let glob = parse(&format!("**/{name}/k")).unwrap().compile_matcher();
            assert_eq!(
                [name, matched, other].map(|it| glob.is_match(format!("x/{it}/k"))),
                [true, true, false],
                "{name}"
            );
        }
    }

    #[test]
    fn a_pattern_goes_on_below_a_path_in_every_way_that_it_can() {
        for (pattern, way, left) in [
            ("**/.env", "m", &["**/.env"][..]),
            ("**/m", "a/m", &["**/m", ""]),
            ("**/m/*.pem", "m", &["**/m/*.pem", "*.pem"]),
            ("*/key/", "m", &["key/"]),
            ("x*/key", "m", &[]),
            ("m*", "m/deeper", &[]),
            ("*/**", "a/m", &["**", ""]),
        ] {
            assert_eq!(remainders(pattern, Path::new(way)), left, "{pattern}");
        }
    }
}
