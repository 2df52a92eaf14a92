//! Shows each named file that no rule keeps out, and says what is missing.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::record::MAX_FILES;
use super::{Found, NamedFile, Namer, Purpose};
use crate::compile::agent::layout::Layout;
use crate::compile::agent::{AgentOnHost, shared};
use crate::compile::automatic::AutomaticGrant;
use crate::compile::extras::{Extras, PlacementKind};
use crate::compile::image::programs;
use crate::compile::links;
use crate::compile::placements::place;
use crate::compile::profiles::Catalog;
use crate::compile::rules::Rules;
use crate::error::{Error, Result};
use crate::host::paths::{FileKind, Resolved};
use crate::origin::Origin;
use crate::plan::access::{OpensSeals, Right};
use crate::plan::network::{Mode, Network, Target};
use crate::plan::view::Content;
use crate::text::{quoted, shown};

/// Why a file is left out, as a clause, and what would bring it in.
struct Obstacle(String, String);

pub fn show(
    rules: &mut Rules,
    catalog: &Catalog,
    subject: &AgentOnHost,
    found: &Found,
    extras: &mut Extras,
) -> Result<()> {
    let inputs = rules.inputs;
    let shared = LazyCell::new(|| shared::all_places(inputs, catalog));
    let (mut left_out, mut noted) = (BTreeSet::new(), BTreeSet::new());
    let (logs, files): (Vec<_>, Vec<_>) = found.files.iter().partition(|named| named.by.purpose == Purpose::Log);
    for named @ NamedFile { path, by, .. } in files {
        let resolved = inputs.paths.resolve(path);
        if by.file.as_ref().is_some_and(|namer| left_out.contains(namer)) || !is_heard(rules, by) {
            left_out.insert(resolved.path);
            continue;
        }
        let is_open = || links::within(&shared, &resolved.path) || is_own_config(rules, subject, &resolved);
        let note = match obstacle(rules, subject, named, &resolved, is_open) {
            _ if by.purpose == Purpose::Output => lost_output(rules, named, &resolved),
            None if by.purpose == Purpose::Copied => None,
            None => {
                grant(rules, subject, named, &resolved, extras);
                read_only(rules, named, &resolved)
            }
            Some(Obstacle(why, fix)) if by.purpose == Purpose::Copied => {
                return Err(Error::new(format!("cannot copy {} of {}: {why}", shown(path), by.label)).help(fix));
            }
            Some(Obstacle(why, fix)) if by.purpose == Purpose::Safety => {
                let message =
                    format!("cannot carry in {}, which {} names to hold the agent back: {why}", shown(path), by.label);
                return Err(Error::new(message).help(fix));
            }
            Some(Obstacle(why, fix)) => {
                left_out.insert(resolved.path.clone());
                let is_told = match by.purpose {
                    Purpose::Guess { is_guards } => is_guards || named.holds_secret,
                    // What is hidden on purpose is what a guard protects.
                    Purpose::Mentioned => {
                        rules.access.hiding(&resolved.path).is_none() || is_own_config(rules, subject, &resolved)
                    }
                    _ => true,
                };
                is_told.then(|| format!("{}, which {} names, is left out: {why}; {fix}", shown(path), by.label))
            }
        };
        extras.notes.extend(note.filter(|_| noted.insert(resolved.path)));
    }
    logs.into_iter().for_each(|log| stand_in_for_log(rules, subject, log, extras));
    if found.is_cut_short {
        extras.notes.push(format!("your config names more than {MAX_FILES} files; show the rest with --allow-read"));
    }
    Ok(())
}

/// An empty file of this run's, since the directory is missing inside, or read-only.
fn stand_in_for_log(rules: &Rules, subject: &AgentOnHost, log: &NamedFile, extras: &mut Extras) {
    let (inputs, resolved) = (rules.inputs, rules.inputs.paths.resolve(&log.path));
    let is_free = rules.access.hiding(&resolved.path).is_none() || is_own_config(rules, subject, &resolved);
    let is_missed =
        resolved.kind == FileKind::File && !log.path.is_symlink() && !rules.access.allows(&resolved.path, Right::Read);
    if !is_free || !is_missed || !log.by.is_trusted {
        return;
    }
    let inside = Layout::inside(&subject.host, inputs);
    let spellings = [&log.path].into_iter().chain(&log.also_at);
    for target in spellings.map(|path| place(rules, &inside.translate(&subject.host, path), false)) {
        let can_place = inputs.engine.capabilities.has_mounts()
            || target.starts_with(&inputs.home) && rules.access.seal(&resolved.path).is_none();
        if can_place && target.parent().is_some_and(|parent| parent != inputs.home && parent != inside.directory()) {
            let origin = Origin::Text(format!("a log of {}", log.by.label).into());
            extras.place(target, PlacementKind::File { content: Content::Bytes(Vec::new()), writable: true }, origin);
        }
    }
}

