//! The private copies of an agent's settings: the host's, less its secrets, with the profile's edits.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::arguments::Position;
use super::layout::Layout;
use super::{AgentOnHost, links, references};
use crate::compile::inputs::Inputs;
use crate::compile::profiles::{Edits, Profile, Settings};
use crate::compile::secret_shapes::SecretShapes;
use crate::error::{Context, Error, Result};
use crate::host::git::file;
use crate::host::paths::{FileKind, Resolved};
use crate::plan::access::{Access, Right};
use crate::plan::network::PLACEHOLDER_SUFFIX;
use crate::policy::or_default;
use crate::sys::settings::{self, Key};
use crate::text::shown;

const LEAVE_OUT: &str = "correct the file, or leave it out with the policy key agent.shareConfig: false";

/// One of the user's settings files, or settings that an argument or a variable gives.
pub struct Config {
    pub spec: Settings,
    /// Unset if an argument or a variable holds the settings themselves.
    pub source: Option<Resolved>,
    /// The argument or the variable that gives them.
    pub given: Option<Position>,
    /// For messages.
    pub label: String,
    /// Where the relative names in it start.
    pub directory: PathBuf,
    /// All of it, secrets too. Of a lasting file, maybe only the `keys_read`.
    pub tree: Value,
    /// What may enter the sandbox.
    pub copied: Value,
    /// The secrets that the copy lacks.
    pub left_out: Vec<Key>,
    /// Whether no sandboxed command can have written it, so that it may name hosts and files.
    pub is_trusted: bool,
}

impl Config {
    /// `copied` is still empty.
    pub fn from_file(subject: &AgentOnHost, spec: &Settings, named: &Path, source: Resolved, tree: Value) -> Self {
        let roots = &subject.inputs.write_roots;
        Self {
            directory: named.parent().unwrap_or(named).into(),
            is_trusted: !links::within(roots, &source.path) && links::planted(roots, &source).is_none(),
            source: Some(source.clone()),
            ..Self::from_text(subject, spec, shown(&source.path), tree)
        }
    }

    pub fn from_text(subject: &AgentOnHost, spec: &Settings, label: String, tree: Value) -> Self {
        Self {
            spec: spec.clone(),
            source: None,
            given: None,
            label,
            directory: subject.inputs.caller.cwd.clone(),
            tree,
            copied: settings::empty(),
            left_out: Vec::new(),
            is_trusted: true,
        }
    }

    pub fn file(&self) -> Option<&Path> {
        self.source.as_ref().map(|source| source.path.as_path())
    }

    pub fn note_on_secrets(&self, access: &Access) -> Option<String> {
        // A link manager may keep the file in a tree that is granted.
        let is_shown = self.file().is_some_and(|file| access.allows(file, Right::Read));
        let stored = self.spec.variables.keys().filter(|key| is_shown && key.text(&self.tree).is_some_and(is_literal));
        let keys: Vec<_> = self.left_out.iter().chain(stored).map(ToString::to_string).collect();
        let (file, keys) = (&self.label, Some(keys.join(", ")).filter(|keys| !keys.is_empty())?);
        Some(if is_shown {
            format!(
                "{file} is granted, so the command can read what may be secrets in it: {keys}; --deny-read hides it"
            )
        } else {
            format!("left out of {file}, since they may be secrets: {keys}; --secret NAME=HOST brokers a variable")
        })
    }

    /// A run must not go on without the settings that hold the agent back. `why` they cannot enter is a clause.
    pub fn refuse_loss(&self, why: &str) -> Result<()> {
        let is_set = |key: &&Key| !key.values(&self.copied).is_empty();
        match self.spec.safety.iter().chain(&self.spec.names.blocking).find(is_set) {
            Some(key) => Err(safety_lost(&format!("{key} of {}", self.label), why)),
            None => Ok(()),
        }
    }

    /// Takes the files of certificates out of the copy, where they would displace the sandbox's own list.
    pub fn take_certificates(&mut self, subject: &AgentOnHost) -> Vec<PathBuf> {
        let (inputs, mut files) = (subject.inputs, Vec::new());
        for key in self.spec.names.certificates.iter().filter(|_| self.is_trusted) {
            let named = key.text(&self.copied).map(Path::new).filter(|path| path.is_absolute());
            let Some(file) = named.map(|path| inputs.paths.resolve(path)) else { continue };
            if file.kind == FileKind::File && links::planted(&inputs.write_roots, &file).is_none() {
                key.remove(&mut self.copied);
                files.push(file.path);
            }
        }
        files
    }

