//! Policy and facts in, `Plan` out. Every decision is made here, before the first namespace exists.

mod account;
mod agent;
mod automatic;
pub mod engine;
mod env;
mod eval;
mod expand;
mod expect;
mod extras;
pub mod git;
mod git_files;
mod grants;
pub mod image;
mod inputs;
mod late;
mod links;
pub mod live;
mod network;
mod placements;
mod profiles;
mod projection;
mod readings;
mod restrictions;
mod rules;
mod second_mounts;
mod secret_shapes;
mod snapshots;
mod sockets;
mod stores;
mod system;
mod targets;
mod toolchains;
mod unheld;
mod view;
mod weaker;
pub mod workspace;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::host::caller::Caller;
use crate::host::paths::Resolver;
use crate::origin::Sourced;
use crate::plan::access::Right;
use crate::plan::agent::AgentPlan;
use crate::plan::bridge::Bridge;
use crate::plan::eval::Eval;
use crate::plan::limits::Limits;
use crate::plan::network::Network;
use crate::plan::quarantine::Quarantine;
use crate::plan::routes::Routes;
use crate::plan::{Ids, Plan};
use crate::policy::{Policy, Setting, or_default};
use automatic::Implied;
use extras::Extras;
use inputs::Inputs;
use rules::Rules;

/// What a run is asked to do, besides its policy.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// Empty when the policy is only being asked about.
    pub command: &'a [OsString],
    pub state_dir: Option<&'a Path>,
    /// The ID of the workspace copy to run on again.
    pub kept_copy: Option<&'a str>,
    /// Files that the runner writes when the command has ended. Absolute.
    pub outputs: &'a [Sourced<PathBuf>],
    /// Our own program, if the command may be given it. Resolved.
    pub own_program: Option<&'a Path>,
    /// It has a name or is detached, so someone may answer when it asks.
    pub is_attended: bool,
    pub search_history: inputs::HistorySearch,
    pub search_accounts: account::AccountSearch,
}

/// Each phase takes what the one before it gave, so a rule cannot be asked for once the access tree is decided, nor a
/// file once the view is.
pub fn compile(policy: &Policy, caller: &Caller, request: Request) -> Result<Plan> {
    let (paths, mut extras) = (Resolver::default(), Extras { notes: policy.notes.clone(), ..Extras::default() });
    let role_state = policy.role_state.as_ref().map(|directory| paths.assume_made(directory));
    let inputs = Inputs::gather(policy, caller, request, &paths, &mut extras.notes)?;
    let with_forge = git::forge::expand(&inputs, &mut extras.notes)?;
    let inputs = inputs.under(with_forge.as_ref().unwrap_or(policy));
    let (needs, implied) = find_needs(&inputs, &mut extras)?;
    let (decided, git) = decide_access(&inputs, &needs, implied, request.outputs, &mut extras)?;
    account::name(&inputs, request.search_accounts, &mut extras);
    live::offer_program(&inputs, &mut extras);
    let contents = choose_contents(&decided.rules, needs, git, &mut extras)?;
    let plan = lay_out(decided, contents, extras, role_state)?;
    expect::check(&inputs, &plan)?;
    Ok(plan)
}

/// What the command needs of the host.
struct Needs {
    agent: agent::AgentSelection,
    network: Network,
    tools: toolchains::ToolFindings,
}

/// Which of the host's files the command may use.
struct DecidedAccess<'a> {
    rules: Rules<'a>,
    /// The runner's outputs that have to exist to be guarded.
    reserved: Vec<PathBuf>,
}

/// The parts of the plan that depend on the access tree, and that the view depends on.
struct Contents {
    agent: AgentPlan,
    network: Network,
    eval: Eval,
    quarantine: Quarantine,
    bridge: Option<Bridge>,
}

fn find_needs(inputs: &Inputs, extras: &mut Extras) -> Result<(Needs, Implied)> {
    let mut implied = Implied::default();
    let agent = agent::select(inputs, &mut implied, extras)?;
    let network = network::compile(inputs, agent.needs(), extras)?;
    inputs.engine.check_network(inputs.policy, &network, agent.needs().is_some(), &mut extras.notes)?;
    let tools = toolchains::compile(inputs, agent.needs().is_some(), &mut implied, extras)?;
    Ok((Needs { agent, network, tools }, implied))
}

