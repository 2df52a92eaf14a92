//! Agent profiles: everything we know about an agent, as data.

mod carried;
mod schema;
mod unprofiled;

use std::path::{Path, PathBuf};

pub use carried::{Argument, Names, ProjectMark, Servers, Takes};
pub use schema::{Api, Edits, Footprint, Profile, ProfilePath, Regions, Settings};

use crate::error::{Error, Result};
use crate::policy::{check_role_name, data, files_in, read_file, suggestion};
use crate::text::shown;

struct BuiltIn {
    name: &'static str,
    /// That part of `text`, so that a plain run need not parse the rest.
    footprint: &'static str,
    text: &'static str,
}

const BUILT_IN: &[BuiltIn] = include!(concat!(env!("OUT_DIR"), "/profiles.rs"));

/// Every agent that we know. The user's come first, so they win.
pub struct Catalog(Vec<KnownAgent>);

pub struct KnownAgent {
    pub name: String,
    pub footprint: Footprint,
    source: Source,
}

enum Source {
    BuiltIn(&'static str),
    User(PathBuf),
}

impl Catalog {
    /// Reads the profiles in `user_dir`, and the footprints of the built-in ones.
    pub fn load(user_dir: Option<&Path>) -> Result<Self> {
        let mut known = Vec::new();
        let mut files = user_dir.map(files_in).transpose()?.unwrap_or_default();
        // Editors keep their lock files under hidden names.
        files.retain(|file| !file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")));
        for file in files {
            let name = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            // It becomes part of a role's name.
            if check_role_name(&name).is_err() {
                return Err(Error::new(format!("`{}` is not a valid agent name", shown(&name)))
                    .origin(shown(&file))
                    .help("name the file with letters, digits, _ and -"));
            }
            known.push(KnownAgent { name, footprint: read(&file)?.footprint, source: Source::User(file) });
        }
        for BuiltIn { name, footprint, text } in BUILT_IN {
            let footprint = data::parse(name, footprint)?;
            known.push(KnownAgent { name: (*name).into(), footprint, source: Source::BuiltIn(text) });
        }
        Ok(Self(known))
    }

    pub fn all(&self) -> &[KnownAgent] {
        &self.0
    }

    pub fn for_command(&self, command: &Path) -> Option<&KnownAgent> {
        let command = command.file_name()?.to_str()?;
        self.0.iter().find(|known| known.footprint.commands.iter().any(|name| name == command))
    }

    /// By the profile's name, or by one of its commands.
    pub fn named(&self, name: &str) -> Result<&KnownAgent> {
        self.0.iter().find(|known| known.name == name).or_else(|| self.for_command(name.as_ref())).ok_or_else(|| {
            let names: Vec<_> = self.0.iter().map(|known| known.name.as_str()).chain(["none"]).collect();
            Error::new(format!("there is no agent `{}`", shown(name))).help(suggestion(name, "agents", &names))
        })
    }
}

impl KnownAgent {
    pub fn profile(&self) -> Result<Profile> {
        match &self.source {
            Source::BuiltIn(text) => data::parse(&self.name, text),
            Source::User(file) => read(file),
        }
    }

    /// The file, if the profile is the user's.
    pub fn file(&self) -> Option<&Path> {
        match &self.source {
            Source::BuiltIn(_) => None,
            Source::User(file) => Some(file),
        }
    }
}

fn read(file: &Path) -> Result<Profile> {
    let name = shown(file);
    let profile: Profile = read_file(file)?;
    if let Some(variable) = profile.variables().find(|name| name.is_empty() || name.contains(['=', '\0', '*'])) {
        return Err(Error::new(format!("`{}` is not the exact name of a variable", shown(variable))).origin(name));
    }
    let fault = if profile.version.is_some_and(|version| version != 1) {
        "the only version of a profile is 1"
    } else if !profile.footprint.directory.is_in_home() {
        "`footprint.directory` must start with ~/"
    } else if profile.footprint.commands.is_empty() {
        "`footprint.commands` must name the agent's command"
    } else if profile.broker.is_some() && profile.footprint.logins.is_empty() {
        "`broker` needs a file in `footprint.logins`"
    } else if profile.arguments.iter().any(|argument| argument.takes.is_settings() && profile.like(argument).is_none())
    {
        "an argument that takes settings needs `like`, with the path of one of `settings`"
    } else {
        return Ok(profile);
    };
    Err(Error::new(fault).origin(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_profile_is_valid_as_a_users_file() {
        let catalog = Catalog::load(Some(&Path::new(env!("CARGO_MANIFEST_DIR")).join("policies/agents"))).unwrap();
        assert_eq!(catalog.all().len(), 2 * BUILT_IN.len());
        catalog.all().iter().for_each(|known| drop(known.profile().unwrap()));
    }

    #[test]
    fn a_plain_run_parses_little() {
        assert!(BUILT_IN.iter().map(|profile| profile.footprint.len()).sum::<usize>() < 3000);
    }
}
