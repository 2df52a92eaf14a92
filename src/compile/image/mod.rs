//! An unpacked image as the system. The access tree stays one of the host's files, and grants none of the system's.
//!
//! What the image holds is not trusted. Its links are followed within it, and never on the host.

pub mod contents;
pub mod programs;
pub mod questions;
pub mod rules;
pub mod view;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use caps::{CapSet, Capability};
use serde::Deserialize;

use super::inputs::Inputs;
use crate::error::{Error, Result};
use crate::host::git::file;
use crate::host::paths::{FileKind, Resolved, Resolver};
use crate::origin::Sourced;
use crate::plan::access::{Effect, Rule};
use crate::plan::view::EntryKind;
use crate::plan::view::{Alias, moved};
use crate::plan::walls::IdMap;
use crate::plan::{self, Plan};
use crate::policy;
use crate::sys::subordinate::{Subordinate, own_ids};
use crate::text::shown;

/// Private directories that are in memory in other runs, and in the layer here. The first two are open to all.
const IN_LAYER: [&str; 3] = ["/tmp", "/var/tmp", "/run"];
const LARGEST_READ: u64 = 16 << 20;

/// `policies/image.json`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Facts {
    path: String,
    shells: Vec<PathBuf>,
    pub built_ins: Vec<String>,
    locales: Vec<PathBuf>,
    kept: Vec<PathBuf>,
    agent_rules: Vec<PathBuf>,
    pub relocated: Vec<PathBuf>,
    package_stores: Vec<PathBuf>,
    libraries: Vec<PathBuf>,
    usual_libraries: Vec<String>,
    companions: BTreeMap<String, PathBuf>,
    root_files: BTreeMap<PathBuf, String>,
    changed_in_place: Vec<PathBuf>,
}

pub struct Image {
    named: Sourced<PathBuf>,
    /// On the host.
    place: Resolved,
    state_dir: PathBuf,
    /// For the question whether the command can read a file of the host's.
    pub alias: Alias,
    /// Takes the image for `/`.
    pub paths: Resolver,
    pub facts: Facts,
    ids: IdMap,
}

impl Image {
    pub fn choose(inputs: &Inputs) -> Result<Option<Self>> {
        let Some(named) = inputs.policy.filesystem.rootfs.clone() else { return Ok(None) };
        let place = inputs.resolve(&named.value);
        let refuse = |why: &str| refusal(&named, why);
        let unpack = "name a directory that an image is unpacked in; docs/images.md shows how to get one";
        match place.kind {
            FileKind::Directory if place.path.read_dir().is_ok() => {}
            FileKind::Directory | FileKind::Unreachable => return Err(refuse("you cannot read it").help(unpack)),
            FileKind::Missing => return Err(refuse("it does not exist").help(unpack)),
            _ => return Err(refuse("it is not a directory").help(unpack)),
        }
        let paths = Resolver::within(&place.path);
        if !["/bin", "/usr", "/etc"].iter().any(|usual| paths.kind(usual.as_ref()).exists()) {
            let has_inner = paths.kind("/rootfs".as_ref()) == FileKind::Directory;
            let help = if has_inner { &format!("name {}", shown(named.value.join("rootfs"))) } else { unpack };
            return Err(refuse("it has no bin, usr or etc").help(help));
        }
        let no_state = || refuse("there is no home to keep its layer in").help("set HOME, or add --state-dir DIR");
        let state_dir = inputs.state_dir.clone().ok_or_else(no_state)?;
        let grant = Rule::user(&place.path, Effect::AllowRead, &named.origin);
        let alias = Alias { target: "/".into(), grant, is_seed: true };
        Ok(Some(Self {
            named,
            place,
            state_dir,
            alias,
            paths,
            facts: policy::data::load!("image.json")?,
            ids: ids(inputs),
        }))
    }

    pub fn source(&self) -> &Path {
        &self.place.path
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.paths.kind(path.as_ref()).exists()
    }

    /// Whether covering `directory` would take something away.
    pub fn has_files_in(&self, directory: &Path) -> bool {
        let resolved = self.paths.resolve(directory);
        resolved.kind == FileKind::Directory && file::children(&self.on_host(&resolved.path)).next().is_some()
    }

    /// Where the image's link-free `path` is.
    pub fn on_host(&self, path: &Path) -> PathBuf {
        moved(path, Path::new("/"), self.source())
    }

