//! Finds where the view would show a denied path that is created during the run.

use std::ffi::OsStr;

use foldhash::HashMap;

use super::engine::EngineChoice;
use crate::host::paths::Resolver;
use crate::plan::access::{Access, Effect, Right};
use crate::plan::late::{LateMask, Restriction};
use crate::plan::view::{EntryKind, HostTree, View, ViewEntry, lineage, moved};
use crate::text::listed;

/// A rebuilt directory, a seed and a workspace copy need none, since they never show such a path.
pub fn masks(
    access: &Access,
    view: &View,
    paths: &Resolver,
    engine: &EngineChoice,
    notes: &mut Vec<String>,
) -> Vec<LateMask> {
    let mut by_source: HashMap<&OsStr, Vec<(&ViewEntry, &HostTree)>> = HashMap::default();
    for entry in &view.entries {
        if let EntryKind::Host(tree @ HostTree { directory: true, .. }) = &entry.what {
            by_source.entry(tree.source.as_os_str()).or_default().push((entry, tree));
        }
    }
    let (mut masks, mut unheld) = (Vec::new(), Vec::new());
    for rule in access.rules().filter(|rule| rule.effect.hides() || rule.effect == Effect::DenyWrite) {
        let trees = lineage(&rule.path).filter_map(|above| by_source.get(above.as_os_str())).flatten();
        for &(entry, tree) in trees.filter(|_| !paths.kind(&rule.path).exists()) {
            let path = moved(&rule.path, &tree.source, &entry.path);
            if view.holder(&path).is_none_or(|holder| holder.path != entry.path) {
                continue;
            }
            if rule.effect == Effect::DenyWrite {
                masks.extend(tree.write.then_some(LateMask { path, restriction: Restriction::ReadOnly }));
            } else if !access.allows(&rule.path, Right::Read) {
                masks.push(LateMask { path, restriction: Restriction::Hidden });
                unheld.extend((!engine.holds_denies && (tree.write || rule.is_explicit())).then_some(&rule.path));
            }
        }
    }
    unheld.sort();
    unheld.dedup();
    if !engine.capabilities.has_mounts() {
        masks.clear();
    }
    if !unheld.is_empty() {
        let who = match engine.capabilities.has_mounts() {
            true => "an inner sandbox that is running".into(),
            false => format!("the {} engine", engine.capabilities.name.name()),
        };
        notes.push(format!("{who} does not hide {} if it appears during the run", listed(&unheld)));
    }
    masks.sort();
    masks.dedup();
    masks
}
