//! Finds the layers, and puts them in order.

mod project;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use super::document::Document;
use super::formats::{Format, Purpose};
use super::merge::Layer;
use super::native::{self, check_role};
use super::tree::{Syntax, files_in, suggestion};
use super::{Policy, Surroundings};
use crate::error::{Error, Result};
use crate::text::{input, shown};
pub use project::{ProjectPolicy, survey};

const MAX_EXTENDS: usize = 16;

const BUILT_IN: [(&str, &str); 5] = [
    ("dev", include_str!("../../../policies/dev.json")),
    ("strict", include_str!("../../../policies/strict.json")),
    ("review", include_str!("../../../policies/review.json")),
    ("eval", include_str!("../../../policies/eval.json")),
    ("github", include_str!("../../../policies/github.json")),
];

/// The layers of one run, lowest first.
pub struct Request<'a> {
    /// The directory that may hold the user's `policy.*`.
    pub user_dir: Option<PathBuf>,
    pub project: Option<&'a ProjectPolicy>,
    /// What `update --save` has kept for the workspace.
    pub saved: &'a [Document],
    /// Files, and names of built-in policies.
    pub policies: &'a [PathBuf],
    /// The format of the files among them, if it is not ours.
    pub format: Option<Format>,
    pub role: Option<&'a str>,
    pub flags: Document,
}

impl Request<'_> {
    pub fn load(self, around: Surroundings) -> Result<Policy> {
        let (mut loader, project) = self.project.map_or_else(|| (Loader::new(around), None), |it| it.open(around));
        if let Some(file) = self.user_dir.as_deref().map(user_policy).transpose()?.flatten() {
            let user = loader.open(&file, Path::new(""))?;
            loader.push(user)?;
        }
        project.into_iter().try_for_each(|project| loader.push(project))?;
        for document in self.saved {
            loader.push(Rc::new(PolicyFile {
                document: document.clone().into(),
                dir: PathBuf::new(),
                writer: Writer::User,
            }))?;
        }
        // Another tool's files make one layer, which stands where the first of them does.
        let is_foreign = |name: &&PathBuf| self.format.is_some() && !is_built_in(name);
        let foreign: Vec<_> = self.policies.iter().filter(is_foreign).cloned().collect();
        let mut translated = self.format.map(|format| self.translate(format, &foreign, &mut loader)).transpose()?;
        for name in self.policies {
            let file = match is_foreign(&name) {
                true => translated.take(),
                false => Some(loader.open(name, Path::new("")).map_err(|error| error.origin("--policy"))?),
            };
            file.into_iter().try_for_each(|file| loader.push(file))?;
        }
        translated.into_iter().try_for_each(|file| loader.push(file))?;
        loader.select(self.role)?;
        let mut policy = loader.merged()?;
        Layer::of_flags(around).merge(&self.flags, &mut policy)?;
        Ok(policy)
    }

    fn translate(&self, format: Format, files: &[PathBuf], loader: &mut Loader) -> Result<Rc<PolicyFile>> {
        let workspace = self.flags.workspace.path.as_ref().map_or(loader.around.cwd, |path| path);
        let to = format.translate(files, Purpose { role: self.role, workspace, import: false }, loader.around)?;
        let earlier = std::mem::replace(&mut loader.policy, to.policy);
        loader.policy.files.extend(earlier.files);
        loader.policy.notes.extend(earlier.notes);
        loader.policy.unloaded = earlier.unloaded;
        Ok(Rc::new(PolicyFile { document: to.document.into(), dir: PathBuf::new(), writer: Writer::OtherTool }))
    }
}

pub fn is_built_in(name: &Path) -> bool {
    built_in(name).is_some()
}

fn built_in(name: &Path) -> Option<&'static (&'static str, &'static str)> {
    BUILT_IN.iter().find(|(built_in, _)| name.as_os_str() == *built_in)
}

/// A document, and the directory that its `extends` start at.
struct PolicyFile {
    document: Arc<Document>,
    dir: PathBuf,
    writer: Writer,
}

#[derive(Clone, Copy)]
enum Writer {
    User,
    BuiltIn,
    /// Its relative paths start at the current directory, wherever the workspace is.
    OtherTool,
}

