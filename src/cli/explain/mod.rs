//! `sandbox-run explain`.

mod files;
mod tree;

use std::ffi::{OsStr, OsString};

use serde_json::{Value, json};

use super::options::PolicyOptions;
use super::output::print;
use crate::error::Result;
use crate::host::caller::Caller;
use crate::plan::access::Authority;
use crate::plan::agent::AgentPlan;
use crate::plan::eval::Collect;
use crate::plan::{Plan, Variable};
use crate::text::shown;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the plan as JSON, with nothing folded
    #[arg(long)]
    json: bool,
    /// The command to explain: it chooses the agent's profile, and its tools are shown
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    options: PolicyOptions,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let plan = arguments.options.plan(&Caller::current()?, &arguments.command)?;
    print(if arguments.json { format!("{:#}\n", as_json(&plan)?) } else { tree::render(&plan) }).map(|()| 0)
}

fn as_json(plan: &Plan) -> Result<Value> {
    // Taken apart, so that a new field cannot be forgotten here. The rest follows from what is shown.
    let Plan {
        command,
        cwd,
        workspace,
        home,
        engine,
        walls,
        nested,
        env,
        dropped_env,
        network,
        bridge,
        agent,
        quarantine,
        eval,
        snapshots,
        limits,
        live: _,
        view,
        image,
        uid,
        notes,
        access: _,
        caller: _,
        probes: _,
        late_masks: _,
        reserved: _,
        role_state: _,
    } = plan;
    let variable = |it: &Variable| json!({ "name": shown(&it.name), "value": public_value(it), "from": it.origin });
    let collection = |it: &Collect| {
        let (source, destination) = (shown(&it.source), shown(&it.grant.path));
        json!({ "source": source, "destination": destination, "maxFiles": it.max_files, "maxBytes": it.max_bytes })
    };
    Ok(json!({
        "version": 1,
        "policyDigest": plan.digest()?,
        "command": all_shown(command),
        "cwd": shown(cwd),
        "workspace": shown(workspace),
        "copy": eval.copy.as_ref().map(|copy| json!({ "history": if copy.head_only { "head" } else { "all" } })),
        "snapshot": snapshots.as_ref().is_some_and(|it| it.new.is_some()),
        "home": shown(home),
        "engine": engine.name(),
        "nested": nested,
        "uid": uid,
        "rootfs": image.as_ref().map(|image| shown(&image.source)),
        "agent": agent.name,
        "role": agent.role.as_ref().map(|role| &role.name),
        "login": login(agent),
        "trustsWorkspace": agent.trusts_workspace,
        "mcp": agent.mcp,
        "sharesHistory": agent.shares_history,
        "briefing": agent.is_briefed,
        "layers": { "namespaces": walls.namespace_names(), "landlockAbi": walls.landlock_abi(), "seccomp": true },
        "files": (0..view.entries.len()).map(|index| files::in_view(plan, index)).collect::<Vec<_>>(),
        "outOfView": files::out_of_view(plan),
        "sockets": all_shown(&view.sockets),
        "watched": all_shown(quarantine.files.iter().map(|file| &file.path)),
        "collect": eval.collect.iter().map(collection).collect::<Vec<_>>(),
        "env": env.iter().map(variable).collect::<Vec<_>>(),
        "droppedEnv": all_shown(dropped_env),
        "network": network.as_json(),
        "git": bridge.as_ref().map(|it| json!({
            "fetch": it.fetch,
            "push": it.push.as_ref().map(|push| json!({ "allButDefault": push.all_but_default, "globs": push.globs })),
            "remotes": Vec::from_iter(it.remotes.iter().map(|remote| {
                json!({ "name": shown(&remote.name), "url": shown(&remote.url), "push": remote.is_for_push })
            })),
            "sign": it.sign,
        })),
        "limits": {
            "memoryBytes": limits.memory,
            "cpus": limits.cpus,
            "pids": limits.pids,
            "timeoutMs": limits.timeout.map(|timeout| u64::try_from(timeout.as_millis()).unwrap_or(u64::MAX)),
            "requests": network.max_requests,
            "requireCgroup": limits.require_cgroup,
        },
        "notes": notes,
    }))
}

fn all_shown(names: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<String> {
    names.into_iter().map(shown).collect()
}

/// How the user's login file reaches the agent, if it does.
fn login(agent: &AgentPlan) -> Option<&'static str> {
    agent.brokered_login.as_ref().map(|_| "broker").or((!agent.login_copies.is_empty()).then_some("copy"))
}

/// A value that the user set may be a secret, and this output gets pasted into bug reports.
fn public_value(variable: &Variable) -> Option<String> {
    variable.value.as_ref().filter(|_| variable.authority != Authority::User).map(shown)
}
