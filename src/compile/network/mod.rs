//! Network rules and secrets.

mod files;
mod listeners;
mod requests;
mod secrets;
mod sources;
mod trust;
mod upstream;

pub use files::{PROXY, hosts_file};
pub use secrets::{check_value, is_overridden};
pub use sources::locate_sources;
pub use trust::{SYSTEM_BUNDLES, add_trust, bundle};

use super::extras::Extras;
use super::inputs::Inputs;
use crate::error::{Error, Result};
use crate::origin::{Origin, Sourced};
use crate::plan::network::{Host, Hosts, Mode, Network, Pattern, Ports, RefusedPaths, Rule};
use crate::policy::{HostPort, Login, NetworkMode, Policy, Secret, or_default};

const AGENT_API: Origin = Origin::BuiltIn("the agent's API");

/// What the agent's profile asks of the network.
#[derive(Default)]
pub struct AgentNeeds {
    /// Host patterns of its API.
    pub hosts: Vec<String>,
    /// Base URLs from the environment. Their hosts are allowed, loopback included.
    pub base_urls: Vec<String>,
    /// Hosts that are refused without a word in the summary.
    pub telemetry: Vec<String>,
    /// API keys to broker. A key's `hosts` are patterns, or base URLs.
    pub keys: Vec<Secret>,
    /// Patterns or base URLs whose requests go through the login broker. They are allowed, and their TLS is ended.
    pub login_hosts: Vec<String>,
    /// Host patterns that would turn the login's placeholder away, each with the words that say how to open it.
    pub closed: Vec<Sourced<String>>,
    /// The hosts or URLs of MCP servers. They are allowed, loopback included.
    pub servers: Vec<Sourced<String>>,
    /// Refused on the login's hosts and on the keys'.
    pub refused_paths: Vec<String>,
    /// What `check_value` has against the keys and tokens that are brokered from files.
    pub unsendable: Vec<Error>,
}

/// The mode that a run will have.
pub fn mode(policy: &Policy, is_agent: bool) -> Mode {
    chosen_mode(policy, is_agent).0
}

fn chosen_mode(policy: &Policy, is_agent: bool) -> (Mode, Origin) {
    let Some(Sourced { value, origin }) = &policy.network.mode else {
        return match first_grant(policy).or(policy.credentials.secrets.first().map(|secret| &secret.origin)) {
            _ if is_agent => (Mode::Allowlist, Origin::BuiltIn("the default for an agent")),
            Some(origin) => (Mode::Allowlist, origin.clone()),
            None => (Mode::None, Origin::BuiltIn("the default")),
        };
    };
    let mode = match value {
        NetworkMode::None => Mode::None,
        NetworkMode::Allowlist => Mode::Allowlist,
        NetworkMode::Public => Mode::Public,
        NetworkMode::Host => Mode::Host,
    };
    (mode, origin.clone())
}

fn first_grant(policy: &Policy) -> Option<&Origin> {
    let network = &policy.network;
    (network.allow.first().map(|host| &host.origin))
        .or(network.allow_requests.first().map(|rule| &rule.origin))
        .or(network.host_ports.first().map(|port| &port.origin))
        .or(network.publish.first().map(|port| &port.origin))
}

pub fn compile(inputs: &Inputs, agent: Option<&AgentNeeds>, extras: &mut Extras) -> Result<Network> {
    let policy = inputs.policy;
    let (mode, mode_origin) = chosen_mode(policy, agent.is_some());
    let parsed = |hosts: &[Sourced<String>]| -> Result<Vec<Rule>> {
        hosts.iter().map(|host| rule(&host.value, &host.origin)).collect()
    };
    let mut network = Network {
        mode,
        mode_origin,
        mode_is_set: policy.network.mode.is_some(),
        allow: parsed(&policy.network.allow)?,
        deny: parsed(&policy.network.deny)?.into_iter().map(Rule::into_deny).collect(),
        requests: requests::parse(policy)?,
        local_by_address: or_default(&policy.network.local_by_address),
        ..Network::default()
    };
    if !mode.has_gateway() {
        check_without_gateway(policy, &network, extras)?;
        limit_requests(policy, agent.is_some(), &mut network, extras)?;
        requests::turn_off_hosted_tools(policy, agent, &mut network, extras)?;
        network.allow.clear();
        network.requests = Default::default();
        put_in_order(&mut network);
        return Ok(network);
    }
    add_host_ports(policy, &mut network)?;
    if let Some(agent) = agent {
        add_agent(agent, &mut network)?;
    }
    requests::add_hosts(&mut network);
    extras.notes.extend(requests::doubts(&network.requests));
    secrets::add(inputs, agent, &mut network, extras)?;
    requests::turn_off_hosted_tools(policy, agent, &mut network, extras)?;
    network.expects_rules = inputs.may_be_updated();
    limit_requests(policy, agent.is_some(), &mut network, extras)?;
    put_in_order(&mut network);
    network.publish = listeners::published(policy, &network.allow)?;
    network.listeners = listeners::inside(&network)?;
    network.upstream = upstream::choose(inputs.caller, &mut extras.notes)?;
    files::place(inputs, &network, extras);
    Ok(network)
}

fn rule(host: &str, origin: &Origin) -> Result<Rule> {
    Ok(Rule { host: Pattern::parse(host).map_err(|error| error.origin(origin))?, origin: origin.clone() })
}

