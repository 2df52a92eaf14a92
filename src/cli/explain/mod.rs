//! `sandbox-run explain`.

mod files;
mod tree;

use std::ffi::OsString;

use serde_json::{Value, json};

use super::options::PolicyOptions;
use super::output::print;
use crate::error::Result;
use crate::host::caller::Caller;
use crate::plan::access::Authority;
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
    print(if arguments.json { format!("{:#}\n", as_json(&plan)) } else { tree::render(&plan) }).map(|()| 0)
}

fn as_json(plan: &Plan) -> Value {
    let variable = |it: &Variable| json!({ "name": shown(&it.name), "value": public_value(it), "from": it.origin });
    let limits = &plan.limits;
    json!({
        "version": 1,
        "policyDigest": plan.digest(),
        "command": plan.command.iter().map(shown).collect::<Vec<_>>(),
        "cwd": shown(&plan.cwd),
        "workspace": shown(&plan.workspace),
        "home": shown(&plan.home),
        "engine": plan.engine.name(),
        "nested": plan.nested,
        "uid": plan.uid,
        "agent": plan.agent.name,
        "role": plan.agent.role.as_ref().map(|role| &role.name),
        "layers": { "namespaces": plan.walls.namespace_names(), "landlockAbi": plan.walls.landlock_abi(), "seccomp": true },
        "files": (0..plan.view.entries.len()).map(|index| files::in_view(plan, index)).collect::<Vec<_>>(),
        "outOfView": files::out_of_view(plan),
        "watched": plan.quarantine.files.iter().map(|file| shown(&file.path)).collect::<Vec<_>>(),
        "env": plan.env.iter().map(variable).collect::<Vec<_>>(),
        "network": plan.network.as_json(),
        "limits": {
            "memoryBytes": limits.memory,
            "cpus": limits.cpus,
            "pids": limits.pids,
            "timeoutMs": limits.timeout.map(|timeout| u64::try_from(timeout.as_millis()).unwrap_or(u64::MAX)),
        },
        "notes": plan.notes,
    })
}

/// A value that the user set may be a secret, and this output gets pasted into bug reports.
fn public_value(variable: &Variable) -> Option<String> {
    variable.value.as_ref().filter(|_| variable.authority != Authority::User).map(shown)
}
