//! Turns the policy's paths and globs into resolved paths.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use super::inputs::Inputs;
use super::{git_files, readings, targets, unheld};
use crate::error::{Error, Result};
use crate::host::globs::{self, MatchKind, Search};
use crate::host::paths::{FileKind, Resolved};
use crate::origin::Origin;
use crate::plan::access::Effect;
use crate::plan::view::{moved, process_in_proc};
use crate::policy::PathRule;
use crate::text::shown;

/// What a path in the policy asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PathRequest {
    Rule(Effect),
    Credential,
    Socket,
}

pub struct NamedPath {
    pub asked: PathRequest,
    /// As the policy has it, made absolute.
    pub named: PathBuf,
    pub resolved: Resolved,
    pub optional: bool,
    /// A grant that would be refused is left out instead.
    pub best_effort: bool,
    pub origin: Origin,
}

pub struct NamedPaths(pub Vec<NamedPath>);

impl PathRequest {
    pub fn grants(self) -> bool {
        !matches!(self, Self::Rule(effect) if !effect.grants())
    }
}

impl NamedPath {
    fn new(inputs: &Inputs, asked: PathRequest, rule: &PathRule, path: &Path) -> Self {
        Self {
            asked,
            resolved: inputs.paths.resolve(path),
            named: path.components().collect(),
            optional: rule.optional || rule.glob.is_some(),
            best_effort: rule.best_effort,
            origin: rule.origin.clone(),
        }
    }
}

impl NamedPaths {
    pub fn expand(inputs: &Inputs, notes: &mut Vec<String>) -> Result<Self> {
        let (files, credentials) = (&inputs.policy.filesystem, &inputs.policy.credentials);
        let lists = [
            (PathRequest::Rule(Effect::AllowRead), &files.allow_read),
            (PathRequest::Rule(Effect::AllowWrite), &files.allow_write),
            (PathRequest::Rule(Effect::DenyRead), &files.deny_read),
            (PathRequest::Rule(Effect::DenyWrite), &files.deny_write),
            (PathRequest::Rule(Effect::Protected), &files.protected),
            (PathRequest::Rule(Effect::Store), &credentials.stores),
            (PathRequest::Credential, &credentials.allow),
            (PathRequest::Socket, &files.sockets),
        ];
        let mut named = Self(Vec::new());
        let mut patterns = Vec::new();
        let elsewhere = targets::shown_elsewhere(inputs);
        let mut rules = Vec::new();
        let written = lists.iter().flat_map(|(asked, rules)| rules.iter().map(|rule| (*asked, rule)));
        let readings = |(asked, rule): (PathRequest, _)| {
            readings::of(inputs, rule, asked.grants()).into_iter().map(move |rule| (asked, rule))
        };
        for (asked, rule) in written.flat_map(readings) {
            let mounted = elsewhere.iter().filter(|_| !asked.grants());
            let mut at_sources: Vec<_> =
                mounted.flat_map(|(source, target)| targets::at_source(inputs, &rule, source, target)).collect();
            at_sources.extend((!asked.grants()).then(|| super::image::rules::at_source(inputs, &rule)).flatten());
            // The host need not have anything where a mount will be.
            let own = match at_sources.is_empty() {
                true => rule,
                false => Cow::Owned(PathRule { optional: true, ..rule.into_owned() }),
            };
            rules.extend(at_sources.into_iter().map(Cow::Owned).chain([own]).map(|rule| (asked, rule)));
        }
        for (asked, rule) in rules.iter().map(|(asked, rule)| (*asked, &**rule)) {
            let path = NamedPath::new(inputs, asked, rule, &inputs.workspace.join(&rule.path));
            if !asked.grants() && !unheld::can_deny(inputs, rule, &path.resolved.path, notes)? {
                continue;
            }
            if rule.glob.is_some() {
                patterns.push((asked, rule));
                continue;
            }
            if path.resolved.kind == FileKind::Missing && !rule.optional && !asked.grants() {
                notes.push(format!("{} matches nothing: {} does not exist", rule.origin, shown(&path.named)));
            }
            named.0.push(path);
        }
        named.expand_globs(inputs, &patterns, notes)?;
        Ok(named)
    }

    fn push(&mut self, inputs: &Inputs, asked: PathRequest, rule: &PathRule, path: &Path) {
        self.0.push(NamedPath::new(inputs, asked, rule, path));
    }

    /// The host would follow an absolute link out of an image.
    fn push_link(&mut self, inputs: &Inputs, asked: PathRequest, rule: &PathRule, path: &Path) {
        let is_in_image = !asked.grants() && inputs.image.as_ref().is_some_and(|it| path.starts_with(it.source()));
        let plain = is_in_image.then(|| PathRule { path: path.into(), glob: None, ..rule.clone() });
        let target = plain.and_then(|plain| super::image::rules::at_source(inputs, &plain));
        let path = target.as_ref().map_or(path, |target| &target.path);
        // As `/etc/mtab` does, it may lead to our own process, which is not there inside.
        if process_in_proc(&inputs.paths.resolve(path).path) != Some(std::process::id()) {
            self.push(inputs, asked, rule, path);
        }
    }

