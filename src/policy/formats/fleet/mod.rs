//! fleet's `fleet.yaml` with `fleet.d/`, or one bare `isolation:` mapping.

mod config;
mod isolation;

use std::path::{Path, PathBuf};

use super::Translation;
use super::keys::Treatment::{Enforced, Irrelevant};
use super::keys::{Keys, Table, Unknown};
use super::translation::{Harness, SandboxMode, not_empty, set_variables, unexpanded};
use crate::error::{Error, Result};
use crate::policy::document::Document;
use crate::policy::tree::{Node, Syntax, suggestion};
use crate::policy::{At, Fallback, WorkspaceMode};
use crate::text::shown;
use config::Config;
#[cfg(test)]
pub use isolation::KEYS as ISOLATION;
use isolation::RoleMounts;

pub const ROLE: Table = &[
    ("isolation", Enforced("see its keys")),
    ("cwd", Enforced("the workspace")),
    ("env", Enforced("set, on top of the caller's environment")),
    ("harness", Enforced("the agent's profile")),
    (
        "harness_options",
        Enforced("for codex, its add_dirs are writable and its sandbox counts as permissions.filesystem"),
    ),
    ("permissions.filesystem", Enforced("read-only holds for cwd and add_dirs")),
    ("permissions.approval permissions.unattended", Irrelevant("it is about the agent's own approvals")),
    (
        "session session_options identity coordinator mission persona bio briefing_file model max_tokens
         autocompact_pct oversee monitor model_chain owner_channel worklog auth_proxy",
        Irrelevant("not a sandbox setting"),
    ),
];

const MARKER: &str = ".isolation-degraded";

pub fn recognises(tree: &Node) -> bool {
    let mut roles = tree.get("roles").into_iter().flat_map(Node::entries);
    is_bare(tree)
        || tree.has_any("vars defaults start_stagger_ms api_version")
        || roles.any(|(_, _, role)| role.has_any("isolation harness cwd mission persona identity model coordinator"))
}

fn is_bare(tree: &Node) -> bool {
    let network = tree.get("network").and_then(Node::as_str);
    matches!(network, Some("broker" | "deny" | "allow"))
        || tree.has_any("isolation backend on_unavailable allow_hosts fs.read fs.write resources")
}

pub fn translate(file: Option<&PathBuf>, to: &mut Translation) -> Result<()> {
    let home = to.around.var("OURS_FLEET_HOME").map_or_else(|| to.around.home(), |home| Ok(Path::new(home)))?;
    let home = to.real(home);
    let base = file.map(|file| to.open(file, Syntax::Yaml)).transpose()?;
    let is_whole = |tree: &Node| {
        let keys = ["roles", "vars", "defaults", "start_stagger_ms", "api_version"];
        tree.entries().any(|(key, ..)| keys.contains(&key))
            || (to.purpose.role.is_some() && tree.entries().count() == 0)
    };
    match base {
        Some(tree) if !is_whole(&tree) => bare(&tree, &home, to),
        base => whole(&Config::read(base, &home, to)?, &home, to),
    }
}

fn bare(tree: &Node, home: &Path, to: &mut Translation) -> Result<()> {
    let mapping = match Vec::from_iter(tree.entries())[..] {
        [("isolation", _, mapping)] => mapping,
        _ => tree,
    };
    let mounts = RoleMounts { home, state: None, writable: vec![to.real(to.purpose.workspace)] };
    let (mut document, place) = (Document::default(), tree.place.under("the format's defaults"));
    document.workspace.path = place.setting(".");
    isolation::translate(mapping, mounts, &mut document, to)?;
    to.document = document;
    Ok(())
}

