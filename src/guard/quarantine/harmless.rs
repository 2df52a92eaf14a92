//! Which git settings, hooks and pointers make the host's git run nothing. What cannot be read is not harmless.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use crate::host::git::config::{self, ConfigEntry};
use crate::host::git::file;
use crate::host::paths::Resolver;
use crate::plan::quarantine::Quarantine;

/// Git LFS writes its hooks during a clone. Only the message, and how it is printed, differ between its releases.
const LFS_HOOK_START: &str = "#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 || { ";
const LFS_HOOK_PRINTS: [&str; 2] = [r#"echo >&2 ""#, r#"printf >&2 "\n%s\n\n" ""#];
const LFS_HOOK_MAX_BYTES: u64 = 1024;

/// Whether the file at `path` is the hook that Git LFS writes under that name, and has no other name to be changed by.
pub fn is_lfs_hook(path: &Path) -> bool {
    let check = || {
        let text = String::from_utf8(file::read(path, LFS_HOOK_MAX_BYTES).ok()?).ok()?;
        let name =
            path.file_name()?.to_str().filter(|name| name.bytes().all(|b| b.is_ascii_lowercase() || b == b'-'))?;
        let printing =
            text.strip_prefix(LFS_HOOK_START)?.strip_suffix(&format!("\"; exit 2; }}\ngit lfs {name} \"$@\"\n"))?;
        let message = LFS_HOOK_PRINTS.iter().find_map(|start| printing.strip_prefix(start))?;
        Some(
            message.replace("\\n", "").bytes().all(|byte| byte.is_ascii_alphanumeric() || b" '.,;()/-".contains(&byte)),
        )
    };
    path.symlink_metadata().is_ok_and(|meta| meta.is_file() && meta.nlink() == 1) && check().unwrap_or(false)
}

/// Whether each setting in the config file at `path` is in `old`, or makes git run nothing.
pub fn adds_only_harmless(path: &Path, old: &[ConfigEntry], plan: &Quarantine) -> bool {
    let is_kept = |entry: &ConfigEntry| old.contains(entry) || is_harmless(entry, path, plan);
    config::read(path).is_some_and(|entries| entries.iter().all(is_kept))
}

/// The config file at `path` with just its harmless settings, if it has any. A repository is lost without its format
/// and its remotes.
pub fn harmless_part(path: &Path, plan: &Quarantine) -> Option<Vec<u8>> {
    let entries = config::read(path)?;
    Some(config::render(entries.iter().filter(|entry| is_harmless(entry, path, plan)))).filter(|text| !text.is_empty())
}

fn is_harmless(entry: &ConfigEntry, file: &Path, plan: &Quarantine) -> bool {
    let git_dir = file.parent().unwrap_or(file);
    plan.harmless_settings.iter().any(|pattern| entry.is(pattern))
        && match entry.key.rsplit('.').next() {
            Some("worktree") => in_roots(&git_dir.join(OsStr::from_bytes(&entry.value)), git_dir, plan).is_some(),
            Some("update") => !entry.value.starts_with(b"!"),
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
