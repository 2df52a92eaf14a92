//! Reaches into what a role's runs have written, following no link there.

use std::io::{ErrorKind, Result, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::plan::agent::Role;
use crate::sys::files::{Dir, Type};
use crate::sys::settings;

/// Opens a directory of the role's. Makes what is missing, and undoes whatever a command put in the way.
pub fn directory(role: &Role, path: &Path) -> Result<Dir> {
    let mut bases = role.directories.iter().map(|(base, _)| base).filter(|base| path.starts_with(base));
    let base = bases.next().unwrap_or(&role.directory);
    path.strip_prefix(base).unwrap_or(path).iter().try_fold(Dir::open_or_make(base, 0o700)?, |dir, name| {
        match dir.find(name)? {
            Some(stat) if stat.is_dir() && stat.permissions() & 0o700 == 0o700 => return dir.dir(name),
            Some(stat) if stat.is_dir() => dir.set_permissions(name, 0o700)?,
            // Another launch may be doing the same.
            Some(_) => drop(dir.unlink(name)),
            None => {}
        }
        dir.make_dir(name, 0o700)?;
        dir.dir(name)
    })
}

/// The settings in a file. A missing one holds none.
pub fn read(path: &Path) -> Result<Value> {
    match settings::read(path) {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(settings::empty()),
        read => read,
    }
}

pub fn write(role: &Role, path: &Path, tree: &Value) -> Result<()> {
    let bytes = settings::print(path, tree)?;
    let dir = directory(role, path.parent().unwrap_or(path))?;
    dir.replace(path.file_name().unwrap_or_default(), 0o600, |file| file.write_all(&bytes))
}

/// The directory that holds `path`, if that is a regular file of which `fits` accepts the size.
fn holder_of_file(path: &Path, fits: impl Fn(u64) -> bool) -> Option<Dir> {
    let dir = Dir::open(path.parent()?).ok()?;
    dir.stat(path.file_name()?).is_ok_and(|stat| stat.kind() == Type::File && fits(stat.size)).then_some(dir)
}

/// Only safe while no other run has the role: unlinking its mount point would take its mount away.
pub fn remove_empty_files(paths: &[PathBuf]) {
    for path in paths {
        if let Some(dir) = holder_of_file(path, |size| size == 0) {
            let _ = dir.unlink(path.file_name().unwrap_or_default());
        }
    }
}

pub fn remove_mount_points(role: &Role) {
    remove_empty_files(&role.mount_points);
    for path in &role.mount_directories {
        // It fails on one that holds anything.
        let _ = Dir::open_parent(path).map(|(dir, name)| dir.remove_dir(name));
    }
}

/// Saves a login that was made inside from the link that is about to take its place.
pub fn rescue_logins(role: &Role) -> Result<()> {
    for (stray, place) in &role.own_logins {
        let (Some(dir), Some(name)) = (holder_of_file(stray, |size| size > 0), stray.file_name()) else { continue };
        match dir.rename(name, &directory(role, place.parent().unwrap_or(place))?, name) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            moved => moved?,
        }
    }
    Ok(())
}
