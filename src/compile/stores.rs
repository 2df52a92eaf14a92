//! The built-in credential stores, and the probes that prove every seal before the launch.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::automatic::Implied;
use super::inputs::Inputs;
use super::links;
use super::rules::Rules;
use super::secret_shapes::SecretShapes;
use crate::error::Result;
use crate::host::paths::{FileKind, Lstat, Resolver, joined};
use crate::origin::Origin;
use crate::plan::Probe;
use crate::plan::access::{Access, Effect, Rule};
use crate::plan::view::{View, below, is_among_devices, moved, tree_order};
use crate::policy;

/// The directories of a home in which so many stores may lie that one listing is quicker than a look at each.
const CROWDED: [&str; 2] = ["", ".config/"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stores {
    stores: Vec<String>,
    histories: Vec<String>,
    settings: Vec<String>,
    system: Vec<PathBuf>,
}

pub fn hide(
    rules: &mut Rules,
    Implied { agent_stores, stores: more, .. }: &Implied,
    notes: &mut Vec<String>,
) -> Result<()> {
    let stores: Stores = policy::data::load!("credential-stores.json")?;
    let (caller, paths) = (rules.inputs.caller, rules.inputs.paths);

    for home in caller.homes() {
        for directory in CROWDED.into_iter().filter(|dir| paths.kind(&joined(home, dir)) == FileKind::Directory) {
            let below = stores.stores.iter().chain(&stores.settings).filter_map(|entry| entry.strip_prefix(directory));
            // Without a listing, each is looked up by itself.
            let _ = paths.list(&joined(home, directory), below.filter(|entry| !entry.starts_with('$')));
        }
    }
    let mut listed = places(&stores.stores, rules.inputs, notes);
    let histories = places(&stores.histories, rules.inputs, notes).into_iter();
    listed.extend(histories.filter(|file| !links::within(&rules.write_roots, &paths.resolve(file).path)));
    let mut settings = places(&stores.settings, rules.inputs, notes);
    settings.retain(|file| paths.kind(file) == FileKind::File);
    if !settings.is_empty() {
        let shapes = SecretShapes::load()?;
        listed.extend(settings.into_iter().filter(|file| shapes.is_in_file(&paths.resolve(file).path)));
    }
    let usual_state = caller.homes().map(|home| home.join(".local/state/sandbox-run"));
    listed.extend(usual_state.chain(caller.state_dir(None)).chain(rules.inputs.state_dir.clone()));

    let origin = Origin::BuiltIn("a credential store");
    for (index, store) in agent_stores.iter().chain(&listed).chain(more.iter()).enumerate() {
        let resolved = paths.resolve(store);
        // `ln -s /dev/null ~/.bash_history` is a common way to keep no history.
        if is_among_devices(&resolved.path) {
            continue;
        }
        rules.restrict(Rule::automatic(store, Effect::Store, &origin), &resolved);
        if index < agent_stores.len() {
            rules.agent_stores.push(resolved.path);
        }
    }
    if caller.uid == 0 {
        // Masked and watched, not `lasting`: rebuilding /etc would cost every run of root's a mount for each entry.
        for store in stores.system.iter().map(|store| paths.resolve(store)) {
            rules.add_restriction(Rule::automatic(store.path, Effect::Store, &origin));
        }
    }
    Ok(())
}

/// Where the entries of `policies/credential-stores.json` are for this caller.
fn places(entries: &[String], inputs: &Inputs, notes: &mut Vec<String>) -> Vec<PathBuf> {
    let caller = inputs.caller;
    let mut places = Vec::with_capacity(entries.len());
    for entry in entries {
        let Some(moved) = entry.strip_prefix('$') else {
            places.extend(caller.homes().map(|home| joined(home, entry)).chain(caller.moved_by_xdg(entry.as_ref())));
            continue;
        };
        let (variable, rest) = moved.split_once(['/', ':']).unwrap_or((moved, ""));
        let Some(value) = caller.var(variable) else { continue };
        let values = if moved.ends_with(':') { std::env::split_paths(value).collect() } else { vec![value.into()] };
        for value in values.into_iter().filter(|value: &PathBuf| !value.as_os_str().is_empty()) {
            let in_home = value.strip_prefix("~").ok().zip(caller.homes().next()).map(|(rest, home)| home.join(rest));
            let place: PathBuf = in_home.unwrap_or_else(|| caller.cwd.join(&value)).join(rest).components().collect();
            // Such a value means wherever the tool happens to start, and no run could start in a store.
            if value.is_relative() && caller.cwd.starts_with(inputs.paths.resolve(&place).path) {
                notes.push(format!("{variable} names the current directory or one above it, so that is not hidden"));
            } else {
                places.push(place);
            }
        }
    }
    places
}

/// One probe for each seal that exists, and one more wherever a mount shows its parent.
pub fn probes(access: &Access, view: &View, paths: &Resolver) -> Vec<Probe> {
    let exists = |path: &Path| matches!(paths.entry(path), Lstat::Plain(kind) if kind.exists());
    let seals =
        access.rules().filter(|rule| rule.effect.seals() && exists(&rule.path) && access.seal(&rule.path).is_some());
    let mut sealed: Vec<&Path> = seals.map(|rule| rule.path.as_path()).collect();
    sealed.sort_by(|a, b| tree_order(a, b));
    sealed.dedup();
    let mut probes = Vec::new();
    for path in sealed {
        // It is gone again, so there is nothing that could show.
        let Ok(object) = path.symlink_metadata() else { continue };
        let aliases =
            view.aliases.iter().filter(|alias| alias.grant.path != path && below(path, &alias.grant.path).is_some());
        let places = aliases.map(|alias| moved(path, &alias.grant.path, &alias.target));
        let probe = |inside| Probe {
            path: path.into(),
            inside,
            directory: object.is_dir(),
            device: object.dev(),
            inode: object.ino(),
        };
        probes.extend([path.into()].into_iter().chain(places).map(probe));
    }
    probes
}
