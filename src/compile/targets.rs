//! A restriction that reaches into a mount's or a seed's target means the files of the source that are shown there.

use std::path::{Path, PathBuf};

use super::inputs::Inputs;
use crate::host::globs::remainders;
use crate::host::paths::{FileKind, Link};
use crate::policy::{Glob, PathRule, tidy};

/// The source and the target of each mount and seed that has two paths, once for each way to spell the target.
pub fn shown_elsewhere(inputs: &Inputs) -> Vec<(PathBuf, PathBuf)> {
    let Inputs { policy, workspace, home, paths, .. } = inputs;
    let mounts = policy.filesystem.mounts.iter().map(|mount| (&mount.source, workspace.join(&mount.target)));
    let seeds = policy.home.seed.iter().filter_map(|seed| Some((&seed.source, home.join(seed.target.as_ref()?))));
    let mut pairs = Vec::new();
    for (source, target) in mounts.chain(seeds) {
        let source = workspace.join(source);
        let (plain, resolved) = (tidy(&target), paths.resolve(&target));
        // The host's links in the home are not in the private one.
        let is_private = |link: &Link| link.path.starts_with(home) && !link.path.starts_with(workspace);
        let spellings = [Some(plain), (!resolved.links.iter().any(is_private)).then_some(resolved.path)];
        let own = [tidy(&source), paths.resolve(&source).path];
        pairs.extend(
            spellings.into_iter().flatten().filter(|it| !own.contains(it)).map(|target| (source.clone(), target)),
        );
    }
    pairs.dedup();
    pairs
}

/// The rules that say of `source` what `rule` says of `target`.
pub fn at_source(inputs: &Inputs, rule: &PathRule, source: &Path, target: &Path) -> Vec<PathRule> {
    let named = inputs.workspace.join(&rule.path);
    let spellings = [inputs.paths.resolve(&named).path, tidy(&named)];
    if let Some(rest) = spellings.iter().find_map(|path| path.strip_prefix(target).ok()) {
        return vec![PathRule { path: source.join(rest), ..rule.clone() }];
    }
    let way = spellings.iter().find_map(|base| target.strip_prefix(base).ok());
    let Some((glob, way)) = rule.glob.as_ref().zip(way) else { return Vec::new() };
    let is_file = inputs.paths.resolve(source).kind != FileKind::Directory;
    let left_of = |pattern: &str, below: &Path| match pattern.ends_with('/') && is_file && below == way {
        true => Vec::new(),
        false => remainders(pattern, below),
    };
    let exceptions = |below| glob.except.iter().flat_map(move |pattern| left_of(pattern, below));
    if way.ancestors().flat_map(exceptions).any(|left| left.is_empty()) {
        return Vec::new();
    }
    let rule_for = |pattern: String| {
        let glob = Some(Glob { literal: pattern.clone().into(), pattern, except: exceptions(way).collect() });
        PathRule { path: source.into(), glob: glob.filter(|it| !it.pattern.is_empty()), optional: true, ..rule.clone() }
    };
    left_of(&glob.pattern, way).into_iter().map(rule_for).collect()
}
