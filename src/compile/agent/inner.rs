//! Turns off the agent's own sandbox wherever it is asked for, and gives the agent the settings of its arguments.
//!
//! That sandbox cannot start inside ours, and agents report that as a problem of the machine, or only to the model.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::arguments::{Given, GivenValue, Position};
use super::settings::{Config, places};
use super::{AgentOnHost, named};
use crate::compile::env::runtime_dir;
use crate::compile::extras::{Extras, PlacementKind};
use crate::compile::profiles::{Argument, Edits, Settings, Takes};
use crate::compile::rules::Rules;
use crate::error::{Context, Error, Result};
use crate::origin::Origin;
use crate::plan::access::Right;
use crate::plan::network::{Mode, Network, Target};
use crate::plan::view::Content;
use crate::sys::settings;
use crate::text::{quoted, shown};

const GIVEN: Origin = Origin::BuiltIn("settings in the agent's arguments");

pub fn turn_off(
    rules: &Rules,
    network: &Network,
    subject: &AgentOnHost,
    configs: &[Config],
    given: &Given,
    extras: &mut Extras,
) -> Result<()> {
    let is_wanted = subject.is_nested();
    let mut words = subject.inputs.command.iter().skip(1).filter_map(|word| word.to_str());
    let asks = |word: &&str| {
        let value = word.rsplit('=').next().unwrap_or(word).trim_matches('"');
        subject.profile.sandbox_arguments.iter().any(|argument| argument == value)
    };
    if let Some(word) = words.find(asks).filter(|_| !is_wanted) {
        return Err(cannot_start(&format!("the argument {}", shown(word))));
    }
    let (mut beaten, mut unheld) = (None, BTreeSet::new());
    for spec in subject.profile.settings.iter().filter(|_| !is_wanted) {
        for (file, tree) in spec.enforced_by.iter().filter_map(|file| load(subject, file)) {
            if let Some(key) = turned_on(spec, &tree).keys().next() {
                return Err(cannot_start(&format!("{key} in {}", shown(file))));
            }
        }
        let (project, files) = project_settings(subject, spec, given);
        let edits = turned_on(spec, &project);
        if let Some(key) = edits.keys().next() {
            let file = files.iter().rfind(|(_, tree)| key.get(tree).is_some()).map(|(file, _)| shown(file));
            let option =
                subject.profile.arguments.iter().find(|it| it.overrides && it.like.as_ref() == Some(&spec.path));
            let cause = || cannot_start(&format!("{key} in {}", file.unwrap_or_default()));
            beaten = Some((option.zip(given.command).ok_or_else(cause)?, edits));
        }
        let own = configs.iter().filter(|config| config.spec.path == spec.path);
        let (arguments, own): (Vec<_>, Vec<_>) = own.partition(|config| config.given.is_some());
        let layers = own.iter().map(|it| &it.copied).chain(files.iter().map(|it| &it.1));
        let layers: Vec<_> = layers.chain(arguments.iter().map(|it| &it.copied)).collect();
        unheld.extend(unheld_rules(rules, network, subject, spec, &layers));
    }
    if !unheld.is_empty() {
        let flags = Vec::from_iter(unheld).join(" ");
        extras.notes.push(format!("the agent's own sandbox is off; to keep its rules, add {flags}, or use --nested"));
    }

    // Of several such options, the agent takes the last one's settings.
    let overriding = given.values.iter().rfind(|value| value.argument.overrides);
    for (number, config) in configs.iter().enumerate() {
        let Some(value) = config.given.as_ref().and_then(|position| given.at(position)) else { continue };
        let mut edits = if is_wanted { Edits::new() } else { turned_on(&config.spec, &config.copied) };
        if value.argument.takes == Takes::Settings && overriding.is_some_and(|it| it.position == value.position) {
            edits.extend(beaten.take().into_iter().flat_map(|(_, edits)| edits));
        }
        let mut document = config.copied.clone();
        edits.iter().for_each(|(key, off)| key.set(&mut document, off.clone()));
        if document != config.tree {
            if let Some(file) = config.source.as_ref().filter(|file| !named::may_copy(rules, subject, file)) {
                let (path, why) = (shown(&value.text), named::why_hidden(rules, file));
                return Err(Error::new(format!("cannot copy {path} of {}: {why}", shown(&value.name)))
                    .help("name a file that the command may read"));
            }
            extras.notes.extend(config.note_on_secrets(&rules.access).filter(|_| !config.left_out.is_empty()));
            hand_over(subject, config, value, number, &document, extras)?;
        }
    }
    if let Some(((option, command), edits)) = beaten {
        // Beside the caller's own, since a subcommand's options may take the place of those before it.
        let at = match overriding.map(|value| &value.position) {
            Some(&Position::Word { option, .. }) => option,
            _ => command + 1,
        };
        let words = extras.command.get_or_insert_with(|| subject.inputs.command.to_vec());
        words.splice(at..at, as_words(option, &edits));
    }
    Ok(())
}

fn cannot_start(cause: &str) -> Error {
    Error::new(format!("{cause} turns on the agent's own sandbox, in which no command can start here"))
        .help("drop it, or add --nested")
}

/// The agent itself tells of a file that it cannot read.
fn load(subject: &AgentOnHost, file: &Path) -> Option<(PathBuf, Value)> {
    let bytes = settings::bytes(&subject.inputs.paths.resolve(file).path).ok()?;
    Some((file.into(), settings::parse(file, &bytes).ok()?))
}