/// Whether the agent may get a copy of a file that an argument names.
pub fn may_copy(rules: &Rules, subject: &AgentOnHost, file: &Resolved) -> bool {
    let is_open = || rules.access.seal(&file.path).is_none() || is_own_config(rules, subject, file);
    rules.access.allows(&file.path, Right::Read) || rules.may_show(file, OpensSeals::Stores) && is_open()
}

/// A file that a rule hides names nothing.
fn is_heard(rules: &Rules, by: &Namer) -> bool {
    let namer = by.file.as_ref().map(|file| rules.inputs.paths.resolve(file));
    namer.is_none_or(|it| rules.may_show(&it, OpensSeals::Stores) || rules.access.allows(&it.path, Right::Read))
}

fn obstacle(
    rules: &Rules,
    subject: &AgentOnHost,
    NamedFile { path, by, holds_secret, .. }: &NamedFile,
    resolved: &Resolved,
    is_open: impl Fn() -> bool,
) -> Option<Obstacle> {
    let is_shared = || {
        subject.inputs.shares_config() && links::within(&shared::places(rules.inputs, subject.profile), &resolved.path)
    };
    let may_show = rules.may_show(resolved, OpensSeals::Stores);
    if rules.inputs.image.as_ref().is_some_and(|image| programs::is_missing(image, rules.inputs, path)) {
        return Some(Obstacle("the image lacks it".into(), "install it in the image".into()));
    }
    if rules.access.allows(&resolved.path, Right::Read) || may_show && is_shared() {
        return None;
    }
    let grant = |flag: &str| format!("add {flag} {}", quoted(&resolved.path));
    let is_sealed = rules.access.seal(&resolved.path).is_some();
    let readable = grant(if is_sealed { "--allow-credential" } else { "--allow-read" });
    let is_writable = |file: &PathBuf| links::within(&rules.write_roots, file);
    let why = if !may_show || is_sealed && !is_open() {
        let is_ruled = rules.access.hiding(&resolved.path).is_some_and(|rule| rule.is_explicit());
        return Some(Obstacle(why_hidden(rules, resolved), if is_ruled { "drop that rule".into() } else { readable }));
    } else if !by.is_trusted || by.file.as_ref().is_some_and(is_writable) {
        "what a sandboxed command can write names no file into view"
    } else if by.purpose == Purpose::Mentioned {
        "a guard may need it, or only protect it"
    } else if *holds_secret {
        "it may hold a secret"
    } else if by.purpose == Purpose::Ungranted {
        "only a flag or a policy shows a directory to work in"
    } else if rules.inputs.homes.iter().any(|home| home.starts_with(&resolved.path)) {
        "it holds your whole home"
    } else if ["/tmp", "/var/tmp", "/run"].iter().any(|own| path == Path::new(own)) {
        "the sandbox has its own"
    } else {
        return None;
    };
    Some(Obstacle(why.into(), readable))
}

/// Why `Rules::may_show` says no, as a clause.
pub fn why_hidden(rules: &Rules, resolved: &Resolved) -> String {
    if let Some(link) = links::planted(&rules.write_roots, resolved) {
        return format!("the link {} lies where a sandboxed command can write", shown(&link.path));
    }
    let steps = [&resolved.path].into_iter().chain(resolved.links.iter().map(|link| &link.path));
    let mut covering = steps.flat_map(|path| rules.access.covering(None, path));
    match covering.find(|rule| rule.effect.hides() && rule.is_explicit()) {
        Some(rule) => format!("{} is hidden by {}", shown(&rule.path), rule.origin),
        None => rules.access.decide(&resolved.path, Right::Read).reason(),
    }
}

/// Whether a path lies in the agent's own directory, and is neither a login, nor settings, nor a record of its runs.
fn is_own_config(rules: &Rules, subject: &AgentOnHost, resolved: &Resolved) -> bool {
    let (profile, real) = (subject.profile, |path: &Path| rules.inputs.paths.resolve(path).path);
    let settings = || profile.settings.iter().filter(|spec| !spec.as_is).map(|spec| &spec.path);
    let holders = settings().filter_map(|spot| Some(real(subject.host.locate(spot).parent()?)));
    let own: Vec<_> = holders.chain([real(&subject.host.directory())]).collect();
    let lists = [&profile.footprint.logins, &profile.history, &profile.per_run, &profile.private];
    let mut private = lists.into_iter().flatten().chain(settings()).map(|spot| real(&subject.host.locate(spot)));
    let mut seals = rules.access.covering(None, &resolved.path).into_iter().filter(|rule| rule.effect.seals());
    // As bytes, so that a backup beside a file counts as the file.
    let bytes = |path: &Path| path.as_os_str().as_encoded_bytes().to_vec();
    let overlaps = |path: PathBuf| {
        path.starts_with(&resolved.path)
            || match bytes(&resolved.path).strip_prefix(&*bytes(&path)) {
                Some(rest) => !rest.first().is_some_and(u8::is_ascii_alphanumeric),
                None => false,
            }
    };
    seals.all(|seal| own.contains(&seal.path) && seal.path != resolved.path) && !private.any(overlaps)
}

