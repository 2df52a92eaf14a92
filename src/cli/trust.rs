//! `sandbox-run trust`.

use std::path::PathBuf;

use super::output::print;
use crate::error::{Error, Result};
use crate::host::caller::Caller;
use crate::policy::{self, PolicyReader};
use crate::session::options::surroundings;
use crate::session::project;
use crate::text::{listed, shown};

#[derive(clap::Args)]
pub struct Arguments {
    /// The project [default: the git worktree, else the current directory]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Take the trust back
    #[arg(long)]
    revoke: bool,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let caller = Caller::current()?;
    let workspace = project::workspace(arguments.workspace.as_deref(), &caller)?;
    let record = project::record(&workspace, &caller);
    let record = record.ok_or_else(|| Error::new("cannot find the state directory").help("set HOME"))?;
    if arguments.revoke {
        let how = if record.remove()? { "is no longer" } else { "was not" };
        return print(format!("the policy of {} {how} trusted\n", shown(&workspace))).map(|()| 0);
    }
    let found: Vec<_> = project::files(&workspace).collect();
    let [file] = &found[..] else {
        return Err(match found.is_empty() {
            true => Error::new(format!("{} has no policy", shown(&workspace)))
                .help("write .sandbox-run.yaml, .json or .toml there"),
            false => Error::new(format!("the project has more than one policy: {}", listed(&found)))
                .help("keep one; it can bring in another, under a new name, with `extends`"),
        });
    };
    let (files, digests) = policy::survey(file, surroundings(&caller, &PolicyReader::default()))?;
    record.write(digests)?;
    print(files.iter().map(|file| format!("trusted {}\n", shown(file))).collect::<String>()).map(|()| 0)
}
