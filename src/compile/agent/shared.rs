//! The user's instructions and extensions, and what the links among them lead to.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use super::layout::Layout;
use super::named::why_hidden;
use super::{AgentOnHost, links};
use crate::compile::automatic::Implied;
use crate::compile::extras::{Extras, PlacementKind};
use crate::compile::inputs::Inputs;
use crate::compile::placements::place;
use crate::compile::profiles::{Catalog, Profile};
use crate::compile::rules::Rules;
use crate::compile::secret_shapes::SecretShapes;
use crate::error::{Error, Result};
use crate::host::git::file;
use crate::host::paths::FileKind;
use crate::origin::Origin;
use crate::plan::access::{OpensSeals, Right};
use crate::text::shown;

pub const SHARED: Origin = Origin::BuiltIn("the agent's shared config");

/// How deep in shared config a link manager's links are looked for.
const MAX_DEPTH: usize = 4;

/// With `is_extended`, gives the directories that are left for `extended::place`, each with its place inside.
pub fn place_all(
    rules: &Rules,
    catalog: &Catalog,
    subject: &AgentOnHost,
    inside: &Layout,
    is_extended: bool,
    extras: &mut Extras,
) -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut extended = Vec::new();
    if !subject.shares_config() {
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
            return Err(lost_safety(path, &why_hidden(rules, &resolved)));
        } else if !is_open && resolved.kind.exists() {
            notes.push(format!("{} is left out: it leads to {}, which is hidden", shown(path), shown(&resolved.path)));
        }
        Ok(may_show)
    };
    for spot in profile.shared.iter().chain(&profile.seeded) {
        let (source, target) = (subject.host.locate(spot), inside.locate(spot));
        let is_safety = profile.safety.contains(spot);
        if target.starts_with(&inputs.workspace) || !may_show(&source, is_safety, &mut extras.notes)? {
            continue;
        }
        for (file, _) in file::children(&source).filter(|_| is_safety) {
            may_show(&file, true, &mut extras.notes)?;
        }
        let depth = if profile.extended.contains(spot) { 1 } else { MAX_DEPTH };
        for (link, end) in outward_links(rules, &source, &target, depth) {
            if may_show(&link, is_safety, &mut extras.notes)? {
                extras.place(end, PlacementKind::Shared(link), SHARED);
            }
        }
        if is_extended && profile.extended.contains(spot) && inputs.paths.kind(&source) == FileKind::Directory {
            extended.push((source, target));
        } else if profile.seeded.contains(spot) {
            extras.place(target, PlacementKind::SharedSeed(source), SHARED);
        } else {
            extras.place(target, PlacementKind::Shared(source), SHARED);
        }
    }
    Ok(extended)
}

fn lost_safety(path: &Path, why: &str) -> Error {
    Error::new(format!("cannot carry in {}, which holds the agent back: {why}", shown(path)))
        .help("drop the rule that keeps it out, or run without your config: agent.shareConfig: false")
}

/// Where every agent's shared config is.
pub fn all_places(inputs: &Inputs, catalog: &Catalog) -> Vec<PathBuf> {
    // Without a profile that does not load, fewer links are followed, and each of those gets a note.
    let profiles = catalog.all().iter().filter_map(|known| known.profile().ok());
    profiles.flat_map(|profile| places(inputs, &profile)).collect()
}

/// Skills and extensions keep their keys in a `.env` of their own. One in a write root is the project's.
pub fn hide_dot_envs(subject: &AgentOnHost, implied: &mut Implied, notes: &mut Vec<String>) -> Result<()> {
    let (inputs, profile, shapes) = (subject.inputs, subject.profile, SecretShapes::load()?);
    let shown_places = profile.shared.iter().chain(&profile.seeded).filter(|_| subject.shares_config());
    for place in shown_places.map(|spot| subject.host.locate(spot)) {
        if inputs.paths.kind(&place) != FileKind::Directory {
            continue;
        }
        let directories = inputs.paths.children(&place).filter(|(_, kind)| !kind.is_file()).map(|(path, _)| path);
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
pub fn places(inputs: &Inputs, profile: &Profile) -> Vec<PathBuf> {
    let host = Layout::on_host(&profile.footprint, inputs);
    let paths = profile.shared.iter().chain(&profile.seeded).map(|spot| host.locate(spot));
    paths.filter_map(|path| Some(inputs.paths.resolve(path.parent()?).path.join(path.file_name()?))).collect()
}

/// A skill or a command is often a link to where it is really kept. Gives each link in `source` that would dangle
/// once that is shown at `target`, and the place inside that it names.
fn outward_links(rules: &Rules, source: &Path, target: &Path, depth: usize) -> Vec<(PathBuf, PathBuf)> {
    let (mut ends, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(directory) = pending.pop() {
        // What cannot be listed here cannot be listed inside either.
        for (path, kind) in file::children(&source.join(&directory)) {
            let (name, level) = (directory.join(path.file_name().unwrap_or_default()), directory.iter().count() + 1);
            if kind.is_dir() && level < depth && !name.ends_with(".git") && !name.ends_with("node_modules") {
                pending.push(name);
            } else if let Some(text) = kind.is_symlink().then(|| path.read_link().ok()).flatten() {
                // Further down, only a link manager's, which mirrors the tree. Any other may be a stranger's.
                let is_mirrored = text.ends_with(Path::new(source.file_name().unwrap_or_default()).join(&name));
                if level == 1 || is_mirrored {
                    ends.push((path, place(rules, &target.join(&directory).join(text), true)));
                }
            }
        }
    }
    let dangles = |end: &Path| {
        !rules.inputs.home.starts_with(end) && !end.starts_with(target) && !rules.access.allows(end, Right::Read)
    };
    ends.into_iter().filter(|(_, end)| dangles(end)).collect()
}
