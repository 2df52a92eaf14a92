//! Finds the programs, scripts and directories of hooks that git's settings name.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::host::caller::Caller;
use crate::host::git::config::{self, Config};
use crate::host::git::shell;

/// The usual way for a command to name the top of the worktree.
const TOP_LEVEL: &str = "$(git rev-parse --show-toplevel)";

/// The part `runs` of `policies/guarded.json`.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Programs {
    commands: Vec<String>,
    command_variables: Vec<String>,
    directories: Vec<String>,
    directory_variables: Vec<String>,
    interpreters: Vec<String>,
    prefixes: Vec<String>,
}

/// A relative path starts at the top of a worktree, where git starts what it runs.
pub enum Runnable {
    Hooks(PathBuf),
    Directory(PathBuf),
    File(PathBuf),
}

impl Programs {
    /// Also what is overridden or does not apply today, since a branch or a shell of its own can change that.
    pub fn in_config(&self, config: &Config, caller: &Caller) -> Vec<Runnable> {
        let mut found = Vec::new();
        for entry in config.entries.iter().chain(&config.inactive) {
            let value = OsStr::from_bytes(&entry.value);
            let is_in = |patterns: &[String]| patterns.iter().any(|pattern| entry.is(pattern));
            if entry.key == "core.hookspath" {
                let Some(hooks) = config::path(value, Path::new(""), caller) else { continue };
                // Husky's hooks only run those of the directory above.
                found.extend(
                    hooks.parent().filter(|_| hooks.ends_with(".husky/_")).map(|it| Runnable::Directory(it.into())),
                );
                found.push(Runnable::Hooks(hooks));
            } else if is_in(&self.directories) {
                found.extend(config::path(value, Path::new(""), caller).map(Runnable::Directory));
            } else if may_name_a_file(value) && is_in(&self.commands) {
                let mut run = Vec::new();
                self.add_command(value, caller, &mut run);
                // An alias runs only when it is asked to, and `./gradlew` in one is any project's build script.
                let is_task =
                    |it: &Runnable| entry.is("alias.*") && matches!(it, Runnable::File(path) if path.is_relative());
                found.extend(run.into_iter().filter(|runnable| !is_task(runnable)));
            }
        }
        found
    }

    pub fn in_environment(&self, caller: &Caller) -> Vec<Runnable> {
        let directories = self.directory_variables.iter().filter_map(|name| caller.var(name));
        let mut found = directories.map(|path| Runnable::Directory(path.into())).collect();
        for command in self.command_variables.iter().filter_map(|name| caller.var(name)) {
            self.add_command(command, caller, &mut found);
        }
        found
    }

    fn add_command(&self, command: &OsStr, caller: &Caller, found: &mut Vec<Runnable>) {
        // Some settings hold a path that no shell splits.
        if command.as_bytes().starts_with(b"/") && command.as_bytes().contains(&b' ') {
            found.push(Runnable::File(command.into()));
        }
        let line = command.to_string_lossy().replace(TOP_LEVEL, ".");
        let files = self.run_by(line.trim_start_matches('!'));
        found.extend(files.iter().filter_map(|word| expand(word, caller)).map(Runnable::File));
    }

    /// The words that name a program or its script. Any other argument is data, which ordinary work edits.
    fn run_by(&self, line: &str) -> Vec<String> {
        let mut files = Vec::new();
        for command in shell::commands(line) {
            let is_prefix = |word: &String| word.contains('=') || word.starts_with('-') || self.prefixes.contains(word);
            let mut words = command.into_iter().skip_while(is_prefix);
            let Some(program) = words.next() else { continue };
            if self.is_interpreter(&program) {
                let is_script = |word: &String| !word.starts_with('-') && may_name_a_file(word.as_ref());
                let mut words = words.skip_while(|word| word != "-c" && word != "-m" && !is_script(word));
                match words.next() {
                    Some(option) if option == "-c" => files.extend(self.run_by(&words.next().unwrap_or_default())),
                    Some(option) if option == "-m" => {}
                    script => files.extend(script),
                }
            }
            files.extend(program.contains('/').then_some(program));
        }
        files
    }

    fn is_interpreter(&self, program: &str) -> bool {
        let name = program.rsplit('/').next().unwrap_or(program);
        let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        self.interpreters.iter().any(|known| known == name || known == unversioned)
    }
}

fn may_name_a_file(text: &OsStr) -> bool {
    text.as_bytes().iter().any(|byte| b"/.".contains(byte))
}

/// Nothing if the word holds a value that only the running shell knows.
fn expand(word: &str, caller: &Caller) -> Option<PathBuf> {
    let (start, rest) = match word.strip_prefix('$').and_then(|rest| rest.split_once('/')) {
        Some((name, rest)) => match name.trim_matches(['{', '}']) {
            "PWD" => (Path::new(""), rest),
            name => (Path::new(caller.var(name)?), rest),
        },
        None => (Path::new(""), word),
    };
    config::path(rest.as_ref(), start, caller).filter(|_| !rest.contains('$'))
}
