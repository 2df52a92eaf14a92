//! The other paths at which the host's own mounts show a file.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use super::mounts::{self, Mount};
use super::paths::{FileKind, Resolver};
use crate::error::Result;

/// Sorted by bytes, so that all the paths below one lie side by side.
type ByPath<T> = BTreeMap<OsString, T>;

/// All paths are resolved. It is empty on a host that shows no file twice.
#[derive(Default)]
pub struct SecondMounts {
    /// Each directory that is seen at several paths, as those paths.
    groups: Vec<Vec<PathBuf>>,
    /// Those paths, each with its group, and every other mount point.
    places: ByPath<Option<usize>>,
    /// For each layer of an overlay, where it is merged.
    merged_at: ByPath<Vec<PathBuf>>,
    /// For each overlay, its layers.
    layers_of: ByPath<Vec<PathBuf>>,
}

impl SecondMounts {
    pub fn read(paths: &Resolver) -> Result<Self> {
        // In a container the layers are named by paths of the host outside it.
        let find =
            |layer: &Path| Some(paths.resolve(layer)).filter(|it| it.kind == FileKind::Directory).map(|it| it.path);
        Ok(Self::of(&mounts::read()?, find))
    }

    /// Every path of the file that the absolute path `named` leads to.
    pub fn paths_of(named: &Path) -> Result<Vec<PathBuf>> {
        let paths = Resolver::default();
        Ok(Self::read(&paths)?.all_paths(&paths.resolve(named).path))
    }

    pub fn of(table: &[Mount], find_layer: impl Fn(&Path) -> Option<PathBuf>) -> Self {
        let mut found = Self::default();
        let mut devices = HashSet::default();
        if table.iter().all(|mount| mount.layers.is_empty() && devices.insert(mount.device)) {
            return found;
        }
        let visible = mounts::visible(table);
        let points: ByPath<u64> = visible.iter().map(|mount| (mount.point.clone().into(), mount.id)).collect();
        let mut by_root = HashMap::<_, Vec<&Mount>>::default();
        for mount in visible.into_iter().filter(|mount| !is_the_kernels(&mount.point)) {
            by_root.entry((mount.device, mount.root.as_os_str())).or_default().push(mount);
            for layer in mount.layers.iter().filter_map(|layer| find_layer(layer)) {
                let layer = rebased(&mount.root, Path::new("/"), &layer);
                found.merged_at.entry(layer.clone().into()).or_default().push(mount.point.clone());
                found.layers_of.entry(mount.point.clone().into()).or_default().push(layer);
            }
        }
        for &(device, root) in by_root.keys() {
            let root = Path::new(root);
            let showing = root.ancestors().filter_map(|above| by_root.get(&(device, above.as_os_str()))).flatten();
            let uncovered = showing.filter_map(|mount| {
                let path = rebased(root, &mount.root, &mount.point);
                let (_, &on_top) = at_or_above(&points, &path).next()?;
                (on_top == mount.id).then_some(path)
            });
            found.groups.extend(Some(uncovered.collect::<Vec<_>>()).filter(|group| group.len() > 1));
        }
        if !found.groups.is_empty() {
            found.places = points.into_keys().map(|point| (point, None)).collect();
        }
        for (index, group) in found.groups.iter().enumerate() {
            found.places.extend(group.iter().map(|path| (path.into(), Some(index))));
        }
        found
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.merged_at.is_empty()
    }

    /// `path`, and then every other path of the same file.
    pub fn all_paths(&self, path: &Path) -> Vec<PathBuf> {
        let mut all = vec![path.to_owned()];
        if let Some((place, &Some(group))) = at_or_above(&self.places, path).next() {
            for other in self.groups[group].iter().filter(|other| *other != place) {
                let same = rebased(path, place, other);
                let is_covered = at_or_above(&self.places, &same).next().is_some_and(|(nearest, _)| nearest != other);
                all.extend((!is_covered).then_some(same));
            }
        }
        all
    }

    /// Where else all that `path` holds can be read: at its other paths, and on the other side of an overlay.
    pub fn showing_whole(&self, path: &Path) -> Vec<PathBuf> {
        let own = self.all_paths(path);
        let mut found = own[1..].to_vec();
        for path in &own {
            // A layer may serve many overlays, so a rule on the whole of one says nothing about it.
            let layers = at_or_above(&self.layers_of, path).filter(|(overlay, _)| overlay != path);
            for (from, others) in at_or_above(&self.merged_at, path).chain(layers) {
                found.extend(others.iter().flat_map(|to| self.all_paths(&rebased(path, from, to))));
            }
        }
        found
    }

