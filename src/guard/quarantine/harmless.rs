//! Which git settings and pointers make the host's git run nothing.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::host::git::config::{self, Entry};
use crate::host::paths::Resolver;
use crate::plan::quarantine::Quarantine;

/// Whether each setting in the config file at `path` is in `old`, or makes git run nothing.
pub fn adds_only_harmless(path: &Path, old: &[Entry], plan: &Quarantine) -> bool {
    let is_kept = |entry: &Entry| old.contains(entry) || is_harmless(entry, path, plan);
    config::read(path).is_some_and(|entries| entries.iter().all(is_kept))
}

/// The config file at `path` with just its harmless settings, if it has any. A repository is lost without its format
/// and its remotes.
pub fn harmless_part(path: &Path, plan: &Quarantine) -> Option<Vec<u8>> {
    let entries = config::read(path)?;
    Some(config::render(entries.iter().filter(|entry| is_harmless(entry, path, plan)))).filter(|text| !text.is_empty())
}

fn is_harmless(entry: &Entry, file: &Path, plan: &Quarantine) -> bool {
    let git_dir = file.parent().unwrap_or(file);
    plan.harmless_settings.iter().any(|pattern| entry.is(pattern))
        && match entry.key.rsplit('.').next() {
            Some("worktree") => in_roots(&git_dir.join(OsStr::from_bytes(&entry.value)), git_dir, plan).is_some(),
            // Each of these can be a URL.
            Some("url" | "pushurl" | "remote" | "pushremote" | "pushdefault" | "partialclone") => {
                !names_helper(&entry.value)
            }
            _ => true,
        }
}

/// `ext::COMMAND`, and the other `NAME::ADDRESS` forms.
fn names_helper(url: &[u8]) -> bool {
    let scheme = url.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
    url[scheme..].starts_with(b"::")
}

/// `path`, resolved, if the host will resolve it to the same place in a write root. That is not sure if it has links,
/// or a `..` behind a name of its own: outside the write roots, the host's tree is not the one that we see.
pub fn in_roots(path: &Path, base: &Path, plan: &Quarantine) -> Option<PathBuf> {
    let is_parent = |component: &Component| *component == Component::ParentDir;
    let backtracks = path.strip_prefix(base).unwrap_or(path).components().skip_while(is_parent).any(|c| is_parent(&c));
    let resolved = Resolver::default().resolve(path);
    let is_inside = plan.roots.iter().any(|root| resolved.path.starts_with(root));
    (is_inside && !backtracks && resolved.links.is_empty()).then_some(resolved.path)
}
