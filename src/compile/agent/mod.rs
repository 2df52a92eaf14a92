//! The agent's profile and the role: private home, harness runtime dir, shared config, login.

mod apis;
mod arguments;
mod briefing;
mod extended;
mod files;
mod history;
mod inner;
mod layout;
mod login;
mod mcp;
mod named;
mod references;
mod role;
mod settings;
mod shared;
mod survey;
mod variables;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub use files::fill_home;
use layout::Layout;
use settings::Config;
use survey::{FoundLink, Survey};

use super::automatic::{AutomaticGrant, Implied};
use super::extras::Extras;
use super::inputs::Inputs;
use super::links;
use super::network::AgentNeeds;
use super::rules::Rules;
use super::secret_shapes::SecretShapes;
use crate::compile::profiles::{Catalog, Footprint, KnownAgent, Profile};
use crate::error::Result;
use crate::host::paths::{FileKind, Resolved};
use crate::origin::Origin;
use crate::plan::access::OpensSeals;
use crate::plan::agent::Role;
use crate::plan::network::Pattern;
use crate::policy::{SecretSource, or_default};
use crate::text::shown;

const PROFILE: Origin = Origin::BuiltIn("the agent's profile");

/// What is settled before the access tree exists.
pub struct AgentSelection {
    catalog: Catalog,
    role: Option<Role>,
    agent: Option<Agent>,
}

struct Agent {
    name: String,
    profile: Profile,
    /// The user's files, and then what the arguments give.
    configs: Vec<Config>,
    given: arguments::Given,
    named: named::Found,
    /// Those in the shared config.
    links: Vec<FoundLink>,
    servers: Vec<mcp::Server>,
    login: login::LoginChoice,
    needs: AgentNeeds,
}

/// The chosen agent, on this host.
struct AgentOnHost<'a> {
    inputs: &'a Inputs<'a>,
    profile: &'a Profile,
    host: Layout<'a>,
}

/// Runs first, also for a plain command: every agent's directory is a store, and every session identity is withheld.
pub fn select(inputs: &Inputs, implied: &mut Implied, extras: &mut Extras) -> Result<AgentSelection> {
    let user_dir = inputs.caller.config_dir().map(|dir| dir.join("agents"));
    let catalog = Catalog::load(user_dir.as_deref())?;
    let chosen = match &inputs.policy.agent.name {
        Some(name) if name.value == "none" => None,
        Some(name) => Some(catalog.named(&name.value).map_err(|error| error.origin(&name.origin))?),
        None => inputs.command.first().and_then(|command| catalog.for_command(command.as_ref())),
    };
    if chosen.is_none() && inputs.policy.agent.name.is_none() {
        extras.notes.extend(catalog.hint(inputs.command)?);
    }
    if chosen.is_none() {
        extras.notes.extend(idle_flag(&inputs.policy.agent));
    }
    for known in catalog.all() {
        hide(inputs, &known.footprint, implied, extras);
        // The chosen agent's config is guarded when its profile is read.
        let is_chosen = chosen.is_some_and(|chosen| std::ptr::eq(chosen, known));
        if !is_chosen && inputs.paths.kind(&Layout::on_host(&known.footprint, inputs).directory()).exists() {
            let profile = settings::with_variants(inputs, known.profile()?);
            let subject = AgentOnHost::new(inputs, &profile);
            subject.guard_linked_config(implied);
            named::guard_for_later(&subject, implied)?;
        }
        let files = known.file().into_iter().flat_map(|file| file.ancestors().take(2));
        implied.guards.extend(files.map(|path| (path.into(), Origin::BuiltIn("your agent profiles"))));
    }
    let role = role::choose(inputs, chosen.map(|known| known.name.as_str()), &mut extras.notes)?;
    let agent = chosen.map(|known| Agent::read(inputs, known, implied, extras)).transpose()?;
    Ok(AgentSelection { catalog, role, agent })
}

impl AgentSelection {
    pub fn needs(&self) -> Option<&AgentNeeds> {
        self.agent.as_ref().map(|agent| &agent.needs)
    }

    /// Shows the files that the user's config and the arguments name. Runs once every deny and seal is known.
    pub fn grant(&self, rules: &mut Rules, extras: &mut Extras) -> Result<()> {
        let Some(agent) = &self.agent else { return Ok(()) };
        let subject = AgentOnHost::new(rules.inputs, &agent.profile);
        named::show(rules, &self.catalog, &subject, &agent.named, extras)
    }
}

