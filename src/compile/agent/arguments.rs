//! The values of the agent's arguments and variables that name files or hold settings.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::settings::Config;
use super::{AgentOnHost, PROFILE};
use crate::compile::extras::Extras;
use crate::compile::profiles::{Argument, Takes};
use crate::host::paths::FileKind;
use crate::sys::settings::{self, Key};
use crate::text::shown;

/// Where a value stands.
#[derive(Clone, PartialEq)]
pub enum Position {
    /// A word of the command, from a byte on. `option` is the index of the word that names the option.
    Word {
        option: usize,
        index: usize,
        start: usize,
    },
    Variable(String),
}

pub struct GivenValue {
    pub argument: Argument,
    /// The option or the variable, as it was spelled.
    pub name: String,
    pub text: OsString,
    pub position: Position,
}

pub struct Given {
    /// The word that starts the agent. A wrapper's command line has none.
    pub command: Option<usize>,
    pub values: Vec<GivenValue>,
}

impl Given {
    pub fn find(subject: &AgentOnHost) -> Self {
        let (words, profile) = (subject.inputs.command, subject.profile);
        let is_agent = |word: &OsString| profile.footprint.commands.iter().any(|name| Path::new(word).ends_with(name));
        let mut given = Self { command: words.iter().position(is_agent), values: Vec::new() };
        for argument in &profile.arguments {
            for name in argument.names.iter().filter(|name| !name.starts_with('-')) {
                let position = Position::Variable(name.clone());
                subject.var(name).inspect(|value| given.add(argument, name, value, position));
            }
        }
        let own = words.iter().enumerate().skip(given.command.unwrap_or(0) + 1).take_while(|(_, word)| *word != "--");
        for (option, word) in own {
            // A wrapper's short options are more likely its own.
            let is_option = |name: &&String| name.starts_with(if given.command.is_some() { "-" } else { "--" });
            let mut names =
                profile.arguments.iter().flat_map(|it| it.names.iter().filter(is_option).map(move |name| (it, name)));
            let Some((argument, name, start)) = names.find_map(|(it, name)| Some((it, name, value_start(word, name)?)))
            else {
                continue;
            };
            if start < word.len() {
                let text = OsStr::from_bytes(&word.as_bytes()[start..]);
                given.add(argument, name, text, Position::Word { option, index: option, start });
                continue;
            }
            let following = words.iter().enumerate().skip(option + 1);
            let values = following.take_while(|(_, word)| !word.as_bytes().starts_with(b"-"));
            for (index, text) in values.take(if argument.many { usize::MAX } else { 1 }) {
                given.add(argument, name, text, Position::Word { option, index, start: 0 });
            }
        }
        given
    }

    fn add(&mut self, argument: &Argument, name: &str, text: &OsStr, mut position: Position) {
        let mut text = text.as_bytes();
        if let (Some(prefix), Position::Word { start, .. }) = (argument.prefix, &mut position)
            && let Some(rest) = text.strip_prefix(prefix.to_string().as_bytes())
        {
            (text, *start) = (rest, *start + prefix.len_utf8());
        }
        let parts = text.split(|&byte| Some(char::from(byte)) == argument.separator);
        self.values.extend(parts.filter(|part| !part.is_empty()).map(|part| GivenValue {
            argument: argument.clone(),
            name: name.into(),
            text: OsStr::from_bytes(part).into(),
            position: position.clone(),
        }));
    }

    /// The settings among the values. What cannot be read is left for the agent to speak of.
    pub fn configs(&self, subject: &AgentOnHost) -> Vec<Config> {
        let config = |value: &GivenValue| {
            let spec = subject.profile.like(&value.argument)?;
            let inline = |tree| Config::from_text(subject, spec, shown(&value.name), tree);
            let config = match value.argument.takes {
                Takes::Setting => inline(setting(value.argument.key.as_ref(), value.text.to_str()?)?),
                Takes::Settings if value.is_json() => inline(settings::parse("".as_ref(), value.text.as_bytes()).ok()?),
                Takes::Settings => {
                    let named = value.path(subject);
                    let source = Some(subject.inputs.paths.resolve(&named)).filter(|it| it.kind == FileKind::File)?;
                    let tree = settings::parse(spec.path.name(), &settings::bytes(&source.path).ok()?).ok()?;
                    Config::from_file(subject, spec, &named, source, tree)
                }
                _ => return None,
            };
            Some(Config { given: Some(value.position.clone()), ..config })
        };
        self.values.iter().filter_map(config).collect()
    }

    pub fn at(&self, position: &Position) -> Option<&GivenValue> {
        self.values.iter().find(|value| value.position == *position)
    }
}

impl GivenValue {
    pub fn is_json(&self) -> bool {
        self.text.as_bytes().trim_ascii_start().starts_with(b"{")
    }

    pub fn path(&self, subject: &AgentOnHost) -> PathBuf {
        match Path::new(&self.text).strip_prefix("~") {
            Ok(rest) => subject.host.in_home(rest),
            Err(_) => subject.inputs.caller.cwd.join(&self.text).components().collect(),
        }
    }

    /// Gives the agent another value in this one's place.
    pub fn replace(&self, subject: &AgentOnHost, text: impl AsRef<OsStr>, extras: &mut Extras) {
        match &self.position {
            Position::Variable(name) => extras.set_env(name, text.as_ref(), PROFILE),
            &Position::Word { index, start, .. } => {
                let word = &mut extras.command.get_or_insert_with(|| subject.inputs.command.to_vec())[index];
                *word = OsStr::from_bytes(&[&word.as_bytes()[..start], text.as_ref().as_bytes()].concat()).into();
            }
        }
    }
}

/// Where the value starts, if `word` is the option `name`: `--name=value`, `-nvalue`, or the name alone.
fn value_start(word: &OsStr, name: &str) -> Option<usize> {
    match word.as_bytes().strip_prefix(name.as_bytes())? {
        [b'=', ..] => Some(name.len() + 1),
        rest => (rest.is_empty() || name.len() == 2).then_some(name.len()),
    }
}

/// A value that is not TOML is text.
fn setting(key: Option<&Key>, text: &str) -> Option<Value> {
    let (key, text) = match key {
        Some(key) => (key.clone(), text),
        None => text.split_once('=').map(|(key, text)| (key.trim().to_owned().into(), text.trim()))?,
    };
    let parsed = settings::parse("value.toml".as_ref(), format!("value = {text}").as_bytes());
    let mut tree = settings::empty();
    key.set(&mut tree, parsed.map_or_else(|_| text.trim_matches(['"', '\'']).into(), |mut it| it["value"].take()));
    Some(tree)
}
