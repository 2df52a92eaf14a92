//! Request rules, and the hosts whose requests lose their hosted tools.

use super::{AgentNeeds, imply, rule};
use crate::compile::extras::Extras;
use crate::error::{Context, Error, Result};
use crate::origin::Sourced;
use crate::plan::network::{
    Host, HostedTools, Hosts, Mode, Network, Pattern, Ports, RequestRule, Requests, Rule, Target, ToolShapes,
};
use crate::policy::forms::Either;
use crate::policy::{self, Policy, document};

/// HTTP's, WebDAV's and those of caches.
const USUAL_METHODS: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE CONNECT QUERY \
    PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT SEARCH PURGE";

const SSH: u16 = 22;

pub fn parse(policy: &Policy) -> Result<Requests> {
    let one = |Sourced { value, origin }: &Sourced<Either<document::RequestRule>>| match value {
        Either::Short(text) => RequestRule::parse(&text.to_string_lossy(), origin),
        Either::Long(document::RequestRule { methods, host, path, mutations, subjects }) => {
            let subjects =
                subjects.clone().map(serde_json::from_value).transpose().context("cannot read forges.json")?;
            Ok(RequestRule {
                subjects,
                ..RequestRule::new(methods, host, path.as_deref(), mutations.as_deref(), origin)?
            })
        }
    };
    let sorted = |rules: &[_]| {
        let mut rules = rules.iter().map(one).collect::<Result<Vec<_>>>()?;
        rules.sort();
        rules.dedup_by(|a, b| a.to_string() == b.to_string());
        Ok::<_, Error>(rules)
    };
    let (allow, deny) = (sorted(&policy.network.allow_requests)?, sorted(&policy.network.deny_requests)?);
    Ok(Requests { allow, deny, whole: Default::default() })
}

/// Runs before the secrets add their hosts, so that a secret opens nothing that a rule limits.
pub fn add_hosts(network: &mut Network) {
    if network.requests.all().next().is_some() {
        network.requests.whole =
            network.allow.iter().map(|rule| rule.host.clone()).filter(|host| host.hosts != Hosts::Any).collect();
    }
    for RequestRule { host, origin, .. } in network.requests.allow.clone() {
        imply(network, Rule { host, origin });
    }
}

/// Notes on the rules that hold less than they seem to. Runs after `add_hosts`.
pub fn doubts(requests: &Requests) -> Vec<String> {
    let is_odd = |method: &&String| !USUAL_METHODS.split(' ').any(|usual| usual == method.trim_start_matches('!'));
    let of_deny = |rule: &RequestRule| {
        let path = rule.path.as_deref().unwrap_or_default();
        let doubt = match rule.methods.iter().find(is_odd) {
            Some(odd) => format!("{odd} is no usual method"),
            None if path.contains(',') => "the comma is a part of its path; give each rule by itself".into(),
            None if path.ends_with('/') => "that is one path; add ** for all below it".into(),
            None => return None,
        };
        Some(format!("{} denies {rule}, but {doubt}", rule.origin))
    };
    let mut notes = Vec::from_iter(requests.deny.iter().filter_map(of_deny));
    for listed in &requests.whole {
        let Hosts::One(host) = &listed.hosts else { continue };
        let is_meant = |rule: &&RequestRule| rule.host.hosts == listed.hosts && rule.host.ports == Ports::Web;
        let Some(rule) = requests.allow.iter().find(is_meant) else { continue };
        let targets = listed.ports.listed().iter().map(|&port| Target { host: host.clone(), port });
        let unlimited = targets.filter(|target| target.port != SSH && !requests.limit(target));
        notes.extend(unlimited.map(|target| format!("{} does not limit {target}; name that port in it", rule.origin)));
    }
    notes
}

/// Runs once every host is known.
pub fn turn_off_hosted_tools(
    policy: &Policy,
    agent: Option<&AgentNeeds>,
    network: &mut Network,
    extras: &mut Extras,
) -> Result<()> {
    let Some(Sourced { value: false, origin }) = &policy.agent.hosted_tools else { return Ok(()) };
    if network.mode == Mode::Host {
        let why = format!("the network is host ({}), so no request is read", network.mode_origin);
        if !policy.agent.hosted_tools_is_default {
            let error = Error::new(format!("cannot turn hosted tools off: {why}")).origin(origin);
            return Err(error.help("use --network allowlist or --network public"));
        }
        extras.notes.extend(agent.map(|_| format!("the model's provider can still search the web for it: {why}")));
    }
    if !network.mode.has_gateway() {
        return Ok(());
    }
    let shapes: ToolShapes = policy::data::load!("hosted-tools.json")?;
    let of_agent = agent.iter().flat_map(|agent| agent.hosts.iter().chain(&agent.base_urls));
    let mut hosts = of_agent.map(|host| Ok(rule(host, origin)?.host)).collect::<Result<Vec<_>>>()?;
    hosts.retain(|host| shapes.logins.iter().all(|login| login.hosts != host.hosts));
    let is_reached = |api: &&Pattern| match &api.hosts {
        Hosts::One(host @ Host::Name(_)) => network.admit(&Target { host: host.clone(), port: 443 }).is_ok(),
        _ => true,
    };
    hosts.extend(shapes.apis.iter().filter(is_reached).cloned());
    if hosts.is_empty() && !policy.agent.hosted_tools_is_default {
        extras.notes.push(format!("{origin} has no effect: no model's API is known here; --agent NAME names one"));
    }
    let (hosts, origin) = (hosts.into_iter().collect(), origin.clone());
    network.hosted_tools = Some(HostedTools { hosts, shapes, origin }).filter(|tools| !tools.hosts.is_empty());
    Ok(())
}
