//! The passes over a merged view that only an engine with mounts needs.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{link_parents, own};
use crate::compile::rules::Rules;
use crate::plan::Ids;
use crate::plan::access::{Authority, Effect, Right, Rule};
use crate::plan::view::{EntryKind, ViewEntry, below, holder_among, tree_order};

/// This many seeds of one directory share a layer.
const CROWD: usize = 8;

fn holder_of<'a>(entries: &'a [ViewEntry], path: &Path) -> &'a ViewEntry {
    holder_among(entries, path).unwrap_or(&entries[0])
}

fn position(entries: &[ViewEntry], path: &Path) -> Result<usize, usize> {
    entries.binary_search_by(|entry| tree_order(&entry.path, path))
}

/// Whether an entry stands at `path`, or below it.
fn occupied(entries: &[ViewEntry], path: &Path) -> bool {
    let (Ok(index) | Err(index)) = position(entries, path);
    entries.get(index).is_some_and(|entry| below(&entry.path, path).is_some())
}

/// Whether the image has something at `path`, which an entry there would cover.
fn is_images(rules: &Rules, entries: &[ViewEntry], path: &Path) -> bool {
    let is_shown = || matches!(holder_of(entries, path).what, EntryKind::Image { .. });
    rules.inputs.image.as_ref().is_some_and(|image| is_shown() && image.has(path))
}

fn insert(entries: &mut Vec<ViewEntry>, entry: ViewEntry) {
    if let Err(index) = position(entries, &entry.path) {
        entries.insert(index, entry);
    }
}

/// Drops the masks in places that the view does not have anyway. Making room for them would give names away.
pub fn prune_masks(mut entries: Vec<ViewEntry>, cwd: &Path) -> Vec<ViewEntry> {
    link_parents(&mut entries);
    let shown: Vec<ViewEntry> =
        entries.iter().filter(|entry| !matches!(entry.what, EntryKind::Hidden { .. })).cloned().collect();
    let needed = |entry: &ViewEntry| {
        let holder = &entries[entry.parent];
        let has_place = || entry.path.parent().is_some_and(|dir| dir == holder.path || occupied(&shown, dir));
        !matches!(entry.what, EntryKind::Hidden { .. })
            || holder.what.is_foreign()
            || matches!(holder.what, EntryKind::Seed { .. })
            || cwd.starts_with(&entry.path)
            || has_place()
    };
    let needed: Vec<bool> = entries.iter().map(needed).collect();
    entries.into_iter().zip(needed).filter_map(|(entry, needed)| needed.then_some(entry)).collect()
}

/// Adds the links that lead to grants, where the view does not show the host's own.
pub fn mirror_links(rules: &Rules, entries: &mut Vec<ViewEntry>) {
    for chain in &rules.link_chains {
        for link in &chain.links {
            let blocked =
                occupied(entries, &link.path) && !matches!(holder_of(entries, &link.path).what, EntryKind::Link { .. });
            // A directory of ours stands where the link would, so a link in it gives the name its meaning.
            let (path, text) = if blocked {
                (chain.named.components().collect(), &chain.path)
            } else {
                (link.path.clone(), &link.text)
            };
            let holder = &holder_of(entries, &path).what;
            if holder.is_directory()
                && !holder.is_foreign()
                && !matches!(holder, EntryKind::Seed { .. })
                && !occupied(entries, &path)
                && !is_images(rules, entries, &path)
                && !path.iter().any(|part| part == "..")
            {
                insert(
                    entries,
                    ViewEntry::new(path, EntryKind::Link { text: text.clone() }, chain.authority, &chain.origin),
                );
            }
        }
    }
}

/// Keeps the directories that lead to a host tree in place, since init finds what it guards there by path.
pub fn fix_ancestors(rules: &Rules, cwd: &Path, entries: &mut Vec<ViewEntry>) {
    let is_private = |entries: &[ViewEntry], dir: &Path| {
        let holder = holder_of(entries, dir);
        holder.path != dir
            && matches!(
                holder.what,
                EntryKind::Private { .. } | EntryKind::Role { .. } | EntryKind::Fixed | EntryKind::Image { .. }
            )
    };
    // Read-only, so that a write to `..` fails and does not vanish. Programs need to write in dot directories.
    let dotted = |dir: &Path| dir.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_ours = |dir: &&Path| is_private(entries, dir) && !dotted(dir) && !is_images(rules, entries, dir);
    if let Some(dir) = rules.inputs.workspace.parent().filter(is_ours) {
        insert(entries, own(dir, EntryKind::Frame));
    }
    if matches!(holder_of(entries, cwd), ViewEntry { path, what: EntryKind::Hidden { .. }, .. } if path != cwd)
        || !rules.access.allows(cwd, Right::Read)
    {
        insert(entries, own(cwd, EntryKind::Hidden { directory: true, sealed: false }));
    }
    let watched = |(index, entry): (usize, &ViewEntry)| match &entry.what {
        EntryKind::Host(tree) if !tree.devices && entry.authority != Authority::System => {
            let holds_more = entries.get(index + 1).is_some_and(|next| below(&next.path, &entry.path).is_some());
            (tree.write || holds_more).then(|| entry.path.clone())
        }
        _ => None,
    };
    for root in entries.iter().enumerate().filter_map(watched).collect::<Vec<_>>() {
        for dir in root.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev() {
            if is_private(entries, dir) {
                let what = match &holder_of(entries, dir).what {
                    image @ EntryKind::Image { .. } => image.clone(),
                    _ => EntryKind::Fixed,
                };
                insert(entries, own(dir, what));
            }
        }
    }
}

/// A layer takes ten times as long to make as a mount of a part of one, and there may be hundreds of plugins.
pub fn share_layers(entries: &mut [ViewEntry]) {
    fn holder(entry: &ViewEntry) -> Option<&Path> {
        match &entry.what {
            EntryKind::Seed { source, absent, .. } if absent.is_empty() && entry.authority == Authority::Automatic => {
                // Two names of one directory have a layer each.
                source.parent().filter(|_| source.file_name() == entry.path.file_name())
            }
            _ => None,
        }
    }
    let are_siblings = |a: &ViewEntry, b: &ViewEntry| {
        holder(a).is_some_and(|it| holder(b) == Some(it) && a.path.parent() == b.path.parent())
    };
    for entry in entries.chunk_by_mut(are_siblings).filter(|siblings| siblings.len() >= CROWD).flatten() {
        if let EntryKind::Seed { shares_layer, .. } = &mut entry.what {
            *shares_layer = true;
        }
    }
}

/// Root has no capabilities inside, so it needs another user's files to look like its own.
pub fn find_owners(rules: &Rules, entries: &mut [ViewEntry]) {
    if rules.inputs.caller.uid != 0 {
        return;
    }
    for entry in entries {
        let asked = |rule: &Rule| {
            matches!(rule.effect, Effect::AllowRead | Effect::AllowWrite) && rule.authority != Authority::System
        };
        if let EntryKind::Host(tree) = &mut entry.what
            && !tree.devices
            && (rules.access.at(&tree.source).iter().any(asked) || (tree.source != entry.path && !tree.optional))
        {
            let object = tree
                .source
                .symlink_metadata()
                .ok()
                .filter(|object| object.uid() != 0 && (object.is_dir() || object.is_file()));
            tree.owner = object.map(|object| Ids { uid: object.uid(), gid: object.gid() });
        }
    }
}
