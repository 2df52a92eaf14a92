//! Turns `git.forge` into the request rules and the secret that it stands for in this repository.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::compile::inputs::Inputs;
use crate::compile::network;
use crate::error::{Error, Result};
use crate::host::git::remotes::{self, Address, Purpose, Remote};
use crate::origin::Sourced;
use crate::plan::network::Mode;
use crate::policy::document::RequestRule;
use crate::policy::forms::Either;
use crate::policy::{self, Policy, Secret, SecretSource, suggestion};
use crate::text::shown;

/// An entry of `policies/forges.json`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Forge {
    sites: Vec<Site>,
    token: Vec<String>,
    env: BTreeMap<String, String>,
    requests: Vec<String>,
    mutations: Vec<String>,
    subjects: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Site {
    host: String,
    name: String,
    api: String,
    graphql: String,
    variable: String,
}

/// Unset if the policy stays as it is.
pub fn expand(inputs: &Inputs, notes: &mut Vec<String>) -> Result<Option<Policy>> {
    let Some(Sourced { value: name, origin }) = inputs.policy.git.forge.as_ref().filter(|it| it.value != "none") else {
        return Ok(None);
    };
    let forges: BTreeMap<String, Forge> = policy::data::load!("forges.json")?;
    let forge = forges.get(name).ok_or_else(|| {
        let known = Vec::from_iter(forges.keys().map(String::as_str).chain(["none"]));
        Error::new(format!("unknown forge `{}`", shown(name))).origin(origin).help(suggestion(name, "forges", &known))
    })?;
    let loader = super::loader(inputs);
    let mut remotes = remotes::list(&loader, &[loader.load_shared().entries, loader.in_environment()].concat());
    remotes.retain(|remote| remote.purpose == Purpose::Fetch);
    remotes.sort_by_key(|remote| remote.name != "origin");
    let places: Vec<_> = remotes.iter().filter_map(|remote| forge.locate(remote)).collect();
    let (Some((site, host, _)), false) = (places.first(), network::mode(inputs.policy, true) == Mode::None) else {
        let why = if places.is_empty() { "no remote is a repository on a forge" } else { "the network is none" };
        notes.push(format!("{origin} has no effect: {why}"));
        return Ok(None);
    };
    let fill = |text: &str| text.replace("{api}", &site.api).replace("{host}", host);
    let mut policy = inputs.policy.clone();
    let mut allow = |value| policy.network.allow_requests.push(Sourced { value, origin: origin.clone() });
    // Such as a fork and its upstream. One token goes to one host.
    let repositories = Vec::from_iter(places.iter().filter(|(_, own, _)| own == host).map(|it| it.2.as_str()));
    for repository in &repositories {
        let rules = forge.requests.iter().map(|rule| fill(rule).replace("{repository}", repository));
        rules.for_each(|rule| allow(Either::Short(rule.into())));
    }
    let graphql = fill(&site.graphql);
    let (api, path) = graphql.split_at(graphql.find('/').unwrap_or_default());
    let (methods, mutations) = (vec!["POST".into()], Some(forge.mutations.clone()));
    let subjects = Some(Value::from_iter(
        forge.subjects.clone().into_iter().chain([("repositories".into(), repositories.into())]),
    ));
    allow(Either::Long(RequestRule { methods, host: api.into(), path: Some(path.into()), mutations, subjects }));
    // In front, so that the user's own source for the token, and own values, win.
    let source = SecretSource::Command(forge.token.iter().map(|word| fill(word)).collect());
    let token = Secret { source, ..Secret::of_variable(site.variable.clone(), vec![api.into()], origin.clone()) };
    policy.credentials.secrets.insert(0, token);
    let set = |(name, value): (&String, &String)| Sourced {
        value: (name.clone(), fill(value).into()),
        origin: origin.clone(),
    };
    policy.env.set.splice(0..0, forge.env.iter().map(set));
    Ok(Some(policy))
}

impl Forge {
    /// The site, its name, and `OWNER/NAME`. Neither can hold what a rule would take for a wildcard.
    fn locate(&self, remote: &Remote) -> Option<(&Site, String, String)> {
        let (host, path) = match Address::parse(&remote.url)? {
            Address::Http(web) => (web.origin().split_once("://")?.1.to_owned(), web.path.to_owned()),
            Address::Ssh { destination, path, .. } => (destination.rsplit('@').next()?.to_lowercase(), path),
        };
        let path = path.trim_matches('/');
        let repository = path.strip_suffix(".git").unwrap_or(path);
        let is_name = |name: &str, marks: &str| {
            !name.trim_matches('.').is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        let (owner, name) = repository.split_once('/')?;
        let matches =
            |site: &&Site| globset::Glob::new(&site.host).is_ok_and(|it| it.compile_matcher().is_match(&host));
        let is_plain = is_name(&host, ".-:") && is_name(owner, ".-_") && is_name(name, ".-_");
        let site = self.sites.iter().find(matches).filter(|_| is_plain)?;
        Some((site, site.name.replace("{host}", &host), repository.into()))
    }
}
