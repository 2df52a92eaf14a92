//! The image's parts in the view: what stays in its layer, and what the user's rules hide or freeze.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{IN_LAYER, Image};
use crate::compile::inputs::Inputs;
use crate::compile::rules::Rules;
use crate::host::paths::FileKind;
use crate::plan::access::{Authority, Effect, Rule};
use crate::plan::view::{EntryKind, View, ViewEntry, below, holder_among, moved, tree_order};
use crate::policy::{PathRule, tidy};
use crate::text::shown;

pub const WRITABLE: EntryKind = EntryKind::Image { directory: true, write: true };

pub fn add(image: &Image, rules: &Rules, entries: &mut Vec<ViewEntry>) {
    entries[0] = ViewEntry::new("/", WRITABLE, Authority::User, &image.named.origin);
    for entry in entries.iter_mut().filter(|entry| IN_LAYER.map(Path::new).contains(&&*entry.path)) {
        if matches!(entry.what, EntryKind::Private { .. }) && entry.authority == Authority::System {
            entry.what = WRITABLE;
        }
    }
    hold_generated_files(image, rules, entries);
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

/// A generated file is a plain one in the layer, unless it has the user's authority. Then it gets a read-only mount.
fn hold_generated_files(image: &Image, rules: &Rules, entries: &mut [ViewEntry]) {
    for entry in entries.iter_mut().filter(|entry| matches!(entry.what, EntryKind::File { write: false, .. })) {
        let places = [rules.inputs.paths.resolve(&entry.path).path, image.on_host(&entry.path)];
        if places.iter().any(|place| rules.access.at(place).iter().any(|rule| freezes(&rule))) {
            entry.authority = Authority::User;
        }
    }
}

fn freezes(rule: &&Rule) -> bool {
    rule.effect == Effect::DenyWrite && rule.is_explicit()
}

/// The rules on the image's files, with their paths inside.
fn restrictions(image: &Image, rules: &Rules) -> BTreeSet<Rule> {
    let (places, root) = (rules.inputs.mounts.all_paths(image.source()), Path::new("/"));
    let inside = |rule: &Rule| {
        let place = places.iter().find(|place| **place != rule.path && below(&rule.path, place).is_some())?;
        Some(rule.on(moved(&rule.path, place, root)))
    };
    let bearing = rules.access.rules().filter(|rule| rule.effect.hides() || freezes(rule)).filter_map(inside);
    // The host may yet put something at a hidden path.
    let present = bearing.filter(|rule| rule.effect.hides() || image.has(&rule.path));
    present.chain(rules.access.at(root).iter().filter(freezes).cloned()).collect()
}

/// A note for each `denyWrite` that names a file of the host's, which the image lacks and the command can so make.
pub fn unmatched_rules(image: &Image, inputs: &Inputs, view: &View) -> Vec<String> {
    let rules = inputs.policy.filesystem.deny_write.iter().filter(|rule| rule.glob.is_none() && !rule.optional);
    let note = |rule: &PathRule| {
        let (on_host, named) = (inputs.resolve(&rule.path), tidy(&inputs.workspace.join(&rule.path)));
        let inside = image.paths.resolve(&named);
        let is_open = matches!(view.holder(&inside.path)?.what, EntryKind::Image { write: true, .. });
        (is_open && !inside.kind.exists() && on_host.kind.exists() && !on_host.path.starts_with(image.source()))
            .then(|| format!("{} matches nothing: the image has no {}", rule.origin, shown(&named)))
    };
    rules.filter_map(note).collect()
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
