//! The user's MCP servers: what each needs, and gives it to those that `agent.mcp` names.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::apis::{patterns, web_url};
use super::named::{Command, Launcher, Search};
use super::settings::Config;
use super::{AgentOnHost, variables};
use crate::compile::extras::{Extras, PlacementKind};
use crate::compile::network::{self, AgentNeeds};
use crate::compile::profiles::Servers;
use crate::compile::rules::Rules;
use crate::compile::secret_shapes::SecretShapes;
use crate::error::{Error, Result};
use crate::host::paths::FileKind;
use crate::origin::{Origin, Sourced};
use crate::plan::access::Right;
use crate::plan::agent::StoredKey;
use crate::plan::network::{Mode, Network, Target};
use crate::policy::{Secret, suggestion};
use crate::sys::settings::{self, Key};
use crate::text::{quoted, shown};

pub const ALL: &str = "all";

/// What a server needs and may not have.
#[derive(Default)]
pub struct Server {
    name: String,
    is_asked: bool,
    /// Set if a sandboxed command can write its entry, which then gets nothing: the file.
    untrusted: Option<String>,
    hosts: Vec<Target>,
    /// Resolved.
    directories: Vec<PathBuf>,
    /// Whether it is started from a package that is not at hand.
    fetches: bool,
    /// Whether it lacks a secret that `agent.mcp` would broker.
    lacks_secret: bool,
    /// What else it would take.
    obstacle: Option<String>,
}

/// One server's entry in one config.
struct Entry<'a> {
    subject: &'a AgentOnHost<'a>,
    config: &'a mut Config,
    keys: &'a Servers,
    key: Key,
    origin: Origin,
    /// Its URLs, which its secrets may go to.
    urls: Vec<String>,
    server: Server,
}

type Brokers<'a> = (&'a mut Vec<StoredKey>, &'a mut AgentNeeds);

pub fn prepare(
    subject: &AgentOnHost,
    shapes: &SecretShapes,
    configs: &mut [Config],
    search: &mut Search,
    mut brokers: Brokers,
    extras: &mut Extras,
) -> Result<Vec<Server>> {
    let (mut servers, mut known) = (Vec::new(), BTreeSet::from([ALL.to_owned()]));
    known.extend(subject.profile.connectors.iter().map(|connectors| connectors.name.clone()));
    for config in configs {
        let Some(keys) = &config.spec.mcp.clone() else { continue };
        for key in keys.each.iter().flat_map(|each| each.matches(&config.copied)).collect::<Vec<_>>() {
            let (Some(name), Some(value)) = (key.last_name(), key.get(&config.copied).cloned()) else { continue };
            known.insert(name.to_owned());
            if !value.is_object() || keys.off.iter().any(|(key, off)| key.get(&value) == Some(off)) {
                continue;
            }
            let is_asked = subject.wants_server(name) && config.is_trusted;
            let directories = search.server(config, name, &value, is_asked);
            let directories = directories.iter().map(|path| subject.inputs.paths.resolve(path).path).collect();
            let untrusted = (!config.is_trusted).then(|| config.label.clone());
            let server = Server { name: name.into(), is_asked, untrusted, directories, ..Server::default() };
            let origin = Origin::Text(format!("the MCP server {}", shown(name)).into());
            let mut entry = Entry { subject, config, keys, key, origin, urls: Vec::new(), server };
            entry.add_hosts(&value, search, brokers.1);
            entry.add_variables(shapes, brokers.1, extras);
            entry.add_stored(&mut brokers);
            entry.add_program(&value, search, extras);
            servers.push(entry.server);
        }
    }
    // Without the user's config there are no servers to choose from.
    match subject
        .inputs
        .policy
        .agent
        .mcp
        .iter()
        .find(|asked| !known.contains(&asked.value) && subject.inputs.shares_config())
    {
        Some(Sourced { value, origin }) => Err(Error::new(format!("your config has no MCP server `{}`", shown(value)))
            .origin(origin)
            .help(suggestion(value, "servers", &Vec::from_iter(known.iter().map(String::as_str))))),
        None => Ok(servers),
    }
}

