//! A host and a port, in one spelling.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::text::shown;

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

pub const LOCALHOST_ADDRESSES: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    /// Lower-case ASCII with no trailing dot, so it is safe to print.
    Name(String),
    /// Never an IPv4-mapped address.
    Ip(IpAddr),
}

impl Host {
    pub fn localhost() -> Self {
        Self::Name("localhost".into())
    }

    pub fn parse(text: &str) -> Option<Self> {
        if let Some(inner) = text.strip_prefix('[') {
            return Some(Self::Ip(inner.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?.to_canonical()));
        }
        match text.parse::<IpAddr>() {
            Ok(address) => Some(Self::Ip(address.to_canonical())),
            Err(_) => name(text).map(Self::Name),
        }
    }

    pub fn is_localhost(&self) -> bool {
        matches!(self, Self::Name(name) if name == "localhost")
    }

    pub fn is_loopback(&self) -> bool {
        self.is_localhost() || matches!(self, Self::Ip(address) if address.is_loopback())
    }

    /// As in a certificate or a report: IPv6 has no brackets.
    pub fn bare(&self) -> String {
        match self {
            Self::Name(name) => name.clone(),
            Self::Ip(address) => address.to_string(),
        }
    }
}

impl Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(IpAddr::V6(address)) => write!(f, "[{address}]"),
            _ => f.write_str(&self.bare()),
        }
    }
}

/// The canonical form of a DNS name.
pub(super) fn name(text: &str) -> Option<String> {
    let mut name = if text.is_ascii() { text.to_ascii_lowercase() } else { idna::domain_to_ascii(text).ok()? };
    if name.ends_with('.') {
        name.pop();
    }
    let is_label = |label: &str| {
        (1..=MAX_LABEL_BYTES).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    // The resolver reads `127.1` and `0x7f000001` as addresses.
    let last = name.rsplit('.').next()?;
    let is_number = match last.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => last.bytes().all(|byte| byte.is_ascii_digit()),
    };
    (name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label) && !is_number).then_some(name)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

impl Target {
    /// Reads `HOST[:PORT]`.
    pub fn from_authority(text: &str, default_port: u16) -> Option<Self> {
        let (host, port) = split_port(text);
        Some(Self { host: Host::parse(host)?, port: port.map_or(Some(default_port), parse_port)? })
    }

    /// Reads `HOST[:PORT]` or a URL, as a person wrote it.
    pub fn parse(text: &str) -> Result<Self> {
        let (authority, port) = split_url(text.trim()).unwrap_or((text.trim(), 443));
        Self::from_authority(authority, port).ok_or_else(|| {
            Error::new(format!("'{}' is not a host", shown(text)))
                .help("write a name or an IP address, with an optional :port")
        })
    }

    pub fn is_web(&self) -> bool {
        super::WEB_PORTS.contains(&self.port)
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// The `HOST[:PORT]` of a URL, and its scheme's port.
pub(super) fn split_url(text: &str) -> Option<(&str, u16)> {
    let (scheme, rest) = text.split_once("://")?;
    let port = match scheme.to_ascii_lowercase().as_str() {
        "http" | "ws" => 80,
        "https" | "wss" => 443,
        "ssh" => 22,
        _ => return None,
    };
    Some((rest.split(['/', '?', '#']).next()?.rsplit('@').next()?, port))
}

/// A bare IPv6 address has no port, but one in brackets or with a prefix length may.
pub(super) fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') || host.contains('/') => (host, Some(port)),
        _ => (text, None),
    }
}

pub(super) fn parse_port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|&port| port != 0)
}
