//! Where an agent's files are, on the host and inside.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::compile::inputs::Inputs;
use crate::compile::links;
use crate::compile::profiles::{Footprint, ProfilePath};
use crate::host::caller::Caller;
use crate::host::paths::FileKind;

/// The directories of the home that `XDG_*_HOME` can move.
pub const XDG_BASES: [&str; 4] = [".config", ".local/share", ".local/state", ".cache"];

pub struct Layout<'a> {
    footprint: &'a Footprint,
    home: &'a Path,
    /// The agent's directory, if its variable moves it.
    moved: Option<PathBuf>,
    /// Whose XDG variables count.
    caller: Option<&'a Caller>,
}

impl<'a> Layout<'a> {
    /// As with no variable set.
    pub fn usual(footprint: &'a Footprint, home: &'a Path) -> Self {
        Self { footprint, home, moved: None, caller: None }
    }

    /// As the agent would find them if the caller ran it, with the directory that the policy chooses.
    pub fn on_host(footprint: &'a Footprint, inputs: &'a Inputs) -> Self {
        Self::moved_to(chosen_by_policy(footprint, inputs), footprint, inputs)
    }

    /// With no `value`, the caller's own counts.
    pub fn moved_to(value: Option<&OsStr>, footprint: &'a Footprint, inputs: &'a Inputs) -> Self {
        let caller = inputs.caller;
        let moved = footprint.moved_by.as_ref().and_then(|mover| {
            let mut directory = caller.cwd.join(value.or_else(|| caller.var(&mover.variable))?);
            directory.extend(&mover.below);
            Some(directory.components().collect())
        });
        Self { footprint, home: caller.homes().next().unwrap_or(&inputs.home), moved, caller: Some(caller) }
    }

    /// A directory that was moved within the home stays there, since the user's config names it in full.
    pub fn inside(host: &Self, inputs: &'a Inputs) -> Self {
        let is_ours = |moved: &PathBuf| {
            let is_below = moved.parent().is_some_and(|parent| parent.starts_with(&inputs.home));
            is_below && !moved.starts_with(&inputs.workspace) && !moved.iter().any(|name| name == "..")
        };
        Self { moved: host.moved.clone().filter(is_ours), ..Self::usual(host.footprint, &inputs.home) }
    }

    pub fn is_moved(&self) -> bool {
        self.moved.is_some()
    }

    pub fn directory(&self) -> PathBuf {
        self.moved.clone().unwrap_or_else(|| self.in_home(self.footprint.directory.path()))
    }

    pub fn locate(&self, spot: &ProfilePath) -> PathBuf {
        match (&self.moved, &self.footprint.moved_by) {
            _ if !spot.is_in_home() => self.directory().join(spot.path()),
            (Some(moved), Some(mover)) if mover.along.contains(spot) => moved.join(spot.name()),
            _ => self.in_home(spot.path()),
        }
    }

    /// Where the agent inside looks for what it finds at `path` on the host.
    pub fn translate(&self, host: &Self, path: &Path) -> PathBuf {
        let by_xdg = XDG_BASES.map(Path::new);
        let by_xdg = by_xdg.map(|base| (host.in_home(base), self.in_home(base)));
        let mut places = [(host.directory(), self.directory())]
            .into_iter()
            .chain(by_xdg)
            .chain([(host.home.into(), self.home.into())]);
        let moved = places.find_map(|(from, to)| Some(to.join(path.strip_prefix(from).ok()?)));
        moved.unwrap_or_else(|| path.into())
    }

    pub fn in_home(&self, path: &Path) -> PathBuf {
        self.caller.and_then(|caller| caller.moved_by_xdg(path)).unwrap_or_else(|| self.home.join(path))
    }
}

/// What the policy sets the agent's variable to, if that is a directory in the host's home. Any other value, and one
/// that the policy shows itself, means a place inside.
pub fn chosen_by_policy<'a>(footprint: &Footprint, inputs: &'a Inputs) -> Option<&'a OsStr> {
    let value = inputs.set_value(&footprint.moved_by.as_ref()?.variable)?;
    let named = inputs.caller.cwd.join(value);
    let place = inputs.paths.resolve(&named);
    let is_plain = |path: &&PathBuf| !path.iter().any(|name| name == "..");
    let mut parents = [&named, &place.path].into_iter().filter(is_plain).filter_map(|path| path.parent());
    let is_in_home = parents.any(|parent| inputs.caller.homes().any(|home| parent.starts_with(home)));
    let is_shown = links::within(&inputs.write_roots, &place.path)
        || links::planted(&inputs.write_roots, &place).is_some()
        || inputs.workspace.starts_with(&place.path)
        || inputs.aliases.iter().any(|alias| place.path.starts_with(&alias.target))
        || inputs.policy.filesystem.allow_read.iter().any(|it| inputs.resolve(&it.path).path == place.path);
    (place.kind == FileKind::Directory && is_in_home && !is_shown).then_some(value)
}