/// A policy file may serve plain commands too, but a flag was meant for this one.
fn idle_flag(asked: &crate::policy::Agent) -> Option<String> {
    let origins = asked.mcp.iter().map(|it| &it.origin).chain(asked.login.iter().map(|it| &it.origin));
    let mut origins = origins.chain(asked.share_history.iter().map(|it| &it.origin));
    let flag = origins.find(|origin| matches!(origin, Origin::Flag(_)))?;
    Some(format!("{flag} has no effect: the command is no known agent; --agent NAME names one"))
}

fn hide(inputs: &Inputs, footprint: &Footprint, implied: &mut Implied, extras: &mut Extras) {
    let identity = footprint.identity.iter().filter(|name| inputs.caller.env.contains_key(OsStr::new(name)));
    extras.withheld_env.extend(identity.cloned());
    let usual = inputs.caller.homes().map(|home| Layout::usual(footprint, home));
    let chosen = layout::chosen_by_policy(footprint, inputs).map(|_| Layout::on_host(footprint, inputs));
    for layout in usual.chain([Layout::moved_to(None, footprint, inputs)]).chain(chosen) {
        let directory = layout.directory();
        let is_new = |path: &PathBuf| !implied.agent_stores.iter().any(|store| store.as_os_str() == path.as_os_str());
        // The directory covers what is in it, unless that is a link to somewhere else.
        let (in_home, within) = footprint.stores.iter().partition::<Vec<_>, _>(|store| store.is_in_home());
        let logins = footprint.logins.iter().chain(within);
        let logins = logins.filter(|login| login.is_in_home() || inputs.paths.kind(&directory).exists());
        let apart = logins
            .map(|login| layout.locate(login))
            .filter(|login| !inputs.paths.resolve(login).path.starts_with(inputs.paths.resolve(&directory).path));
        let stores = in_home.into_iter().map(|store| layout.locate(store)).chain(apart);
        let stores: Vec<_> = stores.chain([directory.clone()]).filter(is_new).collect();
        implied.agent_stores.extend(stores);
    }
}

impl Agent {
    fn read(inputs: &Inputs, known: &KnownAgent, implied: &mut Implied, extras: &mut Extras) -> Result<Self> {
        let profile = settings::with_variants(inputs, known.profile()?);
        if profile.untested {
            extras.notes.push(format!("the profile {} has never been tested with its agent", known.name));
        }
        if let Some(file) = known.file() {
            profile
                .hosts()
                .try_for_each(|host| Pattern::parse(&host.replace(apis::REGION, "region")).map(drop))
                .map_err(|it| it.origin(shown(file)))?;
        }
        let subject = AgentOnHost::new(inputs, &profile);
        subject.set_env(extras);
        for spot in &profile.installed {
            let (path, origin) = (subject.host.locate(spot), Origin::BuiltIn("the agent's installation"));
            implied.grants.push(AutomaticGrant { path, write: false, opens: OpensSeals::Stores, origin });
        }
        subject.guard_linked_config(implied);
        let given = arguments::Given::find(&subject);
        let (Survey { links, dot_envs }, read) =
            Survey::make(&subject, || subject.read_configs(&given, &mut extras.notes));
        let (mut configs, shapes) = read?;
        shared::hide_dot_envs(&subject, dot_envs, &shapes, implied, &mut extras.notes);
        extras.certificates.extend(configs.iter_mut().flat_map(|config| config.take_certificates(&subject)));

        let (mut login, mut needs) = login::choose(&subject, &configs, extras)?;
        let mut search = named::Search::new(&subject)?;
        search.everything(&configs, &given);
        let brokers = (&mut login.stored_keys, &mut needs);
        let servers = mcp::prepare(&subject, &shapes, &mut configs, &mut search, brokers, extras)?;
        let named = search.finish(&shapes, implied);
        variables::pass(&subject, &shapes, &configs, &named.variables, &needs, extras)?;
        Ok(Self { name: known.name.clone(), profile, configs, given, named, links, servers, login, needs })
    }
}

impl<'a> AgentOnHost<'a> {
    fn new(inputs: &'a Inputs<'a>, profile: &'a Profile) -> Self {
        Self { inputs, profile, host: Layout::on_host(&profile.footprint, inputs) }
    }

