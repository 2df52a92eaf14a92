//! Readies a plan for being changed, and works out what a change does to a sandbox that is running.
//!
//! The compiler judges the old policy and the new one as the host is now, so that only the change shows between them.

mod files;
mod network;
mod trees;

use std::path::PathBuf;

use super::engine::{SCRATCH_PREFIX, scratch_parent};
use super::extras::Extras;
use super::inputs::Inputs;
use super::links;
use super::rules::Rules;
use super::system::OWN;
use crate::error::{Error, Result};
use crate::host::caller::passing_runs;
use crate::host::paths::FileKind;
use crate::origin::Origin;
use crate::plan::Plan;
use crate::plan::access::{Authority, Effect, Right, Rule};
use crate::plan::live::{Live, Update};
use crate::plan::snapshots::Snapshots;
use crate::plan::view::{EntryKind, HostTree, LandlockRights, View, ViewEntry, tree_order};
use crate::policy::{Change, NetworkMode, PathRule, Policy, Surroundings};
use crate::text::shown;

const PROGRAM: &str = "sandbox-run";
/// Each costs every launch a directory and a rule.
const SPARE_DIRECTORIES: usize = 4;

/// The state directory is a store, so only the list in memory needs this.
pub(super) fn hide_other_runs(rules: &mut Rules) {
    let list = rules.inputs.paths.resolve(&passing_runs());
    if !rules.inputs.routes(&rules.access, &list.path, Right::Read).is_empty() {
        rules.restrict(Rule::automatic(&list.path, Effect::DenyRead, &Origin::BuiltIn("the list of runs")), &list);
    }
}

/// Of the homes of runs without mounts, only those that exist by now can be hidden.
pub(super) fn hide_other_homes(rules: &mut Rules, notes: &mut Vec<String>) {
    let (inputs, origin) = (rules.inputs, Origin::BuiltIn("another run's home"));
    let shared = inputs.paths.resolve(scratch_parent(inputs.caller)).path;
    if inputs.routes(&rules.access, &shared, Right::Read).is_empty() {
        return;
    }
    let can_hide = inputs.engine.capabilities.has_mounts() || !rules.writes_host(&shared);
    let reach = if can_hide { "sees those that start later" } else { "can change them" };
    notes
        .push(format!("{} holds the private homes of runs under Landlock alone, and this run {reach}", shown(&shared)));
    let is_scratch = |name: &str| {
        name.strip_prefix(SCRATCH_PREFIX).is_some_and(|id| id.len() == 16 && u64::from_str_radix(id, 16).is_ok())
    };
    let entries = shared.read_dir().into_iter().flatten().flatten();
    for entry in entries.filter(|entry| can_hide && entry.file_name().to_str().is_some_and(is_scratch)) {
        let other = inputs.paths.resolve(&entry.path());
        rules.restrict(Rule::automatic(&other.path, Effect::DenyRead, &origin), &other);
    }
}

/// Puts our own program on `PATH`, so that the command can ask for more.
pub(super) fn offer_program(inputs: &Inputs, extras: &mut Extras) {
    let is_in =
        |directory: PathBuf| directory.is_absolute() && inputs.paths.kind(&directory.join(PROGRAM)) == FileKind::File;
    let is_found = std::env::split_paths(inputs.caller.var("PATH").unwrap_or_default()).any(is_in);
    if inputs.offered_program().is_some() && (!is_found || inputs.image.is_some()) {
        extras.first_on_path = Some(inputs.generated_dir().join("bin"));
    }
}

/// Leaves the entries' parents to be linked again.
pub(super) fn prepare(inputs: &Inputs, plan: &mut Plan) {
    if let Some(program) = inputs.offered_program().filter(|program| plan.access.hiding(program).is_none()) {
        let tree = HostTree {
            source: program.into(),
            directory: false,
            write: false,
            devices: false,
            restricts: false,
            optional: true,
            owner: None,
            pins: Vec::new(),
        };
        let path = inputs.generated_dir().join("bin").join(PROGRAM);
        insert(&mut plan.view, ViewEntry::new(path, EntryKind::Host(tree), Authority::System, &OWN));
    }
    let is_fit = |directory: &PathBuf| {
        let is_written =
            || links::within(&links::final_write_roots(inputs, &plan.access), directory.parent().unwrap_or(directory));
        !inputs.is_attended || inputs.paths.kind(directory).exists() || plan.agent.role.is_some() || !is_written()
    };
    let has_rules = plan.walls.has_mounts() && plan.walls.landlock.is_some();
    plan.live = Live {
        state_dir: inputs.state_dir.clone().filter(is_fit),
        state_is_moved: inputs.state_is_moved(),
        open_directories: Vec::from_iter(has_rules.then(|| beside_workspace(plan)).flatten()),
        spare_directories: if has_rules { SPARE_DIRECTORIES } else { 0 },
    };
}