/// A role that is not selected is only declared, so that its faults stop no other.
fn whole(config: &Config, home: &Path, to: &mut Translation) -> Result<()> {
    to.policy.needs_role = to.purpose.role.is_none();
    for (name, role) in &config.roles {
        let is_wanted = to.purpose.role.map_or(to.purpose.import, |wanted| wanted == name.value);
        let document = if is_wanted { self::role(name, role, config, home, to)? } else { Document::default() };
        to.document.roles.0.push((name.clone(), document));
        if to.purpose.role.is_none() && !is_wanted {
            // For `check`, which says how each key is treated.
            let mut trial = Translation::new(to.format, to.purpose, to.around);
            let _ = self::role(name, role, config, home, &mut trial);
            for row in trial.policy.treatments {
                if !to.policy.treatments.contains(&row) {
                    to.policy.treatments.push(row);
                }
            }
        }
    }
    if config.roles.is_empty() {
        let help = format!("declare them under `roles`, here or in {}", shown(home.join("fleet.d")));
        return Err(Error::new("the fleet has no roles").help(help));
    }
    Ok(())
}

fn role(name: &At<String>, role: &Node, config: &Config, home: &Path, to: &mut Translation) -> Result<Document> {
    let (role, defaults) =
        (&config.substituted(role)?, config.defaults.as_ref().map(|node| config.substituted(node)).transpose()?);
    let unknown = |parent: &str| if parent.is_empty() { Unknown::Fails } else { Unknown::Dropped };
    Keys { tables: &[ROLE], unknown, prefix: "" }.treat(role, to)?;
    let holder = |key| {
        defaults.as_ref().filter(|defaults| role.get(key).is_none() && defaults.get(key).is_some()).unwrap_or(role)
    };
    let (mut document, place) = (Document::default(), name.place.under("roles"));
    let state = home.join(".ours-fleet/agents").join(&name.value);
    let mut mounts = RoleMounts { home, state: Some(&state), writable: Vec::new() };

    document.filesystem.allow_write.push(mounts.grant_write(&place.holding(&state), to)?);
    let cwd = role.setting("cwd")?.unwrap_or_else(|| place.holding(&state));
    not_empty(&cwd)?;
    mounts.grant_write(&cwd, to)?;
    document.workspace.path = cwd.place.setting(unexpanded(&isolation::as_written(&cwd)));
    let harness = harness(holder("harness").setting("harness")?)?;
    let has_own_mode =
        harness.has_sandbox_modes && holder("harness_options.sandbox").get("harness_options.sandbox").is_some();
    let key = if has_own_mode { "harness_options.sandbox" } else { "permissions.filesystem" };
    let read_only = holder(key).setting::<SandboxMode>(key)?.filter(|mode| mode.value == SandboxMode::ReadOnly);
    document.workspace.mode = read_only.as_ref().map(|mode| mode.place.holding(WorkspaceMode::Read));
    for directory in holder("harness_options.add_dirs").list("harness_options.add_dirs")? {
        if harness.takes_add_dirs {
            let files = &mut document.filesystem;
            let grants = if read_only.is_some() { &mut files.allow_read } else { &mut files.allow_write };
            grants.push(mounts.grant_write(&directory, to)?);
        }
    }
    for layer in defaults.iter().chain([role]) {
        set_variables(&mut document, layer.named("env")?);
    }
    document.agent.name = place.setting(harness.profile);

    let unconfined = Node::nothing(&place);
    let mapping = holder("isolation").get("isolation").unwrap_or_else(|| {
        to.note(
            &place,
            format!("fleet would run {} unconfined; it gets the defaults of `isolation: {{}}`", name.value),
        );
        &unconfined
    });
    let is_allowed = isolation::translate(mapping, mounts, &mut document, to)?;
    to.policy.fallback = Some(Fallback { is_allowed, marker: state.join(MARKER), reason: None });
    to.policy.harness_root = Some(state.join("harness"));
    to.policy.role_state = Some(state);
    Ok(document)
}

fn harness(name: Option<At<String>>) -> Result<Harness> {
    let mut all = Harness::all()?;
    let Some(name) = name else { return Ok(all.swap_remove(0)) };
    let names: Vec<_> = all.iter().map(|harness| harness.name.clone()).collect();
    all.into_iter().find(|harness| harness.name == name.value).ok_or_else(|| {
        let error = name.place.error(format!("unknown harness `{}`", shown(&name.value)));
        error.help(suggestion(&name, "harnesses", &names))
    })
}
