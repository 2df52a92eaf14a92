//! Everything that is shown at a path of its own choosing: mounts, seeds, home files, and what the stages placed.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::expand::PathRequest;
use super::extras::{Extras, Placement, PlacementKind};
use super::inputs::Inputs;
use super::rules::Rules;
use super::{grants, links};
use crate::error::{Error, Result};
use crate::host::paths::{FileKind, Resolved};
use crate::host::toolchains::Need;
use crate::origin::Origin;
use crate::plan::access::{Authority, Effect, OpensSeals, Right, Rule};
use crate::plan::view::{Alias, Content, EntryKind, ViewEntry};
use crate::policy::{Filesystem, HomeFileSource};
use crate::text::{listed, shown};

static WORKSPACE: Origin = Origin::BuiltIn("the workspace");

/// From a home without mounts to the grants. A glob can match any number.
const MOST_LINKS: usize = 256;

/// The start of a link that is meant to lead nowhere. `ls -l` shows it.
const DEAD_END: &str = "/HOME is elsewhere; use the full path of";

#[derive(Default)]
pub struct ResolvedPlacements {
    /// Host trees, which are carved like any grant.
    pub aliases: Vec<Alias>,
    /// What is not the host's. Of two at one path, the later wins.
    pub entries: Vec<ViewEntry>,
    /// The paths of both, so that a new alias searches them only if it replaces one.
    taken: foldhash::HashSet<OsString>,
}

/// The policy's mounts and seeds, with their targets as it spells them.
pub fn asked_aliases(inputs: &Inputs) -> Vec<Alias> {
    let alias = |source, target, effect, origin, is_seed| Alias {
        target,
        grant: Rule::user(inputs.resolve(source).path, effect, origin),
        is_seed,
    };
    let mounts = inputs.policy.filesystem.mounts.iter().map(|mount| {
        let effect = if mount.write { Effect::AllowWrite } else { Effect::AllowRead };
        alias(&mount.source, inputs.workspace.join(&mount.target), effect, &mount.origin, false)
    });
    let seeds = inputs.policy.home.seed.iter().map(|seed| {
        let own_target = seed.target.as_ref().map(|target| inputs.home.join(target));
        let target = own_target.unwrap_or_else(|| inputs.workspace.join(&seed.source));
        alias(&seed.source, target, Effect::AllowRead, &seed.origin, true)
    });
    mounts.chain(seeds).collect()
}

