//! The private copies of an agent's settings: the host's, less its secrets, with the profile's edits.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use super::layout::Layout;
use super::{AgentOnHost, links};
use crate::compile::inputs::Inputs;
use crate::compile::profiles::{Edits, Profile, Settings};
use crate::compile::secret_shapes::SecretShapes;
use crate::error::{Context, Error, Result};
use crate::host::paths::Resolved;
use crate::plan::access::{Access, Right};
use crate::plan::network::PLACEHOLDER_SUFFIX;
use crate::policy::or_default;
use crate::sys::settings::{self, Key};
use crate::text::shown;

const LEAVE_OUT: &str = "correct the file, or leave it out with the policy key agent.shareConfig: false";

/// One of the user's settings files.
pub struct HostFile {
    pub source: Resolved,
    /// All of it, secrets too.
    pub tree: Value,
    /// What may enter the sandbox.
    pub copied: Value,
    /// The secrets that the copy lacks.
    pub left_out: Vec<Key>,
    /// Whether no sandboxed command can have written it, so that it may name hosts.
    pub is_trusted: bool,
}

impl HostFile {
    pub fn note_on_secrets(&self, spec: &Settings, access: &Access) -> Option<String> {
        // A link manager may keep the file in a tree that is granted.
        let is_shown = access.allows(&self.source.path, Right::Read);
        let stored = spec.variables.keys().filter(|key| is_shown && key.text(&self.tree).is_some_and(is_literal));
        let keys: Vec<_> = self.left_out.iter().chain(stored).map(ToString::to_string).collect();
        let (file, keys) = (shown(&self.source.path), Some(keys.join(", ")).filter(|keys| !keys.is_empty())?);
        Some(if is_shown {
            format!("{file} is granted, so the command can read what may be secrets in it: {keys}")
        } else {
            format!("left out of {file}, since they may be secrets: {keys}")
        })
    }
}

/// Adds settings to `profile` for each variant that the host has of one of its files.
pub fn add_variants(inputs: &Inputs, profile: &mut Profile) {
    let host = Layout::on_host(&profile.footprint, inputs);
    for spec in profile.settings.clone() {
        let Some(ending) = &spec.variants else { continue };
        // A directory that the caller cannot list offers their agent no variants to choose from either.
        let entries = host.locate(&spec.path).with_file_name("").read_dir().into_iter().flatten().flatten();
        let names: BTreeSet<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        for name in names.iter().filter(|name| name.ends_with(ending) && spec.path.name() != Path::new(name)) {
            let path = spec.path.sibling(name);
            if profile.linked.contains(&spec.path) {
                profile.linked.push(path.clone());
            }
            profile.settings.push(Settings { path, ..spec.clone() });
        }
    }
}

pub fn read(subject: &AgentOnHost, spec: &Settings, notes: &mut Vec<String>) -> Result<Option<HostFile>> {
    let path = subject.host.locate(&spec.path);
    let Some(source) = subject.source(&path, notes) else { return Ok(None) };
    let tree = settings::bytes(&source.path).and_then(|bytes| settings::parse(&path, &bytes));
    let tree = match tree.with_context(|| format!("cannot read the agent's settings in {}", shown(&path))) {
        Ok(tree) => tree,
        // Going on without the user's settings would drop their permission rules too.
        Err(error) if subject.shares_config() && !spec.lasting => {
            return Err(error.help(LEAVE_OUT));
        }
        Err(error) => {
            notes.push(format!("{error}; it is left out"));
            return Ok(None);
        }
    };

    // Trust in a directory is trust in what lies below it.
    let directories: Vec<_> = places(subject).flat_map(Path::ancestors).filter_map(Path::to_str).collect();
    let mut copied = settings::empty();
    for key in spec.shared.iter().filter(|_| subject.shares_config()).chain(&spec.carried) {
        key.in_each(&directories).iter().for_each(|key| key.copy(&tree, &mut copied));
    }
    // It is held several times over from here on.
    if settings::count(&copied, 0).is_none_or(|values| values > 250_000) {
        let error = Error::new(format!("the agent's settings in {} have more than 250,000 values", shown(&path)));
        return Err(error.help(LEAVE_OUT));
    }
    let mut left_out: Vec<_> = spec.secret.iter().flat_map(|key| key.matches(&copied)).collect();
    left_out.retain(|key| {
        key.get(&copied).is_some_and(|value| value.is_number() || value.as_str().is_some_and(is_literal))
    });
    left_out.iter().for_each(|key| key.remove(&mut copied));
    let mut recognised = Vec::new();
    SecretShapes::load()?.remove_from(&mut copied, "", &mut recognised);
    left_out.extend(recognised.into_iter().map(Key::from));
    left_out.retain(|key| !spec.variables.contains_key(key));
    let is_trusted = !links::within(&subject.inputs.write_roots, &source.path);
    Ok(Some(HostFile { source, tree, copied, left_out, is_trusted }))
}

