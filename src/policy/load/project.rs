//! A project's own policy, which counts only as long as it is what the user has trusted.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{Loader, PolicyFile};
use crate::error::{Error, Result};
use crate::policy::Surroundings;
use crate::sys::sha256::Sha256;
use crate::text::{hexadecimal, shown};

/// A policy that came with the workspace.
pub struct ProjectPolicy {
    pub file: PathBuf,
    pub trusted: Digests,
}

/// One for each file, of its real path and its content.
pub type Digests = BTreeSet<String>;

/// Checks a project's policy. Gives it and all that it extends, and what to record to trust them as they are.
pub fn survey(file: &Path, around: Surroundings) -> Result<(Vec<PathBuf>, Digests)> {
    let mut loader = Loader::new(around);
    let (top, digests) = loader.open_project(file, None)?;
    loader.push(top)?;
    loader.select(None)?;
    Ok((loader.merged()?.files, digests))
}

impl ProjectPolicy {
    /// One that is not trusted gives a note, and can neither stop the run nor take part in it.
    pub(super) fn open<'a>(&self, around: Surroundings<'a>) -> (Loader<'a>, Option<Rc<PolicyFile>>) {
        let mut loader = Loader::new(around);
        match loader.open_project(&self.file, Some(&self.trusted)) {
            Ok((top, digests)) if digests == self.trusted => {
                // It is a guarded file, which git may replace inside.
                loader.policy.files.retain(|file| *file != self.file);
                (loader, Some(top))
            }
            _ => {
                let why =
                    if self.trusted.is_empty() { "is not trusted" } else { "has changed, or what it extends has" };
                let (mut loader, file) = (Loader::new(around), shown(&self.file));
                let note =
                    format!("the policy {file} {why}, so it is not loaded; read it, then run `sandbox-run trust`");
                loader.policy.note_unloaded(note);
                (loader, None)
            }
        }
    }
}

impl Loader<'_> {
    /// Reads the file and all that it or its roles extend. Nothing is parsed unless it is among the `trusted`.
    fn open_project(&mut self, file: &Path, trusted: Option<&Digests>) -> Result<(Rc<PolicyFile>, Digests)> {
        let mut digests = Digests::new();
        let mut read = |path: &Path, named: &str| {
            let real = path.canonicalize().ok().filter(|real| real.is_file());
            let real = real.ok_or_else(|| Error::new(format!("the policy {named} is not a regular file")))?;
            let bytes = self.around.reader.read(path, named)?;
            let digest = hexadecimal(&Sha256::digest([real.as_os_str().as_encoded_bytes(), b"\0", &bytes].concat()));
            if trusted.is_some_and(|trusted| !trusted.contains(&digest)) {
                return Err(Error::new(format!("the policy {named} is not trusted")));
            }
            digests.insert(digest);
            Ok(bytes)
        };
        let mut project = Loader::new(self.around);
        // The directory's name is no place for `~` or a variable.
        let (dir, name) = (file.parent().unwrap_or(file), Path::new(file.file_name().unwrap_or_default()));
        let top = project.open_with(name, dir, &mut read)?;
        let (mut pending, mut seen) = (vec![top.clone()], HashSet::from([Rc::as_ptr(&top)]));
        while let Some(file) = pending.pop() {
            let roles = file.document.roles.0.iter().map(|(_, role)| role);
            for name in roles.chain([&*file.document]).flat_map(|document| &document.extends.0) {
                let base = project.open_with(name, &file.dir, &mut read).map_err(|error| error.origin(&name.place))?;
                project.verified.insert((file.dir.clone(), name.value.clone()), base.clone());
                pending.extend(seen.insert(Rc::as_ptr(&base)).then_some(base));
            }
        }
        *self = project;
        Ok((top, digests))
    }
}
