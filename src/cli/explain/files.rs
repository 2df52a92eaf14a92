//! What the command can do with each path, and which walls see to it.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::origin::Origin;
use crate::plan::Plan;
use crate::plan::access::Right;
use crate::plan::view::{Content, EntryKind, HostTree, LandlockRights};
use crate::text::shown;

#[derive(Serialize)]
pub struct Line<'a> {
    pub path: String,
    pub access: &'static str,
    /// The host's path, if it is another. For a link, its text.
    pub source: Option<String>,
    /// Each wall that would hold the line by itself.
    pub layers: Vec<&'static str>,
    pub from: &'a Origin,
}

pub fn in_view(plan: &Plan, index: usize) -> Line<'_> {
    let entry = &plan.view.entries[index];
    let (access, source) = match &entry.what {
        EntryKind::Host(HostTree { source, write, .. }) => (if *write { "write" } else { "read" }, Some(source)),
        EntryKind::Role { source } => ("role", Some(source)),
        EntryKind::Seed { source, .. } => ("seed", Some(source)),
        EntryKind::Private { .. } | EntryKind::Fixed | EntryKind::Proc | EntryKind::Terminals => ("private", None),
        EntryKind::Image { write, .. } => {
            (if *write { "image" } else { "read" }, plan.image.as_ref().filter(|_| index == 0).map(|it| &it.source))
        }
        EntryKind::Frame => ("frame", None),
        EntryKind::Hidden { .. } => ("hidden", None),
        EntryKind::File { content: Content::HostFile(source), .. } => ("generated", Some(source)),
        EntryKind::File { .. } => ("generated", None),
        EntryKind::Link { text } => ("link", Some(text)),
    };
    let source = source.filter(|source| **source != entry.path).map(shown);
    let layers = layers(plan, plan.view.inherited_rights(index) <= entry.what.landlock_rights());
    Line { path: shown(&entry.path), access, source, layers, from: &entry.origin }
}

/// The hidden paths that need no mask, because nothing shows them: the user's own rules, and the stores that exist.
pub fn out_of_view(plan: &Plan) -> Vec<Line<'_>> {
    let mut lines = BTreeMap::new();
    for rule in plan.access.rules().filter(|rule| rule.effect.hides() && !plan.access.allows(&rule.path, Right::Read)) {
        let holder = plan.view.holder(&rule.path);
        let is_masked =
            holder.is_some_and(|entry| entry.path == rule.path && matches!(entry.what, EntryKind::Hidden { .. }));
        if !is_masked && (rule.is_explicit() || plan.probes.iter().any(|probe| probe.path == rule.path)) {
            // Landlock's rules follow the host's directories, so it holds unless one above is shown.
            let shown_above = |entry: &crate::plan::view::ViewEntry| {
                entry.what.is_foreign() && entry.what.landlock_rights() > LandlockRights::Nothing
            };
            let layers = layers(plan, !holder.is_some_and(shown_above));
            lines.insert(
                &rule.path,
                Line { path: shown(&rule.path), access: "hidden", source: None, layers, from: &rule.origin },
            );
        }
    }
    lines.into_values().collect()
}

fn layers(plan: &Plan, landlock_holds: bool) -> Vec<&'static str> {
    let mounts = plan.walls.has_mounts().then_some("mounts");
    mounts.into_iter().chain(plan.walls.landlock_abi().filter(|_| landlock_holds).map(|_| "landlock")).collect()
}
