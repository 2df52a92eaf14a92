//! The user's instructions and extensions, and what the links among them lead to.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use super::layout::Layout;
use super::named::why_hidden;
use super::settings::safety_lost;
use super::survey::FoundLink;
use super::{AgentOnHost, links};
use crate::compile::automatic::Implied;
use crate::compile::extras::{Extras, PlacementKind};
use crate::compile::inputs::Inputs;
use crate::compile::placements::place;
use crate::compile::profiles::{Catalog, Profile};
use crate::compile::rules::Rules;
use crate::compile::secret_shapes::SecretShapes;
use crate::error::Result;
use crate::host::git::file;
use crate::host::paths::FileKind;
use crate::origin::Origin;
use crate::plan::access::{OpensSeals, Right};
use crate::text::{quoted, shown};

pub const SHARED: Origin = Origin::BuiltIn("the agent's shared config");

/// With `is_extended`, gives the directories that are left for `extended::place`, each with its place inside.
pub fn place_all(
    rules: &Rules,
    catalog: &Catalog,
    subject: &AgentOnHost,
    inside: &Layout,
    found: &[FoundLink],
    is_extended: bool,
    extras: &mut Extras,
) -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut extended = Vec::new();
    if !rules.inputs.shares_config() {
        return Ok(extended);
    }
    let (inputs, profile) = (rules.inputs, subject.profile);
    let own = places(inputs, profile);
    let others = LazyCell::new(|| all_places(inputs, catalog));
    // Commands and skills are often cloned from strangers, links and all. Of an agent's directory, a link may bring
    // in only what is shared config there too.
    let may_show = |path: &Path, is_safety: bool, notes: &mut Vec<String>| {
        let resolved = inputs.paths.resolve(path);
        let is_open = rules.access.seal(&resolved.path).is_none()
            || links::within(&own, &resolved.path)
            || links::within(&others, &resolved.path);
        let may_show = is_open && rules.may_show(&resolved, OpensSeals::Stores);
        if !may_show && is_safety && resolved.kind.exists() {
            let what = format!("{}, which holds the agent back", shown(path));
            return Err(safety_lost(&what, &why_hidden(rules, &resolved)));
        } else if !is_open && resolved.kind.exists() {
            notes.push(format!("{} is left out: it leads to {}, which is hidden", shown(path), shown(&resolved.path)));
        }
        Ok(may_show)
    };
    let (mut in_view, mut unfollowed) = (Vec::new(), Vec::new());
    for spot in profile.shown() {
        let (source, target) = (subject.host.locate(spot), inside.locate(spot));
        let is_safety = profile.safety.contains(spot);
        if target.starts_with(&inputs.workspace) || !may_show(&source, is_safety, &mut extras.notes)? {
            continue;
        }
        for (file, _) in file::children(&source).filter(|_| is_safety) {
            may_show(&file, true, &mut extras.notes)?;
        }
        for FoundLink { name, text, is_users, .. } in found.iter().filter(|link| link.top == source) {
            let (link, end) = (source.join(name), place(rules, &target.join(name).with_file_name("").join(text), true));
            if inputs.home.starts_with(&end) || end.starts_with(&target) || rules.access.allows(&end, Right::Read) {
                continue;
            } else if !is_users {
                unfollowed.push((link, end));
            } else if may_show(&link, is_safety, &mut extras.notes)? {
                in_view.push(end.clone());
                extras.place(end, PlacementKind::Shared(link), SHARED);
            }
        }
        in_view.push(target.clone());
        if is_extended && profile.extended.contains(spot) && inputs.paths.kind(&source) == FileKind::Directory {
            extended.push((source, target));
        } else if profile.seeded.contains(spot) {
            extras.place(target, PlacementKind::SharedSeed(source), SHARED);
        } else {
            extras.place(target, PlacementKind::Shared(source), SHARED);
        }
    }
    unfollowed.retain(|(_, end)| !links::within(&in_view, end));
    extras.notes.extend(note_on_unfollowed(rules, unfollowed));
    Ok(extended)
}

/// Each link comes with the place inside that it names. One that leads to something hidden gets no advice to show it.
fn note_on_unfollowed(rules: &Rules, links: Vec<(PathBuf, PathBuf)>) -> Option<String> {
    let resolved = links.into_iter().map(|(link, end)| (rules.inputs.paths.resolve(&link), link, end));
    let lost: Vec<_> = resolved.filter(|(file, ..)| rules.may_show(file, OpensSeals::Nothing)).collect();
    let (file, link, end) = lost.iter().min_by_key(|(_, link, _)| link)?;
    let flag = match rules.inputs.paths.resolve(end).path == file.path {
        true => format!("--allow-read {}", quoted(end)),
        false => format!("--mount {}:{}", quoted(&file.path), quoted(end)),
    };
    let more = if lost.len() > 1 { format!(" and {} more", lost.len() - 1) } else { String::new() };
    Some(format!(
        "links inside a skill or a command are not followed: {}{more}; if you trust it, add {flag}",
        shown(link)
    ))
}

/// Where every agent's shared config is.
pub fn all_places(inputs: &Inputs, catalog: &Catalog) -> Vec<PathBuf> {
    // Without a profile that does not load, fewer links are followed, and each of those gets a note.
    let profiles = catalog.all().iter().filter_map(|known| known.profile().ok());
    profiles.flat_map(|profile| places(inputs, &profile)).collect()
}

/// Skills and extensions keep their keys in a `.env` of their own. One in a write root is the project's,
/// unless that root holds all of the agent's directory, which then stays closed.
pub fn hide_dot_envs(
    AgentOnHost { inputs, host, .. }: &AgentOnHost,
    found: Vec<PathBuf>,
    shapes: &SecretShapes,
    implied: &mut Implied,
    notes: &mut Vec<String>,
) {
    let own = inputs.paths.resolve(&host.directory()).path;
    for named in found {
        let file = inputs.paths.resolve(&named);
        let opens =
            |root: &PathBuf| file.path.starts_with(root) && !(file.path.starts_with(&own) && own.starts_with(root));
        if file.kind == FileKind::File && !inputs.write_roots.iter().any(opens) && shapes.is_in_file(&file.path) {
            notes.push(format!("{} is left out, since it may hold a secret", shown(&named)));
            implied.stores.push(named);
        }
    }
}

/// Where a profile's shared config is on the host, unless it is a link itself.
pub fn places(inputs: &Inputs, profile: &Profile) -> Vec<PathBuf> {
    let host = Layout::on_host(&profile.footprint, inputs);
    let paths = profile.shown().map(|spot| host.locate(spot));
    paths.filter_map(|path| Some(inputs.paths.resolve(path.parent()?).path.join(path.file_name()?))).collect()
}
