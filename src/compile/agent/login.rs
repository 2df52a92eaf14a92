//! How the agent's keys and login files reach it: as placeholders, as copies, or not at all.

use std::path::PathBuf;

use serde_json::Value;

use super::apis::{self, Api, patterns};
use super::settings::Config;
use super::{AgentOnHost, PROFILE};
use crate::compile::extras::Extras;
use crate::compile::network::{self, AgentNeeds};
use crate::error::{Error, Result};
use crate::origin::{Origin, Sourced};
use crate::plan::agent::StoredKey;
use crate::plan::login::Broker;
use crate::plan::network::{Mode, Pattern, Target};
use crate::policy::{Login, Secret};
use crate::sys::settings;
use crate::text::shown;

pub struct LoginChoice {
    /// One for each of the profile's login files.
    pub files: Vec<File>,
    pub stored_keys: Vec<StoredKey>,
    /// The variables that hold placeholders.
    pub brokered: Vec<String>,
}

pub enum File {
    /// The role's own, if it has one.
    Own,
    Copied(PathBuf),
    Brokered {
        source: PathBuf,
        token_hosts: Vec<Pattern>,
        key_hosts: Vec<Pattern>,
    },
}

pub fn choose(subject: &AgentOnHost, settings: &[Config], extras: &mut Extras) -> Result<(LoginChoice, AgentNeeds)> {
    let (profile, asked) = (subject.profile, &subject.inputs.policy.agent.login);
    let mode = mode(subject)?;
    let sources = profile.footprint.logins.iter().map(|spot| {
        let source = (mode != Login::Own).then(|| subject.source(&subject.host.locate(spot), &mut extras.notes));
        source.flatten().map(|source| source.path)
    });
    let sources: Vec<_> = sources.collect();
    let first = sources.first().and_then(Option::as_ref);
    let login = first.map_or(Value::Null, |path| {
        // A login that is only copied may be in any format.
        let is_json = profile.broker.is_some() || path.extension().is_some_and(|syntax| syntax == "json");
        let note = |cause: &_| {
            extras.notes.extend(is_json.then(|| format!("{} cannot be read as a login: {cause}", shown(path))))
        };
        settings::read(path).inspect_err(note).unwrap_or_default()
    });

    let mut apis = apis::in_use(subject, settings, Some(&login).filter(|_| mode != Login::Own));
    let refused_paths = profile.broker.iter().flat_map(|broker| broker.refused_paths.clone()).collect();
    let mut needs = AgentNeeds { telemetry: profile.telemetry.clone(), refused_paths, ..AgentNeeds::default() };
    let mut choice = LoginChoice { files: Vec::new(), stored_keys: Vec::new(), brokered: Vec::new() };
    let connected = connect(subject, mode, &login, &mut needs);
    if let Some(connectors) = &profile.connectors {
        let keys = connectors.keys.iter().filter(|key| subject.var(key).is_some() && !connected.is_empty());
        apis.push(Api::new(connected.clone(), keys.cloned().collect()));
    }
    for api in &apis {
        needs.hosts.extend_from_slice(&api.hosts);
        needs.base_urls.extend_from_slice(&api.urls);
        for variable in &api.keys {
            match mode {
                Login::Own => withhold_key(subject, variable, extras),
                _ => add_key(subject, settings, api, variable, mode, (&mut choice, &mut needs), extras),
            }
        }
    }
    for (index, source) in sources.into_iter().enumerate() {
        let broker = profile.broker.as_ref().filter(|_| index == 0);
        choice.files.push(match (source, mode, broker) {
            (None, ..) => File::Own,
            (Some(source), Login::Broker, Some(broker)) => {
                brokered(source, &login, broker, (&apis, &connected), &mut needs)
            }
            (Some(source), Login::Broker, None) if asked.is_some() => {
                extras
                    .notes
                    .push(format!("{} cannot be brokered, and is left out; --login copy copies it", shown(&source)));
                File::Own
            }
            (Some(source), ..) => File::Copied(source),
        });
    }
    Ok((choice, needs))
}

/// The connectors' hosts that the user asked for. The others would get a placeholder, and make the agent ask for a login.
fn connect(subject: &AgentOnHost, mode: Login, login: &Value, needs: &mut AgentNeeds) -> Vec<String> {
    let (policy, profile) = (subject.inputs.policy, subject.profile);
    let Some(connectors) = &profile.connectors else { return Vec::new() };
    let allowed = patterns(policy.network.allow.iter().map(|host| &host.value));
    let is_asked = |host: &String| {
        let is_allowed = Target::parse(host).is_ok_and(|target| allowed.iter().any(|it| it.covers(&target)));
        is_allowed || subject.wants_server(&connectors.name)
    };
    let (asked, others): (Vec<_>, Vec<_>) = connectors.hosts.iter().cloned().partition(is_asked);
    let has_token = connectors.keys.iter().any(|key| subject.var(key).is_some())
        || profile.broker.as_ref().is_some_and(|broker| broker.access.text(login).is_some());
    if mode == Login::Broker && has_token && network::mode(policy, true) == Mode::Public {
        let origin = Origin::Text(format!("your login's connectors, which need --mcp {}", connectors.name).into());
        needs.closed.extend(others.into_iter().map(|value| Sourced { value, origin: origin.clone() }));
    }
    asked
}