pub fn resolve(rules: &Rules, extras: &mut Extras) -> Result<ResolvedPlacements> {
    let (inputs, mut placed) = (rules.inputs, ResolvedPlacements::default());
    let has_mounts = inputs.engine.capabilities.has_mounts();
    for Placement { target, what, origin } in std::mem::take(&mut extras.placements) {
        let what = match what {
            PlacementKind::Shared(ref source) | PlacementKind::SharedSeed(ref source) => {
                let source = inputs.paths.resolve(source);
                if rules.may_show(&source, OpensSeals::Stores) {
                    let seed = has_mounts
                        && matches!(what, PlacementKind::SharedSeed(_))
                        && source.kind == FileKind::Directory;
                    let grant = Rule::automatic(source.path, Effect::AllowRead, &origin).opening(OpensSeals::Stores);
                    placed.alias(place(rules, &target, source.kind == FileKind::Directory), grant, seed);
                }
                continue;
            }
            PlacementKind::RoleDirectory(source) => EntryKind::Role { source },
            PlacementKind::PrivateDirectory => EntryKind::Private { mode: 0o700 },
            PlacementKind::File { content, writable } => EntryKind::File { content, write: writable },
            PlacementKind::Link(text) => EntryKind::Link { text },
        };
        let path = place(rules, &target, what.is_directory());
        placed.taken.insert(path.clone().into());
        placed.entries.push(ViewEntry::new(path, what, Authority::Automatic, &origin));
    }

    for mount in &inputs.policy.filesystem.mounts {
        let (effect, right) =
            if mount.write { (Effect::AllowWrite, Right::Write) } else { (Effect::AllowRead, Right::Read) };
        let source = granted_source(rules, &mount.source, effect, right, &mount.origin)?;
        if mount.write {
            grants::refuse_unwritable(&source.path, &mount.origin, "mount it read-only")?;
        }
        refuse_planted_target(rules, &inputs.workspace.join(&mount.target), &mount.origin)?;
        let target = place(rules, &inputs.workspace.join(&mount.target), source.kind == FileKind::Directory);
        placed.explicit_alias(rules, target, Rule::user(source.path, effect, &mount.origin), false)?;
    }
    for seed in inputs.policy.home.seed.iter().filter(|_| has_mounts) {
        let named = inputs.workspace.join(&seed.source);
        let source = match granted_source(rules, &named, Effect::AllowRead, Right::Read, &seed.origin) {
            Err(refusal) if seed.optional => {
                let exists = inputs.paths.kind(&named).exists();
                extras.notes.extend(exists.then(|| format!("a seed is left out: {refusal}")));
                continue;
            }
            source => source?,
        };
        if source.kind != FileKind::Directory {
            let error = Error::new(format!("cannot seed {}: it is not a directory", shown(&named)));
            return Err(error.origin(&seed.origin).help("copy a file with --home-file"));
        }
        let own_target = seed.target.as_ref().map(|target| inputs.home.join(target));
        let target = place(rules, own_target.as_ref().unwrap_or(&named), true);
        // A cache that the user has granted for writing is meant to keep what is written.
        if seed.optional && rules.access.allows(&target, Right::Write) {
            continue;
        }
        own_target.iter().try_for_each(|target| refuse_planted_target(rules, target, &seed.origin))?;
        let caller = (inputs.caller.uid, inputs.caller.gid);
        if source.path.metadata().is_ok_and(|top| top.uid() != caller.0 || (top.gid() != caller.1 && caller.0 != 0)) {
            let path = shown(&source.path);
            extras.notes.push(format!("writes to the seed {path} may fail: its owner or its group is not yours"));
        }
        placed.explicit_alias(rules, target, Rule::user(source.path, Effect::AllowRead, &seed.origin), true)?;
    }
    for file in &inputs.policy.home.files {
        let content = match &file.from {
            HomeFileSource::Content(text) => Content::Bytes(text.clone().into_bytes()),
            HomeFileSource::File(source) => Content::HostFile(file_source(rules, source, &file.origin)?),
        };
        let path = place(rules, &inputs.home.join(&file.destination), false);
        if let Some(Alias { grant, .. }) = placed.aliases.iter().find(|it| it.target == path && it.grant.is_explicit())
        {
            return Err(cannot_show(grant, &path, &format!("{} puts a file there", file.origin)));
        }
        placed.entries.push(ViewEntry::new(
            path,
            EntryKind::File { content, write: true },
            Authority::User,
            &file.origin,
        ));
    }
    if !has_mounts {
        extras.notes.extend(placed.link_grants_from_home(rules));
    }
    for Need { path, by_command } in &extras.sought_in_home {
        let Some(relative) = below_home(inputs, path) else { continue };
        let (link, origin) = (EntryKind::Link { text: inputs.inside(path) }, Origin::BuiltIn("a wrapper's program"));
        let link = ViewEntry::new(inputs.home.join(relative), link, Authority::Automatic, &origin);
        placed.add_if_there_is_room(inputs, link, *by_command);
    }
    Ok(placed)
}

fn below_home<'a>(inputs: &Inputs, path: &'a Path) -> Option<&'a Path> {
    let home = inputs.caller.home.as_ref()?;
    let relative = path.strip_prefix(home).or_else(|_| path.strip_prefix(inputs.paths.resolve(home).path)).ok()?;
    let is_plain = relative.components().all(|it| matches!(it, Component::Normal(_)));
    (is_plain && relative.file_name().is_some()).then_some(relative)
}

