//! The base of the view: the system, the devices and the private directories.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::extras::{Extras, PlacementKind};
use super::inputs::Inputs;
use super::rules::Rules;
use crate::error::{Error, Result};
use crate::host::git::file;
use crate::host::paths::FileKind;
use crate::origin::{Origin, Sourced};
use crate::plan::access::{Authority, Effect, Right, Rule};
use crate::plan::view::Content;
use crate::policy::{self, Base, Device, or_default};
use crate::text::shown;

const SYSTEM: Origin = Origin::BuiltIn("the system");
pub const OWN: Origin = Origin::BuiltIn("the sandbox's own");

/// The directories that are the sandbox's own under every base.
const PRIVATE: [&str; 6] = ["/tmp", "/var/tmp", "/run", "/dev", "/dev/shm", "/proc"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Defaults {
    pub system: Vec<PathBuf>,
    devices: Vec<PathBuf>,
    gpu_devices: Vec<String>,
    owner_checked: Vec<PathBuf>,
    pub env: Vec<String>,
}

impl Defaults {
    pub fn load() -> Result<Self> {
        policy::data::load!("defaults.json")
    }
}

pub fn grant(rules: &mut Rules) -> Result<()> {
    let Inputs { policy, paths, defaults, engine, .. } = rules.inputs;
    for directory in PRIVATE.map(Path::new) {
        if !engine.capabilities.has_mounts() && directory == Path::new("/proc") {
            rules.access.add(Rule::system(directory, Effect::AllowRead, &SYSTEM));
            continue;
        }
        rules.access.add(Rule::system(directory, Effect::Private, &OWN));
    }
    let whole_host = or_default(&policy.filesystem.base) == Base::Host;
    if let Some(base) = policy.filesystem.base.as_ref().filter(|_| whole_host) {
        if rules.inputs.homes.is_empty() {
            let error = Error::new("cannot hide your credential stores: neither HOME nor /etc/passwd names your home");
            return Err(error.origin(&base.origin).help("set HOME"));
        }
        rules.access.add(Rule::user("/", Effect::AllowRead, &base.origin));
    }
    for named in defaults.system.iter().filter(|_| rules.inputs.image.is_none()) {
        let resolved = paths.resolve(named);
        if resolved.kind.exists() {
            // Left to the rule above where there is one, so that a deny between the two holds.
            if !rules.access.allows(&resolved.path, Right::Read) {
                rules.access.add(Rule::system(&resolved.path, Effect::AllowRead, &SYSTEM));
            }
            rules.mirror(named, &resolved, Authority::System, &SYSTEM);
        }
    }
    if let Some(home) = &rules.inputs.caller.home {
        let resolved = paths.resolve(home);
        if resolved.path == rules.inputs.home {
            rules.mirror(home, &resolved, Authority::System, &SYSTEM);
        }
    }
    for device in defaults.devices.iter().filter(|device| paths.kind(device) == FileKind::Device) {
        rules.access.add(Rule::system(device, Effect::AllowWrite, &SYSTEM));
    }
    // The mediator opens the other ends.
    let multiplexer = engine.mediation.map(|_| paths.resolve(Path::new("/dev/ptmx")));
    if let Some(found) = multiplexer.filter(|found| found.kind == FileKind::Device) {
        rules.access.add(Rule::system(found.path, Effect::AllowWrite, &SYSTEM));
    }
    policy.filesystem.devices.iter().try_for_each(|device| grant_device(rules, defaults, device))
}

fn grant_device(rules: &mut Rules, defaults: &Defaults, Sourced { value, origin }: &Sourced<Device>) -> Result<()> {
    let is_gpu = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().as_bytes();
        defaults.gpu_devices.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
    };
    let nodes = match value {
        Device::Node(path) => vec![rules.inputs.workspace.join(path)],
        Device::Gpu => entries(Path::new("/dev")).filter(is_gpu).collect(),
    };
    if nodes.is_empty() {
        return Err(Error::new("this machine has no GPU device")
            .origin(origin)
            .help("load its driver, or drop the rule"));
    }
    for named in nodes {
        let resolved = rules.inputs.paths.resolve(&named);
        let path = &resolved.path;
        let in_dev = path.parent().is_some_and(|dir| dir.starts_with("/dev"));
        let own = ["/dev/shm", "/dev/pts", "/dev/ptmx"].iter().any(|own| path.starts_with(own));
        if !in_dev || own || !matches!(resolved.kind, FileKind::Device | FileKind::Directory) {
            let error = Error::new(format!("cannot grant {}: it is not a device that can be shared", shown(&named)));
            return Err(error.origin(origin).help("name a node in /dev, a directory of them, or gpu"));
        }
        rules.access.add(Rule::user(path, Effect::AllowWrite, origin));
        rules.mirror(named, &resolved, Authority::User, origin);
    }
    Ok(())
}

pub fn copy_owner_checked(rules: &Rules, extras: &mut Extras) {
    let Inputs { paths, defaults, engine, .. } = rules.inputs;
    if !engine.capabilities.has_mounts() || rules.inputs.caller.uid == 0 || rules.inputs.image.is_some() {
        return;
    }
    for listed in &defaults.owner_checked {
        let files =
            if paths.kind(listed) == FileKind::Directory { entries(listed).collect() } else { vec![listed.clone()] };
        for file in files {
            let source = paths.resolve(&file);
            let readable = || nix::unistd::access(&source.path, nix::unistd::AccessFlags::R_OK).is_ok();
            if source.kind == FileKind::File && rules.access.allows(&source.path, Right::Read) && readable() {
                extras.place(
                    file,
                    PlacementKind::File { content: Content::HostFile(source.path), writable: false },
                    SYSTEM,
                );
            }
        }
    }
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> {
    file::children(directory).map(|(path, _)| path)
}
