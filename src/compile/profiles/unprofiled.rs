//! Tells the user when an agent is about to run as a plain command, where it would only say that it has no key.

use std::collections::BTreeMap;
use std::ffi::OsString;

use serde::Deserialize;

use super::Catalog;
use crate::error::Result;
use crate::policy::data;
use crate::text::shown;

/// `policies/unprofiled.json`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Signs {
    agents: Vec<String>,
    launchers: Vec<String>,
    verbs: Vec<String>,
    packages: BTreeMap<String, String>,
}

impl Catalog {
    /// For a command whose own name chose no profile.
    pub fn hint(&self, command: &[OsString]) -> Result<Option<String>> {
        let signs: Signs = data::load!("unprofiled.json")?;
        let Some(name) = signs.started(command) else { return Ok(None) };
        let wanted = signs.packages.get(name).map_or(name, String::as_str);
        let profile =
            self.all().iter().find(|known| known.name == wanted).or_else(|| self.for_command(wanted.as_ref()));
        let lacks = format!("{} runs as a plain command, without its settings, keys or API", shown(name));
        Ok(match profile {
            Some(known) => Some(format!("{lacks}; add --agent {}", known.name)),
            None => signs.agents.iter().any(|agent| agent == name).then(|| {
                format!(
                    "{lacks}, since it has no profile; write one, or add --role NAME --secret KEY=HOST --agent none"
                )
            }),
        })
    }
}

impl Signs {
    /// The program or package behind any launchers, without its directory, scope and version.
    fn started<'a>(&self, command: &'a [OsString]) -> Option<&'a str> {
        let is_setting = |word: &&str| word.contains('=') || word.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        let words = command.iter().map_while(|word| word.to_str()).filter(|word| !is_setting(word));
        let mut names = words.filter_map(|word| word.rsplit('/').next()?.split('@').next());
        names.find(|name| !self.launchers.iter().chain(&self.verbs).any(|word| word == name))
    }
}
