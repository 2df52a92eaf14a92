//! The entries of the host lists.

use std::fmt::{self, Display};
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use super::WEB_PORTS;
use super::target::{Host, LOCALHOST_ADDRESSES, Target, name, parse_port, split_port, split_url};
use crate::error::{Error, Result};
use crate::text::shown;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    pub hosts: Hosts,
    pub ports: Ports,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hosts {
    One(Host),
    /// `*.name`, held with its leading dot.
    Below(String),
    Range(IpNet),
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ports {
    Web,
    One(u16),
    Any,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self> {
        Self::read(text.trim()).ok_or_else(|| {
            // What stands in front of an `@` may be a password.
            let text = text.rsplit('@').next().unwrap_or(text);
            Error::new(format!("'{}' is not a host pattern", shown(text)))
                .help("write name, *.name, an IP address or a CIDR range, each with an optional :port")
        })
    }

    pub(super) fn read(text: &str) -> Option<Self> {
        let (text, default) = split_url(text).map_or((text, Ports::Web), |(text, port)| (text, Ports::One(port)));
        let (hosts, port) = split_port(text.trim_end_matches('/'));
        let ports = match port {
            None => default,
            Some("*") => Ports::Any,
            Some(port) => Ports::One(parse_port(port)?),
        };
        Some(Self { hosts: Hosts::read(hosts)?, ports })
    }

    /// With every port, unless it names one.
    pub fn widened(self) -> Self {
        Self { ports: if self.ports == Ports::Web { Ports::Any } else { self.ports }, ..self }
    }

    pub fn covers(&self, target: &Target) -> bool {
        self.ports.contain(target.port) && self.hosts.contain(&target.host)
    }
}

impl Hosts {
    fn read(text: &str) -> Option<Self> {
        if text == "*" {
            Some(Self::Any)
        } else if let Some(parent) = text.strip_prefix("*.") {
            Some(Self::Below(format!(".{}", name(parent)?)))
        } else if text.contains('/') {
            let range = unmapped(text.replace(['[', ']'], "").parse::<IpNet>().ok()?.trunc());
            let is_one = range.prefix_len() == range.max_prefix_len();
            Some(if is_one { Self::One(Host::Ip(range.addr())) } else { Self::Range(range) })
        } else {
            Host::parse(text).map(Self::One)
        }
    }

    /// `localhost` and its two addresses stand for each other.
    pub fn contain(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Any, _) => true,
            (Self::One(own), _) if own == host => true,
            (Self::Below(suffix), Host::Name(name)) => name.ends_with(suffix),
            (_, Host::Ip(address)) => self.name_address(*address),
            (_, Host::Name(_)) => host.is_localhost() && LOCALHOST_ADDRESSES.iter().any(|&ip| self.name_address(ip)),
        }
    }

    /// Whether `address` is spelled out, by itself or in a range.
    pub fn name_address(&self, address: IpAddr) -> bool {
        match self {
            Self::One(Host::Ip(own)) => *own == address,
            Self::One(host) => host.is_localhost() && LOCALHOST_ADDRESSES.contains(&address),
            Self::Range(range) => range.contains(&address),
            Self::Below(_) | Self::Any => false,
        }
    }
}

/// `::ffff:10.0.0.0/104` is `10.0.0.0/8`, since addresses are compared in their IPv4 form.
fn unmapped(range: IpNet) -> IpNet {
    match (range, range.addr().to_canonical()) {
        (IpNet::V6(_), IpAddr::V4(start)) => {
            Ipv4Net::new(start, range.prefix_len().saturating_sub(96)).map_or(range, IpNet::V4)
        }
        _ => range,
    }
}

impl Ports {
    pub fn contain(self, port: u16) -> bool {
        self == Self::Any || self.listed().contains(&port)
    }

    /// The ports that are relayed for programs that ignore the proxy.
    pub fn listed(&self) -> &[u16] {
        match self {
            Self::One(port) => std::slice::from_ref(port),
            Self::Web | Self::Any => &WEB_PORTS,
        }
    }
}

impl Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::One(host) => write!(f, "{host}"),
            Hosts::Below(suffix) => write!(f, "*{suffix}"),
            Hosts::Range(range) => write!(f, "{range}"),
            Hosts::Any => f.write_str("*"),
        }?;
        match self.ports {
            Ports::Web => Ok(()),
            Ports::One(port) => write!(f, ":{port}"),
            Ports::Any => f.write_str(":*"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_as_a_person_meant_it() {
        for (written, meant) in [
            (" API.Example.COM. ", "api.example.com"),
            ("example.com/", "example.com"),
            ("https://user:pw@example.com/v1?x=a@b", "example.com:443"),
            ("http://[::1]:4000/", "[::1]:4000"),
            ("bücher.example", "xn--bcher-kva.example"),
            ("*.Example.com:*", "*.example.com:*"),
            ("10.1.2.3/8:5432", "10.0.0.0/8:5432"),
            ("10.1.2.3/32", "10.1.2.3"),
            ("::ffff:10.0.0.1", "10.0.0.1"),
            ("::ffff:10.0.0.0/104", "10.0.0.0/8"),
            ("fd00::1", "[fd00::1]"),
            ("fd00::/8", "fd00::/8"),
            ("[fd00::]/8:22", "fd00::/8:22"),
        ] {
            assert_eq!(Pattern::parse(written).unwrap().to_string(), meant);
        }
    }

    #[test]
    fn refuses_what_is_no_host() {
        for text in
            ["", "a b", "a..b", "a*.b", "*.", "a:0", "a:65536", "a:", "a/b", "127.1", "0x7f000001", "[a]", "a\0.b"]
        {
            assert!(Pattern::parse(text).is_err(), "{text:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 5000, ..Default::default() })]

        #[test]
        fn what_is_printed_reads_back_the_same(text in r"(https://|\*\.|\[|::ffff:)?[a1f.:é-]{0,7}\]?(/[0-9]{1,3})?(:[0-9*]{1,2})?") {
            if let Ok(pattern) = Pattern::parse(&text) {
                prop_assert_eq!(Pattern::parse(&pattern.to_string()), Ok(pattern));
            }
        }
    }
}
