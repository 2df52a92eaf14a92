//! Finds the trees that the command and the tools on `PATH` need.
//!
//! Nothing in a write root is followed, since an earlier run may have left it there. What cannot be read
//! leads to no grant, so an error here only ever shows less.

mod catalog;
mod scope;
mod script;
pub mod secrets;

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub use catalog::{Catalog, Store, Toolchain, expand};
pub use scope::{SearchScope, Shim, is_shim, programs};
use scope::{is_executable, is_in, within};
pub use script::{SHIM_MARK, Script};

use super::git::file;
use super::paths::{FileKind, Resolved};

/// How many entries of a directory on `PATH` are examined. Known toolchains need no such look.
const MAX_TOOLS: usize = 512;

/// How many scripts may lead to one another.
const MAX_DEPTH: usize = 8;

const BIN_NAMES: [&str; 3] = ["bin", "sbin", "condabin"];

const PROJECT_MARKS: [&str; 2] = [".git", ".env"];

/// What a wrapper hands to an interpreter. Not `sh`, since a file that a shell sources often holds secrets.
const INTERPRETED: [&str; 10] = ["cjs", "jar", "js", "mjs", "phar", "php", "pl", "py", "rb", "ts"];

/// A path to show, which may go through links.
pub struct Need {
    pub path: PathBuf,
    pub by_command: bool,
}