    /// Fills `copied`.
    pub fn copy(&mut self, subject: &AgentOnHost, shapes: &SecretShapes) -> Result<()> {
        let Self { spec, tree, copied, left_out, .. } = self;
        if self.given.is_some() {
            *copied = tree.clone();
        } else {
            let directories = at_and_above(subject);
            for key in spec.shared.iter().filter(|_| subject.inputs.shares_config()).chain(&spec.carried) {
                key.in_each(&directories).iter().for_each(|key| key.copy(tree, copied));
            }
        }
        // It is held several times over from here on.
        if settings::count(copied, 0).is_none_or(|values| values > 250_000) {
            let error = Error::new(format!("the agent's settings in {} have more than 250,000 values", self.label));
            return Err(error.help(LEAVE_OUT));
        }
        let is_in_view = |source: &Resolved| subject.is_granted(&source.path);
        let is_typed = matches!(self.given, Some(Position::Word { .. })) && self.source.is_none();
        if spec.as_is || is_typed || self.given.is_some() && self.source.as_ref().is_some_and(is_in_view) {
            return Ok(());
        }
        let literal = |key: &Key| match key.get(copied)? {
            value @ (Value::Number(_) | Value::Array(_)) => Some(value.to_string()),
            value => value.as_str().filter(|text| is_literal(text)).map(String::from),
        };
        let listed = spec.secret.iter().flat_map(|key| key.matches(copied)).filter(|key| literal(key).is_some());
        let is_suspect = |key: &Key| {
            literal(key).is_some_and(|value| shapes.is_suspect(key.last_name().unwrap_or_default(), &value))
        };
        let suspect = spec.suspect.iter().flat_map(|key| key.matches(copied)).filter(is_suspect);
        *left_out = Vec::from_iter(listed.chain(suspect).collect::<BTreeSet<_>>());
        left_out.iter().for_each(|key| key.remove(copied));
        let mut recognised = Vec::new();
        shapes.remove_from(copied, "", &mut recognised);
        left_out.extend(recognised.into_iter().map(Key::from));
        left_out.retain(|key| !spec.variables.contains_key(key));
        match left_out.iter().find(|key| spec.names.blocking.iter().any(|blocking| key.is_within(blocking))) {
            Some(key) => Err(Error::new(format!("cannot carry in {key} of {}: it holds a secret", self.label))
                .help("let it take the secret from a variable, and add --secret NAME=HOST")),
            None => Ok(()),
        }
    }
}

pub fn safety_lost(what: &str, why: &str) -> Error {
    Error::new(format!("cannot carry in {what}: {why}"))
        .help("drop the rule that keeps it out, or run without your config: agent.shareConfig: false")
}

/// Knows the secrets of the caller's environment and of `configs` by their values.
pub fn shapes(subject: &AgentOnHost, configs: &[Config]) -> Result<SecretShapes> {
    let mut shapes = SecretShapes::load()?;
    let variables = subject.inputs.caller.env.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
    let mut named: Vec<_> = variables.map(|(name, value)| (name.to_owned(), value)).collect();
    for Config { spec, tree, .. } in configs {
        let stored = spec.variables.iter().filter_map(|(key, name)| Some((name.clone(), key.text(tree)?)));
        let listed = spec.secret.iter().chain(&spec.suspect).flat_map(|key| key.values(tree));
        named.extend(stored.chain(listed.filter_map(|(key, value)| Some((key.last_name()?.into(), value.as_str()?)))));
    }
    named.retain(|(name, value)| !name.ends_with("_HEADERS") && shapes.is_named_secret(name, value));
    named.iter().for_each(|(_, value)| shapes.learn(value));
    Ok(shapes)
}

/// `profile`, with settings for the other names of its files, and for each variant that the host has.
pub fn with_variants(inputs: &Inputs, mut profile: Profile) -> Profile {
    let host = Layout::on_host(&profile.footprint, inputs);
    let (starred, plain) =
        std::mem::take(&mut profile.settings).into_iter().partition(|it| it.path.starred().is_some());
    profile.settings = plain;
    for spec in starred {
        let parent = spec.path.starred().map(|parent| host.locate(&parent)).unwrap_or_default();
        profile
            .settings
            .extend(names_in(&parent).iter().map(|name| Settings { path: spec.path.filled(name), ..spec.clone() }));
    }
    for spec in profile.settings.clone() {
        profile.settings.extend(spec.also.iter().map(|path| Settings { path: path.clone(), ..spec.clone() }));
        let Some(ending) = &spec.variants else { continue };
        // A directory that the caller cannot list offers their agent no variants to choose from either.
        for name in names_in(&host.locate(&spec.path).with_file_name(""))
            .iter()
            .filter(|name| name.ends_with(ending) && spec.path.name() != Path::new(name))
        {
            let path = spec.path.sibling(name);
            if profile.linked.contains(&spec.path) {
                profile.linked.push(path.clone());
            }
            profile.settings.push(Settings { path, ..spec.clone() });
        }
    }
    profile
}

