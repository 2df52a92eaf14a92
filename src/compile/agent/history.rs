//! Finds this project's sessions and memory among the host's.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::{AgentOnHost, settings};
use crate::compile::profiles::ProjectMark;
use crate::compile::rules::Rules;
use crate::host::git::file;
use crate::plan::access::OpensSeals;

/// A first line holds the agent's whole instructions.
const MAX_LINE_BYTES: u64 = 1 << 20;
/// A longer name is cut here, and ends in a hash.
const MAX_NAME_LENGTH: usize = 200;

/// Each file, resolved, and its path from `directory`. No link below that is followed.
pub fn find(
    rules: &Rules,
    subject: &AgentOnHost,
    directory: &Path,
    mark: &ProjectMark,
    notes: &mut Vec<String>,
) -> Vec<(PathBuf, PathBuf)> {
    let top = rules.inputs.paths.resolve(directory);
    if !rules.may_show(&top, OpensSeals::Stores) {
        return Vec::new();
    }
    let is_ours = |project: &str| settings::places(subject).any(|place| place == Path::new(project));
    let projects = file::children(&top.path).filter(|(_, kind)| kind.is_dir()).map(|(path, _)| path);
    let mut files: Vec<_> = match mark {
        ProjectMark::Name => {
            let (names, cut): (Vec<_>, Vec<_>) =
                settings::places(subject).map(name_of).partition(|name| name.len() <= MAX_NAME_LENGTH);
            let note = "this project's sessions are not shared: its path is too long to tell them from others";
            notes.extend((!cut.is_empty()).then(|| note.into()));
            let is_named = |path: &PathBuf| names.iter().any(|name| path.ends_with(name));
            projects.filter(is_named).flat_map(|path| files_in(&path)).collect()
        }
        ProjectMark::File(name) => {
            let is_marked = |path: &PathBuf| first_line(&path.join(name)).is_some_and(|line| is_ours(line.trim()));
            projects.filter(is_marked).flat_map(|path| files_in(&path)).collect()
        }
        ProjectMark::FirstLine(key) => {
            let head = |path: &Path| serde_json::from_str(&first_line(path)?).ok();
            let is_marked = |path: &PathBuf| head(path).is_some_and(|head| key.text(&head).is_some_and(is_ours));
            files_in(&top.path).into_iter().filter(is_marked).collect()
        }
    };
    files.retain(|file| rules.may_show(&rules.inputs.paths.resolve(file), OpensSeals::Stores));
    files.into_iter().filter_map(|file| Some((file.clone(), file.strip_prefix(&top.path).ok()?.into()))).collect()
}

/// As JavaScript counts characters.
fn name_of(project: &Path) -> String {
    let plain = |unit: u16| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).map_or('-', char::from);
    project.to_string_lossy().encode_utf16().map(plain).collect()
}

fn first_line(path: &Path) -> Option<String> {
    BufReader::new(file::open(path).ok()?.0.take(MAX_LINE_BYTES)).lines().next()?.ok()
}

fn files_in(directory: &Path) -> Vec<PathBuf> {
    let (mut files, mut pending) = (Vec::new(), vec![directory.to_owned()]);
    while let Some(directory) = pending.pop() {
        for (path, kind) in file::children(&directory) {
            if kind.is_dir() {
                pending.push(path);
            } else if kind.is_file() {
                files.push(path);
            }
        }
    }
    files
}
