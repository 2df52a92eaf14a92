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
    interpreters: BTreeMap<String, String>,
    pub data: Vec<String>,
    pub logs: Vec<String>,
    pub package_marks: Vec<String>,
    pub package_parts: Vec<String>,
    pub package_options: Vec<String>,
    launchers: Vec<Launcher>,
    registries: Vec<String>,
    containers: Vec<String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Launcher {
    commands: Vec<String>,
    #[serde(default)]
    prefers_installed: bool,
    pub cache: PathBuf,
    pub variable: Option<String>,
    #[serde(default)]
    pub parts: Vec<String>,
    #[serde(default)]
    pub offline: BTreeMap<String, String>,
}

/// One simple command.
pub struct Command {
    /// Without the files that it writes to.
    pub words: Vec<String>,
    /// The files that it appends to.
    pub logs: Vec<String>,
}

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
        let logs = words.iter().enumerate().filter_map(|(index, word)| match word.split_once(">>") {
            Some((_, "")) => words.get(index + 1).map(String::as_str),
            Some((_, file)) => Some(file),
            None => (is_tee && words.iter().any(|word| word == "-a")).then_some(word.as_str()),
        });
        let logs = logs.map(String::from).collect();
        Self { words: kept.map(|index| words[index].trim_start_matches('<').to_owned()).collect(), logs }
    }

    fn started(&self) -> impl Iterator<Item = &str> {
        self.words.iter().map(String::as_str).skip_while(|word| word.contains('=') || ["env", "exec"].contains(word))
    }

    /// The program, if it is looked for on `PATH`.
    pub fn bare_program(&self) -> Option<&str> {
        self.started().next().filter(|name| !name.contains('/'))
    }

    /// The words from the program's name on.
    fn proper(&self) -> Vec<&str> {
        let mut words: Vec<_> = self.started().collect();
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

    pub fn prefers_installed(&self, call: &str) -> bool {
        self.launchers.iter().any(|it| it.prefers_installed && it.commands.iter().any(|command| command == call))
    }

    pub fn is_registry(&self, host: &str) -> bool {
        self.registries.iter().any(|word| host.contains(word))
    }

    pub fn container<'a>(&self, command: &'a Command) -> Option<&'a str> {
        command.proper().first().copied().filter(|program| self.containers.iter().any(|it| it == program))
    }

    /// The ending of the modules that a script with this `#!` line loads.
    pub fn ending_for(&self, interpreter: &str) -> Option<&str> {
        self.interpreters.iter().find(|(name, _)| interpreter.contains(*name)).map(|(_, ending)| ending.as_str())
    }

    pub fn is_script(&self, path: &Path) -> bool {
        has_ending(path, &self.shells) || has_ending(path, &self.languages)
    }
}

pub fn has_ending(path: &Path, endings: &[String]) -> bool {
    path.extension().is_some_and(|ending| endings.iter().any(|it| ending == it.as_str()))
}