/// The project's files laid over each other, and each by itself.
fn project_settings(subject: &AgentOnHost, spec: &Settings, given: &Given) -> (Value, Vec<(PathBuf, Value)>) {
    let moved = given.values.iter().filter(|value| value.argument.takes == Takes::Workspace).map(|it| it.path(subject));
    let mut directories: Vec<_> = places(subject).map(PathBuf::from).chain(moved).collect();
    directories.dedup();
    let files = directories.iter().flat_map(|directory| spec.overridden_by.iter().map(|file| directory.join(file)));
    let (files, mut merged): (Vec<_>, _) = (files.filter_map(|file| load(subject, &file)).collect(), settings::empty());
    files.iter().for_each(|(_, tree)| settings::merge(&mut merged, tree));
    (merged, files)
}

/// The edits that `tree` needs.
fn turned_on(spec: &Settings, tree: &Value) -> Edits {
    let keys = spec.sandbox_off.iter().filter(|(key, _)| !spec.held_by_env.contains(key));
    let found = keys.flat_map(|(key, off)| key.matches(tree).into_iter().map(|key| (key, off.clone())));
    found.filter(|(key, off)| key.get(tree).is_some_and(|value| value != off)).collect()
}

fn as_words(option: &Argument, edits: &Edits) -> Vec<OsString> {
    let name = option.names.first().cloned().unwrap_or_default();
    let mut document = settings::empty();
    edits.iter().for_each(|(key, off)| key.set(&mut document, off.clone()));
    let values = match option.takes {
        Takes::Setting => edits.iter().map(|(key, off)| format!("{}={off}", String::from(key.clone()))).collect(),
        _ => vec![document.to_string()],
    };
    values.into_iter().flat_map(|value| [name.clone().into(), value.into()]).collect()
}

/// Gives the agent `document` in place of what `value` holds or names.
fn hand_over(
    subject: &AgentOnHost,
    config: &Config,
    value: &GivenValue,
    number: usize,
    document: &Value,
    extras: &mut Extras,
) -> Result<()> {
    let failed = || format!("cannot pass on the settings of {}", config.label);
    let text: OsString = match (value.argument.takes, &value.argument.key) {
        (Takes::Setting, Some(key)) => key.text(document).unwrap_or_default().into(),
        (Takes::Setting, None) => {
            let (name, tree) =
                document.as_object().and_then(|it| it.iter().next()).ok_or_else(|| Error::new(failed()))?;
            let (mut key, mut tree) = (name.clone(), tree);
            // Down to the one value, so that the rest of a table stays as the files have it.
            while let Some((name, inner)) = tree.as_object().filter(|it| it.len() == 1).and_then(|it| it.iter().next())
            {
                (key, tree) = (format!("{key}.{name}"), inner);
            }
            format!("{key}={}", toml::Value::try_from(tree).with_context(failed)?).into()
        }
        _ if config.source.is_none() => document.to_string().into(),
        _ => {
            let name = config.spec.path.name();
            let copy = runtime_dir(&subject.inputs.engine).join(format!("given-{number}-{}", name.display()));
            let content = Content::Bytes(settings::print(name, document).with_context(failed)?);
            extras.place(&copy, PlacementKind::File { content, writable: false }, GIVEN);
            copy.into()
        }
    };
    value.replace(subject, text, extras);
    Ok(())
}

/// The flags that would hold what the inner sandbox's rules ask for, where we do not already. `layers` are its
/// settings, the strongest last.
fn unheld_rules(
    rules: &Rules,
    network: &Network,
    subject: &AgentOnHost,
    spec: &Settings,
    layers: &[&Value],
) -> Vec<String> {
    let (inputs, keys, mut merged) = (rules.inputs, &spec.sandbox_rules, settings::empty());
    layers.iter().for_each(|layer| settings::merge(&mut merged, layer));
    if turned_on(spec, &merged).is_empty() {
        return Vec::new();
    }
    let texts = |keys: &[settings::Key]| -> Vec<&str> {
        keys.iter().flat_map(|key| layers.iter().flat_map(|layer| key.texts(layer))).collect()
    };
    let mut flags = Vec::new();
    for (keys, right, flag) in
        [(&keys.deny_read, Right::Read, "--deny-read"), (&keys.deny_write, Right::Write, "--deny-write")]
    {
        for text in texts(keys) {
            let path = text
                .strip_prefix("~/")
                .map_or_else(|| inputs.workspace.join(text), |it| subject.host.in_home(it.as_ref()));
            // A glob counts as its base.
            let base: PathBuf = path.iter().take_while(|name| !name.as_encoded_bytes().contains(&b'*')).collect();
            let base = inputs.paths.resolve(&base);
            if (base.kind.exists() || right == Right::Write) && rules.access.allows(&base.path, right) {
                flags.push(format!("{flag} {}", quoted(path.components().as_path())));
            }
        }
    }
    if keys.read_only.iter().any(|(key, value)| key.text(&merged) == Some(value))
        && rules.writes_host(&inputs.workspace)
    {
        flags.push("--workspace-mode read".into());
    }
    if !texts(&keys.allow_hosts).is_empty() && matches!(network.mode, Mode::Public | Mode::Host) {
        flags.push("--network allowlist".into());
    }
    let is_open =
        |host: &&str| Target::parse(&host.replace('*', "any")).is_ok_and(|target| network.admit(&target).is_ok());
    flags.extend(
        texts(&keys.deny_hosts).into_iter().filter(is_open).map(|host| format!("--deny-host {}", quoted(host))),
    );
    flags
}