/// Takes a file's path, and its name for messages.
type ReadFile<'a> = dyn FnMut(&Path, &str) -> Result<Vec<u8>> + 'a;

struct Loader<'a> {
    around: Surroundings<'a>,
    policy: Policy,
    /// By real path, or by built-in name.
    read: HashMap<PathBuf, Rc<PolicyFile>>,
    /// What each name in a project's policy led to when it was verified, by the directory that it starts at.
    verified: HashMap<(PathBuf, PathBuf), Rc<PolicyFile>>,
    layers: Vec<Rc<PolicyFile>>,
}

impl<'a> Loader<'a> {
    fn new(around: Surroundings<'a>) -> Self {
        Self { around, policy: Policy::default(), read: HashMap::new(), verified: HashMap::new(), layers: Vec::new() }
    }

    fn open(&mut self, name: &Path, dir: &Path) -> Result<Rc<PolicyFile>> {
        if let Some(file) = self.verified.get(&(dir.into(), name.into())) {
            return Ok(file.clone());
        }
        let reader = self.around.reader;
        self.open_with(name, dir, &mut |path, named| reader.read(path, named))
    }

    fn open_with(&mut self, name: &Path, dir: &Path, read: &mut ReadFile) -> Result<Rc<PolicyFile>> {
        if let Some((built_in, text)) = built_in(name) {
            let parse = || native::parse(Syntax::Json, &format!("built-in {built_in}"), text.as_bytes()).map(Arc::new);
            return self.once(name.into(), PathBuf::new(), Writer::BuiltIn, parse);
        }
        let named = dir.join(self.around.expand(name)?);
        let path = self.around.cwd.join(&named);
        let real = match path.canonicalize() {
            Ok(real) => real,
            // A pipe, as from `<(...)`, has no path to resolve.
            Err(_) if path.exists() => path.clone(),
            Err(cause) => return Err(missing(&named, &cause)),
        };
        if real.is_file() {
            self.policy.files.extend((!self.policy.files.contains(&path)).then(|| path.clone()));
        }
        let dir = if path.is_symlink() { real.parent() } else { named.parent() }.unwrap_or(dir).to_owned();
        // As a failed export leaves it. In YAML and TOML that is valid.
        if real.metadata().is_ok_and(|file| file.is_file() && file.len() == 0) {
            self.policy.notes.push(format!("the policy {} is empty", shown(&named)));
        }
        let reader = self.around.reader;
        self.once(real, dir, Writer::User, || {
            let (bytes, name) = (read(&path, &shown(&named))?, shown(&named));
            reader.parse_once(&name, &bytes, || native::parse(syntax(&path, &named, &bytes)?, &name, &bytes))
        })
    }

    fn once(
        &mut self,
        id: PathBuf,
        dir: PathBuf,
        writer: Writer,
        parse: impl FnOnce() -> Result<Arc<Document>>,
    ) -> Result<Rc<PolicyFile>> {
        if let Some(file) = self.read.get(&id) {
            return Ok(file.clone());
        }
        let file = Rc::new(PolicyFile { document: parse()?, dir, writer });
        self.read.insert(id, file.clone());
        Ok(file)
    }

    /// Puts a file on top, with what it extends just below it. A layer that is there already moves up.
    fn push(&mut self, file: Rc<PolicyFile>) -> Result<()> {
        let mut added = Vec::new();
        self.visit(file, &mut Vec::new(), &mut added)?;
        self.layers.retain(|layer| !holds(&added, layer));
        self.layers.extend(added.into_iter().rev());
        Ok(())
    }

    /// Finds the file and all that it extends, from the top down, each at the highest of its places.
    fn visit(
        &mut self,
        file: Rc<PolicyFile>,
        chain: &mut Vec<Rc<PolicyFile>>,
        found: &mut Vec<Rc<PolicyFile>>,
    ) -> Result<()> {
        chain.push(file.clone());
        found.push(file.clone());
        for name in file.document.extends.0.iter().rev() {
            let base = self.open(name, &file.dir).map_err(|error| error.origin(&name.place))?;
            if holds(chain, &base) {
                return Err(name.place.error(format!("the policy {} extends itself", shown(&name.value))));
            } else if chain.len() > MAX_EXTENDS {
                return Err(name.place.error(format!("`extends` goes more than {MAX_EXTENDS} deep")));
            } else if !holds(found, &base) {
                self.visit(base, chain, found)?;
            }
        }
        chain.pop();
        Ok(())
    }