fn places<'a>(subject: &AgentOnHost<'a>) -> impl Iterator<Item = &'a Path> {
    let inputs = subject.inputs;
    [&inputs.workspace, &inputs.caller.cwd]
        .into_iter()
        .filter(|dir| dir.starts_with(&inputs.workspace))
        .map(AsRef::as_ref)
}

/// Whether `text` could be a secret itself. `${NAME}` and `Bearer {env:NAME}` only name one.
fn is_literal(text: &str) -> bool {
    !text.is_empty() && referenced(text.strip_prefix("Bearer ").unwrap_or(text)).is_none()
}

/// The variable that `text` stands for.
pub fn referenced(text: &str) -> Option<&str> {
    let braced = ["${", "{env:"].iter().find_map(|opening| text.strip_prefix(opening)?.strip_suffix('}'));
    let is_name =
        |name: &&str| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
    braced.or_else(|| text.strip_prefix('$')).filter(is_name)
}

/// What the agent will find. `brokered` are the real values of the variables that hold placeholders.
pub fn document(subject: &AgentOnHost, spec: &Settings, host: Option<&HostFile>, brokered: &[&str]) -> Value {
    let mut document = host.map_or_else(settings::empty, |host| host.copied.clone());
    let directories: Vec<_> = places(subject).filter_map(Path::to_str).collect();
    let mut apply = |edits: &Edits, replaces: bool| {
        for (key, value) in edits {
            let keys: Vec<_> = key.in_each(&directories).into_iter().flat_map(|key| key.targets(&document)).collect();
            for key in keys {
                if replaces || key.get(&document).is_none() {
                    key.set(&mut document, value.clone());
                }
            }
        }
    };
    for (_, edits) in spec.defaults_with.iter().filter(|(variable, _)| subject.var(variable).is_some()) {
        apply(edits, false);
    }
    apply(&spec.set, true);
    if !subject.is_nested() {
        apply(&spec.sandbox_off, true);
    }
    if or_default(&subject.inputs.policy.agent.trust_workspace) {
        apply(&spec.trust, true);
    }
    if let Some(host) = host {
        carry_key_endings(spec, &host.tree, brokered, &mut document);
    }
    document
}

/// What the user answered about a real key holds for its placeholder.
fn carry_key_endings(spec: &Settings, host: &Value, brokered: &[&str], document: &mut Value) {
    let names_a_key = |ending: &&str| !ending.is_empty() && brokered.iter().any(|key| key.trim().ends_with(ending));
    let lists = spec.key_endings.iter().map(|key| {
        let endings = key.get(host).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
        let of_placeholder =
            |ending: &str| &PLACEHOLDER_SUFFIX[PLACEHOLDER_SUFFIX.len().saturating_sub(ending.len())..];
        (key, endings.filter(names_a_key).map(of_placeholder).collect::<Vec<_>>())
    });
    let lists: Vec<_> = lists.collect();
    if lists.iter().any(|(_, endings)| !endings.is_empty()) {
        lists.into_iter().for_each(|(key, endings)| key.set(document, endings));
    }
}
