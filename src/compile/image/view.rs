//! The image's parts in the view: what stays in its layer, and what the user's rules hide or freeze.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{IN_LAYER, Image};
use crate::compile::rules::Rules;
use crate::host::paths::FileKind;
use crate::plan::access::{Authority, Effect, Rule};
use crate::plan::view::{EntryKind, View, ViewEntry, below, holder_among, moved, tree_order};
use crate::text::shown;

pub const WRITABLE: EntryKind = EntryKind::Image { directory: true, write: true };

pub fn add(image: &Image, rules: &Rules, entries: &mut Vec<ViewEntry>) {
    entries[0] = ViewEntry::new("/", WRITABLE, Authority::User, &image.named.origin);
    for entry in entries.iter_mut().filter(|entry| IN_LAYER.map(Path::new).contains(&&*entry.path)) {
        if matches!(entry.what, EntryKind::Private { .. }) && entry.authority == Authority::System {
            entry.what = WRITABLE;
        }
    }
    // The outermost first, since what it hides needs no entry.
    for Rule { path, effect, authority, origin, .. } in restrictions(image, rules) {
        let directory = image.paths.kind(&path) != FileKind::File;
        let what = match effect.hides() {
            true => EntryKind::Hidden { directory, sealed: effect.seals() },
            false => EntryKind::Image { directory, write: false },
        };
        let position = entries.binary_search_by(|entry| tree_order(&entry.path, &path));
        let is_images = match holder_among(entries, &path).map(|holder| &holder.what) {
            Some(EntryKind::Image { .. }) => true,
            Some(EntryKind::File { write: false, .. }) => effect.hides(),
            _ => false,
        };
        if is_images && effect.hides() {
            // These may be copies of the image's.
            let is_generated = |entry: &ViewEntry| matches!(entry.what, EntryKind::File { write: false, .. });
            entries.retain(|entry| !(is_generated(entry) && entry.path != path && entry.path.starts_with(&path)));
        }
        match (position, ViewEntry::new(path, what, authority, &origin)) {
            _ if !is_images => {}
            (Ok(index), entry) => entries[index] = entry,
            (Err(index), entry) => entries.insert(index, entry),
        }
    }
}

/// The rules on the image's files, with their paths inside.
fn restrictions(image: &Image, rules: &Rules) -> BTreeSet<Rule> {
    let (places, root) = (rules.inputs.mounts.all_paths(image.source()), Path::new("/"));
    let inside = |rule: &Rule| {
        let place = places.iter().find(|place| **place != rule.path && below(&rule.path, place).is_some())?;
        Some(rule.on(moved(&rule.path, place, root)))
    };
    let freezes = |rule: &&Rule| rule.effect == Effect::DenyWrite && rule.is_explicit();
    let bearing = rules.access.rules().filter(|rule| rule.effect.hides() || freezes(rule)).filter_map(inside);
    // The host may yet put something at a hidden path.
    let present = bearing.filter(|rule| rule.effect.hides() || image.has(&rule.path));
    present.chain(rules.access.at(root).iter().filter(freezes).cloned()).collect()
}

/// A note for each link of the image's that a directory replaces, if something is lost by that.
pub fn displaced_links(image: &Image, view: &View) -> Vec<String> {
    let in_image = view.entries.iter().filter(|entry| view.is_in_image(entry));
    let ways = in_image.filter_map(|entry| match entry.what {
        EntryKind::Image { .. } => Some(&*entry.path),
        _ => entry.path.parent(),
    });
    let links: BTreeSet<PathBuf> =
        ways.filter_map(|way| Some(image.paths.resolve(way).links.into_iter().next()?.path)).collect();
    let note = |link: PathBuf| {
        let (link, end) = (shown(&link), shown(image.paths.resolve(&link).path));
        format!("the image's link {link} is a directory inside, to hold a mount; its files are in {end}")
    };
    links.into_iter().filter(|link| image.has_files_in(link)).map(note).collect()
}
