//! Grants for the command and the tools on `PATH`, and the variables that they need.

mod settings;
mod shims;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use settings::ToolSettings;

use super::automatic::{AutomaticGrant, Implied};
use super::extras::{Extras, PlacementKind};
use super::image::programs;
use super::inputs::Inputs;
use super::links;
use super::rules::Rules;
use crate::error::Result;
use crate::host::toolchains::{Catalog, Need, Search, SearchScope, Store, Toolchain, expand, secrets};
use crate::origin::Origin;
use crate::plan::access::{OpensSeals, Right};
use crate::plan::network::Network;
use crate::policy;
use crate::text::{quoted, shown};

const COMMAND: Origin = Origin::BuiltIn("the command");
const TOOL: Origin = Origin::BuiltIn("a tool on PATH");

/// What `compile` leaves for `finish`.
pub struct ToolFindings {
    command: Option<PathBuf>,
    /// The settings inside toolchains that hold a secret.
    hidden_settings: Vec<PathBuf>,
    /// Each with the tree that holds it.
    stores: Vec<(PathBuf, Store)>,
}

pub fn compile(inputs: &Inputs, is_agent: bool, implied: &mut Implied, extras: &mut Extras) -> Result<ToolFindings> {
    let Inputs { caller, paths, write_roots, .. } = inputs;
    let catalog: Catalog = policy::data::load!("toolchains.json")?;
    // On an image, only an agent takes its interpreter from the host.
    let path = if inputs.image.is_none() || is_agent { search_path(inputs, &catalog) } else { Vec::new() };

    let mut search = Search::new(SearchScope {
        catalog: &catalog,
        caller,
        paths,
        path: &path,
        system: inputs.image.as_ref().map_or(&inputs.defaults.system, |image| &image.facts.relocated),
        write_roots,
    });
    let is_hosts =
        |name: &&OsString| inputs.image.as_ref().is_none_or(|it| programs::is_hosts(it, inputs, name, is_agent));
    let command = inputs.command.first().filter(is_hosts).and_then(|name| search.command(name));
    if let (None, Some(shim)) = (&command, search.shims.first()) {
        return Err(shims::leads_nowhere(shim));
    }
    if inputs.image.is_none() {
        search.tools();
    }
    shims::pass_over(inputs, &search.shims, implied, extras);
    if let Some(image) = &inputs.image {
        let interpreters = is_agent.then_some(&path[..]);
        programs::Carrier::new(image, inputs, &mut search.needs, extras).carry(command.as_deref(), interpreters);
    }

    if !inputs.engine.capabilities.has_mounts() {
        extras.sought_in_home = search.sought_in_home();
    }
    for Need { path, by_command } in search.needs {
        let (opens, origin) = if by_command { (OpensSeals::Stores, COMMAND) } else { (OpensSeals::Nothing, TOOL) };
        implied.grants.push(AutomaticGrant { path, write: false, opens, origin });
    }
    let found = search
        .settings
        .iter()
        .filter(|(tree, _)| !links::within(write_roots, tree))
        .flat_map(|(tree, settings)| secrets::find(tree, settings, &catalog, paths));
    let hidden_settings: Vec<_> = found.filter(|secret| !links::within(write_roots, secret)).collect();
    implied.stores.extend(hidden_settings.iter().cloned());
    search.toolchains.iter().for_each(|toolchain| variables(inputs, toolchain, extras));
    let stores = search.toolchains.iter().filter_map(|it| Some((it.trees.first()?.place(caller)?, it.store.clone()?)));
    Ok(ToolFindings { command, hidden_settings, stores: stores.collect() })
}

/// Runs once the access tree is final.
pub fn finish(rules: &Rules, network: &Network, findings: ToolFindings, extras: &mut Extras) -> Result<()> {
    findings.command.inspect(|command| note_planted_command(rules, command, extras));
    findings.stores.iter().for_each(|(tree, store)| seed_store(rules, tree, store, extras));
    ToolSettings::load()?.carry(rules, network, &findings.hidden_settings, extras)
}

/// A project's packages name the store that they came from, so it keeps its path wherever a seed is possible.
fn seed_store(Rules { inputs, access, .. }: &Rules, tree: &Path, store: &Store, extras: &mut Extras) {
    let (real, mut place) = (inputs.paths.resolve(tree).path, tree.join(&store.path));
    if !access.allows(&inputs.paths.resolve(&place).path, Right::Write) {
        // A seed would take the writes that are meant for the host.
        let is_free = !inputs.write_roots.iter().any(|root| root.starts_with(&real));
        if is_free && inputs.engine.capabilities.has_mounts() && access.allows(&real, Right::Read) {
            extras.place(&real, PlacementKind::SharedSeed(real.clone()), TOOL);
        } else {
            place = inputs.home.join(".cache").join(&store.variable);
        }
    }
    extras.set_env(&store.variable, place, TOOL);
}

/// The command would just be "not found".
fn note_planted_command(Rules { inputs, access, .. }: &Rules, command: &Path, extras: &mut Extras) {
    let command = inputs.paths.resolve(command);
    let decision = access.decide(&command.path, Right::Read);
    if let Some(link) = links::planted(&inputs.write_roots, &command)
        && command.kind.exists()
        && decision.fix(&command.path, Right::Read).is_some()
    {
        let prefix = command.path.parent().filter(|directory| directory.ends_with("bin")).and_then(Path::parent);
        extras.notes.push(format!(
            "{} leads to {}, but a link in a write root grants nothing; if you trust it, use --allow-read {}",
            shown(&link.path),
            shown(&command.path),
            quoted(prefix.filter(|prefix| !inputs.home.starts_with(prefix)).unwrap_or(&command.path)),
        ));
    }
}

/// The absolute entries of the `PATH` that the command gets.
fn search_path(inputs: &Inputs, catalog: &Catalog) -> Vec<PathBuf> {
    let set = inputs.policy.env.set.iter().rfind(|set| set.value.0 == "PATH").map(|set| set.value.1.as_os_str());
    // One that is set for an image says nothing of the host.
    let set = set.filter(|_| inputs.image.is_none());
    let entries = std::env::split_paths(set.or(inputs.caller.var("PATH")).unwrap_or_default());
    entries
        .filter(|entry| entry.is_absolute() && !catalog.skipped.iter().any(|skipped| entry.starts_with(skipped)))
        .collect()
}

fn variables(inputs: &Inputs, toolchain: &Toolchain, extras: &mut Extras) {
    // Also where a tree is at its usual place, because the home inside may be somewhere else.
    for tree in &toolchain.trees {
        if let Some((name, place)) = tree.variable.as_ref().zip(tree.place(inputs.caller)) {
            extras.set_env(name, place, TOOL);
        }
    }
    toolchain.pass.iter().for_each(|name| extras.pass_env(name, TOOL));
    for (name, value) in &toolchain.set {
        expand(Path::new(value), inputs.caller).inspect(|value| extras.set_env(name, value, TOOL));
    }
}
