//! A few lines after the user's own instructions that tell the agent where it is.

use std::path::PathBuf;

use super::AgentOnHost;
use super::layout::Layout;
use crate::compile::extras::{Extras, PlacementKind};
use crate::compile::rules::Rules;
use crate::origin::Origin;
use crate::plan::access::{Authority, Effect, OpensSeals};
use crate::plan::network::{Mode, Network};
use crate::plan::view::Content;
use crate::sys::settings;
use crate::text::shown;

const MOST_NAMED: usize = 8;
const MOST_BYTES: u64 = 4 << 20;

/// Unset if the agent is not briefed. `kept` is where the role may have instructions of its own.
pub fn place(
    rules: &Rules,
    network: &Network,
    subject: &AgentOnHost,
    inside: &Layout,
    kept: Option<PathBuf>,
    extras: &mut Extras,
) -> Option<()> {
    let spots = Some(&subject.profile.briefed).filter(|_| rules.inputs.wants_briefing())?;
    let own = |spot| {
        let source =
            subject.source(&subject.host.locate(spot), &mut Vec::new()).filter(|_| subject.inputs.shares_config())?;
        let is_shown = rules.may_show(&source, OpensSeals::Stores);
        Some((spot, is_shown.then_some(source.path)?))
    };
    let (spot, mut text) = match spots.iter().find_map(own) {
        // One that we cannot copy stays as it is.
        Some((spot, file)) => {
            (spot, file.metadata().ok().filter(|it| it.len() <= MOST_BYTES).and_then(|_| std::fs::read(file).ok())?)
        }
        None => (spots.last()?, kept.and_then(|file| settings::bytes(&file).ok()).unwrap_or_default()),
    };
    text.extend(words(rules, network).bytes());
    let file = PlacementKind::File { content: Content::Bytes(text), writable: false };
    extras.place(inside.locate(spot), file, Origin::BuiltIn("the agent's briefing"));
    Some(())
}

fn words(rules: &Rules, network: &Network) -> String {
    let granted = |effect| {
        let granted = rules.access.rules().filter(|rule| rule.effect == effect && rule.authority == Authority::User);
        list(granted.map(|rule| shown(rules.inputs.inside(&rule.path))).collect())
    };
    let hosts = match network.mode {
        Mode::None => "none".into(),
        Mode::Allowlist => list(network.allow.iter().map(|rule| rule.host.to_string()).collect()),
        Mode::Public => "any public address".into(),
        Mode::Host => "all".into(),
    };
    let engine = &rules.inputs.engine;
    let asking = match (engine.capabilities.has_mounts(), engine.has_own_sockets()) {
        (true, _) => {
            "If the task needs more, do not work around the sandbox. Run `sandbox-run ask --allow-host HOST --why 'REASON'`, \
             or the same with `--allow-read PATH`, `--allow-write PATH` or `--host-port PORT`. It waits until the user \
             answers with `sandbox-run approve` in another terminal, and exits 0 once you have the grant."
        }
        (_, true) => {
            "If the task needs more, do not work around the sandbox. For a host, run `sandbox-run ask --allow-host HOST \
             --why 'REASON'`, which waits until the user answers with `sandbox-run approve` in another terminal. For a \
             file, tell the user what is missing."
        }
        _ => "If the task needs more, do not work around the sandbox: tell the user what is missing.",
    };
    let git = match &rules.inputs.policy.git {
        git if git.pushes().is_some() => {
            " Plain `git fetch` and `git push` of a branch work with this repository's remotes."
        }
        git if git.fetches().is_some() => " Plain `git fetch` works with this repository's remotes.",
        _ if rules.inputs.repository.is_some() => {
            " Git has none of the user's credentials: to push, the user starts the run with `--allow-push`."
        }
        _ => "",
    };
    format!(
        "\n\n# Sandbox\n\nYou run in a sandbox made by sandbox-run.\n\n\
         - The user's files that you can write: {}. Those that you can only read: {}, and the system's.\n\
         - Hosts that you can reach: {hosts}.{git}\n\
         - Any other file looks missing, or gives \"Permission denied\" or \"Read-only file system\". Any other host does not \
         resolve, or gives a 403 from sandbox-run. What you write in your home and in /tmp does not reach the user.\n\
         - {asking}\n",
        granted(Effect::AllowWrite),
        granted(Effect::AllowRead),
    )
}

fn list(mut names: Vec<String>) -> String {
    names.sort();
    names.dedup();
    let more = names.len().checked_sub(MOST_NAMED).filter(|&more| more > 0).map(|more| format!("{more} more"));
    let quoted = names.iter().take(MOST_NAMED).map(|name| format!("`{}`", name.replace('`', "'")));
    let text = quoted.chain(more).collect::<Vec<_>>().join(", ");
    if text.is_empty() { "none".into() } else { text }
}
