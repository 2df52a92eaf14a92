//! What an undo has to change.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::blobs::is_object_file;
use super::listing::{Listed, Listing, Node};
use super::pool::Pool;
use crate::host::git::index::Index;

pub struct Difference<'a> {
    pub path: PathBuf,
    pub present: Option<&'a Node>,
    pub target: Option<&'a Node>,
}

impl Difference<'_> {
    pub fn is_object_file(&self) -> bool {
        self.path.parent().zip(self.path.file_name()).is_some_and(|(directory, name)| is_object_file(directory, name))
    }
}

pub struct Differences<'a> {
    /// Each directory before what is in it.
    pub changes: Vec<Difference<'a>>,
    /// The target left these out, and they are gone.
    pub lost: Vec<PathBuf>,
    /// The target left these out, and they are still there.
    pub left_out: Vec<PathBuf>,
}

pub fn is_dir(node: Option<&Node>) -> bool {
    matches!(node, Some(Node::Directory { .. }))
}

/// Whether either would serve an undo as well as the other.
pub fn are_alike(one: &Listing, other: &Listing, pool: &Pool) -> bool {
    let is_alike = |(a, b): (&Listed, &Listed)| {
        let (Node::File(one), Node::File(other)) = (&a.node, &b.node) else { return a == b };
        // A mere `git status` rewrites the index.
        let stage_the_same = || match (pool.file(&one.digest), pool.file(&other.digest)) {
            (Ok(one), Ok(other)) => Index::stage_the_same(&(one.0, one.1.size), &(other.0, other.1.size)),
            _ => false,
        };
        (&a.name, one.permissions) == (&b.name, other.permissions)
            && (one.digest == other.digest || a.name == "index" && stage_the_same())
    };
    let mut directories = one.directories.values().zip(other.directories.values());
    one.directories.keys().eq(other.directories.keys())
        && directories.all(|(a, b)| a.len() == b.len() && a.iter().zip(b).all(is_alike))
}

pub fn between<'a>(present: &'a Listing, target: &'a Listing) -> Differences<'a> {
    let (mut changes, mut lost, mut left_out, mut inhabited) = (Vec::new(), Vec::new(), Vec::new(), BTreeSet::new());
    for directory in BTreeSet::from_iter(present.directories.keys().chain(target.directories.keys())) {
        let directory = Path::new(directory);
        let (now, then) = (present.entries(directory), target.entries(directory));
        let new = now.iter().filter(|entry| Listed::among(then, &entry.name).is_none());
        let new = new.map(|entry| (&entry.name, Some(&entry.node), None));
        let old = then.iter().map(|entry| (&entry.name, Listed::among(now, &entry.name), Some(&entry.node)));
        for (name, present, target) in old.chain(new) {
            match (present, target) {
                (None, Some(Node::LeftOut)) => lost.push(directory.join(name)),
                (_, Some(Node::LeftOut)) => left_out.push(directory.join(name)),
                (Some(Node::LeftOut), None) => inhabited.extend(directory.ancestors()),
                (Some(Node::File(a)), Some(Node::File(b)))
                    if (a.digest, a.permissions) == (b.digest, b.permissions) => {}
                _ if present == target => {}
                _ => changes.push(Difference { path: directory.join(name), present, target }),
            }
        }
    }
    // What is left out stays, and so does its directory.
    changes.retain(|change| change.target.is_some() || !inhabited.contains(&*change.path));
    changes.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    Differences { changes, lost, left_out }
}
