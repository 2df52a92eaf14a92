//! The flags that can change a running sandbox.

use std::path::Path;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::document::{Document, Filesystem, List, Network, PathEntry};
use super::forms::Either;
use super::merge::Layer;
use super::{NetworkMode, Place, Policy, Surroundings, tidy};
use crate::error::{Error, Result};
use crate::text::{quoted, shown};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Change {
    /// Allow a name, *.name, IP or CIDR
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow_host: Vec<String>,
    /// Refuse a host, and close the connections to it
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deny_host: Vec<String>,
    /// Allow a request, and limit its host to those allowed
    #[arg(long, value_name = "'METHODS HOST[/PATH]'")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow_request: Vec<String>,
    /// Refuse a request, and close the connections to its host
    #[arg(long, value_name = "'METHODS HOST[/PATH]'")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deny_request: Vec<String>,
    /// How far the command reaches: none, allowlist or public
    #[arg(long, value_name = "MODE", hide_possible_values = true)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<NetworkMode>,
    /// Show a port of the host's loopback inside
    #[arg(long, value_name = "[OUTER:]INNER", value_delimiter = ',')]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub host_port: Vec<String>,
    /// Show a port of the sandbox on the host's loopback; OUTER 0 takes a free one
    #[arg(long, value_name = "[OUTER:]INNER", value_delimiter = ',')]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub publish: Vec<String>,
    /// Let a path or glob be read
    #[arg(long, value_name = "PATH")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow_read: Vec<String>,
    /// Let a path or glob be read and written
    #[arg(long, value_name = "PATH")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow_write: Vec<String>,
}

impl Change {
    /// The same change for a process in another directory. It is an error if it changes nothing.
    pub fn spelled_out(mut self, cwd: &Path) -> Result<Self> {
        if self.count() == 0 {
            return Err(Error::new("no change is named").help("add a flag such as --allow-host or --allow-read"));
        }
        for path in self.allow_read.iter_mut().chain(&mut self.allow_write) {
            if !path.is_empty() && !path.starts_with(['/', '~', '$', '!']) {
                // A glob of one name matches at any depth, and one that ends in a slash only directories.
                let (is_glob, name) = (path.contains('*'), path.trim_end_matches('/'));
                let ending = if is_glob { &path[name.len()..] } else { "" };
                let start = if is_glob && !name.contains('/') { cwd.join("**") } else { cwd.into() };
                let climbs = Path::new(path).iter().take_while(|name| *name == ".." || *name == ".").count();
                let (up, down) = (Path::new(path).iter().take(climbs), Path::new(path).iter().skip(climbs));
                let whole = down.fold(tidy(&up.fold(start, |all, name| all.join(name))), |all, name| all.join(name));
                let not_text = |whole| Error::new(format!("{} is not UTF-8", shown(whole))).help("name it by a glob");
                *path = whole.into_os_string().into_string().map_err(not_text)? + ending;
            }
        }
        Ok(self)
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.allow_read.iter().chain(&self.allow_write)
    }

    /// Of its flags.
    pub fn count(&self) -> usize {
        let lists = [
            &self.allow_host,
            &self.deny_host,
            &self.allow_request,
            &self.deny_request,
            &self.host_port,
            &self.publish,
        ];
        lists.iter().map(|list| list.len()).sum::<usize>() + self.network.iter().count() + self.paths().count()
    }

    /// The part about the network, and the part about files.
    pub fn split(&self) -> (Self, Self) {
        let mut network = self.clone();
        let (allow_read, allow_write) =
            (std::mem::take(&mut network.allow_read), std::mem::take(&mut network.allow_write));
        (network, Self { allow_read, allow_write, ..Self::default() })
    }

    /// As the user would type it. Ready to print.
    pub fn flags(&self) -> String {
        let mode = Vec::from_iter(self.network.and_then(|mode| Some(mode.to_possible_value()?.get_name().to_owned())));
        let lists = [
            ("network", &mode),
            ("allow-host", &self.allow_host),
            ("deny-host", &self.deny_host),
            ("allow-request", &self.allow_request),
            ("deny-request", &self.deny_request),
            ("host-port", &self.host_port),
            ("publish", &self.publish),
            ("allow-read", &self.allow_read),
            ("allow-write", &self.allow_write),
        ];
        let flags =
            lists.iter().flat_map(|(flag, values)| values.iter().map(move |it| format!("--{flag} {}", quoted(it))));
        flags.collect::<Vec<_>>().join(" ")
    }

    /// `policy` with this change on top, as with more flags.
    pub fn applied_to(&self, policy: &Policy, around: Surroundings) -> Result<Policy> {
        let mut policy = policy.clone();
        Layer::of_flags(around).merge(&self.document(Place::Flag, false)?, &mut policy)?;
        Ok(policy)
    }

    /// `place` tells where a flag was written. The paths of a change that `is_saved` may be gone or closed by now.
    pub fn document(&self, place: impl Fn(&'static str) -> Place, is_saved: bool) -> Result<Document> {
        let paths = |flag, paths: &[String]| {
            let entry = |path| PathEntry { path, optional: is_saved, best_effort: is_saved, ..PathEntry::default() };
            paths.iter().map(|path| place(flag).holding(Either::Long(entry(path.into())))).collect()
        };
        let requests =
            |flag, rules: &[String]| rules.iter().map(|rule| place(flag).holding(Either::Short(rule.into()))).collect();
        Ok(Document {
            filesystem: Filesystem {
                allow_read: paths("--allow-read", &self.allow_read),
                allow_write: paths("--allow-write", &self.allow_write),
                ..Filesystem::default()
            },
            network: Network {
                mode: self.network.map(|mode| place("--network").holding(mode)),
                allow: parsed(&self.allow_host, &place("--allow-host"))?,
                deny: parsed(&self.deny_host, &place("--deny-host"))?,
                allow_requests: requests("--allow-request", &self.allow_request),
                deny_requests: requests("--deny-request", &self.deny_request),
                host_ports: parsed(&self.host_port, &place("--host-port"))?,
                publish: parsed(&self.publish, &place("--publish"))?,
                local_by_address: None,
            },
            ..Document::default()
        })
    }
}

fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(texts: &[String], place: &Place) -> Result<List<T>> {
    let parse = |text: &String| match text.parse::<T>() {
        Ok(value) => Ok(place.holding(value)),
        Err(why) => Err(place.error(format!("cannot use `{}`: {why}", shown(text)))),
    };
    texts.iter().map(parse).collect()
}
