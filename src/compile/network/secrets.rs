//! Which variables become placeholders, and for which hosts.

use std::ffi::OsStr;

use super::{AgentNeeds, imply, rule};
use crate::compile::env;
use crate::compile::extras::Extras;
use crate::compile::inputs::Inputs;
use crate::error::{Error, Result};
use crate::plan::network::{Hosts, MIN_TRACEABLE_BYTES, Network, Rule, Secret, Source, Target, fits_header};
use crate::policy::{self, Policy, SecretSource};
use crate::text::shown;

pub fn add(inputs: &Inputs, agent: Option<&AgentNeeds>, network: &mut Network, extras: &mut Extras) -> Result<()> {
    let mut implied = Vec::new();
    for secret in &inputs.policy.credentials.secrets {
        if let Some(set) = inputs.policy.env.set.iter().find(|set| set.value.0 == secret.env) {
            return Err(Error::new(format!("cannot set {}: it is a secret ({})", shown(&secret.env), secret.origin))
                .origin(&set.origin)
                .help("a secret's value comes from the environment that starts sandbox-run: export it there"));
        }
        // The last `from` for a variable holds for all its hosts.
        let same = inputs.policy.credentials.secrets.iter().filter(|other| other.env == secret.env);
        let fetched = same.rev().find(|other| other.source != SecretSource::Env);
        let secret = &policy::Secret { hosts: secret.hosts.clone(), ..fetched.unwrap_or(secret).clone() };
        if secret.source == SecretSource::Env && !secret.optional && inputs.caller.var(&secret.env).is_none() {
            let unset = format!("the secret {} is not set", shown(&secret.env));
            // A policy can be checked and explained on a machine that does not have its secrets.
            if !inputs.command.is_empty() {
                let help = "export it in the environment that starts sandbox-run";
                return Err(Error::new(unset).origin(&secret.origin).help(help));
            }
            extras.notes.push(format!("{unset} here, and a run needs it ({})", secret.origin));
        }
        implied.extend(broker(inputs, secret, network, extras)?);
    }
    if let Some(error) = agent.and_then(|agent| agent.unsendable.first()) {
        return Err(error.clone());
    }
    for key in agent.iter().flat_map(|agent| &agent.keys) {
        if inputs.caller.var(&key.env).is_some() && !is_overridden(inputs.policy, &key.env) {
            implied.extend(broker(inputs, key, network, extras)?);
        }
    }
    // `name` then comes before `name:443`, and makes it needless, in whichever order they were written.
    implied.sort_by(|a, b| a.host.cmp(&b.host));
    implied.into_iter().for_each(|rule| imply(network, rule));
    Ok(())
}

/// Whether the policy gives the variable another value, or none.
pub fn is_overridden(policy: &Policy, name: &str) -> bool {
    let matches = |pattern| env::matcher(pattern).is_ok_and(|matches| matches(name.as_ref()));
    policy.env.set.iter().any(|set| set.value.0 == name) || policy.env.drop.iter().any(matches)
}

/// A value that no header can hold would leave its placeholder in the request.
pub fn check_value(name: &str, value: &str) -> Result<()> {
    if fits_header(value) {
        return Ok(());
    }
    Err(Error::new(format!("the secret {name} cannot be sent in an HTTP header"))
        .help("its value must be one line of UTF-8 text"))
}

/// Returns the entries that allow the secret's hosts.
fn broker(inputs: &Inputs, secret: &policy::Secret, network: &mut Network, extras: &mut Extras) -> Result<Vec<Rule>> {
    let policy::Secret { env, origin, optional, ttl, .. } = secret;
    let mut rules = Vec::new();
    for text in &secret.hosts {
        let rule = rule(text, origin)?;
        if rule.host.hosts == Hosts::Any {
            return Err(Error::new(format!("the secret {} would be sent to every host", shown(env)))
                .origin(origin)
                .help("name the hosts that may receive it"));
        }
        let plain = text.starts_with("http://").then(|| Target::parse(text).ok()).flatten();
        if let Some(target) = plain.filter(|target| !target.host.is_loopback()) {
            extras.notes.push(format!(
                "{} is not sent over plain HTTP unless {target} is on loopback: use https, or --login copy for an agent",
                shown(env)
            ));
        }
        rules.push(rule);
    }
    extras.withheld_env.push(env.clone());
    let is_needed = secret.source == SecretSource::Env && !optional;
    if let Some(value) = inputs.caller.var(env).filter(|value| is_needed || !value.is_empty()) {
        withhold_copies(inputs, secret, value, extras)?;
    }
    let source = match &secret.source {
        SecretSource::Env => Source::Env,
        SecretSource::File(path) => Source::File { path: path.clone() },
        SecretSource::Command(argv) => {
            Source::Command { argv: argv.clone(), search_path: Vec::new(), withheld: Vec::new() }
        }
    };
    let hosts = rules.iter().map(|rule| rule.host.clone());
    match network.secrets.iter_mut().find(|earlier| earlier.env == *env) {
        Some(earlier) => earlier.hosts.extend(hosts),
        None => {
            let (env, hosts, origin) = (env.clone(), hosts.collect(), origin.clone());
            network.secrets.push(Secret { env, hosts, source, optional: *optional, ttl: *ttl, origin })
        }
    }
    Ok(rules)
}

/// Keeps out the variable, and any other that holds its value, such as `GH_TOKEN` beside `GITHUB_TOKEN`.
fn withhold_copies(inputs: &Inputs, secret: &policy::Secret, value: &OsStr, extras: &mut Extras) -> Result<()> {
    let value = value.to_str().unwrap_or_default().trim();
    check_value(&shown(&secret.env), value).map_err(|error| error.origin(&secret.origin))?;
    if value.len() >= MIN_TRACEABLE_BYTES {
        let copies = inputs.caller.env.iter().filter(|(_, other)| other.to_string_lossy().contains(value));
        extras.withheld_env.extend(copies.map(|(name, _)| name.to_string_lossy().into_owned()));
    }
    Ok(())
}
