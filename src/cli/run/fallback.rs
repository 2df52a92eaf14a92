//! The one case where the engine is chosen for the user: a policy that would run unconfined where namespaces fail.

use std::io::ErrorKind;
use std::path::Path;
use std::time::SystemTime;

use nix::sys::signal::SigSet;

use crate::cli::output::say;
use crate::error::{Context, Error, Result};
use crate::host::paths::Resolver;
use crate::origin::{Origin, Sourced};
use crate::policy::{Engine, Policy};
use crate::sys::files::Dir;
use crate::text::shown;

/// `launch` also tells whether the host refused its namespaces.
pub fn attempt(mut policy: Policy, mut launch: impl FnMut(&Policy) -> (Result<()>, bool)) -> Result<()> {
    let Some(marker) = policy.degraded_marker.clone().filter(|_| policy.engine.is_none()) else {
        return launch(&policy).0;
    };
    let signal_mask = SigSet::thread_get_mask().context("cannot read the signal mask")?;
    mark(&marker, None)?;
    let refusal = match launch(&policy) {
        (Err(refusal), true) => refusal,
        (result, _) => return result,
    };
    signal_mask.thread_set_mask().context("cannot restore the signal mask")?;
    say(format!("falling back to the landlock engine: {refusal}"));
    mark(&marker, Some(&refusal))?;
    policy.engine = Some(Sourced { value: Engine::Landlock, origin: Origin::BuiltIn("the fallback") });
    launch(&policy).0
}

/// Writes the marker, or removes it. The command can write its directory, so no link there is followed.
fn mark(marker: &Path, reason: Option<&Error>) -> Result<()> {
    let (Some(directory), Some(name)) = (marker.parent(), marker.file_name()) else { return Ok(()) };
    let marked = Dir::open(&Resolver::default().resolve(directory).path).and_then(|directory| match reason {
        Some(reason) => {
            let (now, reason) = (humantime::format_rfc3339_millis(SystemTime::now()), reason.to_string());
            let line = format!("{now} {}\n", reason.lines().next().unwrap_or_default());
            directory.write(&name.to_string_lossy(), line.as_bytes())
        }
        None => directory.unlink(name),
    });
    match marked {
        Err(error) if reason.is_none() && error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot update {}", shown(marker))),
    }
}