/// Adds an entry that another rule implies.
fn imply(network: &mut Network, rule: Rule) {
    let has = |listed: &Pattern| {
        listed.hosts == rule.host.hosts
            && (listed.ports == rule.host.ports
                || matches!(rule.host.ports, Ports::One(port) if listed.ports.listed().contains(&port)))
    };
    if !network.allow.iter().any(|listed| has(&listed.host)) {
        network.allow.push(rule);
    }
}

fn check_without_gateway(policy: &Policy, network: &Network, extras: &mut Extras) -> Result<()> {
    let mode = if network.mode == Mode::None { "none" } else { "host" };
    let refuse = |what: &str, origin: &Origin| {
        Err(Error::new(format!("{what} needs the proxy, but the network is {mode} ({})", network.mode_origin))
            .origin(origin)
            .help("use --network allowlist or --network public"))
    };
    if let Some(secret) = policy.credentials.secrets.first() {
        return refuse("a secret", &secret.origin);
    }
    if network.mode == Mode::None {
        let note = |origin| format!("{origin} has no effect: the network is none ({})", network.mode_origin);
        extras.notes.extend(first_grant(policy).map(note));
    } else if let Some(rule) = network.deny.first() {
        return refuse("a denied host", &rule.origin);
    } else if let Some(rule) = network.requests.all().next() {
        return refuse("a request rule", &rule.origin);
    } else if let Some(port) = policy.network.publish.iter().find(|port| port.value.outer != port.value.inner) {
        return refuse("publishing a port under another number", &port.origin);
    } else if let Some(port) = policy.network.host_ports.iter().find(|port| port.value.outer != port.value.inner) {
        return refuse("showing a host port under another number", &port.origin);
    }
    Ok(())
}

/// Only a key that the gateway holds can be counted.
fn limit_requests(policy: &Policy, is_agent: bool, network: &mut Network, extras: &mut Extras) -> Result<()> {
    let Some(Sourced { value, origin }) = &policy.limits.requests else { return Ok(()) };
    let has_own_key = policy.agent.login.as_ref().is_some_and(|login| login.value != Login::Broker);
    if is_agent && network.mode != Mode::None && (has_own_key || !network.has_keys()) {
        let error = Error::new("cannot count the agent's requests: its key is not brokered").origin(origin);
        return Err(error.help("give it an API key or a login that `sandbox-run explain` shows as brokered"));
    } else if !network.has_keys() {
        extras.notes.push(format!("{origin} has no effect: no key is brokered"));
    }
    network.max_requests = Some(*value);
    Ok(())
}

fn add_host_ports(policy: &Policy, network: &mut Network) -> Result<()> {
    for Sourced { value: HostPort { outer, inner }, origin } in &policy.network.host_ports {
        let earlier = network.host_ports.get(inner).map(|same| network.mapped_ports.get(inner).unwrap_or(same));
        if let Some(earlier) = earlier.filter(|earlier| *earlier != outer) {
            let error = Error::new(format!("port {inner} inside already leads to the host's {earlier}"));
            return Err(error.origin(origin).help(format!("choose another with --host-port {outer}:PORT")));
        }
        let host = Pattern { hosts: Hosts::One(Host::localhost()), ports: Ports::One(*inner) };
        imply(network, Rule { host, origin: origin.clone() });
        network.host_ports.insert(*inner);
        network.mapped_ports.extend((outer != inner).then_some((*inner, *outer)));
        // The run is refused anyway, and a long list would make that slow.
        if network.host_ports.len() > listeners::MAX_LISTENERS {
            break;
        }
    }
    Ok(())
}

fn add_agent(agent: &AgentNeeds, network: &mut Network) -> Result<()> {
    for host in &agent.hosts {
        imply(network, rule(host, &AGENT_API)?);
    }
    for url in &agent.base_urls {
        imply(network, rule(url, &Origin::BuiltIn("the agent's base URL"))?);
    }
    for server in &agent.servers {
        imply(network, rule(&server.value, &server.origin)?);
    }
    for host in &agent.closed {
        network.deny.push(rule(&host.value, &host.origin)?.into_deny());
    }
    for host in &agent.login_hosts {
        let rule = rule(host, &Origin::BuiltIn("the agent's login"))?;
        network.login_hosts.insert(rule.host.clone());
        imply(network, rule);
    }
    let pattern = |host: &String| Ok(rule(host, &AGENT_API)?.host);
    let recipients = agent.keys.iter().flat_map(|key| &key.hosts).chain(&agent.login_hosts);
    network.refused_paths =
        RefusedPaths { hosts: recipients.map(pattern).collect::<Result<_>>()?, paths: agent.refused_paths.clone() };
    network.telemetry = agent.telemetry.iter().map(pattern).collect::<Result<_>>()?;
    Ok(())
}

/// The order in which rules were written is no part of a plan. Of two equal entries, the first keeps its origin.
fn put_in_order(network: &mut Network) {
    for rules in [&mut network.allow, &mut network.deny] {
        rules.sort_by(|a, b| a.host.cmp(&b.host));
        rules.dedup_by(|a, b| a.host == b.host);
    }
    network.secrets.sort_by(|a, b| a.env.cmp(&b.env));
}
