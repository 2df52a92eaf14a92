//! Checks where collected files go, so that a long run does not end in an error that was plain at its start.

use nix::unistd::AccessFlags;

use crate::compile::inputs::Inputs;
use crate::compile::links;
use crate::error::{Error, Result};
use crate::host::paths::FileKind;
use crate::plan::access::{Access, Effect, Rule};
use crate::plan::eval::Collect;
use crate::policy;
use crate::text::shown;

const MAX_FILES: u64 = 500;
const MAX_BYTES: u64 = 32 << 20;

pub fn plan(inputs: &Inputs, access: &Access) -> Result<Vec<Collect>> {
    inputs.policy.home.collect.iter().map(|asked| plan_one(inputs, access, asked)).collect()
}

fn plan_one(inputs: &Inputs, access: &Access, asked: &policy::Collect) -> Result<Collect> {
    let destination = links::checked(inputs, access, &asked.destination, &asked.origin)?;
    let refuse = |why: String| {
        let error = Error::new(format!("cannot collect into {}: {why}", shown(&destination.path)));
        Err(error.origin(&asked.origin).help("choose another destination"))
    };
    if let Some(store) = access.seal(&destination.path).filter(|rule| rule.effect == Effect::Store) {
        return refuse(format!("{} is a credential store", shown(&store.path)));
    }
    if matches!(destination.kind, FileKind::Socket | FileKind::Device) {
        return refuse("it is neither a file nor a directory".into());
    }
    let mut above =
        destination.path.ancestors().skip(usize::from(destination.kind == FileKind::File && !asked.is_directory));
    if let Some(directory) = above.find(|directory| inputs.paths.kind(directory).exists()) {
        if inputs.paths.kind(directory) != FileKind::Directory {
            return refuse(format!("{} is not a directory", shown(directory)));
        }
        if let Err(errno) = nix::unistd::access(directory, AccessFlags::W_OK | AccessFlags::X_OK) {
            return refuse(format!("{}: {}", shown(directory), errno.desc()));
        }
    }
    Ok(Collect {
        source: asked.source.clone(),
        grant: Rule::user(destination.path, Effect::AllowWrite, &asked.origin),
        is_directory: asked.is_directory,
        max_files: asked.max_files.unwrap_or(MAX_FILES),
        max_bytes: asked.max_bytes.unwrap_or(MAX_BYTES),
    })
}
