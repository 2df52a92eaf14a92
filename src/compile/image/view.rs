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
            Some(EntryKind::Image { .. }) => path.parent().is_some() || !effect.hides(),
            // It may be a copy of the image's.
            Some(EntryKind::File { write: false, .. }) => effect.hides(),
            _ => false,
        };
        match (position, ViewEntry::new(path, what, authority, &origin)) {
            _ if !is_images => {}
            (Ok(index), entry) => entries[index] = entry,
            (Err(index), entry) => entries.insert(index, entry),
        }
    }
}

/// The rules that bear on the image, with their paths inside. One can name a file by that path, or by the host's.
fn restrictions(image: &Image, rules: &Rules) -> BTreeSet<Rule> {
    let (inputs, files, root) = (rules.inputs, &rules.inputs.policy.filesystem, Path::new("/"));
    let places = inputs.mounts.all_paths(image.source());
    let inside = |path: &Path| {
        let place = places.iter().find(|place| below(path, place).is_some())?;
        Some(moved(path, place, root))
    };
    let bears = |rule: &&Rule| rule.effect.hides() || rule.effect == Effect::DenyWrite && rule.is_explicit();
    let by_host = rules.access.rules().filter(bears).filter_map(|rule| Some(rule.on(inside(&rule.path)?)));
    // The host may yet put something at a hidden path.
    let mut found: BTreeSet<_> =
        by_host.filter(|rule| rule.path != root && (rule.effect.hides() || image.has(&rule.path))).collect();
    let lists = [
        (&files.deny_read, Effect::DenyRead),
        (&files.protected, Effect::Protected),
        (&files.deny_write, Effect::DenyWrite),
    ];
    for (list, effect) in lists {
        for rule in list.iter().filter(|rule| rule.glob.is_none()) {
            let named = inputs.workspace.join(&rule.path);
            // Past the image's top, the host would follow an absolute link out of it.
            let top = named.ancestors().filter(|above| places.contains(&inputs.paths.resolve(above).path)).last();
            let resolved = image.paths.resolve(&top.map_or_else(|| named.clone(), |top| moved(&named, top, root)));
            if resolved.kind.exists() && top != Some(&named) {
                found.insert(Rule::user(resolved.path, effect, &rule.origin));
            }
        }
    }
    found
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
