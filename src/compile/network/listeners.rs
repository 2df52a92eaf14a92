//! Where the gateway listens: on the sandbox's loopback, and on the host's for published ports.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use caps::{CapSet, Capability};
use ipnet::IpNet;

use crate::error::{Error, Result};
use crate::origin::Sourced;
use crate::plan::network::{Host, Hosts, Listeners, Network, Ports, Publish, RELAY_RANGE, Rule, Target, listener_for};
use crate::policy::Policy;

/// Above the range that the kernel hands out by itself, and no service's default.
const FIRST_PROXY_PORT: u16 = 61080;

/// They travel in one message, which holds at most 253 descriptors.
pub const MAX_LISTENERS: usize = 250;

pub fn inside(network: &Network) -> Result<Listeners> {
    let proxy_port = free_proxy_port(network)?;
    let (mut ranges, mut addresses) =
        (BTreeSet::from([RELAY_RANGE]), BTreeSet::from([(Ipv4Addr::LOCALHOST, proxy_port).into()]));
    for Rule { host, origin } in &network.allow {
        let ports = host.ports.listed().iter().copied();
        match host.hosts {
            // Under a kernel without IPv6, nothing could dial it.
            Hosts::One(Host::Ip(IpAddr::V6(_))) if !Path::new("/proc/net/if_inet6").exists() => {}
            Hosts::One(Host::Ip(address)) if address.is_loopback() => {
                addresses.extend(ports.map(|port| SocketAddr::new(address, port)));
            }
            ref hosts if hosts.name_address(Ipv4Addr::LOCALHOST.into()) => {
                addresses.extend(ports.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port))));
            }
            Hosts::One(Host::Ip(IpAddr::V4(address))) if can_be_local(address) => {
                ranges.insert(address.into());
                addresses.extend(ports.map(|port| listener_for(address, port)));
            }
            Hosts::Range(IpNet::V4(range)) if can_be_local(range.addr()) => {
                ranges.insert(range);
                addresses.extend(ports.map(|port| SocketAddr::from((Ipv4Addr::UNSPECIFIED, port))));
            }
            _ => {}
        }
        if addresses.len() > MAX_LISTENERS {
            return Err(Error::new(format!("more than {MAX_LISTENERS} host ports and IP:PORT pairs are listed"))
                .origin(origin)
                .help("list addresses as a CIDR range, or use --network host"));
        }
    }
    Ok(Listeners { proxy_port, ranges, addresses })
}

fn can_be_local(address: Ipv4Addr) -> bool {
    matches!(address.octets()[0], 1..=126 | 128..=223) && !RELAY_RANGE.contains(&address)
}

fn free_proxy_port(network: &Network) -> Result<u16> {
    let is_taken = |port: &u16| {
        network.allow.iter().any(|rule| rule.host.ports == Ports::One(*port))
            || network.publish.iter().any(|publish| publish.inner == *port)
    };
    (FIRST_PROXY_PORT..=u16::MAX)
        .find(|port| !is_taken(port))
        .ok_or_else(|| Error::new(format!("every port from {FIRST_PROXY_PORT} up is listed, and the proxy needs one")))
}

pub fn published(policy: &Policy, allow: &[Rule]) -> Result<Vec<Publish>> {
    let mut published = BTreeMap::<(u16, u16), Publish>::new();
    for Sourced { value, origin } in &policy.network.publish {
        let (outer, inner) = (value.outer, value.inner);
        let inside = Target { host: Host::localhost(), port: inner };
        let leads_out = |Rule { host, .. }: &Rule| {
            host.hosts != Hosts::Any && host.covers(&inside) && host.ports.listed().contains(&inner)
        };
        let first = published.entry((outer, if outer == 0 { inner } else { 0 })).or_insert(Publish {
            outer,
            inner,
            origin: origin.clone(),
        });
        let conflict = if allow.iter().any(leads_out) {
            format!("port {inner} inside leads to the host's")
        } else if first.inner != inner {
            format!("the host's port {outer} already leads to {} ({})", first.inner, first.origin)
        } else if outer != 0 && is_privileged(outer) {
            format!("only root may listen on the host's port {outer}; choose another with --publish PORT:{inner}")
        } else {
            continue;
        };
        return Err(Error::new(format!("cannot publish port {inner}: {conflict}")).origin(origin));
    }
    Ok(published.into_values().collect())
}

/// Where this cannot be found out, the launch's own attempt tells.
fn is_privileged(port: u16) -> bool {
    let first_free = std::fs::read_to_string("/proc/sys/net/ipv4/ip_unprivileged_port_start");
    first_free.is_ok_and(|first| first.trim().parse().is_ok_and(|first: u16| port < first))
        && caps::has_cap(None, CapSet::Effective, Capability::CAP_NET_BIND_SERVICE).is_ok_and(|has| !has)
}
