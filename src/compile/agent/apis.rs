//! The APIs that an agent talks to: the profile's, and those that the environment or the user's settings name.

use serde_json::Value;

use super::AgentOnHost;
use super::references::whole as referenced;
use super::settings::Config;
use crate::compile::profiles;
use crate::plan::network::{Pattern, Target};
use crate::sys::settings::items;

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
    let mut apis: Vec<_> = subject.profile.apis.iter().map(|api| from_profile(subject, api, &configs)).collect();
    configs.iter().for_each(|config| add_providers(subject, config, &configs, &mut apis));
    apis.retain(|api| {
        let has_key = api.keys.iter().any(|key| subject.var(key).is_some() || is_stored(key, &configs));
        has_key || api.unused_provider.as_ref().is_none_or(|name| login.is_none_or(|login| login.get(name).is_some()))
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
    Api { hosts: api.hosts.clone(), urls, keys: api.keys.clone(), unused_provider: api.provider.clone() }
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