/// The user's rules come before the implied ones, which give way to them.
fn decide_access<'a>(
    inputs: &'a Inputs,
    needs: &Needs,
    mut implied: Implied,
    outputs: &[Sourced<PathBuf>],
    extras: &mut Extras,
) -> Result<(DecidedAccess<'a>, git::GitFindings)> {
    let named = expand::NamedPaths::expand(inputs, &mut extras.notes)?;
    let mut rules = Rules::new(inputs, &named);
    system::grant(&mut rules)?;
    inputs.image.iter().for_each(|it| image::rules::grant_system(it, &mut rules, needs.agent.needs().is_some()));
    stores::hide(&mut rules, &implied, &mut extras.notes)?;
    rules.add_named(&named, &mut extras.notes)?;
    rules.guard_user_config();
    let git = git::grant(inputs, &rules.access, &mut implied, &mut extras.notes)?;
    rules.refuse_missing_grants(|path| git.would_guard(path))?;
    eval::seal(&mut rules)?;
    rules.add_implied(implied);
    needs.agent.grant(&mut rules, extras)?;
    live::hide_other_runs(&mut rules);
    live::hide_other_homes(&mut rules, &mut extras.notes);
    rules.refuse_sealed_grants()?;
    inputs.image.iter().try_for_each(|it| image::rules::guard(it, &mut rules))?;
    let reserved = rules.guard_own_files(outputs)?;
    inputs.engine.check_rules(&rules)?;
    Ok((DecidedAccess { rules, reserved }, git))
}

fn choose_contents(rules: &Rules, mut needs: Needs, git: git::GitFindings, extras: &mut Extras) -> Result<Contents> {
    let eval = eval::finish(rules.inputs, &rules.access, extras)?;
    toolchains::finish(rules, &needs.network, needs.tools, extras)?;
    let agent = agent::fill_home(rules, &needs.network, needs.agent, extras)?;
    let (quarantine, bridge) = git::finish(rules.inputs, &rules.access, git, extras)?;
    extras.notes.extend(bridge.as_ref().and_then(|bridge| git::denied_remote(bridge, &needs.network)));
    system::copy_owner_checked(rules, extras);
    rules
        .inputs
        .image
        .iter()
        .for_each(|it| image::contents::add(it, rules, &needs.network, agent.name.is_some(), extras));
    network::locate_sources(rules, &mut needs.network)?;
    network::add_trust(rules, &mut needs.network, extras)?;
    Ok(Contents { agent, network: needs.network, eval, quarantine, bridge })
}

fn lay_out(
    decided: DecidedAccess,
    contents: Contents,
    mut extras: Extras,
    role_state: Option<PathBuf>,
) -> Result<Plan> {
    let (DecidedAccess { mut rules, reserved }, Contents { agent, network, eval, quarantine, bridge }) =
        (decided, contents);
    let inputs @ Inputs { policy, caller, engine, .. } = rules.inputs;
    let placed = placements::resolve(&rules, &mut extras)?;
    if engine.masks_sockets() {
        sockets::hide(&mut rules, &placed)?;
    }
    let starts_here = rules.access.allows(&caller.cwd, Right::Read);
    let cwd = if starts_here { caller.cwd.clone() } else { inputs.workspace.clone() };
    let view = view::build(&rules, placed, &eval, &agent, &cwd)?;
    let home = view::home(inputs, &view);
    let ((env, dropped_env), limits) = (env::compile(inputs, &home, &extras)?, limits(&policy.limits));
    let copied = eval.copy.as_ref().map(|_| inputs.workspace.as_path());
    let routes = Routes { access: &rules.access, aliases: &view.aliases, copied };
    let walls = engine.walls(caller, &network, &limits);
    extras.notes.splice(..0, weaker::note(&rules, &walls, &view, &quarantine, &agent));
    let mut plan = Plan {
        command: Vec::from_iter(
            extras.command.as_deref().unwrap_or(inputs.command).iter().map(|it| inputs.word_inside(it)),
        ),
        workspace: inputs.workspace.clone(),
        home,
        engine: engine.capabilities.name,
        walls,
        nested: or_default(&policy.nested),
        caller: Ids { uid: caller.uid, gid: caller.gid },
        uid: engine.uid,
        probes: stores::probes(&rules.access, &view, inputs.paths),
        late_masks: late::masks(&rules.access, &view, inputs.paths, engine, &mut extras.notes),
        snapshots: snapshots::plan(inputs, routes, &agent)?,
        access: rules.access,
        notes: extras.notes,
        cwd: inputs.inside(&cwd),
        env,
        dropped_env,
        limits,
        role_state,
        view,
        image: None,
        live: Default::default(),
        network,
        bridge,
        agent,
        quarantine,
        eval,
        reserved,
    };
    git::shadows::place(inputs, &mut plan);
    live::prepare(inputs, &mut plan);
    view::link_parents(&mut plan.view.entries);
    inputs.image.iter().for_each(|image| image.enter(inputs, &mut plan));
    Ok(plan)
}

fn limits(limits: &crate::policy::Limits) -> Limits {
    fn value<T: Copy>(setting: &Setting<T>) -> Option<T> {
        setting.as_ref().map(|set| set.value)
    }
    Limits {
        memory: value(&limits.memory),
        cpus: value(&limits.cpus),
        pids: value(&limits.pids),
        timeout: value(&limits.timeout),
        require_cgroup: or_default(&limits.require_cgroup),
    }
}
