//! Follows a command to the files that it runs, and a script to those that it loads.

use std::path::{Path, PathBuf};

use super::locate::is_executable;
use super::programs::{Command, has_ending};
use super::{Namer, Purpose, Search, sources};
use crate::compile::links;
use crate::host::paths::{FileKind, Resolved};
use crate::text::shown;

/// How far above a script its package may start.
const PACKAGE_LEVELS: usize = 3;

impl Search<'_> {
    /// Gives the directories among its arguments, which are data and not a part of the program.
    pub(super) fn command(&mut self, command: &Command, mut cwd: Option<PathBuf>, by: &Namer) -> Vec<PathBuf> {
        let (mut directories, mut previous) = (Vec::new(), "");
        cwd.iter().for_each(|cwd| self.package(cwd, by));
        // A version manager's shim leads into a toolchain, which is shown as a whole.
        let program = command.bare_program().and_then(|name| self.on_path(name));
        let is_own = |path: &&PathBuf| {
            !path.with_file_name("").ends_with("shims") && !links::within(&self.subject.inputs.defaults.system, path)
        };
        program.as_ref().filter(is_own).inspect(|path| self.program(path, None, by));
        self.unless_in_image(command.bare_program(), by);
        self.logs(command, by);
        for word in &command.words {
            let (option, value) =
                word.split_once('=').filter(|(name, _)| !name.contains('/')).unwrap_or((previous, word));
            previous = word;
            let Some(path) = self.locate(value, cwd.as_deref()) else { continue };
            match self.resolve(&path).kind {
                FileKind::Directory if self.programs.package_options.iter().any(|it| it == option) => {
                    self.package(&path, by);
                    cwd = Some(path);
                }
                FileKind::Directory if option == "-m" => _ = self.add(&path, by, false),
                FileKind::Directory if Path::new(value).is_absolute() || value.contains('/') => directories.push(path),
                FileKind::Missing if option == "-m" => self.program(&path.with_extension("py"), None, by),
                _ => self.program(&path, None, by),
            }
        }
        directories
    }

    /// A program that holds the agent back counts even if every host has it, since an image may not.
    fn unless_in_image(&mut self, name: Option<&str>, by: &Namer) {
        if let Some(image) = self.subject.inputs.image.as_ref().filter(|_| by.purpose == Purpose::Safety) {
            let name = name.filter(|name| !image.facts.built_ins.iter().any(|built_in| built_in == name));
            name.and_then(|name| self.on_path(name)).inspect(|path| self.program(path, None, by));
        }
    }

    fn logs(&mut self, command: &Command, by: &Namer) {
        for word in &command.logs {
            self.locate(word, None).inspect(|path| _ = self.add(path, &by.with(Purpose::Log), false));
        }
    }

    /// A file that a command runs or reads, with what it needs.
    pub(super) fn program(&mut self, path: &Path, also_at: Option<PathBuf>, by: &Namer) {
        let resolved = self.resolve(path);
        if resolved.kind != FileKind::File {
            return;
        }
        let by = &self.vetted(path, &resolved, by);
        let environment =
            path.ancestors().nth(2).filter(|prefix| self.resolve(&prefix.join("pyvenv.cfg")).kind.exists());
        let modules = resolved.path.ancestors().filter(|directory| directory.ends_with("node_modules")).last();
        if let Some(tree) = environment.or(modules) {
            self.add(tree, by, false);
            // An environment's interpreter is a link to the one that it was made from.
            let library = resolved.path.ancestors().nth(2).zip(resolved.path.file_name());
            let library = library.map(|(prefix, name)| prefix.join("lib").join(name));
            library.iter().filter(|_| environment.is_some()).for_each(|library| _ = self.add(library, by, false));
            self.add(path, by, false);
            return;
        }
        let is_code = has_ending(&resolved.path, &self.programs.languages);
        let mut above = resolved.path.ancestors().skip(1).take(PACKAGE_LEVELS).filter(|_| is_code);
        let package = above.find(|directory| self.is_package(directory));
        package.inspect(|package| self.package(package, by));
        let parts = &self.programs.package_parts;
        let is_built = package.is_some_and(|top| parts.iter().any(|part| resolved.path.starts_with(top.join(part))));
        if self.add_at(path, also_at, by, !is_built)
            && !is_built
            && let Some(text) = sources::text_of(&resolved)
                .filter(|text| text.starts_with("#!") || self.programs.is_script(&resolved.path))
        {
            self.script(path, &resolved, &text, by);
        }
    }

    fn is_package(&self, directory: &Path) -> bool {
        let is_home = self.subject.inputs.homes.iter().any(|home| home.starts_with(directory));
        !is_home && self.programs.package_marks.iter().any(|mark| self.resolve(&directory.join(mark)).kind.exists())
    }

    fn package(&mut self, directory: &Path, by: &Namer) {
        let parts = self.programs.package_marks.iter().chain(&self.programs.package_parts);
        let parts: Vec<_> = parts.filter(|_| self.is_package(directory)).map(|part| directory.join(part)).collect();
        // No guard keeps a run in the package from making a part a link.
        let confined_to = by.confined_to.clone().or_else(|| Some(self.resolve(directory).path));
        let by = Namer { confined_to, ..by.clone() };
        parts.iter().for_each(|part| _ = self.add(part, &by, false));
    }

    fn script(&mut self, path: &Path, resolved: &Resolved, text: &str, by: &Namer) {
        let Some(by) = self.below(resolved, by, self.guards_scripts) else { return };
        let interpreter = text.lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or_default();
        let mut words = interpreter.split_whitespace();
        words.clone().take(1).for_each(|program| self.program(program.as_ref(), None, &by));
        self.unless_in_image(words.clone().skip(1).find(|word| !word.starts_with('-')), &by);
        let is_shell = has_ending(&resolved.path, &self.programs.shells) || words.any(|word| word.ends_with("sh"));
        let ending = resolved.path.extension().and_then(|ending| ending.to_str());
        let ending = ending.or_else(|| self.programs.ending_for(interpreter)).unwrap_or_default().to_owned();
        if self.guards_scripts && sources::lists_dependencies(text) {
            self.add_fetching(&by, "uv run", &shown(path));
        }
        for line in sources::code_lines(text) {
            if by.purpose == Purpose::Safety && by.is_trusted {
                self.found.variables.extend(sources::variables(line).map(String::from));
            }
            if is_shell {
                self.shell_line(line, path, resolved, &by);
            } else {
                self.code_line(line, &ending, path, resolved, &by);
            }
        }
    }

    fn shell_line(&mut self, line: &str, script: &Path, resolved: &Resolved, by: &Namer) {
        for command @ Command { words, .. } in &Command::in_line(line) {
            self.logs(command, by);
            self.unless_in_image(command.bare_program(), by);
            for (index, word) in words.iter().enumerate().filter(|(_, word)| word.contains('/')) {
                let is_sourced = index > 0 && [".", "source"].contains(&words[index - 1].as_str());
                self.shell_word(word, is_sourced, script, resolved, by);
            }
        }
    }

    fn code_line(&mut self, line: &str, ending: &str, script: &Path, resolved: &Resolved, by: &Namer) {
        let index = if ending == "py" { "__init__.py".into() } else { format!("index.{ending}") };
        let modules = sources::modules(line).into_iter().filter(|_| ending == "py");
        let relative = sources::literals(line).filter(|it| it.starts_with("./") || it.starts_with("../"));
        for name in &Vec::from_iter(modules.chain(relative.map(String::from))) {
            let spellings = [name.into(), format!("{name}.{ending}")];
            spellings.iter().for_each(|name| self.beside(name, false, script, resolved, by));
            let directory = resolved.path.with_file_name(name);
            if ending == "py" && self.resolve(&directory.with_extension("py")).kind.exists() {
                self.found.listed.extend(resolved.path.parent().map(|parent| (by.clone(), parent.into())));
            }
            if !name.ends_with('/') && self.resolve(&directory.join(&index)).kind.exists() {
                self.add(&directory, by, false);
            }
        }
        let joined = sources::joined(line);
        for name in sources::literals(line).filter(|name| name.contains('.')).chain(joined.as_deref()) {
            if name.starts_with(['~', '/']) {
                self.locate(name, None).inspect(|path| self.mentioned_data(path, None, resolved, by));
            } else if !name.starts_with('.') || name.starts_with("../") {
                for (path, also_at) in self.relative(name, script, resolved) {
                    self.mentioned_data(&path, also_at, resolved, by);
                }
            }
        }
    }

    fn shell_word(&mut self, word: &str, is_sourced: bool, script: &Path, resolved: &Resolved, by: &Namer) {
        let word = word.split_once('=').filter(|(name, _)| !name.contains('/')).map_or(word, |(_, value)| value);
        if let Some(path) = self.locate(word, None).filter(|path| self.resolve(path).kind.exists()) {
            self.mentioned(&path, None, is_sourced, resolved, by);
        } else if let Some(name) = sources::after_unknown_directory(word) {
            self.beside(name, is_sourced, script, resolved, by);
        }
    }

    fn mentioned(&mut self, path: &Path, also_at: Option<PathBuf>, is_loaded: bool, script: &Resolved, by: &Namer) {
        if is_loaded || self.programs.is_script(path) || is_executable(path) {
            self.program(path, also_at, by);
        } else {
            self.mentioned_data(path, also_at, script, by);
        }
    }

    /// A guard may list the very files that it protects, so only plain files that are kept with it are shown.
    fn mentioned_data(&mut self, path: &Path, also_at: Option<PathBuf>, script: &Resolved, by: &Namer) {
        let file = self.resolve(path);
        let within = script.path.parent().and_then(|directory| file.path.strip_prefix(directory).ok());
        let is_plain = |name: &Path| !name.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_settings = has_ending(path, &self.programs.data) || path.iter().any(|name| name == ".config");
        if file.kind != FileKind::File {
            return;
        }
        if has_ending(path, &self.programs.logs) {
            self.add_at(path, also_at, &by.with(Purpose::Log), false);
        } else if self.is_apart(script) && within.is_some_and(is_plain) || self.programs.is_script(path) {
            let is_guards = by.purpose == Purpose::Safety;
            self.program(path, also_at, &by.with(Purpose::Guess { is_guards }));
        } else if by.purpose == Purpose::Safety && is_settings {
            self.add(path, &by.with(Purpose::Mentioned), false);
        }
    }

    /// Whether a script has a directory of its own, and does not lie among all of the user's files.
    fn is_apart(&self, script: &Resolved) -> bool {
        script.path.parent().is_some_and(|dir| !self.subject.inputs.homes.iter().any(|home| home.starts_with(dir)))
    }

    fn beside(&mut self, name: &str, is_loaded: bool, script: &Path, resolved: &Resolved, by: &Namer) {
        for (path, also_at) in self.relative(name, script, resolved) {
            self.mentioned(&path, also_at, is_loaded, resolved, by);
        }
    }
}
