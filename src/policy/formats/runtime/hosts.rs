//! The runtime's host patterns, which are fewer than ours.

use std::net::Ipv6Addr;

use crate::error::Result;
use crate::policy::At;
use crate::text::shown;

/// `entry` less its port.
pub fn host_of(entry: &str) -> &str {
    let is_port = |text: &str| text.parse::<u16>().is_ok_and(|port| port > 0);
    let split =
        entry.rsplit_once(':').filter(|(host, port)| is_port(port) && (host.ends_with(']') || !host.contains(':')));
    split.map_or(entry, |(host, _)| host)
}

/// The port of `entry` with its colon, or nothing.
pub fn port_of(entry: &str) -> &str {
    &entry[host_of(entry).len()..]
}

pub fn check_host(entry: At<String>, denies: bool) -> Result<At<String>> {
    let dotted = |name: &str| name.contains('.') && name.split('.').all(|label| !label.is_empty());
    let host = host_of(&entry);
    let valid = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None if host == "*" => denies,
        None => {
            let name = host.strip_prefix("*.").unwrap_or(host);
            host.eq_ignore_ascii_case("localhost") || (dotted(name) && !name.contains(['*', '/', ':']))
        }
    };
    if valid {
        return Ok(entry);
    }
    // What stands in front of an `@` may be a password.
    let error =
        entry.place.error(format!("`{}` is not a host in this format", shown(entry.rsplit('@').next().unwrap_or(""))));
    Err(error.help("write a.b, *.a.b, localhost, IPv4 or [IPv6], each with an optional :port; * may only be denied"))
}

pub fn on_any_port(entry: &At<String>) -> At<String> {
    entry.place.holding(if host_of(entry) == entry.value { format!("{}:*", entry.value) } else { entry.value.clone() })
}

/// Whether every host that `inner` names is one of `outer`'s. Ports do not count.
pub fn covers(outer: &str, inner: &str) -> bool {
    let (outer, inner) = (host_of(outer).to_ascii_lowercase(), host_of(inner).to_ascii_lowercase());
    outer.strip_prefix('*').map_or(outer == inner, |suffix| inner.ends_with(suffix))
}

pub fn overlap(one: &str, other: &str) -> bool {
    covers(one, other) || covers(other, one)
}