fn mode(subject: &AgentOnHost) -> Result<Login> {
    let policy = subject.inputs.policy;
    let has_proxy = network::mode(policy, true).has_gateway();
    match &policy.agent.login {
        Some(login) if login.value == Login::Broker && !has_proxy => {
            Err(Error::new("a brokered login needs the proxy")
                .origin(&login.origin)
                .help("use --network allowlist or --network public, or else --login copy"))
        }
        Some(login) => Ok(login.value),
        None => Ok(if has_proxy { Login::Broker } else { Login::Copy }),
    }
}

/// Only its own name passes it, and no pattern.
fn withhold_key(AgentOnHost { inputs, .. }: &AgentOnHost, variable: &String, extras: &mut Extras) {
    let would_pass = inputs.caller.var(variable).is_some() && crate::compile::env::is_passed(inputs, variable);
    let is_named = inputs.policy.env.pass.iter().any(|it| it.value == *variable);
    if would_pass && !is_named && !extras.withheld_env.contains(variable) {
        extras.withheld_env.push(variable.clone());
        extras
            .notes
            .push(format!("the login is the role's own, so {variable} is left out; --env {variable} passes it"));
    }
}

fn add_key(
    subject: &AgentOnHost,
    settings: &[Config],
    api: &Api,
    variable: &String,
    mode: Login,
    (choice, needs): (&mut LoginChoice, &mut AgentNeeds),
    extras: &mut Extras,
) {
    if network::is_overridden(subject.inputs.policy, variable) || subject.fetches(variable) {
        return;
    }
    let is_brokered = mode == Login::Broker;
    if subject.var(variable).is_none() {
        // An argument's key wins, unless the agent reads it there itself.
        let is_taken_out = |config: &&Config| config.given.is_none() || config.copied != config.tree;
        let (given, own): (Vec<_>, Vec<_>) = settings.iter().filter(is_taken_out).partition(|it| it.given.is_some());
        let stored = given.into_iter().chain(own).find_map(|file| {
            let (spec, path) = (&file.spec, file.file()?);
            let (key, _) =
                spec.variables.iter().find(|(key, name)| *name == variable && key.text(&file.tree).is_some())?;
            let name = format!("{key} in {}", shown(path));
            needs.unsendable.extend(network::check_value(&name, key.text(&file.tree)?).err().filter(|_| is_brokered));
            let brokered_for = is_brokered.then(|| patterns(api.recipients()));
            Some(StoredKey {
                variable: variable.clone(),
                file: path.into(),
                name: spec.path.name().into(),
                key: key.clone(),
                brokered_for,
            })
        });
        needs.login_hosts.extend(api.recipients().filter(|_| is_brokered && stored.is_some()).cloned());
        choice.stored_keys.extend(stored);
    } else if is_brokered {
        needs.keys.push(Secret::of_variable(variable.clone(), api.recipients().cloned().collect(), PROFILE));
        choice.brokered.push(variable.clone());
    } else {
        extras.pass_env(variable, PROFILE);
    }
}

fn brokered(
    source: PathBuf,
    login: &Value,
    broker: &Broker,
    (apis, connected): (&[Api], &[String]),
    needs: &mut AgentNeeds,
) -> File {
    let (mut token_hosts, mut key_hosts) = (Vec::new(), Vec::new());
    if broker.access.text(login).is_some() {
        let served = apis.iter().filter(|api| api.hosts.iter().any(|host| broker.hosts.contains(host)));
        token_hosts.extend(broker.hosts.iter().chain(connected).chain(served.flat_map(|api| &api.urls)));
        needs.login_hosts.push(broker.url.clone());
    }
    if broker.api_key.as_ref().is_some_and(|key| key.text(login).is_some()) {
        key_hosts.extend(apis.iter().take(1).flat_map(Api::recipients));
    }
    for (key, value) in broker.api_key.iter().chain([&broker.access]).filter_map(|key| Some((key, key.text(login)?))) {
        needs.unsendable.extend(network::check_value(&format!("{key} in {}", shown(&source)), value).err());
    }
    if token_hosts.is_empty() && key_hosts.is_empty() {
        return File::Own;
    }
    needs.login_hosts.extend(token_hosts.iter().chain(&key_hosts).map(|host| (*host).clone()));
    File::Brokered { source, token_hosts: patterns(token_hosts), key_hosts: patterns(key_hosts) }
}
