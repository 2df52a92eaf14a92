//! Lets a program of the host's start on an image: an agent, its interpreter, and our own.
//!
//! What they need from places that the image has too is shown in a directory of ours. The image gets only links, and
//! only for the libraries that it lacks, so its package manager can still install its own.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::Image;
use crate::compile::extras::{Extras, PlacementKind};
use crate::compile::inputs::Inputs;
use crate::compile::links::{planted, within};
use crate::host::elf::Linked;
use crate::host::git::file;
use crate::host::toolchains::{Need, Script, programs};
use crate::origin::Origin;
use crate::plan::view::{Content, moved};
use crate::text::forwarding_script;

const ORIGIN: Origin = Origin::BuiltIn("a program of the host's");
const GLIBC: &str = "libc.so.6";

/// Whether the command is the host's. Any tool that an image lacks is simply missing, unless it is an agent.
pub fn is_hosts(image: &Image, inputs: &Inputs, name: &OsStr, is_agent: bool) -> bool {
    if !name.as_encoded_bytes().contains(&b'/') {
        return is_agent && !image.has_program(inputs, name);
    }
    let named = inputs.caller.cwd.join(name);
    let path = inputs.paths.resolve(&named).path;
    !image.has(&named) && !within(&inputs.write_roots, &path) && (is_agent || !within(&image.facts.relocated, &path))
}

/// Whether the host's `file` is a binary that would not start on the image, which has no counterpart to it either.
pub fn is_missing(image: &Image, inputs: &Inputs, file: &Path) -> bool {
    let path = inputs.paths.resolve(file).path;
    let lacks = |linked: Linked| match within(&image.facts.relocated, &path) {
        true => !image.has(file),
        false => linked.loader.is_some_and(|loader| !image.has(loader)),
    };
    Linked::read(&path).is_some_and(lacks) || path.with_file_name("").ends_with("shims")
}

pub struct Carrier<'a> {
    image: &'a Image,
    inputs: &'a Inputs<'a>,
    extras: &'a mut Extras,
    /// What is granted at its own place.
    needs: &'a mut Vec<Need>,
    /// The host's trees and files that are shown in our directory.
    moved: Vec<PathBuf>,
}

impl<'a> Carrier<'a> {
    pub fn new(image: &'a Image, inputs: &'a Inputs, needs: &'a mut Vec<Need>, extras: &'a mut Extras) -> Self {
        Self { image, inputs, extras, needs, moved: Vec::new() }
    }

    /// `command` is where the host has it. With no `search_path` for its interpreter, a script runs in the image's.
    pub fn carry(mut self, command: Option<&Path>, search_path: Option<&[PathBuf]>) {
        for need in std::mem::take(self.needs) {
            let path = self.resolve(&need.path);
            if self.image.has(&path) || within(&self.image.facts.relocated, &path) {
                self.show(&path);
            } else {
                self.needs.push(need);
            }
        }
        let is_sound = |command: &&Path| {
            let (resolved, roots) = (self.inputs.paths.resolve(command), &self.inputs.write_roots);
            resolved.kind.exists() && !within(roots, &resolved.path) && planted(roots, &resolved).is_none()
        };
        if let Some(command) = command.filter(is_sound) {
            let words = self.words(command, search_path);
            self.start_with(command, &words);
        }
        self.inputs.offered_program().map(|own| self.load(own));
    }

    /// Makes the command start with `words`, and so too a command inside that has its name.
    fn start_with(&mut self, command: &Path, words: &[OsString]) {
        let (name, directory) = (command.file_name().unwrap_or_default(), self.inputs.generated_dir().join("bin"));
        let is_by_name = self.inputs.command[0] == name;
        let what = match words {
            [program] if !is_by_name && program == command => return,
            // Through a link, a script would look for its files in the wrong place.
            [program] if Script::read(&self.resolve(command)).is_none() => PlacementKind::Link(program.into()),
            words => {
                let content = Content::Script(forwarding_script("The image lacks this program.", words));
                PlacementKind::File { content, writable: false }
            }
        };
        self.extras.place(directory.join(name), what, ORIGIN);
        if !is_by_name {
            self.extras.command.get_or_insert_with(|| self.inputs.command.to_vec())[0] = directory.join(name).into();
        }
        self.extras.first_on_path = Some(directory);
    }

    fn resolve(&self, path: &Path) -> PathBuf {
        self.inputs.paths.resolve(path).path
    }

    /// The command line that starts the host's `program`. A shell script runs in the image's shell.
    fn words(&mut self, program: &Path, search_path: Option<&[PathBuf]>) -> Vec<OsString> {
        let (script, paths) = (Script::read(&self.resolve(program)), self.inputs.paths);
        let mut line = script.iter().flat_map(Script::interpreter_line);
        let interpreter = line.next().filter(|name| !name.ends_with("sh")).zip(search_path).and_then(|(name, path)| {
            if name.starts_with('/') { Some(name.into()) } else { programs(path, name.as_ref(), paths).next() }
        });
        let binary = interpreter.as_deref().unwrap_or(program);
        let mut words = self.load(&self.resolve(binary));
        let inside = self.inside(binary);
        words.push(self.in_environment(binary, &inside).unwrap_or(inside).into());
        if interpreter.is_some() {
            words.extend(line.map(OsString::from).chain([self.inside(program).into()]));
        }
        words
    }