impl ResolvedPlacements {
    /// Without mounts `HOME` is elsewhere, where a write to a granted `~/out` would be lost. Gives a note for the grants
    /// that `~` does not lead to.
    fn link_grants_from_home(&mut self, Rules { inputs, access, .. }: &Rules) -> Option<String> {
        let Filesystem { allow_read, allow_write, .. } = &inputs.policy.filesystem;
        let typed = allow_read.iter().chain(allow_write).filter(|it| it.glob.is_none());
        let typed = typed.filter(|it| inputs.resolve(&it.path).kind.exists()).map(|it| (&it.path, &it.origin));
        let resolved = access.rules().filter(|it| it.effect.grants() && it.is_explicit());
        let grants = typed.chain(resolved.map(|it| (&it.path, &it.origin))).chain([(&inputs.workspace, &WORKSPACE)]);
        let mut grants =
            Vec::from_iter(grants.filter_map(|(path, origin)| Some((below_home(inputs, path)?, path, origin))));
        grants.sort_by_key(|&(relative, ..)| relative);
        grants.dedup_by(|(inner, ..), (outer, ..)| inner.starts_with(outer));
        let above_writable = inputs.write_roots.iter().flat_map(|root| root.ancestors()).map(Path::as_os_str);
        let above_writable = foldhash::HashSet::from_iter(above_writable);
        let is_granted = |home: &&PathBuf| access.allows(&inputs.paths.resolve(home).path, Right::Read);
        let mut unlinked = Vec::from_iter(inputs.caller.home.iter().filter(is_granted));
        for (number, (relative, path, origin)) in grants.into_iter().enumerate() {
            // `cp -r` copies a link, so work on the supposed copy would change the original. Only a tool's own files
            // are worth that risk. For the rest a link that leads nowhere makes the write fail.
            let source = inputs.resolve(path).path;
            let is_workspace = source == inputs.workspace;
            let is_a_tools = relative.as_os_str().as_encoded_bytes().starts_with(b".");
            let has_writable = access.allows(&source, Right::Write) || above_writable.contains(source.as_os_str());
            let leads_there = !inputs.workspace.starts_with(&source) && (is_a_tools || !has_writable);
            let text = if leads_there { inputs.inside(path) } else { Path::new(DEAD_END).join(relative) };
            let link = ViewEntry::new(inputs.home.join(relative), EntryKind::Link { text }, Authority::User, origin);
            let is_placed = number < MOST_LINKS && self.add_if_there_is_room(inputs, link, false);
            unlinked.extend((!(is_workspace || is_placed && leads_there)).then_some(path));
        }
        let note = || format!("HOME is elsewhere, so `~` does not lead to {}; use the full path", listed(&unlinked));
        (!unlinked.is_empty()).then(note)
    }

    /// A link grants nothing, and gives way to all else. Only the command's may keep a role's directory from being the home.
    fn add_if_there_is_room(&mut self, inputs: &Inputs, link: ViewEntry, by_command: bool) -> bool {
        let aliases = self.aliases.iter().map(|alias| (&alias.target, false));
        let others = self.entries.iter().map(|entry| (&entry.path, entry.what.is_directory())).chain(aliases);
        let in_home = Vec::from_iter(others.filter(|(other, _)| other.starts_with(&inputs.home)));
        let is_role_alone = matches!(in_home[..], [(only, _)] if *only == inputs.home);
        let is_in_the_way = |&(other, may_hold): &(&PathBuf, bool)| {
            other.starts_with(&link.path) || link.path.starts_with(other) && !may_hold
        };
        let has_room = (by_command || !is_role_alone) && !in_home.iter().any(is_in_the_way);
        self.entries.extend(has_room.then_some(link));
        has_room
    }

    fn alias(&mut self, target: PathBuf, grant: Rule, is_seed: bool) {
        if !self.taken.insert(target.clone().into()) {
            self.aliases.retain(|alias| alias.target != target);
            self.entries.retain(|entry| entry.path != target);
        }
        self.aliases.push(Alias { target, grant, is_seed });
    }