fn grant(rules: &mut Rules, subject: &AgentOnHost, named: &NamedFile, resolved: &Resolved, extras: &mut Extras) {
    let (inputs, origin) = (rules.inputs, Origin::Text(format!("named by {}", named.by.label).into()));
    let inside = Layout::inside(&subject.host, inputs);
    let shared: Vec<_> = subject.profile.shown().map(|it| inside.locate(it)).collect();
    // Where a link on the way lies in an agent's directory, the file itself stands inside.
    let is_plain =
        resolved.links.iter().map(|link| &link.path).chain([&resolved.path]).all(|it| rules.access.seal(it).is_none());
    if rules.access.seal(&resolved.path).is_none()
        && !(rules.access.allows(&resolved.path, Right::Read) && resolved.links.is_empty())
    {
        let path = if is_plain { named.path.clone() } else { resolved.path.clone() };
        rules.grant_automatically(&AutomaticGrant {
            path,
            write: false,
            opens: OpensSeals::Nothing,
            origin: origin.clone(),
        });
    }
    let spellings = [&named.path].into_iter().chain(&named.also_at);
    let targets: BTreeSet<_> =
        spellings.flat_map(|path| [path.clone(), inside.translate(&subject.host, path)]).collect();
    for target in targets {
        let is_there = is_plain && target == named.path;
        let is_in_home = target.starts_with(&inputs.home) || inputs.engine.capabilities.has_mounts();
        let target = place(rules, &target, resolved.kind == FileKind::Directory);
        let is_covered = subject.inputs.shares_config() && links::within(&shared, &target)
            || rules.access.allows(&target, Right::Read);
        if !is_there && is_in_home && !is_covered {
            extras.place(target, PlacementKind::Shared(resolved.path.clone()), origin.clone());
        }
    }
}

fn read_only(rules: &Rules, NamedFile { path, by, .. }: &NamedFile, resolved: &Resolved) -> Option<String> {
    let flag = match by.purpose {
        _ if rules.access.allows(&resolved.path, Right::Write)
            || resolved.path.starts_with(&rules.inputs.workspace) =>
        {
            None
        }
        Purpose::Directory => Some("--allow-write"),
        Purpose::Workspace => Some("--workspace"),
        _ => None,
    };
    Some(format!(
        "{} of {} is read-only; to change it, add {} {}",
        shown(path),
        by.label,
        flag?,
        quoted(&resolved.path)
    ))
}

fn lost_output(rules: &Rules, NamedFile { path, by, .. }: &NamedFile, resolved: &Resolved) -> Option<String> {
    let directory = resolved.path.parent().filter(|_| !rules.access.allows(&resolved.path, Right::Write))?;
    Some(format!("{} cannot write {} on the host; add --allow-write {}", by.label, shown(path), quoted(directory)))
}

/// Hooks that need the network, or a listing that Landlock alone cannot give without the files in it.
pub fn check_reach(
    rules: &Rules,
    network: &Network,
    subject: &AgentOnHost,
    found: &Found,
    extras: &mut Extras,
) -> Result<()> {
    let refused = found.urls.iter().filter_map(|(by, url)| {
        let target = Target::parse(url).ok()?;
        let fix = network.admit(&target).err()?.fix.map_or("allow that host".into(), |flag| format!("add {flag}"));
        Some((by, true, format!("calls {target}, which is out of reach"), fix))
    });
    let is_closed = !matches!(network.mode, Mode::Public | Mode::Host);
    // Another host that the user allows may be their own registry.
    let is_sure = subject.inputs.policy.network.allow.is_empty();
    let fetching = found.fetching.iter().filter(|_| is_closed).map(|(by, command)| {
        let what = format!("runs `{command}`, which needs a registry");
        (by, is_sure, what, "add --policy dev, or install the package".into())
    });
    let is_listable = |directory: &Path| {
        rules.inputs.engine.capabilities.has_mounts()
            || rules.access.allows(directory, Right::Read)
            || links::within(&shared::places(rules.inputs, subject.profile), directory)
    };
    let unlisted = found.listed.iter().filter(|(_, directory)| !is_listable(directory)).map(|(by, directory)| {
        let what = format!("has Python list {}, which this engine cannot show in part", shown(directory));
        (by, true, what, format!("add --allow-read {}", quoted(directory)))
    });
    for (by, is_sure, what, fix) in refused.chain(fetching).chain(unlisted).filter(|(by, ..)| is_heard(rules, by)) {
        if by.purpose == Purpose::Safety && is_sure {
            return Err(Error::new(format!("cannot carry in a blocking hook of {}: it {what}", by.label)).help(fix));
        }
        let note = format!("a command of {} {what}; {fix}", by.label);
        if !extras.notes.contains(&note) {
            extras.notes.push(note);
        }
    }
    Ok(())
}
