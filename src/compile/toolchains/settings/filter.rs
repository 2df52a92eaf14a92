//! Decides what becomes of one setting, in whichever syntax it was written.

use std::path::PathBuf;

use serde_json::json;

use super::{SettingsFile, ToolSettings};
use crate::compile::rules::Rules;
use crate::compile::secret_shapes::{LEFT_OUT, SecretShapes};
use crate::compile::{env, network};
use crate::error::Result;
use crate::host::git::config;
use crate::host::paths::FileKind;
use crate::plan::network::Network;

/// Some registries take their token as a part of the URL's path.
const MIN_TOKEN_LENGTH: usize = 16;

pub struct Filter<'a> {
    data: &'a ToolSettings,
    pub spec: &'a SettingsFile,
    rules: &'a Rules<'a>,
    network: &'a Network,
    withheld: &'a [String],
    shapes: SecretShapes,
    /// A file that a run could have written names no variable and no file into view.
    is_users: bool,
    pub findings: Findings,
}

#[derive(Default)]
pub struct Findings {
    pub lost_secret: bool,
    pub lost_proxy: bool,
    pub certificates: Vec<PathBuf>,
}

impl<'a> Filter<'a> {
    pub fn new(
        data: &'a ToolSettings,
        spec: &'a SettingsFile,
        rules: &'a Rules<'a>,
        network: &'a Network,
        withheld: &'a [String],
        is_users: bool,
    ) -> Result<Self> {
        let (shapes, findings) = (SecretShapes::load()?, Findings::default());
        Ok(Self { data, spec, rules, network, withheld, shapes, is_users, findings })
    }

    /// The value that enters, if any does.
    pub fn value(&mut self, key: &str, value: &str) -> Option<String> {
        if self.is_dropped(key) || !value.is_empty() && self.is_unused_proxy(key) {
            return None;
        }
        if self.is_secret(key) || self.cut(key, value).is_none() {
            let is_kept = ["true", "false"].contains(&value) || self.refers_to_a_variable_inside(value);
            self.findings.lost_secret |= !is_kept;
            return is_kept.then(|| value.into());
        }
        let value = self.expanded(value);
        self.spec.certificates.contains(&plain(key)).then(|| self.bundle(&value)).flatten().or_else(|| {
            let cleaned = self.without_secrets(&value);
            self.findings.lost_secret |= cleaned != value;
            Some(cleaned)
        })
    }

    pub fn is_dropped(&self, key: &str) -> bool {
        self.spec.dropped.contains(&plain(key))
    }

    pub fn is_secret(&self, key: &str) -> bool {
        let name = plain(key);
        self.data.secret.iter().any(|ending| name.ends_with(ending))
    }

    pub fn is_unused_proxy(&mut self, key: &str) -> bool {
        let is_unused = self.network.mode.has_gateway() && self.data.proxies.contains(&plain(key));
        self.findings.lost_proxy |= is_unused;
        is_unused
    }

    /// A token may stand in place of the user's name, so all of a URL's login goes. That of `ssh://git@` is no secret.
    pub fn without_secrets(&self, text: &str) -> String {
        let mut cleaned = String::new();
        for piece in text.split_inclusive("://") {
            let end = piece.find(|c: char| c == '/' || c.is_whitespace()).unwrap_or(piece.len());
            let (authority, rest) = piece.split_at(end);
            if cleaned.is_empty() || cleaned.ends_with("ssh://") {
                cleaned += piece;
                continue;
            }
            cleaned += authority.rsplit('@').next().unwrap_or(authority);
            // conda's token follows `/t/`.
            let parts = rest.split('/').zip([""].into_iter().chain(rest.split('/')));
            let parts = parts.map(|(part, previous)| if previous == "t" || is_token(part) { LEFT_OUT } else { part });
            cleaned += &parts.collect::<Vec<_>>().join("/");
        }
        self.cut("", &cleaned).unwrap_or_default()
    }

    /// `value` less what has a secret's form. Unset if `key` says that all of it is one.
    fn cut(&self, key: &str, value: &str) -> Option<String> {
        let mut setting = json!({ key: value });
        self.shapes.remove_from(&mut setting, "", &mut Vec::new());
        setting[key].as_str().map(String::from)
    }

    /// As `${NPM_TOKEN}` does with `--secret NPM_TOKEN=HOST`.
    fn refers_to_a_variable_inside(&self, value: &str) -> bool {
        let reference = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        reference.is_some_and(|reference| self.is_inside(variable(reference)))
    }

    fn is_inside(&self, name: &str) -> bool {
        let inputs = self.rules.inputs;
        self.network.secrets.iter().any(|secret| secret.env == name)
            || inputs.policy.env.set.iter().any(|set| set.value.0 == name)
            || inputs.caller.var(name).is_some() && env::is_passed(inputs, name)
    }

    /// Fills in the variables that only the caller has.
    fn expanded(&self, value: &str) -> String {
        let mut pieces = value.split("${");
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let filled = piece.split_once('}').and_then(|(reference, rest)| {
                let name = variable(reference);
                let value = self.rules.inputs.caller.var(name).filter(|_| name != "HOME" && !self.is_inside(name))?;
                let may_enter = self.is_users && !self.is_secret(name) && !self.withheld.iter().any(|it| it == name);
                let value = value.to_str().filter(|value| may_enter && !value.contains(['\n', '\r']));
                Some(value.and_then(|value| self.cut(name, value)).unwrap_or_else(|| LEFT_OUT.into()) + rest)
            });
            text += &filled.unwrap_or_else(|| format!("${{{piece}"));
        }
        text
    }

    /// The run's bundle, which then holds the certificates of the file that `value` names.
    fn bundle(&mut self, value: &str) -> Option<String> {
        let inputs = self.rules.inputs;
        let named = config::path(value.replace("${HOME}", "~").as_ref(), "".as_ref(), inputs.caller)?;
        if !self.is_users || named.is_relative() || inputs.paths.kind(&named) != FileKind::File {
            return None;
        }
        self.findings.certificates.push(named);
        network::bundle(inputs).into_os_string().into_string().ok()
    }
}

fn plain(key: &str) -> String {
    key.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

/// The name in npm's `NAME?`, Yarn's `NAME:-default` or Maven's `env.NAME`.
fn variable(reference: &str) -> &str {
    reference.trim_start_matches("env.").split(['?', ':', '-']).next().unwrap_or(reference)
}

/// Random letters and digits, as no one would name a repository.
fn is_token(part: &str) -> bool {
    let kinds: Vec<_> = part.bytes().map(|byte| (byte.is_ascii_digit(), byte.is_ascii_uppercase())).collect();
    let changes = kinds.windows(2).filter(|pair| pair[0] != pair[1]).count();
    part.len() >= MIN_TOKEN_LENGTH
        && part.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && part.contains(|c: char| c.is_ascii_digit())
        && changes * 5 >= part.len() * 2
}
