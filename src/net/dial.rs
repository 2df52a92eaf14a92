//! The only place where a connection leaves: it admits the name, resolves it once, and dials an admitted address.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::admit::{Failure, Gate, Learned, refuse, rules};
use super::channel::tell;
use super::resolve::{connect, resolve, resolve_briefly, scoped};
use super::stream::{Carrying, Link, Stream, in_time};
use super::trust::Roots;
use super::upstream;
use crate::events::Traffic;
use crate::plan::network::{Credentials, Host, Hosts, Network, Refusal, Target, is_stand_in};

#[derive(Default, Serialize, Deserialize)]
pub struct Dialer {
    pub roots: Roots,
    /// For the upstream proxies, by the variable that names each.
    pub credentials: BTreeMap<String, Credentials>,
}

impl Dialer {
    pub async fn dial(&self, gate: &Gate, target: &Target, carrying: Carrying) -> Result<Link, Failure> {
        gate.admit_connection(target, Learned::Target)?;
        let link = in_time(self.reach(gate, target, carrying)).await;
        if !matches!(link, Err(Failure::Refused(..))) {
            tell(Traffic::Allowed { target: target.clone() });
        }
        if let Err(Failure::Unreachable(error)) = &link {
            tell(Traffic::failed(target, error));
        }
        link
    }

    /// Port 80 carries only HTTP, so it gets no link before its first request.
    pub async fn dial_tunnel(&self, gate: &Gate, target: &Target) -> Result<Option<Link>, Failure> {
        if target.port == 80 && !rules().forwards(target) {
            return gate.admit_connection(target, Learned::Target).map(|()| None);
        }
        self.dial(gate, target, Carrying::Bytes).await.map(Some)
    }

    async fn reach(&self, gate: &Gate, target: &Target, carrying: Carrying) -> Result<Link, Failure> {
        let rules = rules();
        refuse_address_of_ruled_host(&rules, target).await?;
        let Some(proxy) = upstream::proxy_for(&rules.upstream, target, carrying) else {
            let (usable, refused): (Vec<_>, Vec<_>) = scoped(resolve(&target.host).await?)?
                .into_iter()
                .partition(|&(address, scope)| rules.admit_address(target, address, scope).is_ok());
            let mut addresses = if usable.is_empty() { refused } else { usable };
            gate.admit_connection(target, Learned::Addresses(addresses.clone()))?;
            let stream =
                connect(addresses.iter().map(|(address, _)| *address).collect(), rules.port_on_host(target)).await?;
            let peer = stream.peer_addr()?.ip();
            addresses.retain(|(address, _)| *address == peer || address.is_unspecified());
            gate.admit_connection(target, Learned::Addresses(addresses))?;
            return Ok(Link { is_loopback: peer.is_loopback(), stream: Stream::Tcp(stream), proxy_headers: None });
        };
        // The proxy resolves the name again, so this catches only what both resolvers agree on.
        let mut addresses = resolve_briefly(&target.host).await;
        addresses.retain(|address| !matches!(address, IpAddr::V4(address) if is_stand_in(*address)));
        gate.admit_connection(target, Learned::Addresses(scoped(addresses)?))?;
        let link = upstream::reach(proxy, self.credentials.get(&proxy.variable), &self.roots, target, carrying);
        Ok(Box::pin(link).await.map_err(|error| io::Error::other(format!("the upstream proxy: {error}")))?)
    }
}

/// A server answers at its address too, to a request that names no host of the rules'.
async fn refuse_address_of_ruled_host(rules: &Network, target: &Target) -> Result<(), Failure> {
    let (Host::Ip(address), false) = (&target.host, rules.names(target)) else { return Ok(()) };
    let names = rules.read_hosts().filter_map(|pattern| match &pattern.hosts {
        Hosts::One(host @ Host::Name(_)) if !host.is_localhost() => Some(host.clone()),
        _ => None,
    });
    for host in names.collect::<std::collections::BTreeSet<_>>() {
        let named = Target { host, port: target.port };
        if rules.reads(&named) && resolve_briefly(&named.host).await.contains(address) {
            let reason = format!("it is an address of {}, whose requests are read: use that name", named.host);
            return Err(refuse(rules, target.clone(), Refusal::plain(reason)));
        }
    }
    Ok(())
}
