//! The commands that a config holds, and what `policies/programs.json` knows of them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::host::git::shell;
use crate::sys::settings;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Programs {
    pub shells: Vec<String>,
    pub languages: Vec<String>,
    pub package_marks: Vec<String>,
    pub package_parts: Vec<String>,
    pub package_options: Vec<String>,
    launchers: Vec<Launcher>,
    containers: Vec<String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Launcher {
    commands: Vec<String>,
    pub cache: PathBuf,
    pub variable: Option<String>,
    #[serde(default)]
    pub parts: Vec<String>,
    #[serde(default)]
    pub offline: BTreeMap<String, String>,
}

/// One simple command, without the files that it writes to.
pub struct Command(pub Vec<String>);

impl Command {
    /// Those in a line for a shell, in a list of words, or in `{command, args}`.
    pub fn all_in(value: &Value) -> Vec<Self> {
        match value {
            Value::String(line) => Self::in_line(line),
            Value::Object(fields) if fields.contains_key("args") => {
                Self::in_words([&value["command"], &value["args"]].into_iter().flat_map(settings::texts))
            }
            Value::Object(_) => Self::all_in(&value["command"]),
            Value::Array(items) if items.iter().all(Value::is_string) => Self::in_words(settings::texts(value)),
            Value::Array(items) => items.iter().flat_map(Self::all_in).collect(),
            _ => Vec::new(),
        }
    }

    pub fn in_line(line: &str) -> Vec<Self> {
        shell::commands(line).iter().flat_map(|words| Self::in_words(words.iter().map(String::as_str))).collect()
    }

    fn in_words<'a>(words: impl IntoIterator<Item = &'a str>) -> Vec<Self> {
        let (mut own, mut inner, mut previous) = (Vec::new(), Vec::new(), "");
        for word in words {
            let is_line = ["-c", "-lc", "-ec"].contains(&previous) || word.contains("$(");
            if is_line && word.contains(' ') {
                inner.extend(shell::commands(word).into_iter().map(Self::without_outputs));
            }
            own.push(word.to_owned());
            previous = word;
        }
        [Self::without_outputs(own)].into_iter().chain(inner).collect()
    }

    fn without_outputs(words: Vec<String>) -> Self {
        let is_output = |index: usize| words[index].contains('>') || index > 0 && words[index - 1].ends_with('>');
        let is_tee = words.first().is_some_and(|program| program == "tee");
        let kept = (0..words.len()).filter(|&index| !is_output(index) && !is_tee);
        Self(kept.map(|index| words[index].trim_start_matches('<').to_owned()).collect())
    }

    /// The words from the program's name on.
    fn proper(&self) -> Vec<&str> {
        let words = self.0.iter().skip_while(|word| word.contains('=') || ["env", "exec"].contains(&word.as_str()));
        let mut words: Vec<_> = words.map(String::as_str).collect();
        words.first_mut().into_iter().for_each(|program| *program = program.rsplit('/').next().unwrap_or(program));
        words
    }
}

impl Programs {
    /// The launcher that `command` starts, as it is called, and the package.
    pub fn launcher<'a>(&'a self, command: &'a Command) -> Option<(&'a Launcher, &'a str, &'a str)> {
        let words = command.proper();
        let mut calls = self.launchers.iter().flat_map(|it| it.commands.iter().map(move |call| (it, call)));
        calls.find_map(|(launcher, call)| {
            let rest = words.strip_prefix(&*Vec::from_iter(call.split(' ')))?;
            Some((launcher, call.as_str(), *rest.iter().find(|word| !word.starts_with('-'))?))
        })
    }

    pub fn container<'a>(&self, command: &'a Command) -> Option<&'a str> {
        command.proper().first().copied().filter(|program| self.containers.iter().any(|it| it == program))
    }

    pub fn is_script(&self, path: &Path) -> bool {
        has_ending(path, &self.shells) || has_ending(path, &self.languages)
    }
}

pub fn has_ending(path: &Path, endings: &[String]) -> bool {
    path.extension().is_some_and(|ending| endings.iter().any(|it| ending == it.as_str()))
}
