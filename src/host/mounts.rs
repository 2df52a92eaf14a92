//! The mount table, from `/proc/self/mountinfo`. Reading it touches no mount, so a stalled one costs nothing.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use foldhash::{HashMap, HashSet};

use crate::error::{Context, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub id: u64,
    pub parent: u64,
    /// Major and minor. Mounts of one file system share it.
    pub device: (u32, u32),
    /// The directory of the file system that is shown.
    pub root: PathBuf,
    /// Where it is shown.
    pub point: PathBuf,
    pub read_only: bool,
    /// The directories that an overlay merges, as whoever mounted it named them.
    pub layers: Vec<PathBuf>,
}

/// In the kernel's order.
pub fn read() -> Result<Vec<Mount>> {
    // The kernel gives the file no size, so an empty buffer would grow by a dozen small reads.
    let mut text = Vec::with_capacity(8192);
    let read = File::open("/proc/self/mountinfo").and_then(|file| file.take(u64::MAX).read_to_end(&mut text));
    read.map(|_| parse(&text)).context("cannot read /proc/self/mountinfo")
}

/// Leaves out lines that are not well formed.
pub fn parse(text: &[u8]) -> Vec<Mount> {
    text.split(|&byte| byte == b'\n').filter_map(parse_line).collect()
}

/// The mounts that a lookup can end in.
pub fn visible(mounts: &[Mount]) -> Vec<&Mount> {
    let by_id: HashMap<_, _> = mounts.iter().map(|mount| (mount.id, mount)).collect();
    let parent = |id, parent| by_id.get(&parent).copied().filter(|_| parent != id);
    let children = mounts.iter().filter(|mount| mount.parent != mount.id);
    let mounted_on: HashSet<_> = children.map(|mount| (mount.parent, mount.point.as_os_str())).collect();
    // A lookup crosses the first mount point that it meets, which hides any that was made earlier below it.
    let is_bypassed = |mount: &Mount| {
        mount.point.ancestors().skip(1).any(|above| mounted_on.contains(&(mount.parent, above.as_os_str())))
    };
    let is_visible = |mount: &&Mount| {
        let mut chain = std::iter::successors(Some(*mount), |mount| parent(mount.id, mount.parent)).take(mounts.len());
        !mounted_on.contains(&(mount.id, mount.point.as_os_str())) && !chain.any(is_bypassed)
    };
    mounts.iter().filter(is_visible).collect()
}

fn parse_line(line: &[u8]) -> Option<Mount> {
    let text = |field| str::from_utf8(field).ok();
    let mut fields = line.split(|&byte| byte == b' ');
    let id = text(fields.next()?)?.parse().ok()?;
    let parent = text(fields.next()?)?.parse().ok()?;
    let (major, minor) = text(fields.next()?)?.split_once(':')?;
    let (root, point, options) = (fields.next()?, fields.next()?, fields.next()?);
    let mut fields = fields.skip_while(|field| *field != b"-");
    let (fs_type, fs_options) = (fields.nth(1)?, fields.nth(1).unwrap_or_default());
    Some(Mount {
        id,
        parent,
        device: (major.parse().ok()?, minor.parse().ok()?),
        root: unescape(root),
        point: unescape(point),
        read_only: options.split(|&byte| byte == b',').any(|option| option == b"ro"),
        layers: if fs_type == b"overlay" { layers(fs_options) } else { Vec::new() },
    })
}

fn layers(options: &[u8]) -> Vec<PathBuf> {
    let lists = options.split(|&byte| byte == b',').filter_map(|option| {
        ["lowerdir=", "lowerdir+=", "upperdir="].iter().find_map(|key| option.strip_prefix(key.as_bytes()))
    });
    lists.flat_map(|list| list.split(|&byte| byte == b':')).map(unescape).filter(|path| path.is_absolute()).collect()
}

/// The kernel writes a space, tab, newline or backslash as three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        field = match *field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ref rest @ ..] => {
                bytes.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [byte, ref rest @ ..] => {
                bytes.push(byte);
                rest
            }
            [] => return OsString::from_vec(bytes).into(),
        };
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    const TABLE: &[u8] = b"\
21 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw
30 21 0:5 / /srv/old/inner rw - tmpfs tmpfs rw
31 21 8:1 /data/my\\040set /srv/old ro,nosuid master:2 shared:3 - ext4 /dev/sda1 rw
not a mount
32 31 0:6 / /srv/old/new rw - tmpfs tmpfs rw
33 32 0:7 / /srv/old/new rw - tmpfs tmpfs rw
";

    #[test]
    fn reads_escapes_and_optional_fields() {
        let mounts = parse(TABLE);
        assert_eq!(mounts.len(), 5);
        let Mount { device, root, point, read_only, .. } = &mounts[2];
        assert_eq!((*device, *read_only), ((8, 1), true));
        assert_eq!((root.as_path(), point.as_path()), (Path::new("/data/my set"), Path::new("/srv/old")));
    }

    #[test]
    fn leaves_out_the_mounts_that_others_cover() {
        let mounts = parse(TABLE);
        assert_eq!(visible(&mounts).iter().map(|mount| mount.id).collect::<Vec<_>>(), [21, 31, 33]);
    }
}
