//! Policy and facts in, `Plan` out. Every decision is made here, before the first namespace exists.

mod agent;
mod automatic;
mod draft;
pub mod engine;
mod env;
mod eval;
mod expand;
mod expect;
mod git;
mod git_files;
mod grants;
mod late;
mod links;
mod network;
mod placements;
mod profiles;
mod projection;
mod readings;
mod restrictions;
mod rules;
mod second_mounts;
mod secret_shapes;
mod sockets;
mod stores;
mod system;
mod targets;
mod toolchains;
mod unheld;
mod view;
pub mod workspace;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::host::caller::Caller;
use crate::host::git::Repository;
use crate::host::paths::Resolver;
use crate::host::second_mounts::SecondMounts;
use crate::origin::Sourced;
use crate::plan::access::Right;
use crate::plan::limits::Limits;
use crate::plan::{Ids, Plan};
use crate::policy::{Policy, Setting, or_default};
use draft::{Draft, Inputs};
use rules::Rules;

/// What a run is asked to do, besides its policy.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// Empty when the policy is only being asked about.
    pub command: &'a [OsString],
    pub state_dir: Option<&'a Path>,
    /// Files that the runner writes when the command has ended. Absolute.
    pub outputs: &'a [Sourced<PathBuf>],
    pub search_history: draft::HistorySearch,
}

pub fn compile(policy: &Policy, caller: &Caller, request: Request) -> Result<Plan> {
    let paths = Resolver::default();
    let defaults = system::Defaults::load()?;
    let mut draft = Draft { notes: policy.notes.clone(), ..Draft::default() };
    let engine = engine::Choice::make(policy, caller, &mut draft.notes)?;
    let role_state = policy.role_state.as_ref().map(|directory| paths.assume_made(directory));
    let mounts = SecondMounts::read(&paths)?;
    let workspace = workspace::choose(policy, caller, &paths, &mounts, &mut draft.notes)?;
    let mut inputs = Inputs {
        policy,
        caller,
        paths: &paths,
        mounts: &mounts,
        aliases: Vec::new(),
        homes: caller.homes().flat_map(|home| mounts.all_paths(&paths.resolve(home).path)).collect(),
        command: request.command,
        search_history: request.search_history,
        repository: Repository::enclosing(&workspace.value.path, &paths),
        home: engine
            .scratch
            .as_ref()
            .map_or_else(|| workspace::home(caller, &paths, &workspace.value.path), |dir| dir.join("home")),
        workspace: workspace.value.path.clone(),
        state_dir: caller.state_dir(request.state_dir).map(|dir| paths.resolve(&dir).path),
        write_roots: Vec::new(),
    };
    inputs.aliases = placements::asked_aliases(&inputs);
    let written = policy.filesystem.allow_write.iter().map(|rule| inputs.resolve(&rule.path).path);
    inputs.write_roots = links::write_roots(&inputs, written);

    let agent = agent::select(&inputs, &mut draft)?;
    let network = network::compile(&inputs, agent.needs(), &mut draft)?;
    engine.check_network(policy, &network, agent.needs().is_some(), &mut draft.notes)?;
    let tools = toolchains::compile(&inputs, &defaults.system, &mut draft)?;

    let named = expand::Named::expand(&inputs, &mut draft.notes)?;
    let mut rules = Rules::new(&inputs, &named, &defaults.system);
    system::grant(&mut rules, &defaults, &engine)?;
    rules.add_named(&named, &workspace, &mut draft)?;
    rules.guard_user_config();
    git::grant(&inputs, &rules.access, &mut draft)?;
    eval::seal(&mut rules)?;
    rules.add_drafted(&draft);
    rules.refuse_sealed_grants()?;
    let reserved = rules.guard_own_files(request.outputs, &engine)?;
    engine.check_rules(&rules)?;

    let eval = eval::finish(&inputs, &rules.access, &mut draft)?;
    toolchains::finish(&inputs, &rules.access, tools, &mut draft);
    let agent = agent.furnish(&rules, &mut draft);
    let quarantine = git::finish(&inputs, &rules.access, &mut draft)?;
    system::copy_owner_checked(&rules, &defaults, &engine, &mut draft);
    let placed = placements::resolve(&mut rules, &mut draft, &engine)?;
    if engine.masks_sockets() {
        sockets::hide(&mut rules, &placed)?;
    }
    let starts_here = rules.access.allows(&caller.cwd, Right::Read);
    let cwd = if starts_here { caller.cwd.clone() } else { inputs.workspace.clone() };
    let view = view::build(&rules, placed, &view::Setting { engine: &engine, eval: &eval, agent: &agent, cwd: &cwd })?;

    let (env, dropped_env) = env::compile(&inputs, &defaults, &draft, &engine)?;
    let plan = Plan {
        command: request.command.to_vec(),
        env,
        dropped_env,
        probes: stores::probes(&rules.access, &view, &paths),
        late_masks: late::masks(&rules.access, &view, &paths, &engine, &mut draft.notes),
        access: rules.access,
        cwd,
        workspace: inputs.workspace.clone(),
        home: inputs.home.clone(),
        engine: engine.capabilities.name,
        walls: engine.walls(caller, &network, &limits(&policy.limits)),
        nested: or_default(&policy.nested),
        caller: Ids { uid: caller.uid, gid: caller.gid },
        uid: engine.uid,
        limits: limits(&policy.limits),
        role_state,
        notes: draft.notes,
        view,
        network,
        agent,
        quarantine,
        eval,
        reserved,
    };
    expect::check(&inputs, &plan)?;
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
