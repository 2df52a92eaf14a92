//! Grants for the command and the tools on `PATH`, and the variables that they need.

use std::path::{Path, PathBuf};

use super::automatic::{AutomaticGrant, Implied};
use super::extras::{Extras, PlacementKind};
use super::inputs::Inputs;
use super::links;
use crate::error::Result;
use crate::host::git::file;
use crate::host::toolchains::{Catalog, FilteredCopy, Need, Search, SearchScope, Toolchain, expand, secrets};
use crate::origin::Origin;
use crate::plan::access::{Access, OpensSeals, Right};
use crate::plan::view::Content;
use crate::policy;
use crate::text::{quoted, shown};

const COMMAND: Origin = Origin::BuiltIn("the command");
const TOOL: Origin = Origin::BuiltIn("a tool on PATH");

const MAX_COPIED_BYTES: u64 = 1 << 20;

/// What `compile` leaves for `finish`.
pub struct ToolFindings {
    command: Option<PathBuf>,
    copies: Vec<FilteredCopy>,
}

pub fn compile(inputs: &Inputs, implied: &mut Implied, extras: &mut Extras) -> Result<ToolFindings> {
    let Inputs { caller, paths, write_roots, .. } = inputs;
    let catalog: Catalog = policy::data::load!("toolchains.json")?;
    let path = search_path(inputs, &catalog);

    let mut search = Search::new(SearchScope {
        catalog: &catalog,
        caller,
        paths,
        path: &path,
        system: &inputs.defaults.system,
        write_roots,
    });
    let command = inputs.command.first().and_then(|name| search.command(name));
    search.tools();

    for Need { path, by_command } in search.needs {
        let (opens, origin) = if by_command { (OpensSeals::Stores, COMMAND) } else { (OpensSeals::Nothing, TOOL) };
        implied.grants.push(AutomaticGrant { path, write: false, opens, origin });
    }
    let found = search
        .settings
        .iter()
        .filter(|(tree, _)| !links::within(write_roots, tree))
        .flat_map(|(tree, settings)| secrets::find(tree, settings, &catalog, paths));
    implied.stores.extend(found.filter(|secret| !links::within(write_roots, secret)));
    search.toolchains.iter().for_each(|toolchain| variables(inputs, toolchain, extras));
    let copies = search.toolchains.iter().filter_map(|toolchain| toolchain.copy.clone()).collect();
    Ok(ToolFindings { command, copies })
}

/// Runs once `access` is final.
pub fn finish(inputs: &Inputs, access: &Access, findings: ToolFindings, extras: &mut Extras) {
    for copy in &findings.copies {
        if let Some((target, text)) = filtered(inputs, access, copy, &mut extras.notes) {
            extras.place(target, PlacementKind::File { content: Content::Bytes(text.into()), writable: true }, TOOL);
        }
    }
    // The command would just be "not found".
    let Some(command) = findings.command.map(|command| inputs.paths.resolve(&command)) else { return };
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

/// The place and the text of a copy. It is held to the rules of an automatic grant.
fn filtered(
    inputs: &Inputs,
    access: &Access,
    copy: &FilteredCopy,
    notes: &mut Vec<String>,
) -> Option<(PathBuf, String)> {
    let source = inputs.paths.resolve(&expand(&copy.path, inputs.caller)?);
    let target = inputs.home.join(copy.path.strip_prefix("~").ok()?);
    let is_denied = access.covering(None, &source.path).iter().any(|rule| rule.effect.hides());
    if is_denied || !source.kind.exists() || access.allows(&target, Right::Read) {
        return None;
    }
    let tables = match links::planted(&inputs.write_roots, &source) {
        Some(link) => Err(format!("the link {} lies where a sandboxed command can write", shown(&link.path))),
        // The parser's message would quote the file, which may hold secrets.
        None => file::read(&source.path, MAX_COPIED_BYTES)
            .map_err(|cause| cause.to_string())
            .and_then(|bytes| toml::from_slice::<toml::Table>(&bytes).map_err(|_| "it is not valid TOML".into())),
    };
    let mut tables =
        tables.inspect_err(|why| notes.push(format!("{} is left out: {why}", shown(&source.path)))).ok()?;
    tables.retain(|name, _| copy.keep.iter().any(|kept| kept == name));
    Some((target, tables.to_string()))
}