    /// Where the command finds the host's `program`.
    fn inside(&mut self, program: &Path) -> PathBuf {
        let path = self.resolve(program);
        match self.image.facts.relocated.iter().find(|top| path.starts_with(top)) {
            // It finds the rest of its installation from its own path.
            Some(top) => self.show(top).join(path.strip_prefix(top).unwrap_or(&path)),
            None if within(&self.moved, &path) => self.show(&path),
            None if self.image.has(program) || program.iter().any(|name| name == "..") => path,
            None => program.into(),
        }
    }

    /// A virtualenv names its Python by the host's path. If `python` is in one, this makes another with its packages.
    fn in_environment(&mut self, python: &Path, inside: &Path) -> Option<PathBuf> {
        let original = python.ancestors().nth(2).filter(|top| inside != python && top.join("pyvenv.cfg").exists())?;
        let own = self.inputs.generated_dir().join("python");
        let content = Content::Bytes([b"home = ", inside.parent()?.as_os_str().as_encoded_bytes(), b"\n"].concat());
        self.extras.place(own.join("pyvenv.cfg"), PlacementKind::File { content, writable: false }, ORIGIN);
        let packages = self.inside(&original.join("lib"));
        for (name, text) in [("bin/python", inside), ("lib", &packages), ("lib64", &packages)] {
            self.extras.place(own.join(name), PlacementKind::Link(text.into()), ORIGIN);
        }
        Some(own.join("bin/python"))
    }

    /// Shows the host's resolved `path` in our directory, and gives its place there.
    fn show(&mut self, path: &Path) -> PathBuf {
        let place = moved(path, Path::new("/"), &self.inputs.generated_dir().join("host"));
        if !within(&self.moved, path) {
            self.extras.place(&place, PlacementKind::Shared(path.into()), ORIGIN);
            self.moved.push(path.into());
        }
        place
    }

    /// Gives the image the host's `source` under the name `path`, unless it has its own.
    fn lend(&mut self, source: &Path, path: &Path) {
        if !self.image.has(path) {
            let place = self.show(&self.resolve(source));
            self.extras.place(path, PlacementKind::Link(place), ORIGIN);
        }
    }

    /// Supplies the libraries of the resolved `binary`. Gives the words that have to go in front of it, if any.
    fn load(&mut self, binary: &Path) -> Vec<OsString> {
        let Some(Linked { loader: Some(loader), libraries, mut glibc_versions }) = Linked::read(binary) else {
            return Vec::new();
        };
        let (image, facts, paths) = (self.image, &self.image.facts, self.inputs.paths);
        if let Some(store) = facts.package_stores.iter().find(|store| loader.starts_with(store)) {
            self.needs.push(Need { path: store.clone(), by_command: true });
            return Vec::new();
        }
        let has_loader = image.has(&loader);
        let in_image = |name: &str| facts.libraries.iter().find(|dir| has_loader && image.has(dir.join(name)));
        let on_host = |name: &str| facts.libraries.iter().find(|dir| paths.kind(&dir.join(name)).exists());
        let Some(hosts) = on_host(GLIBC) else { return Vec::new() };

        let (mut pending, mut seen, mut lent) = (libraries, BTreeSet::new(), Vec::new());
        let own_libraries = binary.ancestors().nth(2).unwrap_or(binary).join("lib");
        // Python loads these later.
        let modules = own_libraries.join(binary.file_name().unwrap_or_default()).join("lib-dynload");
        pending
            .extend(file::children(&modules).filter_map(|(path, _)| Linked::read(&path)).flat_map(|it| it.libraries));
        pending.extend(facts.usual_libraries.iter().filter(|_| !has_loader).cloned());
        while let Some(name) = pending.pop() {
            if name.contains('/') || !seen.insert(name.clone()) || in_image(&name).is_some() {
                continue;
            }
            let own = Some(own_libraries.join(&name))
                .filter(|own| !within(&facts.relocated, own) && paths.kind(own).exists());
            let of_system = on_host(&name).filter(|_| own.is_none()).map(|directory| directory.join(&name));
            let linked = own.iter().chain(&of_system).find_map(|file| Linked::read(&self.resolve(file)));
            let Linked { libraries, glibc_versions: more, .. } = linked.unwrap_or_default();
            pending.extend(libraries);
            glibc_versions.extend(more);
            lent.extend(of_system.map(|file| (file, name)));
        }
        for (start, path) in &facts.companions {
            seen.iter().filter(|name| name.starts_with(start)).for_each(|_| self.lend(path, path));
        }
        let glibc = in_image(GLIBC).and_then(|directory| image.file(directory.join(GLIBC)));
        let glibc = glibc.and_then(|file| Linked::read(&image.on_host(&file)));
        if glibc.is_some_and(|glibc| !glibc.glibc_versions.is_superset(&glibc_versions)) {
            // The image's is too old. This way is the last resort, since the program then takes the loader for itself.
            let libraries = self.show(&self.resolve(hosts));
            return vec![self.show(&self.resolve(&loader)).into(), "--library-path".into(), libraries.into()];
        }
        let directory = in_image(GLIBC).unwrap_or(hosts);
        lent.iter().for_each(|(file, name)| self.lend(file, &directory.join(name)));
        self.lend(&loader, &loader);
        Vec::new()
    }
}
