//! The runtime's `credentials`: files and variables that are denied or masked.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::hosts::{check_host, covers, host_of, overlap, port_of};
use super::{Files, PathPattern};
use crate::error::Result;
use crate::policy::At;
use crate::policy::document::{List, Secret};
use crate::policy::formats::Translation;
use crate::policy::formats::keys::Treatment::Enforced;
use crate::policy::formats::keys::{Keys, Table, Unknown};
use crate::policy::formats::translation::variable_name;
use crate::policy::tree::Node;
use crate::text::shown;

const VARIABLE: Table = &[
    ("name mode injectHosts", Enforced("which variable, and where it may go")),
    ("extract decode onExtractNoMatch maskClaims", Enforced("a variable that is masked only in part is dropped")),
];

#[derive(Default)]
pub struct Credentials {
    masked_files: List<PathBuf>,
    variables: List<Variable>,
    /// Hosts whose TLS must not be ended.
    excluded: Vec<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Deny,
    Mask,
}

#[derive(Deserialize)]
struct File {
    path: At<PathBuf>,
    mode: Mode,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Variable {
    name: At<String>,
    mode: Mode,
    inject_hosts: Option<List<String>>,
    extract: Option<IgnoredAny>,
    decode: Option<IgnoredAny>,
}

impl Credentials {
    /// Relative paths start at `start`.
    pub fn read(&mut self, node: &Node, start: &Path, files: &mut Files, to: &mut Translation) -> Result<()> {
        // With `injectHosts` misspelled, a secret would go to every allowed host.
        Keys { tables: &[VARIABLE], unknown: |_| Unknown::Dropped, prefix: "" }.treat_items(
            node,
            "credentials.envVars",
            to,
        )?;
        for At { value: File { path, mode }, place } in node.list("credentials.files")? {
            files.deny_read.push(PathPattern::winning_ties(PathPattern::at(&path, mode == Mode::Mask, start)?));
            self.masked_files.extend((mode == Mode::Mask).then(|| place.holding(path.value)));
        }
        self.variables.extend(node.list("credentials.envVars")?);
        self.excluded.extend(node.list("network.tlsTerminate.excludeDomains")?.into_iter().map(|host| host.value));
        Ok(())
    }

    pub fn first_mask(&self) -> Option<&crate::policy::Place> {
        let variable = self.variables.iter().find(|variable| variable.mode == Mode::Mask);
        variable.map(|variable| &variable.place).or(self.masked_files.first().map(|file| &file.place))
    }

    pub(super) fn translate(&self, allowed: &List<String>, to: &mut Translation) -> Result<()> {
        for file in &self.masked_files {
            to.note(&file.place, format!("a file cannot be masked, so {} is hidden", shown(&file.value)));
        }
        let denied: HashSet<_> = self.variables.iter().filter(|it| it.mode == Mode::Deny).map(|it| &*it.name).collect();
        for variable in &self.variables {
            let name = variable_name(&variable.name)?;
            let hosts = self.hosts_for(variable, allowed)?;
            let in_part = variable.extract.is_some() || variable.decode.is_some();
            let is_set = to.purpose.import || to.around.var(&name.value).is_some();
            let masks = is_set && !denied.contains(&name.value);
            if masks && !in_part && !hosts.is_empty() {
                if to.purpose.import {
                    let text = format!("{} becomes a secret, which must be set for a command to start", name.value);
                    to.note(&variable.place, text);
                }
                to.document.credentials.secrets.push(variable.place.holding(Secret {
                    env: name.value,
                    hosts,
                    ..Secret::default()
                }));
                continue;
            }
            if masks {
                let why = if in_part { "only a whole value can be masked" } else { "no host may receive it" };
                to.note(&variable.place, format!("{} is dropped: {why}", name.value));
            }
            to.document.env.drop.push(name);
        }
        Ok(())
    }

    /// A secret's hosts are allowed by being named, so each is cut down to what the allowlist has.
    fn hosts_for(&self, variable: &Variable, allowed: &List<String>) -> Result<Vec<String>> {
        let mut hosts = Vec::new();
        for host in variable.inject_hosts.iter().flatten() {
            let host = check_host(host.clone(), false)?;
            let before = hosts.len();
            for entry in allowed.iter().filter(|entry| covers(entry, &host)) {
                let port = match (port_of(entry), port_of(&host)) {
                    ("", "") => ":*",
                    ("", port) | (port, "") => port,
                    (open, port) if open == port => port,
                    _ => continue,
                };
                hosts.push(format!("{}{port}", host_of(&host)));
            }
            if hosts.len() == before {
                let error = host.place.error(format!("{} is not an allowed host", shown(&host.value)));
                return Err(error.help("add it to network.allowedDomains, or take it out of injectHosts"));
            }
        }
        if variable.inject_hosts.is_none() {
            hosts.extend(allowed.iter().map(|entry| super::hosts::on_any_port(entry).value));
        }
        hosts.retain(|host| !self.excluded.iter().any(|excluded| overlap(excluded, host.trim_end_matches(":*"))));
        Ok(hosts)
    }
}