    fn read_configs(&self, given: &arguments::Given, notes: &mut Vec<String>) -> Result<(Vec<Config>, SecretShapes)> {
        let mut configs = Vec::new();
        for spec in &self.profile.settings {
            configs.extend(settings::read(self, spec, notes)?);
        }
        configs.extend(given.configs(self));
        let shapes = settings::shapes(self, &configs)?;
        configs.iter_mut().try_for_each(|config| config.copy(self, &shapes))?;
        Ok((configs, shapes))
    }

    fn is_nested(&self) -> bool {
        or_default(&self.inputs.policy.nested)
    }

    /// A variable's value as the policy or the caller gives it.
    fn var(&self, name: &str) -> Option<&'a OsStr> {
        self.inputs.set_value(name).or_else(|| self.inputs.caller.var(name))
    }

    fn text(&self, name: &str) -> Option<&'a str> {
        self.var(name)?.to_str()
    }

    /// Whether the policy takes this variable from a file or a command.
    fn fetches(&self, name: &str) -> bool {
        self.inputs.policy.credentials.secrets.iter().any(|it| it.env == name && it.source != SecretSource::Env)
    }

    fn wants_server(&self, name: &str) -> bool {
        self.inputs.policy.agent.mcp.iter().any(|asked| asked.value == name || asked.value == mcp::ALL)
    }

    /// Whether the policy itself shows a resolved path, unless it denies it too.
    fn is_granted(&self, path: &Path) -> bool {
        let mut readable = self.inputs.policy.filesystem.allow_read.iter().map(|rule| self.inputs.resolve(&rule.path));
        links::within(&self.inputs.write_roots, path) || readable.any(|granted| path.starts_with(granted.path))
    }

    /// A file that the runner may read for the agent: one that exists, and that no planted link leads to.
    fn source(&self, path: &Path, notes: &mut Vec<String>) -> Option<Resolved> {
        let source = self.inputs.paths.resolve(path);
        if source.kind != FileKind::File {
            // A link to `/dev/null` is how people keep a file empty, and a home may be someone else's, as after `su`.
            let is_lost = match source.kind {
                FileKind::Device => false,
                FileKind::Missing => !source.links.is_empty() && path.is_symlink(),
                _ => path.parent().is_some_and(Path::is_dir),
            };
            notes
                .extend(is_lost.then(|| format!("{} is left out: it leads to no file that you can read", shown(path))));
            return None;
        }
        let Some(link) = links::planted(&self.inputs.write_roots, &source) else { return Some(source) };
        let (path, link) = (shown(path), shown(&link.path));
        notes.push(format!("{path} is left out: the link {link} lies where a sandboxed command can write"));
        None
    }

    fn set_env(&self, extras: &mut Extras) {
        let env = &self.profile.env;
        for name in self.profile.apis.iter().flat_map(|api| &api.base_urls) {
            extras.pass_env(name, PROFILE);
        }
        for (name, value) in env.set.iter().chain(env.sandbox_off.iter().filter(|_| !self.is_nested())) {
            extras.set_env(name, value, PROFILE);
        }
        if let Some(mover) = &self.profile.footprint.moved_by {
            extras.withheld_env.push(mover.variable.clone());
            let is_chosen = layout::chosen_by_policy(&self.profile.footprint, self.inputs).is_some();
            if is_chosen || self.inputs.set_value(&mover.variable).is_none() {
                extras.fixed_env.push(mover.variable.clone());
            } else {
                extras.notes.push(format!(
                    "the policy sets {}, so the agent will not find your settings, and a login there is not hidden; \
                     to keep both, export it instead",
                    mover.variable
                ));
            }
            let inside = Layout::inside(&self.host, self.inputs);
            if let Some(named) =
                inside.directory().ancestors().nth(mover.below.iter().len()).filter(|_| inside.is_moved())
            {
                extras.set_env(&mover.variable, named, PROFILE);
            }
        }
    }

    /// Config that a link manager keeps in a repository stays read-only when that repository is the workspace.
    fn guard_linked_config(&self, implied: &mut Implied) {
        for spot in self.profile.shown().chain(self.profile.settings.iter().map(|spec| &spec.path)) {
            let source = self.inputs.paths.resolve(&self.host.locate(spot));
            if source.kind.exists() && links::within(&self.inputs.write_roots, &source.path) {
                implied.agent_config.push(source.path);
            }
        }
    }
}