    /// The link-free path of a regular file, in the image.
    pub fn file(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let resolved = self.paths.resolve(path.as_ref());
        (resolved.kind == FileKind::File).then_some(resolved.path)
    }

    /// A link to another name counts as missing, since a copy could show a file that a rule hides.
    pub fn text(&self, path: &str) -> Option<String> {
        let plain = self.file(path).filter(|found| found.file_name() == Path::new(path).file_name())?;
        Some(String::from_utf8_lossy(&file::read(&self.on_host(&plain), LARGEST_READ).ok()?).into_owned())
    }

    /// The image's own `PATH`.
    fn search_path(&self) -> String {
        let settings = self.text("/etc/environment").unwrap_or_default();
        let own = settings.lines().find_map(|line| line.strip_prefix("PATH=")).map(|it| it.trim_matches(['"', '\'']));
        own.filter(|own| own.starts_with('/') && !own.contains(['$', '\0'])).unwrap_or(&self.facts.path).into()
    }

    /// Whether the command would find a program of this name in the image.
    pub fn has_program(&self, inputs: &Inputs, name: &OsStr) -> bool {
        let set = inputs.policy.env.set.iter().rfind(|set| set.value.0 == "PATH").map(|set| set.value.1.clone());
        let path = set.unwrap_or_else(|| self.search_path().into());
        std::env::split_paths(&path).any(|dir| dir.is_absolute() && self.file(dir.join(name)).is_some())
    }

    /// Whether its system belongs to somebody who has no id inside.
    fn is_foreign(&self, inputs: &Inputs) -> bool {
        let is_mapped = |uid, gid| match self.ids {
            IdMap::All => true,
            _ if (uid, gid) == (inputs.caller.uid, inputs.caller.gid) => true,
            IdMap::Subordinate(lent) => lent.uids.contains(uid) && lent.gids.contains(gid),
            IdMap::Caller => false,
        };
        let tops = ["/usr", "/etc", "/bin"].iter().filter_map(|top| self.on_host(top.as_ref()).symlink_metadata().ok());
        tops.into_iter().any(|top| !is_mapped(top.uid(), top.gid()))
    }

    /// Adds the image to a plan that is otherwise finished.
    pub fn enter(&self, inputs: &Inputs, plan: &mut Plan) {
        let (is_foreign, has_more_ids) = (self.is_foreign(inputs), self.ids != IdMap::Caller);
        let changed_in_place = self.facts.changed_in_place.clone();
        let root = (plan.uid == 0).then_some(plan::image::Root { has_more_ids, changed_in_place });
        if is_foreign {
            let what = if root.is_some() { "root can add files, but change few" } else { "it is read-only" };
            plan.notes
                .push(format!("the image is another user's or group's, so {what}; `cp -a` makes one of your own"));
        }
        if root.is_some() && !has_more_ids {
            let note = "root is the only user inside, and chown to another does nothing; /etc/subuid can lend you more";
            plan.notes.push(note.into());
        }
        // Another user inside has to get through it to the workspace.
        for home in plan.view.entries.iter_mut().filter(|it| root.is_some() && has_more_ids && it.path == inputs.home) {
            if let EntryKind::Private { mode } = &mut home.what {
                *mode |= 0o011;
            }
        }
        plan.notes.extend(view::unmatched_rules(self, inputs, &plan.view));
        plan.notes.extend(view::displaced_links(self, &plan.view));
        if let IdMap::Subordinate(_) = self.ids {
            plan.walls.id_map = Some(self.ids);
        }
        plan.image = Some(plan::image::Image {
            source: self.source().into(),
            state_dir: self.state_dir.clone(),
            replaces: self.facts.relocated.clone(),
            open_to_all: IN_LAYER[..2].iter().map(PathBuf::from).collect(),
            is_foreign,
            root,
        });
    }
}

/// The ids that there will be inside.
fn ids(inputs: &Inputs) -> IdMap {
    let may_map = || caps::has_cap(None, CapSet::Effective, Capability::CAP_SETUID).unwrap_or(false);
    match (inputs.caller.uid, inputs.engine.uid) {
        (0, _) if may_map() && own_ids("uid").iter().any(|ids| ids.end > 1) => IdMap::All,
        (1.., 0) => Subordinate::of_caller().map_or(IdMap::Caller, IdMap::Subordinate),
        _ => IdMap::Caller,
    }
}

fn refusal(named: &Sourced<PathBuf>, why: &str) -> Error {
    Error::new(format!("cannot use {} as the root file system: {why}", shown(&named.value))).origin(&named.origin)
}