impl Entry<'_> {
    fn mode(&self) -> Mode {
        network::mode(self.subject.inputs.policy, true)
    }

    /// A local server that bridges to a remote one has the URL in its arguments or variables.
    fn add_hosts(&mut self, value: &Value, search: &Search, needs: &mut AgentNeeds) {
        let fields = self.keys.urls.iter().map(String::as_str).chain(["command", "args", &self.keys.env]);
        for text in fields.flat_map(|field| settings::texts(&value[field])).filter_map(|text| search.expand(text)) {
            let Some((before, rest)) = text.split_once("://") else { continue };
            let scheme = before.rsplit(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or(before);
            let authority =
                rest.split(['/', '?', '#', ' ']).next().and_then(|it| it.rsplit('@').next()).unwrap_or(rest);
            let url = web_url(&format!("{scheme}://{authority}"));
            let Some(host) = url.clone().or_else(|| authority.contains(':').then(|| authority.into())) else {
                continue;
            };
            let Ok(target) = Target::parse(&host) else { continue };
            self.urls.extend(url);
            self.server.hosts.push(target);
            needs.servers.extend(self.server.is_asked.then(|| Sourced { value: host, origin: self.origin.clone() }));
        }
    }

    /// Whether the secret `name` can be given. If not, says why in `server`.
    fn may_have(&mut self, name: &str) -> bool {
        if self.urls.is_empty() && self.mode().has_gateway() {
            self.server.obstacle = Some(format!("export its token, and add --secret {}=HOST", quoted(name)));
            return false;
        }
        self.server.lacks_secret |= !self.server.is_asked;
        self.server.is_asked
    }

    /// The secrets that it takes from the environment.
    fn add_variables(&mut self, shapes: &SecretShapes, needs: &mut AgentNeeds, extras: &mut Extras) {
        let subject = self.subject;
        for name in variables::referred(self.config, Some(&self.key)) {
            let is_secret = subject.text(&name).is_some_and(|value| shapes.is_suspect(&name, value));
            if !is_secret || variables::is_decided(subject, &name) || variables::is_the_sandboxs(subject, &name) {
                continue;
            }
            let value = self.key.get(&self.config.copied).unwrap_or(&Value::Null);
            let mut urls = self.keys.urls.iter().filter_map(|field| value[field].as_str());
            if urls.any(|url| super::references::names(url).any(|it| it == name)) {
                self.server.obstacle = Some(format!("only headers are brokered, so add --env {}", quoted(&name)));
            } else if !self.may_have(&name) {
                continue;
            } else if self.mode().has_gateway() {
                needs.keys.push(Secret::of_variable(name, self.urls.clone(), self.origin.clone()));
            } else {
                extras.pass_env(name, self.origin.clone());
            }
        }
    }

    /// The secrets that its entry holds. The copy refers to a variable in the place of each.
    fn add_stored(&mut self, (stored, needs): &mut Brokers) {
        let Some(file) = self.config.file().map(PathBuf::from) else { return };
        let (subject, keys) = (self.subject, self.keys);
        for field in [&keys.env, &keys.headers] {
            let is_left_out = |key: &Key| key.get(&self.config.copied) != key.get(&self.config.tree);
            let held: Vec<_> = self.key.child(field).child("*").matches(&self.config.tree);
            for key in held.into_iter().filter(is_left_out).collect::<Vec<_>>() {
                let name = key.last_name().unwrap_or_default();
                let value = key.text(&self.config.tree).unwrap_or_default().to_owned();
                let is_env = *field == keys.env;
                let variable = if is_env && variables::is_decided(subject, name) && subject.var(name).is_some() {
                    name.to_owned()
                } else if self.config.spec.names.included.as_ref().is_some_and(|(opening, _)| value.contains(opening)) {
                    self.server.obstacle = Some(format!("let {} refer to a variable", shown(name)));
                    continue;
                } else if self.may_have(name) {
                    let variable =
                        if is_env && keys.reference.is_none() { name.into() } else { self.variable_for(name) };
                    let brokered_for = self.mode().has_gateway().then(|| patterns(&self.urls));
                    needs.unsendable.extend(network::check_value(&format!("{key} in {}", shown(&file)), &value).err());
                    needs.login_hosts.extend_from_slice(&self.urls);
                    let (file, name) = (file.clone(), self.config.spec.path.name().into());
                    stored.push(StoredKey { variable: variable.clone(), file, name, key: key.clone(), brokered_for });
                    variable
                } else {
                    continue;
                };
                self.refer(&key, is_env, &variable);
            }
        }
        let differs = |field: &str| {
            self.key.child(field).get(&self.config.copied) != self.key.child(field).get(&self.config.tree)
        };
        if keys.urls.iter().map(String::as_str).chain(["command", "args"]).any(differs) {
            self.server.obstacle = Some("move the secret in its URL or arguments to a header or a variable".into());
        }
    }

    /// The same in every run, since a role may keep the file that refers to it.
    fn variable_for(&self, field: &str) -> String {
        let name = format!("SANDBOX_RUN_MCP_{}_{field}", self.server.name);
        name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' }).collect()
    }

    fn refer(&mut self, key: &Key, is_env: bool, variable: &str) {
        let Config { copied, left_out, .. } = &mut *self.config;
        left_out.retain(|other| other != key);
        match (&self.keys.reference, &self.keys.env_variables, &self.keys.header_variables) {
            (Some(reference), ..) => key.set(copied, reference.replace("NAME", variable)),
            (None, Some(list), _) if is_env => {
                let list = self.key.child(list);
                let listed = list.get(copied).map(settings::items).unwrap_or_default();
                let listed: Vec<_> = listed.iter().cloned().chain([variable.into()]).collect();
                list.set(copied, listed);
            }
            (None, _, Some(mapping)) => {
                self.key.child(mapping).child(key.last_name().unwrap_or_default()).set(copied, variable)
            }
            _ => {}
        }
    }

    fn add_program(&mut self, value: &Value, search: &Search, extras: &mut Extras) {
        for command in Command::all_in(value) {
            if let Some(program) = search.programs.container(&command) {
                self.server.obstacle = Some(format!("it runs in {program}: start it outside, and give its URL"));
            }
            if let Some((launcher, call, package)) = search.programs.launcher(&command)
                && !search.is_installed(call, package)
            {
                self.server.fetches = !(self.server.is_asked && self.add_cache(launcher, extras));
            }
        }
    }

    /// False if the host has none.
    fn add_cache(&mut self, launcher: &Launcher, extras: &mut Extras) -> bool {
        let (inputs, usual) = (self.subject.inputs, launcher.cache.strip_prefix("~").unwrap_or(&launcher.cache));
        let moved = launcher.variable.iter().flat_map(|name| [name.clone(), name.to_uppercase()]);
        let moved = moved.filter_map(|name| self.subject.var(&name)).map(Path::new).find(|path| path.is_absolute());
        let cache = moved.map_or_else(|| self.subject.host.in_home(usual), PathBuf::from);
        if inputs.paths.kind(&cache) != FileKind::Directory {
            return false;
        }
        let whole = launcher.parts.is_empty().then_some("");
        for part in launcher.parts.iter().map(String::as_str).chain(whole) {
            let target: PathBuf = inputs.home.join(usual).join(part).components().collect();
            extras.place(target, PlacementKind::SharedSeed(cache.join(part)), self.origin.clone());
        }
        if !matches!(self.mode(), Mode::Public | Mode::Host) {
            for (name, value) in &launcher.offline {
                self.key.child(&self.keys.env).child(name).set(&mut self.config.copied, value.as_str());
            }
        }
        true
    }
}

