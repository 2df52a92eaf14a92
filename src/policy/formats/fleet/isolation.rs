//! fleet's `isolation:` mapping.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::error::Result;
use crate::policy::document::{Document, Mount, PathEntry};
use crate::policy::formats::Translation;
use crate::policy::formats::keys::Treatment::{Closed, Enforced, Irrelevant};
use crate::policy::formats::keys::{Keys, Table, Unknown};
use crate::policy::formats::translation::{exactly, not_empty, overlap, rule, unexpanded};
use crate::policy::forms::Either;
use crate::policy::tree::Node;
use crate::policy::{At, NetworkMode};
use crate::text::shown;

pub const KEYS: Table = &[
    ("backend", Irrelevant("sandbox-run is the backend")),
    ("on_unavailable", Enforced("without user namespaces, warn falls back to the Landlock engine and strict refuses")),
    ("network", Enforced("deny is none, and every other value is the host's network")),
    ("allow_hosts", Irrelevant("fleet never uses it; it holds with --network allowlist")),
    ("fs.read", Enforced("readable, if it exists")),
    ("fs.write", Enforced("writable, if it exists")),
    ("resources.mem resources.cpu resources.pids", Enforced("a limit on the whole process tree")),
    ("secrets", Enforced("shown read-only")),
];

/// In fleet's home. No mount may be, hold or lie in one of these, unless it is in the role's own state directory.
const FORBIDDEN: [&str; 8] =
    [".ssh", ".aws", ".docker", ".gnupg", ".ours", "fleet.yaml", "fleet.d", ".ours-fleet/agents"];

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Backend {
    Auto,
    Bubblewrap,
    Podman,
    None,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum OnUnavailable {
    Warn,
    Strict,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Network {
    Broker,
    Deny,
    Allow,
    Allowlist,
}

/// What a role's mounts are checked against.
pub struct RoleMounts<'a> {
    pub home: &'a Path,
    pub state: Option<&'a Path>,
    /// Real paths.
    pub writable: Vec<PathBuf>,
}

impl RoleMounts<'_> {
    pub fn grant_write(&mut self, path: &At<PathBuf>, to: &mut Translation) -> Result<At<Either<PathEntry>>> {
        self.writable.push(self.checked(path, to)?);
        Ok(rule(&path.place, exactly(&as_written(path))))
    }

    /// The real path, unless fleet would refuse to mount it.
    fn checked(&self, path: &At<PathBuf>, to: &mut Translation) -> Result<PathBuf> {
        if not_empty(path)?.starts_with("~") {
            to.note(
                &path.place,
                format!("fleet does not expand the ~ in {}; write the whole path", shown(&path.value)),
            );
        }
        let real = to.real(&as_written(path));
        let is_own = self.state.is_some_and(|state| real.starts_with(to.real(state)));
        match FORBIDDEN.iter().map(|name| self.home.join(name)).find(|root| !is_own && overlap(&real, &to.real(root))) {
            Some(root) => {
                let message =
                    format!("cannot mount {}: fleet keeps {} from every role", shown(&path.value), shown(root));
                Err(path.place.error(message).help("name a path that neither holds it nor lies in it"))
            }
            None => Ok(real),
        }
    }

    fn grant_read(&self, path: &At<PathBuf>, document: &mut Document, to: &mut Translation) -> Result<()> {
        let (real, entry) = (self.checked(path, to)?, rule(&path.place, exactly(&as_written(path))));
        // fleet mounts it read-only on top of a writable directory. For the same path, the write wins.
        if real.exists() && !self.writable.contains(&real) && self.writable.iter().any(|root| real.starts_with(root)) {
            document.filesystem.deny_write.push(entry.clone());
        }
        document.filesystem.allow_read.push(entry);
        Ok(())
    }
}

/// A leading `~` is a name like any other.
pub fn as_written(path: &Path) -> PathBuf {
    if path.starts_with("~") { Path::new(".").join(path) } else { path.into() }
}

/// Returns whether the role may fall back to a weaker engine.
pub fn translate(
    mapping: &Node,
    mut mounts: RoleMounts,
    document: &mut Document,
    to: &mut Translation,
) -> Result<bool> {
    Keys { tables: &[KEYS], unknown: |_| Unknown::Fails, prefix: "isolation." }.treat(mapping, to)?;
    let place = mapping.place.under("isolation");
    if let Some(none) = mapping.setting::<Backend>("backend")?.filter(|backend| backend.value == Backend::None) {
        to.treat("isolation.backend", &none.place, Closed("a role never runs unconfined"))?;
    }
    document.env.inherit = place.setting(true);
    let network = mapping.setting::<Network>("network")?.unwrap_or_else(|| place.holding(Network::Broker));
    document.network.mode =
        network.place.setting(if *network == Network::Deny { NetworkMode::None } else { NetworkMode::Host });
    let hosts = mapping.list::<String>("allow_hosts")?;
    if *network == Network::Allowlist {
        document.network.allow = hosts;
        let text = "fleet's allowlist keeps the host's whole network; to hold the role to allow_hosts, add --network allowlist";
        to.note(&network.place, text);
    } else if *network == Network::Broker {
        to.note(
            &network.place,
            "fleet's default, network: broker, keeps the host's whole network; write allow if that is meant, or deny",
        );
    }
    document.limits.memory = mapping.setting("resources.mem")?;
    document.limits.cpus = mapping.setting("resources.cpu")?;
    document.limits.pids = mapping.setting("resources.pids")?;

    for path in mapping.list("fs.write")? {
        document.filesystem.allow_write.push(mounts.grant_write(&path, to)?);
    }
    for path in mapping.list("fs.read")? {
        mounts.grant_read(&path, document, to)?;
    }
    for At { value, place } in mapping.list::<String>("secrets")? {
        let (source, target) = value.split_once(':').unwrap_or((&value, &value));
        let (source, target) = (place.holding(source), place.holding(target));
        if mounts.checked(&source, to)? == mounts.checked(&target, to)? {
            mounts.grant_read(&target, document, to)?;
        } else {
            let [source, target] = [source, target].map(|path| unexpanded(&as_written(&path)));
            document.filesystem.mounts.push(place.holding(Mount { source, target, write: false }));
        }
    }

    let on_unavailable = mapping.setting::<OnUnavailable>("on_unavailable")?;
    if let Some(setting) = on_unavailable.as_ref().filter(|_| mounts.state.is_none()) {
        to.treat(
            "isolation.on_unavailable",
            &setting.place,
            Enforced("as strict: only a role has a place for the marker"),
        )?;
    }
    Ok(on_unavailable.is_none_or(|setting| setting.value == OnUnavailable::Warn))
}
