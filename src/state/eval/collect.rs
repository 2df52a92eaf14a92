//! Copies files out of the home, once no process is left that could swap them.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

use crate::error::{Context, Error, Result};
use crate::events::{Collection, Event, Sink};
use crate::plan::Plan;
use crate::plan::eval::Collect;
use crate::plan::view::{EntryKind, ViewEntry, moved};
use crate::sys::files::{Copier, Dir, Type};
use crate::text::shown;

/// Over a limit it writes nothing.
pub fn run(plan: &Plan, asked: &Collect, home: &Home, events: &mut dyn Sink) -> Result<()> {
    let mut tell = |event| events.emit(Event::Collection(event));
    let named = |path: &Path| Path::new("~").join(path);
    let (files, mut passed_over) = survey(asked, home).map_err(|error| error.origin(&asked.grant.origin))?;
    if files.is_empty() && passed_over.is_empty() {
        tell(Collection::Empty { source: shown(named(&asked.source)) });
    }
    let (copier, destination) = (Copier::default(), &asked.grant.path);
    let (mut guarded, mut denied) = (Vec::new(), Vec::new());
    for path in files {
        let target = match (path.strip_prefix(&asked.source), path.file_name()) {
            (Ok(below), _) if below.file_name().is_some() => destination.join(below),
            (_, Some(name)) if asked.is_directory || destination.is_dir() => destination.join(name),
            _ => destination.clone(),
        };
        let (dir, located) = home.locate(&path);
        let Ok((source, stat)) = dir.file(located) else {
            passed_over.push(path);
            continue;
        };
        let (Some(route), Some(parent), Some(name)) =
            (plan.collection(asked, &target), target.parent(), target.file_name())
        else {
            continue;
        };
        if !route.decision.allowed {
            let is_users = route.decision.rule.is_some_and(|rule| rule.is_explicit() && !rule.effect.grants());
            if is_users { &mut denied } else { &mut guarded }.push(target);
            continue;
        }
        // Never executable, and no more widely readable than it was.
        let permissions = stat.permissions() & 0o644 | 0o600;
        Dir::open_or_make(parent, 0o777)
            .and_then(|dir| dir.replace(name, permissions, |file| copier.copy(&source, &stat, file)))
            .with_context(|| format!("cannot collect {} into {}", shown(named(&path)), shown(&target)))
            .map_err(|error| error.origin(&asked.grant.origin))?;
        tell(Collection::Collected { path: shown(target) });
    }
    if !passed_over.is_empty() {
        tell(Collection::NotRegular { paths: passed_over.iter().map(|path| shown(named(path))).collect() });
    }
    if !denied.is_empty() {
        tell(Collection::Denied { paths: denied.iter().map(shown).collect() });
    }
    if !guarded.is_empty() {
        tell(Collection::Guarded { paths: guarded.iter().map(shown).collect() });
    }
    Ok(())
}

/// The home as the command saw it, and the root around it.
pub struct Home<'a> {
    pub plan: &'a Plan,
    pub dir: Dir,
    pub root: Dir,
}

impl Home<'_> {
    /// Where `path` is. It follows only the links that we have made: into an image, or without mounts into a role.
    fn locate(&self, path: &Path) -> (&Dir, PathBuf) {
        let Plan { view, image, home, .. } = self.plan;
        let behind = |above: &Path| {
            let link = home.join(above);
            let text = match view.holder(&link)? {
                ViewEntry { path, what: EntryKind::Role { source }, .. } if view.scratch.is_some() => {
                    moved(&link, path, source)
                }
                ViewEntry { path, what: EntryKind::Link { text }, .. } if image.is_some() && *path == link => {
                    text.clone()
                }
                _ => return None,
            };
            self.dir.parent(above).and_then(|(dir, name)| dir.link_text(name)).ok().filter(|found| *found == text)?;
            Some(moved(&home.join(path), &link, &text).strip_prefix("/").ok()?.into())
        };
        path.ancestors().find_map(behind).map_or_else(|| (&self.dir, path.into()), |path| (&self.root, path))
    }
}

/// The regular files at the source, and what else is there. Both are relative to the home, and sorted.
fn survey(asked: &Collect, home: &Home) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let step = || format!("cannot collect {}", shown(Path::new("~").join(&asked.source)));
    let over = |what: String, key: &str| {
        Error::new(format!("{}: it holds more than {what}", step()))
            .help(format!("collect less, or raise `{key}` for it under home.collect in a policy file"))
    };
    let (mut files, mut others, mut bytes) = (Vec::new(), Vec::new(), 0u64);
    let mut pending = vec![asked.source.clone()];
    while let Some(path) = pending.pop() {
        let (dir, located) = home.locate(&path);
        let mut look = || {
            match dir.find(&located)? {
                Some(stat) if stat.is_dir() => {
                    pending.extend(dir.dir(&located)?.entries()?.into_iter().map(|(name, _)| path.join(name)));
                }
                Some(stat) if stat.kind() == Type::File => {
                    bytes = bytes.saturating_add(stat.size);
                    files.push(path.clone());
                }
                other => others.extend(other.map(|_| path.clone())),
            }
            io::Result::Ok(())
        };
        match look() {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => others.push(path),
            looked => looked.with_context(step)?,
        }
        if files.len() as u64 > asked.max_files {
            return Err(over(format!("{} files", asked.max_files), "maxFiles"));
        } else if bytes > asked.max_bytes {
            return Err(over(ByteSize(asked.max_bytes).to_string(), "maxBytes"));
        }
    }
    files.sort();
    others.sort();
    Ok((files, others))
}
