//! Brings the plugins that a run has installed in a cache's seed into the role.

use std::ffi::OsStr;
use std::io::{ErrorKind, Result};
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use super::untrusted;
use crate::plan::agent::{PluginCache, Role};
use crate::plan::view::View;
use crate::sys::files::{Copier, Dir, Type};
use crate::sys::random;

/// Keeps what is new at the cache's top, or in one `market` of the host's. `root` is the sandbox's `/`.
pub fn keep(role: &Role, cache: &PluginCache, market: Option<&OsStr>, view: &View, root: &Dir) -> Result<()> {
    let [source, inside, kept] =
        [&cache.source, &cache.inside, &cache.kept].map(|top| PathBuf::from_iter(top.iter().chain(market)));
    let seed = match root.dir(inside.strip_prefix("/").unwrap_or(&inside)) {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(()),
        seed => seed?,
    };
    let (entries, hosts) = (seed.entries()?, Dir::open(&source).and_then(|dir| dir.entries()).unwrap_or_default());
    let (hosts, mut outcome): (HashSet<_>, _) = (hosts.iter().map(|(name, _)| name).collect(), Ok(()));
    for (name, kind) in entries.into_iter().filter(|(_, kind)| *kind != Type::Special) {
        outcome = outcome.and(match hosts.contains(&name) {
            true if market.is_none() && !is_mount(view, &inside.join(&name)) => {
                keep(role, cache, Some(&name), view, root)
            }
            // What a mount shows there is the host's too.
            false if view.entries_below(&inside.join(&name)).is_empty() => {
                untrusted::directory(role, &kept).and_then(|kept| bring(&seed, &kept, &name, kind))
            }
            _ => Ok(()),
        });
    }
    outcome
}

fn is_mount(view: &View, path: &Path) -> bool {
    view.holder(path).is_some_and(|holder| holder.path == path)
}

/// By way of another name, so that no run sees half of it.
fn bring(seed: &Dir, kept: &Dir, name: &OsStr, kind: Type) -> Result<()> {
    let staging = format!(".sandbox-run-{:016x}", random::number()?);
    let to = kept.make_dirs(&staging, 0o700)?;
    let moved = copy(seed, &to, name.as_ref(), kind).and_then(|()| merge(&to, kept, name, true));
    moved.and(kept.remove_tree(staging.as_ref()))
}

/// Another run of the role may have made the same marketplace or plugin. What it has put there stays.
fn merge(from: &Dir, to: &Dir, name: &OsStr, may_enter: bool) -> Result<()> {
    match to.find(name)? {
        None => from.rename(name, to, name),
        Some(found) if may_enter && found.is_dir() && from.stat(name)?.is_dir() => {
            let (from, to) = (from.dir(name)?, to.dir(name)?);
            from.entries()?.iter().try_for_each(|(name, _)| merge(&from, &to, name, false))
        }
        Some(_) => Ok(()),
    }
}

fn copy(from: &Dir, to: &Dir, top: &Path, kind: Type) -> Result<()> {
    let (copier, mut pending) = (Copier::default(), vec![(PathBuf::from(top), kind)]);
    while let Some((path, kind)) = pending.pop() {
        let (parent, name) = to.parent(&path)?;
        match kind {
            Type::Directory => {
                parent.make_dir(name, 0o700)?;
                pending.extend(from.entries_of(&path)?.into_iter().map(|(name, kind)| (path.join(name), kind)));
            }
            Type::File => {
                let (file, stat) = from.file(&path)?;
                copier.copy(&file, &stat, &parent.create(name, stat.permissions() & 0o777)?)?;
                parent.set_modified(name, stat.modified)?;
            }
            Type::Link => parent.make_link(name, &from.parent(&path)?.0.link_text(name)?)?,
            Type::Special => {}
        }
    }
    Ok(())
}
