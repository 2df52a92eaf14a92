//! The user's instructions and extensions, and what the links among them lead to.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use super::layout::Layout;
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
use crate::text::shown;

const SHARED: Origin = Origin::BuiltIn("the agent's shared config");

pub fn place_all(rules: &Rules, catalog: &Catalog, subject: &AgentOnHost, inside: &Layout, extras: &mut Extras) {
    if !subject.shares_config() {
        return;
    }
    let (inputs, profile) = (rules.inputs, subject.profile);
    let own = places(inputs, profile);
    let others = LazyCell::new(|| {
        // Without a profile that does not load, fewer links are followed, and each of those gets a note.
        let profiles = catalog.all().iter().filter_map(|known| known.profile().ok());
        profiles.flat_map(|profile| places(inputs, &profile)).collect::<Vec<_>>()
    });
    // Commands and skills are often cloned from strangers, links and all. Of an agent's directory, a link may bring
    // in only what is shared config there too.
    let may_show = |path: &Path, notes: &mut Vec<String>| {
        let resolved = inputs.paths.resolve(path);
        let is_open = rules.access.seal(&resolved.path).is_none()
            || links::within(&own, &resolved.path)
            || links::within(&others, &resolved.path);
        if !is_open && resolved.kind.exists() {
            notes.push(format!("{} is left out: it leads to {}, which is hidden", shown(path), shown(&resolved.path)));
        }
        is_open && rules.may_show(&resolved, OpensSeals::Stores)
    };
    for spot in profile.shared.iter().chain(&profile.seeded) {
        let (source, target) = (subject.host.locate(spot), inside.locate(spot));
        if target.starts_with(&inputs.workspace) || !may_show(&source, &mut extras.notes) {
            continue;
        }
        for (link, end) in outward_links(rules, &source, &target) {
            if may_show(&link, &mut extras.notes) {
                extras.place(end, PlacementKind::Shared(link), SHARED);
            }
        }
        let what = if profile.seeded.contains(spot) {
            PlacementKind::SharedSeed(source)
        } else {
            PlacementKind::Shared(source)
        };
        extras.place(target, what, SHARED);
    }
}

/// Skills and extensions keep their keys in a `.env` of their own. One in a write root is the project's.
pub fn hide_dot_envs(subject: &AgentOnHost, implied: &mut Implied, notes: &mut Vec<String>) -> Result<()> {
    let (inputs, profile, shapes) = (subject.inputs, subject.profile, SecretShapes::load()?);
    let shown_places = profile.shared.iter().chain(&profile.seeded).filter(|_| subject.shares_config());
    for place in shown_places.map(|spot| subject.host.locate(spot)) {
        if inputs.paths.kind(&place) != FileKind::Directory {
            continue;
        }
        let directories = file::children(&place).filter(|(_, kind)| !kind.is_file()).map(|(path, _)| path);
        for named in directories.chain([place.clone()]).map(|directory| directory.join(".env")) {
            let file = inputs.paths.resolve(&named);
            if file.kind == FileKind::File
                && !links::within(&inputs.write_roots, &file.path)
                && shapes.is_in_file(&file.path)
            {
                notes.push(format!("{} is left out, since it may hold a secret", shown(&named)));
                implied.stores.push(named);
            }
        }
    }
    Ok(())
}

/// Where a profile's shared config is on the host, unless it is a link itself.
fn places(inputs: &Inputs, profile: &Profile) -> Vec<PathBuf> {
    let host = Layout::on_host(&profile.footprint, inputs);
    let paths = profile.shared.iter().chain(&profile.seeded).map(|spot| host.locate(spot));
    paths.filter_map(|path| Some(inputs.paths.resolve(path.parent()?).path.join(path.file_name()?))).collect()
}

/// A skill or a command is often a link to where it is really kept. Gives each link in `source` that would dangle
/// once that is shown at `target`, and the place inside that it names.
fn outward_links(rules: &Rules, source: &Path, target: &Path) -> Vec<(PathBuf, PathBuf)> {
    // What cannot be listed here cannot be listed inside either.
    let entries = source.read_dir().into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    let ends =
        links.filter_map(|link| Some((link.path(), place(rules, &target.join(link.path().read_link().ok()?), true))));
    let dangles = |end: &Path| {
        !rules.inputs.home.starts_with(end) && !end.starts_with(target) && !rules.access.allows(end, Right::Read)
    };
    ends.filter(|(_, end)| dangles(end)).collect()
}
