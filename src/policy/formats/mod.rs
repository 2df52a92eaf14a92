//! Other tools' files, each translated into one native layer with that tool's own meaning.

mod claude;
mod fleet;
mod keys;
mod lux;
mod runtime;
mod sevro;
mod srt;
mod srt_requests;
mod translation;

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use clap::ValueEnum;

use super::document::Document;
use super::merge::Layer;
use super::native::check_role;
use super::tree::Node;
use super::{Place, Policy, Surroundings};
use crate::error::{Error, Result};
use crate::text::shown;
pub use translation::{Purpose, Translation};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Srt,
    Claude,
    Fleet,
    Lux,
    Sevro,
}

impl Format {
    pub fn translate<'a>(
        self,
        files: &[PathBuf],
        purpose: Purpose<'a>,
        around: Surroundings<'a>,
    ) -> Result<Translation<'a>> {
        let mut to = Translation::new(self, purpose, around);
        match (self, files) {
            (Self::Fleet, [] | [_]) => fleet::translate(files.first(), &mut to)?,
            (_, []) => return Err(Error::new(format!("--format {self} needs a file")).help("add --policy FILE")),
            (Self::Claude, _) => claude::translate(files, &mut to)?,
            (Self::Srt, [file]) => srt::translate(file, &mut to)?,
            (Self::Lux, [file]) => lux::translate(file, &mut to)?,
            (Self::Sevro, [file]) => sevro::translate(file, &mut to)?,
            _ => {
                let help =
                    format!("to combine it with another, make it native: sandbox-run import --format {self} FILE");
                return Err(Error::new(format!("--format {self} takes one file, not {}", files.len())).help(help));
            }
        }
        Ok(to)
    }

    /// A native policy that stands by itself, and what to say about it.
    pub fn import(
        self,
        files: &[PathBuf],
        role: Option<&str>,
        around: Surroundings,
    ) -> Result<(Document, Vec<String>)> {
        let purpose = Purpose { role, workspace: around.cwd, import: true };
        let Translation { mut document, policy, .. } = self.translate(files, purpose, around)?;
        let mut notes = policy.notes;
        if let Some(role) = role {
            check_role(role, &document.roles.0.iter().map(|(name, _)| name.value.clone()).collect::<Vec<_>>())?;
        }
        if self == Self::Fleet && role.is_some() {
            let selected = std::mem::take(&mut document.roles.0).into_iter().find(|(name, _)| role == Some(name));
            document = selected.map_or(document, |(_, selected)| selected);
        }
        if let Some(agents) = policy.role_state.as_deref().and_then(Path::parent) {
            notes.push(
                "a native role keeps its harness runtime dir with sandbox-run's state, and never degrades".into(),
            );
            notes
                .push(format!("a native role does not make its state directory: create it in {} first", shown(agents)));
        }
        document.version = Place::Flag("import").setting(1u64);
        // What a run would refuse is refused here, with its place in the file that it came from.
        Layer::of_file(around).merge(&document, &mut Policy::default())?;
        for (name, role) in &document.roles.0 {
            Layer::of_file(around).merge(role, &mut Policy::default())?;
            check_role(name, &[]).map_err(|error| error.origin(&name.place))?;
        }
        Ok((document, notes))
    }

    /// The format that has a key of this file which no other has, nor a native policy.
    pub fn of(tree: &Node) -> Option<Self> {
        if tree.has_any("sandbox permissions") {
            Some(Self::Claude)
        } else if tree.has_any("network.allowedDomains network.deniedDomains") {
            Some(Self::Srt)
        } else if tree.get("format").and_then(Node::as_str).is_some_and(|format| format.starts_with("sevro")) {
            Some(Self::Sevro)
        } else if tree.has_any("name") && tree.has_any("config execution") {
            Some(Self::Lux)
        } else {
            fleet::recognises(tree).then_some(Self::Fleet)
        }
    }

    pub fn hint(self) -> String {
        format!("this looks like a file for {self}: use --format {self}")
    }
}

impl Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().iter().try_for_each(|value| f.write_str(value.get_name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_every_key() {
        let manual = include_str!("../../../docs/formats.md");
        let tables = [
            srt::KEYS,
            runtime::KEYS,
            claude::KEYS,
            claude::BLOCK,
            fleet::ISOLATION,
            fleet::ROLE,
            lux::KEYS,
            sevro::KEYS,
        ];
        for key in tables.into_iter().flatten().flat_map(|(keys, _)| keys.split_whitespace()) {
            let name = key.rsplit('.').next().unwrap();
            assert!(manual.contains(&format!("{name}`")), "{key} is not in docs/formats.md");
        }
    }
}