pub struct Search<'a> {
    scope: SearchScope<'a>,
    /// Each tree of the catalog: its toolchain, its place, and whether it is known to hold all that it needs.
    places: Vec<(&'a Toolchain, PathBuf, bool)>,
    /// Sought only once there is a tree to judge.
    shared: OnceCell<Vec<PathBuf>>,
    by_command: bool,
    seen: HashSet<PathBuf>,
    /// Most scripts share a few interpreters.
    run_by_scripts: HashSet<PathBuf>,
    /// The scripts that may be shims. Resolved.
    naming_the_runner: Vec<PathBuf>,
    pub shims: Vec<Shim>,
    pub needs: Vec<Need>,
    /// The programs that a wrapper may look for by way of `$HOME`.
    run_from_home: Vec<Need>,
    /// The resolved directories that are shown whole, as installations.
    trees: Vec<PathBuf>,
    /// Trees, each with the settings in it that may hold a credential.
    pub settings: Vec<(PathBuf, &'a [String])>,
    pub toolchains: Vec<&'a Toolchain>,
}

impl<'a> Search<'a> {
    pub fn new(scope: SearchScope<'a>) -> Self {
        let trees = scope.catalog.toolchains.iter().flat_map(|owner| owner.trees.iter().map(move |tree| (owner, tree)));
        let places = trees.filter_map(|(owner, tree)| {
            let place = tree.place(scope.caller)?;
            // A variable may name a directory that other tools are linked into, such as `~/.local/bin`.
            let is_complete = tree.path.is_some() && !(tree.variable.is_some() && is_bin(&place));
            Some((owner, place, is_complete))
        });
        Self {
            scope,
            places: places.collect(),
            shared: OnceCell::new(),
            by_command: false,
            seen: HashSet::new(),
            run_by_scripts: HashSet::new(),
            naming_the_runner: Vec::new(),
            shims: Vec::new(),
            needs: Vec::new(),
            run_from_home: Vec::new(),
            trees: Vec::new(),
            settings: Vec::new(),
            toolchains: Vec::new(),
        }
    }

    /// Follows a program that the user named, and gives where it is. A shim would only start us again.
    pub fn command(&mut self, name: &OsStr) -> Option<PathBuf> {
        self.shims.extend(self.scope.shim(name));
        let program = self.shims.last().map_or_else(|| self.scope.look_up(name), |shim| shim.program.clone())?;
        self.by_command = is_executable(&program);
        self.program(&program, MAX_DEPTH);
        self.by_command = false;
        Some(program)
    }

    pub fn tools(&mut self) {
        self.scope.path.iter().for_each(|directory| self.directory(directory));
        self.scope
            .catalog
            .toolchains
            .iter()
            .filter(|toolchain| toolchain.always)
            .for_each(|toolchain| self.toolchain(toolchain));
    }

    /// What wrappers look for by way of `$HOME`: each program with what lies around it, where it finds its own files.
    pub fn sought_in_home(&self) -> Vec<Need> {
        let around = |Need { path, by_command }: &Need| {
            let is_needed = |place: &&Path| self.needs.iter().any(|need| need.path == *place);
            let outermost = path.ancestors().filter(is_needed).last()?;
            let bin = outermost.parent().filter(|parent| outermost == path && is_bin(parent));
            Some(Need { path: bin.unwrap_or(outermost).into(), by_command: *by_command })
        };
        self.run_from_home.iter().filter_map(around).collect()
    }

    fn directory(&mut self, named: &Path) {
        let resolved = self.scope.paths.resolve(named);
        if resolved.kind != FileKind::Directory {
            return;
        }
        let is_complete = self.known(named, &resolved);
        if !self.show(named, &resolved) || !self.seen.insert(resolved.path.clone()) {
            return;
        }
        let directory = &resolved.path;
        if is_complete {
            // Shims all lead to their manager, which may be installed anywhere.
            let shim = directory.ends_with("shims").then(|| file::children(directory).next()).flatten();
            return shim.iter().for_each(|(shim, kind)| match kind.is_symlink() {
                true => self.program(shim, MAX_DEPTH),
                false => self.script(shim, MAX_DEPTH),
            });
        }
        let in_system = within(self.scope.system, directory);
        let is_examined = if in_system {
            self.scope.catalog.links_followed_in.contains(directory)
        } else {
            !self.installation(directory)
        };
        for (tool, kind) in is_examined.then(|| file::children(directory)).into_iter().flatten().take(MAX_TOOLS) {
            if kind.is_symlink() && !self.scope.links_into_system(&tool) && is_executable(&tool) {
                self.program(&tool, MAX_DEPTH);
            } else if kind.is_file() && !in_system {
                self.script(&tool, MAX_DEPTH);
            }
            self.look_for_shim(&tool);
        }
    }

    fn look_for_shim(&mut self, tool: &Path) {
        let Self { scope, naming_the_runner: scripts, shims, .. } = self;
        if !scripts.is_empty()
            && scripts.contains(&scope.paths.resolve(tool).path)
            && !shims.iter().any(|shim| shim.file.file_name() == tool.file_name())
        {
            shims.extend(tool.file_name().and_then(|name| scope.shim(name)));
        }
    }

    fn program(&mut self, named: &Path, depth: usize) {
        let resolved = self.scope.paths.resolve(named);
        if resolved.kind != FileKind::File {
            return;
        }
        let is_complete = self.known(named, &resolved);
        if !self.show(named, &resolved) {
            return;
        }
        // A virtualenv's interpreter is a link in one installation to a file in another.
        let links = resolved.links.iter().filter_map(|link| link.path.parent()).filter(|_| !is_complete);
        links.for_each(|directory| _ = self.installation(directory));
        let is_complete = is_complete || resolved.path.parent().is_some_and(|directory| self.installation(directory));
        if self.by_command || !is_complete {
            self.script(&resolved.path, depth);
        }
    }

    fn script(&mut self, path: &Path, depth: usize) {
        let Some(script) = (depth > 0 && self.seen.insert(path.into())).then(|| Script::read(path)).flatten() else {
            return;
        };
        self.naming_the_runner.extend(script.names_the_runner().then(|| path.into()));
        // One that `env` finds is a tool on PATH anyway, but the command's may be a link in the system.
        let interpreter =
            script.interpreter().filter(|name| name.starts_with('/') || self.by_command && !name.contains('/'));
        if let Some(interpreter) = interpreter.and_then(|name| self.scope.look_up(name.as_ref())) {
            self.run_by_script(&interpreter, depth);
        }
        for (path, is_run) in script.paths(self.scope.caller) {
            self.holders(&path).for_each(|(toolchain, _)| self.toolchain(toolchain));
            // After `python -m venv .` the environment is a whole project, which is no tool.
            let is_project =
                |top: &Path| PROJECT_MARKS.iter().any(|mark| self.scope.paths.kind(&top.join(mark)).exists());
            let is_virtualenv = path.ends_with("bin/activate") && !path.ancestors().nth(2).is_some_and(is_project);
            let path = if is_virtualenv { path.with_file_name("python") } else { path };
            if (is_run || is_virtualenv) && !within(self.scope.system, &path) {
                self.run_by_script(&path, depth);
                self.run_from_home
                    .extend(script.names_the_home().then_some(Need { path, by_command: self.by_command }));
            }
        }
    }

    fn run_by_script(&mut self, path: &Path, depth: usize) {
        let is_source = path.extension().is_some_and(|own| INTERPRETED.iter().any(|it| own == *it));
        if self.run_by_scripts.insert(path.into()) && (is_source || node_modules(path).is_some() || is_executable(path))
        {
            self.program(path, depth - 1);
        }
    }

    /// Shows the toolchains that a path leads through. True if it ends in one that holds all it needs.
    fn known(&mut self, named: &Path, resolved: &Resolved) -> bool {
        let steps = [named, &resolved.path].into_iter().chain(resolved.links.iter().map(|link| &*link.path));
        // A toolchain's own place may be a link, to another disk.
        let is_moved = |place: &Path| resolved.links.iter().any(|link| link.path == place);
        let is_complete = self.holders(&resolved.path).any(|(_, complete)| complete)
            || self.places.iter().any(|(_, place, complete)| *complete && is_moved(place));
        if !self.scope.is_planted(resolved) {
            steps.for_each(|step| self.holders(step).for_each(|(toolchain, _)| self.toolchain(toolchain)));
        }
        is_complete
    }

    fn holders(&self, path: &Path) -> impl Iterator<Item = (&'a Toolchain, bool)> + use<'a> {
        let holding = self.places.iter().filter(|(_, place, _)| is_in(path, place));
        holding.map(|&(toolchain, _, complete)| (toolchain, complete)).collect::<Vec<_>>().into_iter()
    }

    fn toolchain(&mut self, toolchain: &'a Toolchain) {
        if self.toolchains.iter().any(|other| std::ptr::eq(*other, toolchain)) {
            return;
        }
        let mut exists = false;
        for (tree, place) in toolchain.trees.iter().filter_map(|tree| Some((tree, tree.place(self.scope.caller)?))) {
            if !self.scope.paths.kind(&place).exists() {
                continue;
            }
            exists = true;
            match &tree.only[..] {
                [] => self.tree(&place),
                parts => parts.iter().for_each(|part| self.tree(&place.join(part))),
            }
            self.look_for_secrets(&place, &tree.settings);
        }
        self.toolchains.extend(exists.then_some(toolchain));
    }

    /// Shows what lies around the resolved `directory` of a program. True if that is all that its programs need.
    fn installation(&mut self, directory: &Path) -> bool {
        let SearchScope { catalog, paths, system, .. } = self.scope;
        if within(system, directory) {
            return true;
        }
        if let Some(packages) = node_modules(directory) {
            self.tree(packages);
            return true;
        }
        let Some(prefix) = directory.parent().filter(|_| is_bin(directory)) else {
            return false;
        };
        let is_first = self.seen.insert(prefix.join("lib"));
        let has = |mark: &PathBuf| paths.kind(&prefix.join(mark)).exists();
        let kind = catalog.prefixes.iter().find(|kind| kind.marks.iter().all(has));
        let kind = kind.filter(|_| !self.holds_shared(prefix));
        match kind {
            _ if !is_first => {}
            Some(kind) => {
                self.tree(prefix);
                self.look_for_secrets(prefix, &kind.settings);
                kind.interpreter.iter().for_each(|interpreter| self.program(&prefix.join(interpreter), MAX_DEPTH));
            }
            None => {
                let parts = catalog.parts.iter().map(|part| prefix.join(part));
                parts.filter(|part| paths.resolve(part).path.starts_with(prefix)).for_each(|part| self.tree(&part));
            }
        }
        kind.is_some()
    }

    fn tree(&mut self, named: &Path) {
        let resolved = self.scope.paths.resolve(named);
        let is_new =
            resolved.kind.exists() && !self.trees.contains(&resolved.path) && !self.holds_shared(&resolved.path);
        if is_new && self.show(named, &resolved) && !within(self.scope.system, &resolved.path) {
            self.trees.push(resolved.path);
        }
    }

    fn holds_shared(&self, directory: &Path) -> bool {
        !within(self.scope.system, directory)
            && self.shared.get_or_init(|| self.scope.shared_places()).iter().any(|place| is_in(place, directory))
    }

    fn look_for_secrets(&mut self, tree: &Path, settings: &'a [String]) {
        let tree = self.scope.paths.resolve(tree).path;
        if self.trees.iter().any(|shown| is_in(shown, &tree) || is_in(&tree, shown)) {
            self.settings.push((tree, settings));
        }
    }

    /// False if a run may have written the file, or a link on the way to it.
    fn show(&mut self, named: &Path, resolved: &Resolved) -> bool {
        if self.scope.is_planted(resolved) {
            return false;
        }
        let is_shown = |path: &Path| within(self.scope.system, path) || within(&self.trees, path);
        if !is_shown(&resolved.path) || !resolved.links.iter().all(|link| is_shown(&link.path)) {
            self.needs.push(Need { path: named.into(), by_command: self.by_command });
        }
        !within(self.scope.write_roots, &resolved.path)
    }
}

fn is_bin(directory: &Path) -> bool {
    BIN_NAMES.iter().any(|name| directory.ends_with(name))
}

/// The outermost `node_modules` that holds `path`: a package needs its siblings.
fn node_modules(path: &Path) -> Option<&Path> {
    path.ancestors().filter(|directory| directory.ends_with("node_modules")).last()
}
