//! What stands in the home: the role's directories, shared config, settings and logins.

use std::path::{Path, PathBuf};

use super::layout::Layout;
use super::login::File;
use super::{Agent, AgentOnHost, AgentSelection, briefing, extended, history, inner, mcp, named, settings, shared};
use crate::compile::extras::{Extras, PlacementKind};
use crate::compile::placements::place;
use crate::compile::profiles::{Catalog, ProfilePath};
use crate::compile::rules::Rules;
use crate::error::Result;
use crate::host::paths::FileKind;
use crate::origin::Origin;
use crate::plan::access::{OpensSeals, Right};
use crate::plan::agent::{AgentPlan, BrokeredLogin, Kept, LoginFile, SettingsFile};
use crate::plan::network::Network;
use crate::plan::view::{Content, GENERATED_DIR, below};
use crate::policy::{Login, or_default};

const ROLE: Origin = Origin::BuiltIn("the role");
const SETTINGS: Origin = Origin::BuiltIn("the agent's settings");
const LOGIN: Origin = Origin::BuiltIn("the agent's login");
const PER_RUN: Origin = Origin::BuiltIn("the agent's files of one run");

/// In the generated directory: where the links of `linked` files lead.
const LINKED_SETTINGS: &str = "settings";
const LINKED_LOGINS: &str = "login";

struct Home<'a> {
    rules: &'a Rules<'a>,
    extras: &'a mut Extras,
    plan: AgentPlan,
    /// Without mounts, nothing can be laid over a role's directory. An agent's role then holds just its history.
    has_mounts: bool,
    /// The role's directories: where each is inside, and on the host.
    persistent: Vec<(PathBuf, PathBuf)>,
}

pub fn fill_home(
    rules: &Rules,
    network: &Network,
    AgentSelection { catalog, role, agent }: AgentSelection,
    extras: &mut Extras,
) -> Result<AgentPlan> {
    let inputs = rules.inputs;
    let has_mounts = inputs.engine.capabilities.has_mounts();
    let plan = AgentPlan { role, ..AgentPlan::default() };
    let mut home = Home { rules, extras, plan, has_mounts, persistent: Vec::new() };
    let shows_real_home = has_mounts && rules.access.allows(&inputs.home, Right::Read);
    if or_default(&inputs.policy.home.ephemeral) && has_mounts && rules.access.allows(&inputs.home, Right::Write) {
        home.extras.notes.push("the home is no throwaway: your real one is granted for writing".into());
    }
    if !shows_real_home && (has_mounts || agent.is_none()) {
        home.persist(inputs.home.clone(), None, "home".into());
        if has_mounts {
            home.pin_other_harnesses(&catalog, agent.as_ref());
        }
    }
    if let Some(agent) = agent {
        let subject = AgentOnHost::new(inputs, &agent.profile);
        let inside = Layout::inside(&subject.host, inputs);
        home.add_harness(&agent, &inside);
        for spot in agent.profile.shown() {
            home.may_leave_mount_point(&inside.locate(spot));
        }
        let is_extended = home.in_role(&inside.directory()).is_some();
        let shown = shared::place_all(rules, &catalog, &subject, &inside, &agent.links, is_extended, home.extras)?;
        for (source, target) in shown {
            if let (Some(kept), Some(role)) = (home.in_role(&target), &mut home.plan.role) {
                extended::place(rules, &subject, [&source, &target, &kept], role, home.extras);
            }
        }
        named::check_reach(rules, network, &subject, &agent.named, home.extras)?;
        mcp::note(rules, network, &agent.servers, home.extras);
        inner::turn_off(rules, network, &subject, &agent.configs, &agent.given, home.extras)?;
        home.add_settings(&agent, &subject, &inside)?;
        let kept = agent.profile.briefed.last().and_then(|spot| home.in_role(&inside.locate(spot)));
        home.plan.is_briefed = briefing::place(rules, network, &subject, &inside, kept, home.extras).is_some();
        home.add_history(&subject, &inside);
        home.add_logins(&agent, &subject, &inside);
        home.plan.missing = missing_command(&subject);
        home.plan.stored_keys = agent.login.stored_keys;
        home.plan.trusts_workspace = or_default(&inputs.policy.agent.trust_workspace);
        home.plan.mcp = inputs.policy.agent.mcp.iter().map(|name| name.value.clone()).collect();
        home.plan.name = Some(agent.name);
    }
    Ok(home.plan)
}

fn missing_command(subject: &AgentOnHost) -> Option<String> {
    let (inputs, commands) = (subject.inputs, &subject.profile.footprint.commands);
    let is_in = |dir: PathBuf| {
        commands.iter().any(|name| inputs.paths.kind(&inputs.caller.cwd.join(&dir).join(name)) == FileKind::File)
    };
    let is_missing =
        inputs.command.is_empty() && !std::env::split_paths(subject.var("PATH").unwrap_or_default()).any(is_in);
    commands.first().filter(|_| is_missing).cloned()
}

