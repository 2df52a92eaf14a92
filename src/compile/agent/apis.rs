//! The APIs that an agent talks to: the profile's, and those that the environment or the user's settings name.

use serde_json::Value;

use super::AgentOnHost;
use super::references::whole as referenced;
use super::settings::Config;
use crate::compile::profiles;
use crate::plan::network::{Pattern, Target};
use crate::sys::settings::items;

pub const REGION: &str = "{region}";

#[derive(Default)]
pub struct Api {
    pub hosts: Vec<String>,
    pub urls: Vec<String>,
    /// Variables.
    pub keys: Vec<String>,
    /// Set until something shows that the user works with this provider.
    unused_provider: Option<String>,
}

impl Api {
    pub fn new(hosts: Vec<String>, keys: Vec<String>) -> Self {
        Self { hosts, keys, ..Self::default() }
    }

    /// Where its keys may go.
    pub fn recipients(&self) -> impl Iterator<Item = &String> {
        self.hosts.iter().chain(&self.urls)
    }
}

pub fn patterns<'a>(hosts: impl IntoIterator<Item = &'a String>) -> Vec<Pattern> {
    // The network's own stage reports an invalid one.
    hosts.into_iter().filter_map(|host| Pattern::parse(host).ok()).collect()
}

/// `login` is the first login file. If that is unknown, any provider may be in it.
pub fn in_use(subject: &AgentOnHost, configs: &[Config], login: Option<&Value>) -> Vec<Api> {
    let configs: Vec<_> = configs.iter().filter(|config| config.is_trusted).collect();
    let has_key = |keys: &[String]| {
        keys.iter().any(|key| subject.var(key).is_some() || subject.fetches(key) || is_stored(key, &configs))
    };
    // Without its key, a cloud's API is used with credentials that we know nothing of.
    let known = subject.profile.apis.iter().filter(|api| api.regions.is_none() || has_key(&api.keys));
    let mut apis: Vec<_> = known.map(|api| from_profile(subject, api, &configs)).collect();
    configs.iter().for_each(|config| add_providers(subject, config, &configs, &mut apis));
    apis.retain(|api| {
        has_key(&api.keys)
            || api.unused_provider.as_ref().is_none_or(|name| login.is_none_or(|login| login.get(name).is_some()))
    });
    apis
}

fn is_stored(variable: &str, configs: &[&Config]) -> bool {
    let holds = |config: &Config| {
        config.spec.variables.iter().any(|(key, name)| name == variable && key.text(&config.tree).is_some())
    };
    configs.iter().copied().any(holds)
}

fn from_profile(subject: &AgentOnHost, api: &profiles::Api, configs: &[&Config]) -> Api {
    let given = api.base_urls.iter().filter_map(|name| subject.var(name)?.to_str());
    let stored = configs.iter().flat_map(|Config { spec, copied, .. }| {
        spec.variables.iter().filter(|(_, name)| api.base_urls.contains(name)).filter_map(|(key, _)| key.text(copied))
    });
    let urls = given.chain(stored).filter_map(web_url).collect();
    let hosts = match &api.regions {
        Some(regions) => in_regions(subject, &api.hosts, regions, configs),
        None => api.hosts.clone(),
    };
    Api { hosts, urls, keys: api.keys.clone(), unused_provider: api.provider.clone() }
}

fn in_regions(
    subject: &AgentOnHost,
    hosts: &[String],
    regions: &profiles::Regions,
    configs: &[&Config],
) -> Vec<String> {
    let stored = configs.iter().flat_map(|config| regions.settings.iter().filter_map(|key| key.text(&config.copied)));
    let mut found: Vec<_> = regions.variables.iter().filter_map(|name| subject.text(name)).chain(stored).collect();
    // Anything else could name a host of someone else's, such as a storage bucket.
    found.retain(|region| {
        let (place, number) = region.rsplit_once('-').unwrap_or_default();
        number.parse::<u8>().is_ok()
            && place.contains('-')
            && place.bytes().all(|it| it.is_ascii_lowercase() || it == b'-')
    });
    found.extend(found.is_empty().then_some(regions.default.as_str()));
    found.iter().flat_map(|region| hosts.iter().map(|host| host.replace(REGION, region))).collect()
}

fn add_providers(subject: &AgentOnHost, config: &Config, all: &[&Config], apis: &mut Vec<Api>) {
    let Config { spec, copied: settings, .. } = config;
    let Some(providers) = &spec.providers else { return };
    let each = providers.each.values(settings);
    for (key, provider) in each.iter().flat_map(|(key, value)| items(value).iter().map(move |item| (key, item))) {
        let url = providers.base_url.text(provider);
        let url =
            url.and_then(|url| referenced(url).map_or(Some(url), |name| subject.var(name)?.to_str())).and_then(web_url);
        // An argument may move a provider that a file declares.
        let declared = || all.iter().find_map(|other| providers.key_variable.text(key.get(&other.copied)?));
        let variable = providers.key_variable.text(provider).or_else(declared);
        let variable = variable.map(|text| referenced(text).unwrap_or(text).to_owned());
        match apis.iter_mut().find(|api| api.unused_provider.as_deref() == key.last_name()) {
            Some(api) => {
                api.urls.extend(url);
                api.keys.extend(variable);
                api.unused_provider = None;
            }
            None => {
                apis.extend(url.map(|url| Api { urls: vec![url], keys: Vec::from_iter(variable), ..Api::default() }))
            }
        }
    }
}

/// The agent itself says best what is wrong with any other text.
pub fn web_url(text: &str) -> Option<String> {
    let url = text.trim().to_ascii_lowercase();
    ((url.starts_with("https://") || url.starts_with("http://")) && Target::parse(&url).is_ok()).then_some(url)
}
