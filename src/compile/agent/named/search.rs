//! Follows the names in the user's config, and in the files that those lead to.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::programs::{Command, Programs, has_ending};
use super::{Found, NamedFile, Namer, Purpose, sources};
use crate::compile::agent::arguments::Given;
use crate::compile::agent::settings::{self as configs, Config};
use crate::compile::agent::{AgentOnHost, references};
use crate::compile::automatic::Implied;
use crate::compile::links;
use crate::compile::profiles::{Names, Takes};
use crate::compile::secret_shapes::SecretShapes;
use crate::error::Result;
use crate::host::git::file;
use crate::host::paths::{FileKind, Resolved};
use crate::policy;
use crate::sys::settings::{self, Key};
use crate::text::shown;

/// Each file takes a mount.
pub const MAX_FILES: usize = 1000;
/// One more than the agents' own limit on imports.
const MAX_DEPTH: usize = 6;
/// A larger file is a program that was built, and is neither followed nor searched for secrets.
const MAX_TEXT_BYTES: u64 = 1 << 20;
/// How far above a script its package may start.
const PACKAGE_LEVELS: usize = 3;

pub struct Search<'a> {
    subject: &'a AgentOnHost<'a>,
    pub programs: Programs,
    /// The variables that the settings give to commands.
    environment: Value,
    found: Found,
    seen: BTreeSet<(PathBuf, Purpose, bool)>,
    guarded: Vec<PathBuf>,
    /// Whether the scripts at hand are hooks, which the host runs unasked. A server may be what the user works on.
    guards_scripts: bool,
}

/// For an agent that this run does not start: a file that it changed would name files into the view of one that does.
pub fn guard_for_later(subject: &AgentOnHost, implied: &mut Implied) -> Result<()> {
    let mut search = Search::new(subject)?;
    search.shared_instructions();
    // A run of that agent speaks of what is wrong with its files.
    let specs = subject.profile.settings.iter().filter(|spec| !spec.lasting);
    for config in specs.filter_map(|spec| configs::read(subject, spec, &mut Vec::new()).ok()?) {
        search.config(&Config { copied: config.tree.clone(), ..config });
    }
    implied.agent_config.append(&mut search.guarded);
    Ok(())
}

impl Namer {
    fn of(config: &Config) -> Self {
        let (label, file) = (config.label.clone(), config.file().map(PathBuf::from));
        let is_lasting = config.given.is_none();
        Self {
            label,
            file,
            is_trusted: config.is_trusted,
            is_lasting,
            confined_to: None,
            purpose: Purpose::Read,
            depth: 0,
        }
    }

    fn caller(label: &str, purpose: Purpose) -> Self {
        Self {
            label: shown(label),
            file: None,
            is_trusted: true,
            is_lasting: false,
            confined_to: None,
            purpose,
            depth: 0,
        }
    }

    fn with(&self, purpose: Purpose) -> Self {
        Self { purpose, ..self.clone() }
    }
}

impl<'a> Search<'a> {
    pub fn new(subject: &'a AgentOnHost<'a>) -> Result<Self> {
        Ok(Self {
            subject,
            programs: policy::data::load!("programs.json")?,
            environment: settings::empty(),
            found: Found::default(),
            seen: BTreeSet::new(),
            guarded: Vec::new(),
            guards_scripts: true,
        })
    }

    /// All but the MCP servers.
    pub fn everything(&mut self, configs: &[Config], given: &Given) {
        for value in given.values.iter().filter(|value| !value.is_json()) {
            let config = configs.iter().find(|config| config.given.as_ref() == Some(&value.position));
            let is_safety = config.is_some_and(|config| config.refuse_loss("").is_err());
            let purpose = match value.argument.takes {
                Takes::Setting => continue,
                // The agent gets a copy without the secrets.
                Takes::Settings if config.is_some_and(|config| config.copied != config.tree) => Purpose::Copied,
                Takes::Settings if is_safety => Purpose::Safety,
                Takes::Path | Takes::Settings => Purpose::Read,
                Takes::Rules => Purpose::Safety,
                Takes::Directory => Purpose::Directory,
                Takes::Workspace => Purpose::Workspace,
                Takes::Output => Purpose::Output,
            };
            self.add(&value.path(self.subject), &Namer::caller(&value.name, purpose), false);
        }
        if self.subject.shares_config() {
            self.shared_instructions();
            self.inherited_instructions();
        }
        configs.iter().for_each(|config| self.config(config));
    }