    /// Each path strictly below `directory` that is the top of what a mount shows, with another path of it.
    pub fn showing_parts<'a>(&'a self, directory: &Path) -> impl Iterator<Item = (&'a Path, &'a Path)> {
        let parts = strictly_below(&self.places, directory).filter_map(|(part, group)| Some((part, (*group)?)));
        parts.flat_map(|(part, group)| self.groups[group].iter().map(move |other| (part, other.as_path())))
    }

    /// Each layer strictly below `directory`, with an overlay that merges it.
    pub fn merging_parts<'a>(&'a self, directory: &Path) -> impl Iterator<Item = (&'a Path, &'a Path)> {
        let layers = strictly_below(&self.merged_at, directory);
        layers.flat_map(|(layer, overlays)| overlays.iter().map(move |overlay| (layer, overlay.as_path())))
    }
}

/// A chroot has these mounted in it too, and they hold nobody's files.
fn is_the_kernels(point: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|tree| point.starts_with(tree)) && !point.starts_with("/dev/shm")
}

fn rebased(path: &Path, from: &Path, to: &Path) -> PathBuf {
    to.iter().chain(path.strip_prefix(from).unwrap_or(Path::new(""))).collect()
}

/// Nearest first.
fn at_or_above<'a, 'p, T>(map: &'a ByPath<T>, path: &'p Path) -> impl Iterator<Item = (&'p Path, &'a T)> {
    path.ancestors().take_while(|_| !map.is_empty()).filter_map(|above| Some((above, map.get(above.as_os_str())?)))
}

fn strictly_below<'a, T>(map: &'a ByPath<T>, directory: &Path) -> impl Iterator<Item = (&'a Path, &'a T)> + use<'a, T> {
    let start = directory.join("").into_os_string();
    let from_there = map.range::<OsStr, _>((Bound::Excluded(start.as_os_str()), Bound::Unbounded));
    let below = from_there.take_while(move |(path, _)| path.as_bytes().starts_with(start.as_bytes()));
    below.map(|(path, value)| (Path::new(path), value))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &[u8] = b"\
1 0 8:1 / / rw - ext4 a rw
2 1 8:1 /srv /mnt/all rw - ext4 a rw
3 1 8:1 /srv/runs/2 /mnt/peer rw - ext4 a rw
5 1 8:2 /sets /srv/runs/data rw - ext4 b rw
6 1 8:2 / /disk rw - ext4 b rw
7 1 8:1 /srv /mnt/covered rw - ext4 a rw
8 7 0:9 / /mnt/covered rw - tmpfs c rw
9 1 0:5 / /dev rw - devtmpfs d rw
10 1 0:5 / /srv/runs/2/dev rw - devtmpfs d rw
11 1 0:20 / /merged rw - overlay e rw,lowerdir=/base:/srv,upperdir=/up
12 1 0:21 / /peer rw - overlay f rw,lowerdir+=/base,upperdir=/srv/runs/3/up
";

    fn host() -> SecondMounts {
        SecondMounts::of(&mounts::parse(TABLE), |layer| Some(layer.into()))
    }

    #[test]
    fn a_file_has_a_path_on_each_mount_that_shows_it() {
        for (path, others) in [
            ("/srv/runs/2/x", &["/mnt/peer/x", "/mnt/all/runs/2/x"][..]),
            ("/mnt/all/runs", &["/srv/runs"]),
            ("/srv/runs/data/x", &["/disk/sets/x"]),
            // What lies under a mount point is another file than what is mounted there.
            ("/mnt/all/runs/data/x", &[]),
            ("/srv/runs/2/dev/null", &[]),
            ("/mnt/covered/runs", &[]),
            ("/srv2", &[]),
        ] {
            assert_eq!(host().all_paths(Path::new(path))[1..], *others.iter().map(PathBuf::from).collect::<Vec<_>>());
        }
    }

    #[test]
    fn finds_mounts_from_above_from_inside_and_of_what_is_mounted_inside() {
        let (host, root) = (host(), Path::new("/srv/runs"));
        assert_eq!(host.showing_whole(root), ["/mnt/all/runs", "/merged/runs"].map(PathBuf::from));
        let parts = host.showing_parts(root).chain(host.merging_parts(root)).map(|(_, other)| other);
        let outside: Vec<_> = parts.filter(|other| !other.starts_with(root)).collect();
        assert_eq!(outside, ["/mnt/peer", "/mnt/all/runs/2", "/disk/sets", "/peer"].map(Path::new));
    }

    #[test]
    fn a_file_in_an_overlay_is_also_in_its_layers() {
        assert!(host().showing_whole(Path::new("/peer/key")).contains(&"/base/key".into()));
        assert!(host().showing_whole(Path::new("/peer")).is_empty());
    }
}