    /// Lays each declaration of the role on top, in the order of the layers that hold them.
    fn select(&mut self, role: Option<&str>) -> Result<()> {
        let (layers, mut seen, mut selected) = (self.layers.clone(), HashSet::new(), Vec::new());
        let mut others = Vec::new();
        for file in &layers {
            for (name, document) in &file.document.roles.0 {
                self.policy.declared_roles.extend(seen.insert(&name.value).then(|| name.value.clone()));
                let own = || Rc::new(PolicyFile { document: document.clone().into(), dir: file.dir.clone(), ..**file });
                if role == Some(name) {
                    selected.push(own());
                } else if !document.extends.0.is_empty() {
                    others.push(own());
                }
            }
        }
        self.open_bases(others);
        let Some(role) = role else { return Ok(()) };
        check_role(role, &self.policy.declared_roles).map_err(|error| error.origin("--role"))?;
        self.policy.role = Some(role.to_owned());
        selected.into_iter().try_for_each(|file| self.push(file))?;
        let mut brought_in = self.layers.iter().filter(|file| !holds(&layers, file));
        brought_in.try_for_each(|file| native::refuse_roles(&file.document))
    }

    /// Their files count as in use, so that no role can rewrite another's. A role's faults stop only itself.
    fn open_bases(&mut self, mut pending: Vec<Rc<PolicyFile>>) {
        let (mut tried, mut opened) = (HashSet::new(), HashSet::new());
        while let Some(file) = pending.pop() {
            let names = file.document.extends.0.iter().map(|name| &name.value);
            for name in names.filter(|name| tried.insert((file.dir.clone(), name.as_os_str().to_owned()))) {
                pending.extend(self.open(name, &file.dir).ok().filter(|base| opened.insert(Rc::as_ptr(base))));
            }
        }
    }

    fn merged(mut self) -> Result<Policy> {
        for file in &self.layers {
            let layer = match file.writer {
                Writer::User => Layer::of_file,
                Writer::BuiltIn => Layer::of_built_in,
                Writer::OtherTool => Layer::of_flags,
            };
            layer(self.around).merge(&file.document, &mut self.policy)?;
        }
        Ok(self.policy)
    }
}

fn holds(files: &[Rc<PolicyFile>], file: &Rc<PolicyFile>) -> bool {
    files.iter().any(|other| Rc::ptr_eq(other, file))
}

fn syntax(path: &Path, named: &Path, bytes: &[u8]) -> Result<Syntax> {
    match Syntax::of(path) {
        Some(syntax) => Ok(syntax),
        None if path.starts_with("/dev") || path.starts_with("/proc") => {
            let (Ok(text) | Err(text)) = input::decode(bytes);
            Ok(if text.trim_start().starts_with(['{', '/']) { Syntax::Json } else { Syntax::Yaml })
        }
        None => Err(Error::new(format!("cannot tell the syntax of the policy {}", shown(named)))
            .help("end its name in .json, .yaml or .toml")),
    }
}

fn missing(named: &Path, cause: &std::io::Error) -> Error {
    let error = Error::new(format!("cannot read the policy {}: {cause}", shown(named)));
    match named.file_name().and_then(|name| name.to_str()).filter(|name| !name.contains('.')) {
        Some(name) => error.help(suggestion(name, "built-in policies", &BUILT_IN.map(|(name, _)| name))),
        None => error,
    }
}

/// The one `policy.*` in `dir`.
fn user_policy(dir: &Path) -> Result<Option<PathBuf>> {
    let mut files = files_in(dir)?;
    files.retain(|path| path.file_stem().is_some_and(|stem| stem == "policy"));
    match &files[..] {
        [first, second, ..] => {
            Err(Error::new(format!("there are two user policies: {} and {}", shown(first), shown(second)))
                .help("keep one; it can bring in the other, under a new name, with `extends`"))
        }
        _ => Ok(files.pop()),
    }
}