    /// What an MCP server runs. With `is_asked`, also the directories that its arguments name.
    pub fn server(&mut self, config: &Config, name: &str, server: &Value, is_asked: bool) -> Vec<PathBuf> {
        let by = Namer { label: format!("the MCP server {}", shown(name)), ..Namer::of(config) };
        let cwd = server["cwd"].as_str().and_then(|cwd| self.locate(cwd, None));
        let mut directories = Vec::new();
        self.guards_scripts = false;
        for command in Command::all_in(server) {
            directories.extend(self.command(&command, cwd.clone(), &by));
        }
        self.guards_scripts = true;
        directories.iter().filter(|_| is_asked).for_each(|directory| _ = self.add(directory, &by, false));
        directories
    }

    pub fn finish(mut self, shapes: &SecretShapes, implied: &mut Implied) -> Found {
        for named in self.found.files.iter_mut().filter(|named| named.is_screened) {
            let text = text_of(&self.subject.inputs.paths.resolve(&named.path));
            named.holds_secret = text.is_some_and(|text| shapes.is_in_text(&text));
        }
        for named in self.found.files.iter().filter(|named| named.by.is_lasting && named.by.is_trusted) {
            let file = self.resolve(&named.path.join(".env"));
            if file.kind == FileKind::File && !self.subject.is_granted(&file.path) && shapes.is_in_file(&file.path) {
                implied.stores.push(file.path);
            }
        }
        implied.agent_config.append(&mut self.guarded);
        self.found
    }

    fn shared_instructions(&mut self) {
        let by = Namer { is_lasting: true, ..Namer::caller("", Purpose::Read) };
        let mut pending: Vec<_> =
            self.subject.profile.instructions.iter().map(|it| self.subject.host.locate(it)).collect();
        let mut listed = BTreeSet::new();
        while let Some(path) = pending.pop() {
            let resolved = self.resolve(&path);
            if resolved.kind != FileKind::Directory {
                self.imports(&path, &resolved, &by);
            } else if listed.len() < MAX_FILES && listed.insert(resolved.path) {
                let is_wanted = |it: &PathBuf| it.is_dir() || it.extension().is_some_and(|ending| ending == "md");
                pending.extend(file::children(&path).map(|(path, _)| path).filter(is_wanted));
            }
        }
    }

    /// A run in one of those directories could have written them, so they are shown and name nothing.
    fn inherited_instructions(&mut self) {
        let (inputs, by) = (self.subject.inputs, Namer::caller("the directories above the workspace", Purpose::Read));
        let directories = inputs.workspace.ancestors().skip(1);
        for path in directories.flat_map(|dir| self.subject.profile.inherited.iter().map(|name| dir.join(name))) {
            let resolved = self.resolve(&path);
            if resolved.kind == FileKind::File {
                let by = Namer { is_trusted: resolved.links.is_empty(), ..by.clone() };
                self.add(&path, &by, true);
                self.imports(&path, &resolved, &Namer { is_trusted: false, ..by });
            }
        }
    }

    fn config(&mut self, config: &Config) {
        let (names, tree, by) = (&config.spec.names, &config.copied, Namer::of(config));
        let Names { commands, blocking, files, instructions, modules, directories, environment, included, .. } = names;
        if let Some(variables) = environment.as_ref().filter(|_| config.is_trusted).and_then(|key| key.get(tree)) {
            settings::merge(&mut self.environment, variables);
        }
        let is_blocking = |key: &Key| blocking.iter().any(|blocking| key.is_within(blocking));
        let by_key = |key: &Key| by.with(if is_blocking(key) { Purpose::Safety } else { Purpose::Read });
        for (key, value) in commands.iter().flat_map(|key| key.values(tree)) {
            self.hook(value, &by_key(&key));
        }
        for key in files.iter().chain(instructions).chain(modules).chain(directories) {
            for path in key.texts(tree).flat_map(|text| self.matches(text, &config.directory)).collect::<Vec<_>>() {
                if instructions.contains(key) {
                    self.instruction(&path, None, &by);
                } else if modules.contains(key) {
                    self.program(&path, None, &by_key(key));
                } else if directories.contains(key) {
                    self.add(&path, &by.with(Purpose::Ungranted), false);
                } else {
                    self.add(&path, &by_key(key), true);
                }
            }
        }
        if let Some((opening, closing)) = included {
            let starts = settings::texts(tree).into_iter().flat_map(|text| text.split(opening.as_str()).skip(1));
            for (name, _) in starts.filter_map(|rest| rest.split_once(closing.as_str())) {
                self.locate(name, Some(&config.directory)).inspect(|path| _ = self.add(path, &by, true));
            }
        }
    }

    fn hook(&mut self, value: &Value, by: &Namer) {
        let urls = settings::items(value).iter().filter_map(|hook| self.expand(hook["url"].as_str()?));
        self.found.urls.extend(urls.map(|url| (by.clone(), url)).collect::<Vec<_>>());
        for command in Command::all_in(value) {
            self.command(&command, None, by);
            if let Some((_, call, package)) = self.programs.launcher(&command)
                && !self.subject.inputs.workspace.join("node_modules/.bin").join(package).exists()
            {
                self.found.fetching.push((by.clone(), format!("{call} {package}")));
            }
        }
    }

