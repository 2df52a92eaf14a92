//! The one case where a weaker engine is taken unasked: a policy that would run unconfined where namespaces fail.

use std::io;
use std::path::Path;
use std::time::SystemTime;

use nix::sys::signal::SigSet;

use super::stderr::say;
use crate::compile::engine::{Capabilities, FALLBACK};
use crate::error::{Context, ErrorKind, Result};
use crate::host::paths::Resolver;
use crate::origin::{Origin, Sourced};
use crate::policy::{Fallback, Policy};
use crate::sys::files::Dir;
use crate::text::shown;

pub fn attempt(mut policy: Policy, mut launch: impl FnMut(&Policy) -> Result<()>) -> Result<()> {
    let Some(fallback) = policy.fallback.clone().filter(|_| is_allowed(&policy)) else {
        return launch(&policy);
    };
    let signal_mask = SigSet::thread_get_mask().context("cannot read the signal mask")?;
    let refusal = match launch(&policy) {
        Err(refusal) if refusal.kind() == ErrorKind::NamespacesRefused => refusal,
        result => return result,
    };
    signal_mask.thread_set_mask().context("cannot restore the signal mask")?;
    say(format!("falling back to the {} engine: {refusal}", name()));
    policy.fallback = Some(Fallback { reason: Some(refusal.message().into()), ..fallback });
    take(&mut policy);
    launch(&policy)
}

pub fn is_allowed(policy: &Policy) -> bool {
    policy.engine.is_none() && policy.fallback.as_ref().is_some_and(|fallback| fallback.is_allowed)
}

pub fn take(policy: &mut Policy) {
    policy.engine = Some(Sourced { value: FALLBACK, origin: Origin::BuiltIn("the fallback") });
}

/// Writes the marker, or removes it, for a policy that is about to be launched.
pub fn mark(policy: &Policy) -> Result<()> {
    let Some(Fallback { marker, reason, .. }) = &policy.fallback else { return Ok(()) };
    let reason = reason.clone().unwrap_or_else(|| format!("the {} engine was asked for", name()));
    let line = format!("{} {reason}\n", humantime::format_rfc3339_millis(SystemTime::now()));
    let is_degraded = !Capabilities::under(policy).has_mounts();
    replace(marker, is_degraded.then_some(&line)).with_context(|| format!("cannot update {}", shown(marker)))
}

fn name() -> &'static str {
    Capabilities::of(FALLBACK).name.name()
}

/// The command can write the directory, so anything may be in the file's place.
fn replace(file: &Path, text: Option<&str>) -> io::Result<()> {
    let (Some(directory), Some(name)) = (file.parent(), file.file_name()) else { return Ok(()) };
    let directory = Dir::open_or_make(&Resolver::default().resolve(directory).path, 0o700)?;
    match directory.unlink(name) {
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => directory.remove_tree(name)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        result => result?,
    }
    text.map_or(Ok(()), |text| directory.write(&name.to_string_lossy(), text.as_bytes()))
}
