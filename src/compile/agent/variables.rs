//! The agent's own variables, and those that its config refers to. None that holds a secret passes.

use std::collections::BTreeSet;

use super::arguments::Position;
use super::layout::XDG_BASES;
use super::settings::Config;
use super::{AgentOnHost, PROFILE, references};
use crate::compile::env;
use crate::compile::extras::Extras;
use crate::compile::network::{self, AgentNeeds};
use crate::compile::secret_shapes::SecretShapes;
use crate::error::{Error, Result};
use crate::origin::Origin;
use crate::sys::settings::{self, Key};
use crate::text::{listed, quoted, shown};

const REFERRED: Origin = Origin::BuiltIn("the agent's config");

/// The sandbox or its shell gives these values of its own.
const OWN: [&str; 7] = ["HOME", "PWD", "OLDPWD", "TMPDIR", "XDG_RUNTIME_DIR", "SHLVL", "_"];

/// `of_guards` are the variables that the scripts of blocking hooks read.
pub fn pass(
    subject: &AgentOnHost,
    shapes: &SecretShapes,
    configs: &[Config],
    of_guards: &BTreeSet<String>,
    needs: &AgentNeeds,
    extras: &mut Extras,
) -> Result<()> {
    let (profile, env) = (subject.profile, &subject.profile.env);
    let of_profile = |name: &String| {
        let mut apis = profile.apis.iter().flat_map(|api| api.keys.iter().chain(&api.base_urls));
        let mut brokered = needs.keys.iter().map(|key| &key.env);
        apis.any(|it| it == name) || brokered.any(|it| it == name) || env.ignored.contains(name)
    };
    let settled: BTreeSet<_> = extras.env.iter().map(|variable| variable.name.to_string_lossy().into_owned()).collect();
    let withheld = extras.withheld_env.clone();
    let is_open = |name: &String| {
        !settled.contains(name) && !withheld.contains(name) && !of_profile(name) && !is_decided(subject, name)
    };
    let starts = |starts: &[String], name: &str| starts.iter().any(|start| name.starts_with(start));
    let mut dropped = BTreeSet::new();

    let callers = subject.inputs.caller.env.iter().filter_map(|(name, value)| Some((name.to_str()?.to_owned(), value)));
    for (name, value) in callers.filter(|(name, _)| is_open(name)) {
        let is_listed = env.pass.contains(&name)
            || starts(&env.families, &name)
            || profile.arguments.iter().any(|argument| argument.names.contains(&name));
        // Settings must not be lost over a secret in them, so those pass as a copy without it.
        let holds_settings = configs.iter().any(|config| config.given == Some(Position::Variable(name.clone())));
        if holds_settings || is_listed && !shapes.is_secret(&name, &value.to_string_lossy()) {
            extras.pass_env(name, PROFILE);
        } else if is_listed || starts(&env.own, &name) {
            dropped.insert(name);
        }
    }
    for config in configs {
        let of_servers = config.spec.mcp.iter().flat_map(|servers| &servers.each);
        let of_servers: BTreeSet<_> = of_servers.flat_map(|key| referred(config, Some(key))).collect();
        let blocking = config.spec.names.blocking.iter();
        let blocking: BTreeSet<_> = blocking.flat_map(|key| referred(config, Some(key))).collect();
        for name in referred(config, None).into_iter().filter(is_open) {
            let Some(value) = subject.text(&name).filter(|_| !is_the_sandboxs(subject, &name)) else { continue };
            if config.is_trusted && !shapes.is_suspect(&name, value) && !leads_astray(subject, &name, value) {
                extras.pass_env(name, REFERRED);
            } else if blocking.contains(&name) && (config.given.is_none() || config.is_trusted) {
                let message = format!("cannot carry in a blocking hook of {}: it needs {}", config.label, shown(&name));
                return Err(Error::new(message).help(format!("add --env {0}, or --secret {0}=HOST", quoted(&name))));
            } else if !of_servers.contains(&name) {
                dropped.insert(name);
            }
        }
    }
    for name in of_guards.iter().filter(|name| is_open(name) && !is_the_sandboxs(subject, name)) {
        match subject.text(name).filter(|value| !leads_astray(subject, name, value)) {
            Some(value) if shapes.is_suspect(name, value) => _ = dropped.insert(name.clone()),
            Some(_) => extras.pass_env(name, REFERRED),
            None => {}
        }
    }
    dropped.retain(|name| !extras.env.iter().any(|variable| variable.name == name.as_str()));
    if let Some(first) = dropped.first() {
        let (names, first) = (listed(&Vec::from_iter(&dropped)), quoted(first));
        extras.notes.push(format!("not passed to the agent: {names}; add --env {first}, or --secret {first}=HOST"));
    }
    Ok(())
}

/// The variables that a config refers to, in all or `within` a key.
pub fn referred(config: &Config, within: Option<&Key>) -> BTreeSet<String> {
    let parts =
        within.map_or(vec![&config.copied], |key| key.values(&config.copied).into_iter().map(|it| it.1).collect());
    let in_texts = parts.into_iter().flat_map(settings::texts).flat_map(references::names);
    let by_keys = config.spec.names.variables.iter().flat_map(|key| key.values(&config.copied));
    let by_keys = by_keys.filter(|(key, _)| within.is_none_or(|within| key.is_within(within)));
    in_texts.chain(by_keys.flat_map(|(_, value)| settings::texts(value))).map(String::from).collect()
}

/// Whether the policy says what becomes of a variable.
pub fn is_decided(subject: &AgentOnHost, name: &str) -> bool {
    let policy = subject.inputs.policy;
    env::is_asked(subject.inputs, name)
        || policy.credentials.secrets.iter().any(|secret| secret.env == name)
        || network::is_overridden(policy, name)
}

pub fn is_the_sandboxs(subject: &AgentOnHost, name: &str) -> bool {
    OWN.contains(&name)
        || name.to_ascii_uppercase().ends_with("_PROXY")
        || subject.inputs.defaults.env.iter().any(|passed| passed == name)
}

/// A base directory that is not at its usual place would take the agent away from the files that we give it.
fn leads_astray(subject: &AgentOnHost, name: &str, value: &str) -> bool {
    let usual = XDG_BASES.map(|base| subject.inputs.home.join(base));
    name.starts_with("XDG_")
        && name.ends_with("_HOME")
        && !usual.iter().any(|usual| usual == std::path::Path::new(value))
}