    /// Gives the directories among its arguments, which are data and not a part of the program.
    fn command(&mut self, Command(words): &Command, mut cwd: Option<PathBuf>, by: &Namer) -> Vec<PathBuf> {
        let (mut directories, mut previous) = (Vec::new(), "");
        cwd.iter().for_each(|cwd| self.package(cwd, by));
        for word in words {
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

    /// A file that a command runs or reads, with what it needs.
    fn program(&mut self, path: &Path, also_at: Option<PathBuf>, by: &Namer) {
        let resolved = self.resolve(path);
        if resolved.kind != FileKind::File {
            return;
        }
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
            && let Some(text) =
                text_of(&resolved).filter(|text| text.starts_with("#!") || self.programs.is_script(path))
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
        parts.iter().for_each(|part| _ = self.add(part, by, false));
    }

    fn script(&mut self, path: &Path, resolved: &Resolved, text: &str, by: &Namer) {
        let Some(by) = self.below(resolved, by, self.guards_scripts) else { return };
        let interpreter = text.lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or_default();
        let mut words = interpreter.split_whitespace();
        words.clone().take(1).for_each(|program| self.program(program.as_ref(), None, &by));
        let is_shell = has_ending(path, &self.programs.shells) || words.any(|word| word.ends_with("sh"));
        for line in sources::code_lines(text) {
            if is_shell {
                for Command(words) in Command::in_line(line) {
                    for (index, word) in words.iter().enumerate().filter(|(_, word)| word.contains('/')) {
                        let is_sourced = index > 0 && [".", "source"].contains(&words[index - 1].as_str());
                        self.shell_word(word, is_sourced, path, resolved, &by);
                    }
                }
                continue;
            }
            let own_ending = path.extension().unwrap_or_default().to_string_lossy();
            let modules = sources::modules(line).into_iter().filter(|name| own_ending == "py" && !name.is_empty());
            for name in
                modules.chain(sources::literals(line).filter(|it| it.starts_with("./") || it.starts_with("../")))
            {
                let index = if own_ending == "py" { "__init__" } else { "index" };
                let spellings = [name.into(), format!("{name}.{own_ending}")];
                spellings.iter().for_each(|name| self.beside(name, false, path, resolved, &by));
                let directory = resolved.path.with_file_name(name);
                if !name.ends_with('/') && self.resolve(&directory.join(format!("{index}.{own_ending}"))).kind.exists()
                {
                    self.add(&directory, &by, false);
                }
            }
            let names = sources::literals(line).filter(|name| name.contains('.') && !name.starts_with(['.', '/']));
            for name in names {
                self.beside(name, false, path, resolved, &by.with(Purpose::Guess));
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

    /// A guard may list the very files that it protects, so of the paths in a script only code counts, and plain files
    /// that are kept with it.
    fn mentioned(&mut self, path: &Path, also_at: Option<PathBuf>, is_loaded: bool, script: &Resolved, by: &Namer) {
        let file = self.resolve(path).path;
        let within = script.path.parent().and_then(|directory| file.strip_prefix(directory).ok());
        let is_plain = |name: &Path| !name.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
        if is_loaded || self.programs.is_script(path) || is_executable(&file) {
            self.program(path, also_at, by);
        } else if self.is_apart(script) && within.is_some_and(is_plain) {
            self.program(path, also_at, &by.with(Purpose::Guess));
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

    /// A name in a file that is reached by a link may start at either end of the link.
    fn relative(&self, name: &str, file: &Path, resolved: &Resolved) -> Vec<(PathBuf, Option<PathBuf>)> {
        let [by_link, by_target] = [file, &resolved.path].map(|file| self.locate(name, file.parent()));
        let also_at = by_link.clone().filter(|path| !self.resolve(path).kind.exists());
        let by_link = by_link.filter(|path| Some(path) != by_target.as_ref());
        by_target.map(|path| (path, also_at)).into_iter().chain(by_link.map(|path| (path, None))).collect()
    }

    fn instruction(&mut self, path: &Path, also_at: Option<PathBuf>, by: &Namer) {
        let resolved = self.resolve(path);
        if resolved.kind == FileKind::File && self.add_at(path, also_at, by, true) {
            self.imports(path, &resolved, by);
        } else if resolved.kind == FileKind::Missing && by.is_trusted && path.extension().is_some_and(|it| it == "md") {
            self.guard(&resolved, by);
        }
    }

    fn imports(&mut self, path: &Path, resolved: &Resolved, by: &Namer) {
        let (Some(text), Some(by)) = (text_of(resolved), self.below(resolved, by, true)) else { return };
        for (import, also_at) in
            sources::imports(&text).iter().flat_map(|name| self.relative(name, path, resolved)).collect::<Vec<_>>()
        {
            self.instruction(&import, also_at, &by);
        }
    }

    /// `file` as the namer of more files, if those are followed.
    fn below(&mut self, file: &Resolved, by: &Namer, is_guarded: bool) -> Option<Namer> {
        let roots = &self.subject.inputs.write_roots;
        let is_writable = links::within(roots, &file.path) || links::planted(roots, file).is_some();
        if is_guarded {
            self.guard(file, by);
        }
        let below = Namer {
            label: shown(&file.path),
            file: Some(file.path.clone()),
            is_trusted: by.is_trusted && !is_writable,
            // Nothing keeps a run in its directory from changing it, so it reaches no further than such a run would.
            confined_to: by
                .confined_to
                .clone()
                .or_else(|| file.path.parent().filter(|_| !is_guarded).map(PathBuf::from)),
            depth: by.depth + 1,
            ..by.clone()
        };
        (below.depth <= MAX_DEPTH).then_some(below)
    }

    fn guard(&mut self, file: &Resolved, by: &Namer) {
        if by.is_lasting && links::within(&self.subject.inputs.write_roots, &file.path) {
            self.guarded.push(file.path.clone());
        }
    }

    fn add(&mut self, path: &Path, by: &Namer, is_screened: bool) -> bool {
        self.add_at(path, None, by, is_screened)
    }

    /// False if there is nothing new to follow.
    fn add_at(&mut self, path: &Path, also_at: Option<PathBuf>, by: &Namer, is_screened: bool) -> bool {
        let resolved = self.resolve(path);
        let system = &self.subject.inputs.defaults.system;
        let is_everywhere =
            |path: &Path| links::within(system, path) || path.starts_with("/dev") || path.starts_with("/proc");
        let is_wanted = matches!(resolved.kind, FileKind::File | FileKind::Directory) || by.purpose == Purpose::Output;
        let is_system = is_everywhere(path) && (by.purpose != Purpose::Safety || path.starts_with("/dev"));
        if !is_wanted || is_system || !self.seen.insert((path.into(), by.purpose, by.is_trusted)) {
            return false;
        } else if self.found.files.len() >= MAX_FILES && by.purpose != Purpose::Safety {
            self.found.is_cut_short = true;
            return false;
        }
        let is_screened = is_screened && !is_everywhere(&resolved.path);
        let is_within = by.confined_to.as_ref().is_none_or(|directory| resolved.path.starts_with(directory));
        let by = Namer { is_trusted: by.is_trusted && is_within, ..by.clone() };
        self.found.files.push(NamedFile { path: path.into(), also_at, by, is_screened, holds_secret: false });
        !is_everywhere(&resolved.path)
    }

    /// The paths that `text` stands for, which may be a glob.
    fn matches(&self, text: &str, base: &Path) -> Vec<PathBuf> {
        let Some(path) = self.locate(text.strip_prefix("file://").unwrap_or(text), Some(base)) else {
            return Vec::new();
        };
        let name = path.file_name().and_then(|name| name.to_str()).filter(|name| name.contains('*'));
        let Some(glob) = name.and_then(|name| globset::Glob::new(name).ok()) else { return vec![path] };
        let (glob, entries) = (glob.compile_matcher(), file::children(path.parent().unwrap_or(&path)));
        entries.map(|(path, _)| path).filter(|path| glob.is_match(path.file_name().unwrap_or_default())).collect()
    }

    /// Nothing if the path depends on the project, or on a value that only the running shell knows.
    fn locate(&self, text: &str, base: Option<&Path>) -> Option<PathBuf> {
        let text = self.expand(text).filter(|text| !text.is_empty() && !text.contains('\0'))?;
        let path = match text.strip_prefix("~/") {
            Some(rest) => self.subject.inputs.caller.homes().next()?.join(rest),
            None if text.starts_with('/') => text.into(),
            None => base?.join(text),
        };
        Some(path.components().collect())
    }

    pub fn expand(&self, text: &str) -> Option<String> {
        let value = |name: &str| self.environment[name].as_str().or_else(|| self.subject.text(name));
        references::expand(text, &|name| value(name).filter(|_| name != "PWD").map(String::from))
    }

    fn resolve(&self, path: &Path) -> Resolved {
        self.subject.inputs.paths.resolve(path)
    }
}

fn text_of(file: &Resolved) -> Option<String> {
    let bytes = file::read(&file.path, MAX_TEXT_BYTES).ok().filter(|bytes| !bytes.contains(&0))?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
}