/// Landlock's rules cannot be widened later. This one gives nothing that is in view today a right that it lacks.
fn beside_workspace(plan: &Plan) -> Option<(PathBuf, LandlockRights)> {
    let parent = plan.workspace.parent().filter(|parent| parent.parent().is_some())?;
    let is_ours =
        matches!(plan.view.holder(parent)?.what, EntryKind::Frame) && !plan.access.allows(parent, Right::Read);
    let is_read_only =
        |entry: &ViewEntry| matches!(entry.what, EntryKind::Host(HostTree { write: false, restricts: false, .. }));
    let has_read_only = plan.view.entries_below(parent).iter().any(is_read_only);
    is_ours.then(|| (parent.into(), if has_read_only { LandlockRights::Read } else { LandlockRights::Write }))
}

/// Gives the new policy too. Nothing is changed yet.
pub fn update(
    running: &Plan,
    policy: &Policy,
    change: &Change,
    around: Surroundings,
    compile: impl Fn(&Policy) -> Result<Plan>,
) -> Result<(Update, Policy)> {
    let mut update = Update { next: running.clone(), additions: Vec::new(), trees: None, notes: Vec::new() };
    let (hosts, paths) = change.split();
    let with_hosts = hosts.applied_to(policy, around)?;
    let with_both = paths.applied_to(&with_hosts, around)?;
    let before = compile(&for_an_update(&with_hosts))?;
    if hosts.count() > 0 {
        network::change(&mut update, &hosts, &before)?;
    }
    if paths.count() > 0 {
        let asked = |all: &[PathRule], earlier: usize| {
            Vec::from_iter(all[earlier..].iter().filter(|rule| rule.glob.is_none()).map(|rule| rule.path.clone()))
        };
        let (old, new) = (&with_hosts.filesystem, &with_both.filesystem);
        let asked = [
            (asked(&new.allow_read, old.allow_read.len()), Right::Read),
            (asked(&new.allow_write, old.allow_write.len()), Right::Write),
        ];
        let mut granted = for_an_update(&with_both);
        granted.expect.denied.clone_from(&policy.expect.denied);
        let after = compile(&granted)?;
        network::keep_sources(running, &after)?;
        if after.bridge.as_ref().map(|it| &it.outside) != before.bridge.as_ref().map(|it| &it.outside) {
            return Err(not_live("grant that", "the programs that fetch, push or sign outside may use it"));
        }
        update.notes.extend(after.notes.iter().filter(|note| !before.notes.contains(note)).cloned());
        follow_snapshots(&mut update, &before, &after);
        files::change(&mut update, &before, after, &asked)?;
    }
    super::view::link_parents(&mut update.next.view.entries);
    Ok((update, with_both))
}

/// A grant may open a workspace that the run could not change at launch, and so took no snapshot of.
fn follow_snapshots(update: &mut Update, before: &Plan, after: &Plan) {
    let Some(needed) = after.snapshots.as_ref().filter(|_| before.snapshots.is_none()) else { return };
    let note = "this run has no snapshot, so `undo` cannot take back what it writes in the workspace; \
        for one, start with --snapshot";
    update.notes.extend(needed.new.as_ref().map(|_| note.into()));
    update.next.snapshots = Some(Snapshots { new: None, ..needed.clone() });
}

/// A launch would refuse a secret with no network. Cutting a run off must always work.
fn for_an_update(policy: &Policy) -> Policy {
    let mut policy = policy.clone();
    // They were checked at launch, and a deny is the user's later word.
    policy.expect = Default::default();
    if policy.network.mode.as_ref().is_some_and(|mode| mode.value == NetworkMode::None) {
        (policy.credentials.secrets, policy.agent.login, policy.limits.requests) = Default::default();
    }
    policy
}

fn not_live(what: impl AsRef<str>, why: impl AsRef<str>) -> Error {
    Error::new(format!("cannot {} in a running sandbox: {}", what.as_ref(), why.as_ref()))
        .help("start a new run with that flag")
}

/// In the place of any entry at its path.
fn insert(view: &mut View, entry: ViewEntry) {
    match view.entries.binary_search_by(|it| tree_order(&it.path, &entry.path)) {
        Ok(index) => view.entries[index] = entry,
        Err(index) => view.entries.insert(index, entry),
    }
}
