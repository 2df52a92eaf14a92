//! srt's rules on requests.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Translation;
use super::keys::Treatment::{Closed, Refused};
use super::runtime;
use crate::error::Result;
use crate::policy::At;
use crate::policy::document::RequestRule;
use crate::policy::forms::{Either, OneOrMore};
use crate::policy::tree::Node;

const READS: &[&str] = &["GET", "HEAD"];
const WRITES: &[&str] = &["!GET", "!HEAD"];

/// Each key, its methods, and whether it allows. Nobody is asked, so an ask refuses, as in srt's own command.
const LISTS: [(&str, &[&str], bool); 6] = [
    ("network.allowRead", READS, true),
    ("network.allowWrite", &[], true),
    ("network.askRead", &[], false),
    ("network.denyRead", &[], false),
    ("network.askWrite", WRITES, false),
    ("network.denyWrite", WRITES, false),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    path: OneOrMore,
    when: Option<IgnoredAny>,
    unless: Option<IgnoredAny>,
    #[serde(rename = "reason")]
    _reason: Option<IgnoredAny>,
    #[serde(rename = "yesLasts")]
    _yes_lasts: Option<IgnoredAny>,
}

pub fn translate(tree: &Node, to: &mut Translation) -> Result<()> {
    for (key, methods, allows) in LISTS {
        for At { value, place } in tree.list::<Either<Entry>>(key)? {
            let texts = match value {
                Either::Short(text) => vec![text],
                Either::Long(Entry { path, when, unless, .. }) => {
                    if when.is_some() || unless.is_some() {
                        let how = match allows {
                            true => Refused("an allow rule takes no condition; list what it allows"),
                            false => Closed("the rule holds without exception"),
                        };
                        to.treat(&format!("{key}[].{}", if when.is_some() { "when" } else { "unless" }), &place, how)?;
                    }
                    path.0.into_iter().map(|path| path.value).collect()
                }
            };
            for text in texts.iter().map(|text| text.to_string_lossy()) {
                let (host, path) = text.split_once('/').unwrap_or((&text, ""));
                let host = runtime::on_any_port(&runtime::check_host(place.holding(host), !allows)?).value;
                let Some(path) = pattern(path, allows) else {
                    return to.treat(key, &place, Refused("use only * and **, and * only at an end of a name"));
                };
                let methods = methods.iter().map(|method| method.to_string()).collect();
                let rule = place.holding(Either::Long(RequestRule {
                    methods,
                    host,
                    path: Some(path),
                    mutations: None,
                    subjects: None,
                }));
                let network = &mut to.document.network;
                if allows { network.allow_requests.push(rule) } else { network.deny_requests.push(rule) }
            }
        }
    }
    let ends_tls = tree.get("network.tlsTerminate").is_some();
    let matches_hosts = tree.is_on("network.requireHostMatch")?.filter(|_| ends_tls);
    // A rule for every host has the gateway read each request, and refuse what is none.
    if let Some(place) = tree.is_on("network.refuseOpaqueTunnels")?.or(matches_hosts) {
        to.document.network.deny_requests.push(place.holding(Either::Short("CONNECT *".into())));
    }
    let has_rules = to.document.network.allow_requests.len() + to.document.network.deny_requests.len() > 0;
    if let Some(host) = tree.list::<String>("network.tlsTerminate.excludeDomains")?.first().filter(|_| has_rules) {
        let how = Refused("a rule on requests ends TLS for its hosts; drop one of the two");
        let rules = to.document.network.allow_requests.iter().chain(&to.document.network.deny_requests);
        let hosts: Vec<_> = rules.map(|rule| rule_host(&rule.value)).collect();
        let excluded = tree.list::<String>("network.tlsTerminate.excludeDomains")?;
        if excluded.iter().any(|excluded| hosts.iter().any(|host| runtime::overlap(excluded, host))) {
            to.treat("network.tlsTerminate.excludeDomains", &host.place, how)?;
        }
    }
    Ok(())
}

fn rule_host(rule: &Either<RequestRule>) -> String {
    match rule {
        Either::Long(rule) => rule.host.trim_end_matches(":*").into(),
        Either::Short(_) => "*".into(),
    }
}

/// An entry covers what is below it, but for an allowed glob. In a deny, `*` matches `/` too.
fn pattern(path: &str, allows: bool) -> Option<String> {
    let widened = |name: &str| match (name.starts_with('*'), name.ends_with('*')) {
        _ if name.contains(['?', '[', '{']) || name != "**" && name.contains("**") => None,
        _ if allows => Some(format!("/{name}")),
        _ if name.trim_matches('*').contains('*') => None,
        (before, after) => {
            let any = |is_there| if is_there { "/**" } else { "" };
            Some(format!("{}/{name}{}", any(before), any(after)))
        }
    };
    let names: String = path.split('/').filter(|name| !name.is_empty()).map(widened).collect::<Option<_>>()?;
    Some(if allows && path.contains('*') { names } else { names + "/**" })
}