/// The one line on the servers that will not work.
pub fn note(rules: &Rules, network: &Network, servers: &[Server], extras: &mut Extras) {
    let (mut unasked, mut blocked) = (BTreeSet::new(), BTreeSet::new());
    for server in servers {
        let refusal = server.hosts.iter().find_map(|target| network.admit(target).err());
        let hidden = server.directories.iter().any(|directory| !rules.access.allows(directory, Right::Read));
        let is_offline = server.fetches && !matches!(network.mode, Mode::Public | Mode::Host);
        let lacks = refusal.is_some() || hidden || is_offline || server.lacks_secret;
        let why = match &server.obstacle {
            Some(obstacle) => obstacle.clone(),
            None if lacks && server.untrusted.is_some() => {
                format!(
                    "a run can write {}, so grant what it needs by hand",
                    server.untrusted.clone().unwrap_or_default()
                )
            }
            None if !server.is_asked && lacks => {
                unasked.insert(quoted(&server.name));
                continue;
            }
            None if is_offline => "run it once outside, or add --policy dev".into(),
            None => match refusal {
                Some(refusal) => refusal.to_string(),
                None => continue,
            },
        };
        blocked.insert(format!("{} ({why})", shown(&server.name)));
    }
    let unasked = Vec::from_iter(unasked).join(",");
    let unasked = (!unasked.is_empty()).then(|| format!("{} (add --mcp {unasked})", unasked.replace(',', ", ")));
    let all: Vec<_> = unasked.into_iter().chain(blocked).collect();
    extras.notes.extend((!all.is_empty()).then(|| format!("MCP servers that will not work: {}", all.join("; "))));
}