    fn expand_globs(
        &mut self,
        inputs: &Inputs,
        rules: &[(PathRequest, &PathRule)],
        notes: &mut Vec<String>,
    ) -> Result<()> {
        let mut matched = vec![false; rules.len()];
        let (mut searches, mut owners) = (Vec::new(), Vec::new());
        for (index, &(asked, rule)) in rules.iter().enumerate() {
            let Some(glob) = &rule.glob else { continue };
            let named_base = inputs.workspace.join(&rule.path);
            let literal = named_base.join(&glob.literal);
            if inputs.paths.kind(&literal).exists() {
                self.push(inputs, asked, rule, &literal);
                matched[index] = true;
            }
            // The one later match whose place is known, so that it can be hidden once it appears.
            let is_name = |name: &&str| !name.contains(['*', '?', '[', '{', '\\', '/']) && glob.except.is_empty();
            if let (PathRequest::Rule(Effect::DenyRead), Some(name)) =
                (asked, glob.pattern.strip_prefix("**/").filter(is_name))
            {
                self.push(inputs, asked, rule, &named_base.join(name));
            }
            let base = inputs.paths.resolve(&named_base);
            if base.kind == FileKind::Directory {
                // A write deny of `DIR/**` is meant for new files too, so it covers each DIR.
                let is_write_deny = asked == PathRequest::Rule(Effect::DenyWrite) && glob.except.is_empty();
                let directories = glob.pattern.strip_suffix("**").filter(|_| is_write_deny);
                if directories.is_some_and(|it| it.trim_start_matches("**/").is_empty()) {
                    self.push(inputs, asked, rule, &named_base);
                    matched[index] = true;
                }
                let is_all = ["*", "**"].contains(&&*glob.pattern) && asked == PathRequest::Rule(Effect::AllowWrite);
                notes.extend((is_all && !base.path.starts_with(&inputs.workspace)).then(|| {
                    let base = shown(&named_base);
                    format!(
                        "{} grants what is in {base} now; for new files to arrive there, grant it whole",
                        rule.origin
                    )
                }));
                for pattern in [&*glob.pattern].into_iter().chain(directories.filter(|it| it.ends_with('/'))) {
                    searches.push(Search {
                        base: base.path.clone(),
                        pattern,
                        except: &glob.except,
                        grants: asked.grants(),
                    });
                    owners.push((index, named_base.clone()));
                }
            } else if base.kind == FileKind::Unreachable && !asked.grants() {
                self.push(inputs, asked, rule, &named_base);
            }
        }
        let invalid = |(search, error): (usize, globset::Error)| {
            let help = "put a backslash in front of a character that is meant as itself";
            Error::new(shown(error.to_string())).origin(&rules[owners[search].0].1.origin).help(help)
        };
        let mut matches = globs::find(&searches).map_err(invalid)?;
        matches.sort_by(|a, b| (a.search, a.path.as_os_str()).cmp(&(b.search, b.path.as_os_str())));
        let mut noted = None;
        matches.retain(|found| {
            let Search { base, pattern, grants, .. } = &searches[found.search];
            let relative = found.path.strip_prefix(base).ok().filter(|_| *grants);
            let Some(name) = relative.and_then(|path| globs::namesake(pattern, base, path)) else { return true };
            if found.kind != MatchKind::Unlistable && noted.replace(found.search) != Some(found.search) {
                let origin = &rules[owners[found.search].0].1.origin;
                notes.push(format!("{origin} does not grant {}, since {} exists", shown(&found.path), shown(name)));
            }
            false
        });
        for (index, search) in searches.iter().enumerate().filter(|(_, search)| !search.except.is_empty()) {
            let (asked, rule) = rules[owners[index].0];
            if asked.grants() {
                let granted = matches.iter().filter(|found| found.search == index);
                unheld::refuse_granted_exception(inputs, search, granted, &rule.origin)?;
            }
        }
        for found in matches {
            let (index, named_base) = &owners[found.search];
            let (asked, rule) = rules[*index];
            let Search { base, pattern, .. } = &searches[found.search];
            if !asked.grants() && git_files::is_matched_in_passing(inputs, base, pattern, &found.path) {
                continue;
            }
            match found.kind {
                MatchKind::Plain(kind) => inputs.paths.assume(&found.path, kind),
                MatchKind::Link => {}
                MatchKind::Unlistable if asked.grants() => continue,
                // The command could make it listable again, or open a name in it that it knows.
                MatchKind::Unlistable => {
                    notes.push(format!("{} covers all of {}, which cannot be listed", rule.origin, shown(&found.path)))
                }
            }
            // Through the base as it was named, so that the links on the way to it are seen.
            let push = if found.kind == MatchKind::Link { Self::push_link } else { Self::push };
            push(self, inputs, asked, rule, &moved(&found.path, base, named_base));
            matched[*index] = true;
        }
        let with_outcomes = || rules.iter().map(|&(_, rule)| rule).zip(&matched);
        // With an image a glob is read twice, and the host's reading is the optional one.
        let has_matched_on_host = |rule: &PathRule| {
            let pattern = |rule: &PathRule| rule.glob.as_ref().map(|glob| glob.pattern.clone());
            let is_twin = |other: &PathRule| other.origin == rule.origin && pattern(other) == pattern(rule);
            inputs.image.is_some()
                && with_outcomes().any(|(other, matched)| *matched && other.optional && is_twin(other))
        };
        for (rule, _) in
            with_outcomes().filter(|(rule, matched)| !**matched && !rule.optional && !has_matched_on_host(rule))
        {
            let literal = rule.glob.as_ref().map(|glob| shown(rule.path.join(&glob.literal))).unwrap_or_default();
            notes.push(format!("{} matches nothing: {literal}", rule.origin));
        }
        Ok(())
    }
}
