//! Finds the names in the user's config and the agent's arguments, where the search starts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::programs::{Command, Programs};
use super::{Found, Namer, Purpose, sources};
use crate::compile::agent::AgentOnHost;
use crate::compile::agent::arguments::Given;
use crate::compile::agent::settings::{self as configs, Config};
use crate::compile::automatic::Implied;
use crate::compile::profiles::{Names, Takes};
use crate::compile::secret_shapes::SecretShapes;
use crate::error::Result;
use crate::host::paths::FileKind;
use crate::policy;
use crate::sys::settings::{self, Key};
use crate::text::shown;

pub struct Search<'a> {
    pub(super) subject: &'a AgentOnHost<'a>,
    pub programs: Programs,
    /// The variables that the settings give to commands.
    pub(super) environment: Value,
    pub(super) found: Found,
    pub(super) seen: BTreeSet<(PathBuf, Purpose, bool)>,
    pub(super) guarded: Vec<PathBuf>,
    /// Whether the scripts at hand are hooks, which the host runs unasked. A server may be what the user works on.
    pub(super) guards_scripts: bool,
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
            let (path, by) = (value.path(self.subject), Namer::caller(&value.name, purpose));
            // The agent's usual directory is there already, with copies of its settings.
            if configs.iter().any(|config| config.given.is_none() && config.directory == path)
                && purpose == Purpose::Safety
            {
                continue;
            } else if purpose == Purpose::Safety {
                self.settings_in(&path, &by);
            }
            self.add(&path, &by, false);
        }
        if self.subject.inputs.shares_config() {
            self.shared_instructions();
            self.inherited_instructions();
            for spot in &self.subject.profile.screened {
                self.add(&self.subject.host.locate(spot), &Namer::caller("the agent's profile", Purpose::Read), true);
            }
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
            let text = sources::text_of(&self.subject.inputs.paths.resolve(&named.path));
            named.holds_secret = text.is_some_and(|text| shapes.is_in_content(&named.path, &text));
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

    /// A directory of config is shown as it is, so a secret in its settings has to be found first.
    fn settings_in(&mut self, directory: &Path, by: &Namer) {
        for spec in &self.subject.profile.settings {
            self.add(&directory.join(spec.path.name()), by, true);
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
                && !self.is_installed(call, package)
            {
                let (call, package) = (call.to_owned(), shown(package));
                self.add_fetching(by, &call, &package);
            }
        }
    }

    pub(super) fn add_fetching(&mut self, by: &Namer, call: &str, package: &str) {
        let allowed = &self.subject.inputs.policy.network.allow;
        if !allowed.iter().any(|host| self.programs.is_registry(&host.value)) {
            self.found.fetching.push((by.clone(), format!("{call} {package}")));
        }
    }

    /// Whether the launcher `call` finds `package` without its cache.
    pub fn is_installed(&self, call: &str, package: &str) -> bool {
        let in_project = self.subject.inputs.workspace.join("node_modules/.bin").join(package);
        let is_global =
            || self.on_path(package).is_some_and(|it| self.resolve(&it).path.iter().any(|it| it == "node_modules"));
        self.programs.prefers_installed(call) && !package.contains('/') && (in_project.exists() || is_global())
    }
}