fn names_in(directory: &Path) -> BTreeSet<String> {
    file::children(directory).filter_map(|(path, _)| Some(path.file_name()?.to_str()?.to_owned())).collect()
}

/// The user's file for `spec`, if there is one.
pub fn read(subject: &AgentOnHost, spec: &Settings, notes: &mut Vec<String>) -> Result<Option<Config>> {
    let path = subject.host.locate(&spec.path);
    // The agent keeps its history in such a file too.
    let wanted = spec.lasting.then(|| keys_read(spec, &at_and_above(subject)));
    let wanted = wanted.as_ref().map(Vec::from_iter);
    let load = |source: Resolved| {
        let tree =
            settings::bytes(&source.path).and_then(|bytes| settings::parse_part(&path, &bytes, wanted.as_deref()));
        let tree = tree.with_context(|| format!("cannot read the agent's settings in {}", shown(&path)))?;
        Ok::<_, Error>(Config::from_file(subject, spec, &path, source, tree))
    };
    let Some(source) = subject.source(&path, notes) else {
        let source = subject.inputs.paths.resolve(&path);
        if source.kind == FileKind::File
            && subject.inputs.shares_config()
            && let Ok(lost) = load(source)
        {
            let why = "a link to it lies where a sandboxed command can write";
            Config { copied: lost.tree.clone(), ..lost }.refuse_loss(why)?;
        }
        return Ok(None);
    };
    match load(source) {
        Ok(config) => Ok(Some(config)),
        // The agent gets the file itself, and says what is wrong with it.
        Err(_) if spec.as_is => Ok(None),
        // Going on without the user's settings would drop their permission rules too.
        Err(error) if subject.inputs.shares_config() && !spec.lasting => Err(error.help(LEAVE_OUT)),
        Err(error) => {
            notes.push(format!("{error}; it is left out"));
            Ok(None)
        }
    }
}

/// Every key that is looked up in the `tree` of a lasting file.
fn keys_read(spec: &Settings, directories: &[&str]) -> Vec<Key> {
    let Settings { shared, carried, secret, suspect, safety, key_endings, names, variables, mcp, .. } = spec;
    let lists = [shared, carried, secret, suspect, safety, key_endings, &names.blocking].into_iter();
    let keys = lists.chain(mcp.iter().map(|servers| &servers.each)).flatten().chain(variables.keys());
    keys.flat_map(|key| key.in_each(directories)).collect()
}

/// Trust in a directory is trust in what lies below it.
fn at_and_above<'a>(subject: &AgentOnHost<'a>) -> Vec<&'a str> {
    places(subject).flat_map(Path::ancestors).filter_map(Path::to_str).collect()
}

pub fn places<'a>(subject: &AgentOnHost<'a>) -> impl Iterator<Item = &'a Path> {
    let inputs = subject.inputs;
    [&inputs.workspace, &inputs.caller.cwd]
        .into_iter()
        .filter(|dir| dir.starts_with(&inputs.workspace))
        .map(AsRef::as_ref)
}

/// Whether `text` could be a secret itself. `${NAME}` and `Bearer {env:NAME}` only name one.
fn is_literal(text: &str) -> bool {
    let after_scheme = text.split_once(' ').filter(|(scheme, _)| scheme.len() <= 6).map_or(text, |(_, rest)| rest);
    !text.is_empty() && references::whole(after_scheme).is_none()
}

/// What the agent will find. `brokered` are the real values of the variables that hold placeholders.
pub fn document(subject: &AgentOnHost, spec: &Settings, host: Option<&Config>, brokered: &[&str]) -> Value {
    let mut document = host.map_or_else(settings::empty, |host| host.copied.clone());
    let inside: Vec<_> = places(subject).map(|place| subject.inputs.inside(place)).collect();
    let directories: Vec<_> = inside.iter().filter_map(|place| place.to_str()).collect();
    let mut apply = |edits: &Edits, replaces: bool| {
        for (key, value) in edits {
            let keys: Vec<_> = key.in_each(&directories).into_iter().flat_map(|key| key.targets(&document)).collect();
            for key in keys {
                if value.is_null() {
                    key.remove(&mut document);
                } else if replaces || key.get(&document).is_none() {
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