impl Home<'_> {
    /// Shows `path`, which lies in `base` or else in the role's directory. Does nothing without a role.
    fn persist(&mut self, target: PathBuf, base: Option<&Path>, path: PathBuf) {
        let Some(role) = &mut self.plan.role else { return };
        let base = base.unwrap_or(&role.directory).to_owned();
        let source = base.join(&path);
        role.directories.push((base, path));
        self.extras.place(&target, PlacementKind::RoleDirectory(source.clone()), ROLE);
        self.persistent.push((target, source));
    }

    /// Where the role keeps what is at `target` inside.
    fn in_role(&self, target: &Path) -> Option<PathBuf> {
        self.persistent.iter().rev().find_map(|(inside, source)| Some(source.join(below(target, inside)?)))
    }

    fn may_leave_mount_point(&mut self, target: &Path) {
        if let (Some(path), Some(role)) = (self.in_role(target), &mut self.plan.role) {
            role.mount_points.push(path);
        }
    }

    fn is_given_by_policy(&self, target: &Path) -> bool {
        let inputs = self.rules.inputs;
        inputs.policy.home.files.iter().any(|file| inputs.home.join(&file.destination) == target)
    }

    /// The role's other agents may be running. Only a mount of our own keeps this run from removing their mount points.
    fn pin_other_harnesses(&mut self, catalog: &Catalog, agent: Option<&Agent>) {
        let inputs = self.rules.inputs;
        let Some(harnesses) = self.plan.role.as_ref().map(|role| role.directory.join("harness")) else { return };
        for known in catalog.all().iter().filter(|known| agent.is_none_or(|agent| agent.name != known.name)) {
            let path = known.footprint.directory.path();
            if inputs.paths.kind(&harnesses.join(&known.name)).exists() {
                self.persist(inputs.home.join(path), None, Path::new("home").join(path));
            }
        }
    }

    fn add_harness(&mut self, agent: &Agent, inside: &Layout) {
        let inputs = self.rules.inputs;
        // The command may be able to write where another tool keeps the harness dirs, so only the parent is resolved.
        let foreign = inputs.policy.harness_root.as_deref().and_then(|root| Some((root.parent()?, root.file_name()?)));
        let base = foreign.map(|(parent, _)| inputs.paths.resolve(parent).path);
        let harness = foreign.map_or(Path::new("harness"), |(_, name)| name.as_ref()).join(&agent.name);
        self.extras.place(inside.directory(), PlacementKind::PrivateDirectory, PER_RUN);
        if !self.has_mounts {
            for spot in &agent.profile.history {
                self.persist(inside.locate(spot), base.as_deref(), harness.join(spot.path()));
            }
        } else if self.plan.role.is_some() {
            self.persist(inside.directory(), base.as_deref(), harness);
            for spot in &agent.profile.per_run {
                self.extras.place(inside.locate(spot), PlacementKind::PrivateDirectory, PER_RUN);
            }
        }
    }

    /// Places a file that is staged at launch, and returns where its bytes will be.
    fn stage(&mut self, target: PathBuf, link_into: Option<&str>, origin: Origin) -> PathBuf {
        let path = match link_into {
            Some(directory) => self.link(target, directory, origin.clone()),
            None => target,
        };
        if let Some(directory) = path.parent().filter(|_| link_into.is_some()) {
            self.extras.place(directory, PlacementKind::PrivateDirectory, origin.clone());
        }
        self.extras.place(&path, PlacementKind::File { content: Content::Staged, writable: true }, origin);
        place(self.rules, &path, false)
    }

    /// The link is the same in every run of a role, whatever stands at its end.
    fn link(&mut self, target: PathBuf, directory: &str, origin: Origin) -> PathBuf {
        let end = Path::new(GENERATED_DIR).join(directory).join(target.file_name().unwrap_or_default());
        self.extras.place(target, PlacementKind::Link(end.clone()), origin);
        end
    }

    fn needs_link(&self, agent: &Agent, spot: &ProfilePath, target: &Path) -> bool {
        agent.profile.linked.contains(spot) && self.in_role(target).is_some()
    }

    fn add_history(&mut self, subject: &AgentOnHost, inside: &Layout) {
        let Some(asked) = subject.inputs.policy.agent.share_history.as_ref().filter(|asked| asked.value) else {
            return;
        };
        self.plan.shares_history = true;
        let Some(sessions) = &subject.profile.sessions else {
            let why = "this agent's profile cannot tell one project's sessions from the others'";
            return self.extras.notes.push(format!("{} has no effect: {why}", asked.origin));
        };
        let Some(kept) = self.in_role(&inside.locate(&sessions.directory)) else {
            return self.extras.notes.push(format!("{} has no effect without a role: drop --ephemeral", asked.origin));
        };
        let directory = subject.host.locate(&sessions.directory);
        let found = history::find(self.rules, subject, &directory, &sessions.by, &mut self.extras.notes);
        self.plan.borrowed = found.into_iter().map(|(source, relative)| (source, kept.join(relative))).collect();
    }

    fn add_settings(&mut self, agent: &Agent, subject: &AgentOnHost, inside: &Layout) -> Result<()> {
        let brokered: Vec<_> = agent.login.brokered.iter().filter_map(|name| subject.var(name)?.to_str()).collect();
        for spec in &agent.profile.settings {
            let target = inside.locate(&spec.path);
            let is_seeded = agent.profile.seeded.iter().any(|seed| target.starts_with(inside.locate(seed)));
            if spec.as_is || is_seeded && self.in_role(&target).is_none() {
                continue;
            }
            self.may_leave_mount_point(&target);
            let mut host = agent.configs.iter().find(|config| config.given.is_none() && config.spec.path == spec.path);
            if let Some((config, source)) = host.and_then(|config| Some((config, config.source.as_ref()?)))
                && !self.rules.may_show(source, OpensSeals::Stores)
            {
                if !self.is_given_by_policy(&target) {
                    config.refuse_loss(&named::why_hidden(self.rules, source))?;
                }
                host = None;
            }
            let document = settings::document(subject, spec, host, &brokered);
            if self.is_given_by_policy(&target)
                || (document == crate::sys::settings::empty() && spec.remembered.is_empty())
            {
                continue;
            }
            self.extras.notes.extend(host.and_then(|host| host.note_on_secrets(&self.rules.access)));
            let forgotten = spec.forgotten.clone();
            let kept = match (self.in_role(&target), &self.plan.role) {
                (Some(path), _) if spec.lasting => {
                    let kept = Kept::Whole(spec.remembered.clone(), path);
                    self.plan.settings.push(SettingsFile { inside: target, document, kept, forgotten });
                    continue;
                }
                (_, Some(role)) if !spec.remembered.is_empty() => {
                    let file = role.directory.join("answers").join(&agent.name).join(spec.path.name());
                    Kept::Keys(spec.remembered.clone(), file)
                }
                _ => Kept::Nothing,
            };
            let link_into = self.needs_link(agent, &spec.path, &target).then_some(LINKED_SETTINGS);
            let inside = self.stage(target, link_into, SETTINGS);
            self.plan.settings.push(SettingsFile { inside, document, kept, forgotten });
        }
        Ok(())
    }

    fn add_logins(&mut self, agent: &Agent, subject: &AgentOnHost, inside: &Layout) {
        let is_own = subject.inputs.policy.agent.login.as_ref().is_some_and(|login| login.value == Login::Own);
        if is_own && self.in_role(&inside.directory()).is_none() {
            let why =
                if self.has_mounts { "the home is a throwaway" } else { "the landlock engine keeps only sessions" };
            self.extras.notes.push(format!("a login made inside will not be kept: {why}"));
        }
        let own = Path::new(LINKED_LOGINS).join(&agent.name);
        let is_all_own = agent.login.files.iter().all(|file| matches!(file, File::Own));
        for (spot, file) in agent.profile.footprint.logins.iter().zip(&agent.login.files) {
            let target = inside.locate(spot);
            self.may_leave_mount_point(&target);
            if self.is_given_by_policy(&target) {
                continue;
            }
            let link_into = self.needs_link(agent, spot, &target).then_some(LINKED_LOGINS);
            if let (Some(_), Some(stray), Some(role)) = (link_into, self.in_role(&target), &mut self.plan.role) {
                role.own_logins.push((stray, role.directory.join(&own).join(spot.name())));
            }
            match (file, &agent.profile.broker) {
                (File::Copied(source), _) => {
                    let inside = self.stage(target, link_into, LOGIN);
                    self.plan.login_copies.push(LoginFile { source: source.clone(), inside });
                }
                (File::Brokered { source, token_hosts, key_hosts }, Some(broker)) => {
                    let (paths, named) = (&self.rules.inputs.paths, subject.host.locate(spot));
                    self.plan.brokered_login = Some(BrokeredLogin {
                        named: paths.resolve(named.parent().unwrap_or(&named)).path.join(spot.name()),
                        directory: paths.resolve(&subject.host.directory()).path,
                        file: LoginFile { source: source.clone(), inside: self.stage(target, link_into, LOGIN) },
                        broker: broker.clone(),
                        token_hosts: token_hosts.clone(),
                        key_hosts: key_hosts.clone(),
                    });
                }
                _ if link_into.is_some() && is_all_own => {
                    self.link(target, LINKED_LOGINS, LOGIN);
                    self.persist(Path::new(GENERATED_DIR).join(LINKED_LOGINS), None, own.clone());
                }
                _ => {}
            }
        }
    }
}
