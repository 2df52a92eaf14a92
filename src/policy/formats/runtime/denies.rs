//! The runtime's denies as native rules. An import keeps its globs, and a run has their matches.

use std::path::Path;
use std::ptr;

use super::PathPattern;
use super::pattern::{is_kernels, matcher};
use super::targets::{PathSet, Target, lies_in};
use crate::error::Result;
use crate::policy::At;
use crate::policy::document::{List, PathEntry, Paths};
use crate::policy::formats::Translation;
use crate::policy::formats::translation::{exactly, rule, unexpanded};
use crate::text::plain_glob;

/// The rules for the `targets` of `entries`, less those that a grant has `lifted`.
pub fn rules(
    entries: &List<PathPattern>,
    targets: &[Target],
    lifted: &PathSet,
    granted: &PathSet,
    to: &Translation,
) -> Result<Paths> {
    let mut rules = Paths::new();
    let mut rest = targets;
    for entry in entries {
        let own;
        (own, rest) = rest.split_at(rest.iter().take_while(|target| ptr::eq(target.entry, entry)).count());
        let (spared, mut held): (Vec<_>, Vec<_>) = own.iter().partition(|target| lifted.contains(&*target.real));
        // A glob such as `**/node_modules/**` matches whole trees, which would pass the limit on rules.
        let matched: PathSet = held.iter().map(|target| &*target.real).collect();
        held.retain(|it| granted.contains(&*it.real) || it.real.parent().is_none_or(|dir| !matched.contains(dir)));
        let stays_a_glob = |front: &Path| to.purpose.import && front.parent().is_some() || is_kernels(front);
        if !entry.parts.is_empty() && stays_a_glob(&to.real(&entry.front)) {
            rules.push(rule(&entry.place, glob(entry, &spared, &mut held, to)?));
        }
        rules.extend(held.iter().map(|target| rule(&entry.place, exactly(&target.named))));
    }
    Ok(rules)
}

/// `entry` as a native glob. Leaves in `held` what that misses: it follows no link, and enters no exception.
fn glob(entry: &At<PathPattern>, spared: &[&Target], held: &mut Vec<&Target>, to: &Translation) -> Result<PathEntry> {
    let (front, pattern) = (to.real(&entry.front), entry.native_parts().join("/"));
    let spared: Vec<_> = spared.iter().filter_map(|target| target.named.strip_prefix(&front).ok()).collect();
    let (matcher, skipped) = (matcher(&pattern)?, spared.iter().copied().collect());
    held.retain(|it| {
        !it.named.strip_prefix(&front).is_ok_and(|path| matcher.is_match(path) && !lies_in(&skipped, path))
    });
    let except = spared.iter().filter_map(|path| Some(format!("./{}", plain_glob(path.to_str()?)))).collect();
    Ok(PathEntry { path: unexpanded(&entry.front).join(pattern), optional: true, except, ..PathEntry::default() })
}