    fn explicit_alias(&mut self, rules: &Rules, target: PathBuf, grant: Rule, seed: bool) -> Result<()> {
        let rival = self.aliases.iter().find(|alias| {
            alias.target == target
                && alias.grant.is_explicit()
                && (&alias.grant.path, alias.grant.effect) != (&grant.path, grant.effect)
        });
        let why = if let Some(rival) = rival {
            format!("{} shows {} there", rival.grant.origin, shown(&rival.grant.path))
        } else if target.parent().is_none()
            || target.starts_with("/proc")
            || ["/dev", "/dev/pts"].map(Path::new).contains(&&*target)
        {
            "the sandbox needs its own there".into()
        } else if seed
            && target != rules.inputs.workspace
            && rules.access.at(&target).iter().any(|rule| rule.effect == Effect::AllowWrite)
        {
            "it is granted for writing, and a seed would lose the writes".into()
        } else if target == rules.inputs.workspace {
            "the workspace is there".into()
        } else {
            self.alias(target, grant, seed);
            return Ok(());
        };
        Err(cannot_show(&grant, &target, &why))
    }
}

fn cannot_show(grant: &Rule, target: &Path, why: &str) -> Error {
    let message = format!("cannot show {} at {}: {why}", shown(&grant.path), shown(target));
    Error::new(message).origin(&grant.origin).help("choose another target")
}

/// A link that one run left must not choose what the next run's mount covers.
fn refuse_planted_target(rules: &Rules, target: &Path, origin: &Origin) -> Result<()> {
    let resolved = rules.inputs.paths.resolve(target);
    let Some(link) = links::planted(&rules.write_roots, &resolved) else { return Ok(()) };
    let (target, link) = (shown(target), shown(&link.path));
    let message = format!("cannot show anything at {target}: the link {link} lies where a sandboxed command can write");
    Err(Error::new(message).origin(origin).help("choose a target with no such link on the way"))
}

fn granted_source(rules: &Rules, named: &Path, effect: Effect, right: Right, origin: &Origin) -> Result<Resolved> {
    let named = rules.inputs.workspace.join(named);
    let source = rules.inputs.paths.resolve(&named);
    if !source.kind.exists() {
        return Err(grants::missing(&named, &source, origin).help("correct the path, or create it"));
    }
    grants::refuse_kernel_tree(&source.path, origin)?;
    rules.refuse_sealed(&named, &source.path, PathRequest::Rule(effect), origin)?;
    links::refuse_planted(&rules.write_roots, &rules.access, &source, right, origin)?;
    Ok(source)
}

/// The source of a home file may lie in a store or a protected root: naming it is the purpose.
fn file_source(rules: &Rules, named: &Path, origin: &Origin) -> Result<PathBuf> {
    let named = rules.inputs.workspace.join(named);
    let source = rules.inputs.paths.resolve(&named);
    if source.kind != FileKind::File {
        let why = if source.kind.exists() { "it is not a regular file" } else { "it does not exist" };
        let error = Error::new(format!("cannot copy {} into the home: {why}", shown(&named)));
        return Err(error.origin(origin).help("name a file; a directory can be shown with --seed"));
    }
    links::refuse_planted(&rules.write_roots, &rules.access, &source, Right::Read, origin)?;
    Ok(source.path)
}

/// Where `target` is inside: the host's links count only where the view shows them.
pub fn place(rules: &Rules, target: &Path, directory: bool) -> PathBuf {
    let mut place = PathBuf::from("/");
    let mut components = target.components().peekable();
    while let Some(component) = components.next() {
        match component {
            Component::ParentDir => drop(place.pop()),
            Component::Normal(name) => place.push(name),
            _ => continue,
        }
        // A file is mounted on a link itself, so that it is there whatever the link says.
        let follows = directory || components.peek().is_some();
        let is_shown = || {
            let mirrored = |chain: &super::rules::LinkChain| {
                !chain.named.starts_with(&rules.inputs.home) && chain.links.iter().any(|link| link.path == place)
            };
            rules.access.allows(&place, Right::Read) || rules.link_chains.iter().any(mirrored)
        };
        if follows && is_shown() {
            place = rules.inputs.paths.resolve(&place).path;
        } else if let Some(image) = rules.inputs.image.as_ref().filter(|_| follows) {
            place = super::image::rules::follow(image, rules, place);
        }
    }
    place
}
