//! The other paths at which a protected root's files can be read.

use std::path::{Path, PathBuf};

use super::holders;
use crate::compile::draft::Inputs;
use crate::error::Result;
use crate::host::mounts::{self, Mount};
use crate::origin::Origin;
use crate::plan::access::{Access, Right, Rule};
use crate::plan::view::is_among_devices;

pub fn in_other_worktrees(inputs: &Inputs, access: &Access, roots: &[&Rule]) -> Vec<(PathBuf, Origin)> {
    let mut twins = Vec::new();
    for holder in holders(inputs, roots) {
        for worktree in holder.repository.other_worktrees(inputs.paths) {
            twins.extend(holder.roots.iter().map(|(path, root)| (worktree.join(path), root.origin.clone())));
        }
    }
    // Where the command cannot write, a twin is kept hidden even if a checkout on the host creates it later.
    let may_come = |twin: &Path| access.allows(twin, Right::Read) && !access.allows(twin, Right::Write);
    twins.retain(|(twin, _)| inputs.paths.kind(twin).exists() || may_come(twin));
    twins
}

pub fn on_other_mounts(inputs: &Inputs, roots: Vec<(&PathBuf, &Origin)>) -> Result<Vec<(PathBuf, Origin)>> {
    if roots.is_empty() {
        return Ok(Vec::new());
    }
    let table = mounts::read()?;
    let twins = roots.into_iter().flat_map(|(root, origin)| {
        mounted_twins(&table, root, &inputs.workspace).into_iter().map(|twin| (twin, origin.clone()))
    });
    Ok(twins.collect())
}

fn mounted_twins(table: &[Mount], root: &Path, workspace: &Path) -> Vec<PathBuf> {
    let is_on_top = |mount: &Mount, path: &Path| mounts::holding(table, path).is_some_and(|top| top.id == mount.id);
    let rebased = |path: &Path, from: &Path, to: &Path| -> Option<PathBuf> {
        Some(to.iter().chain(path.strip_prefix(from).ok()?).collect())
    };
    // What the root holds, as directories of file systems: its own, and each that is mounted below it.
    let own = mounts::holding(table, root).and_then(|on| Some((on.device, rebased(root, &on.point, &on.root)?)));
    let slot_is_inside = workspace.starts_with(root);
    let below = table.iter().filter(|mount| mount.point.starts_with(root) && is_on_top(mount, &mount.point));
    let below = below.filter(|mount| !(slot_is_inside && mount.point.starts_with(workspace)));
    let below = below.map(|mount| (mount.device, mount.root.clone()));
    // And what overlays make of it. One that the workspace lies on may keep its own layers in the root, as a slot.
    let merged = table.iter().flat_map(|mount| {
        mount.layers.iter().filter_map(|layer| {
            let is_inside = layer.starts_with(root) && !workspace.starts_with(&mount.point);
            Some((mount.device, rebased(root, layer, Path::new("/")).or_else(|| is_inside.then(|| "/".into()))?))
        })
    });
    let mut twins = Vec::new();
    for (device, held) in own.into_iter().chain(below).chain(merged) {
        for other in table.iter().filter(|other| other.device == device) {
            // A workspace that is mounted from strictly inside the root is one run's slot.
            let shows_a_part = other.root.starts_with(&held) && other.point != workspace;
            let twin = rebased(&held, &other.root, &other.point).or_else(|| shows_a_part.then(|| other.point.clone()));
            twins.extend(twin.filter(|twin| !twin.starts_with(root) && is_on_top(other, twin)));
        }
    }
    // A chroot in the root has the kernel's trees mounted in it, which are nobody's answers.
    twins.retain(|twin| !(twin.starts_with("/proc") || twin.starts_with("/sys") || is_among_devices(twin)));
    twins
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &[u8] = b"\
1 0 8:1 / / rw - ext4 a rw
2 1 8:1 /srv /mnt/all rw - ext4 a rw
3 1 8:1 /srv/runs/2 /mnt/peer rw - ext4 a rw
4 1 8:1 /srv/runs/1 /slot rw - ext4 a rw
5 1 8:2 /sets /srv/runs/data rw - ext4 b rw
6 1 8:2 / /disk rw - ext4 b rw
7 1 8:1 /srv /mnt/covered rw - ext4 a rw
8 7 0:9 / /mnt/covered rw - tmpfs c rw
9 1 0:5 / /dev rw - devtmpfs d rw
10 1 0:5 / /srv/runs/2/dev rw - devtmpfs d rw
11 1 0:20 / /merged rw - overlay e rw,lowerdir=/base:/srv,upperdir=/up
12 1 0:21 / /peer rw - overlay f rw,lowerdir+=/base,upperdir=/srv/runs/3/up
";

    #[test]
    fn finds_mounts_from_above_from_inside_and_of_what_is_mounted_inside() {
        let twins = mounted_twins(&mounts::parse(TABLE), Path::new("/srv/runs"), Path::new("/slot"));
        assert_eq!(twins, ["/mnt/all/runs", "/mnt/peer", "/disk/sets", "/merged/runs", "/peer"].map(PathBuf::from));
    }
}
