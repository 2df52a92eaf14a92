//! A run that has no mounts reads the host's own `/etc/hosts` and `/etc/resolv.conf`. This undoes their effects.
//!
//! They are read each time, as the command does: a VPN or a container runtime changes them during a run.

use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::admit::rules;
use super::setup::Setup;
use crate::plan::network::{Host, Hosts, Target};

/// For a client to name its server, if it speaks first.
const FIRST_WORDS: Duration = Duration::from_millis(250);

/// The names in `/etc/hosts` are dialled by their addresses.
///
/// This only guesses what was meant. The name is judged and resolved as any other that the command could have dialled.
pub async fn by_name(setup: &Setup, target: Target, client: Option<&TcpStream>) -> Target {
    let (Host::Ip(address), Some(_)) = (&target.host, setup.loopback) else { return target };
    let address = *address;
    let hosts = if address.is_loopback() { Vec::new() } else { std::fs::read("/etc/hosts").unwrap_or_default() };
    let hosts = String::from_utf8_lossy(&hosts);
    let lines = hosts.lines().map(|line| line.split('#').next().unwrap_or_default().split_whitespace());
    let names = lines.filter_map(|mut words| (words.next()?.parse() == Ok(address)).then_some(words)).flatten();
    let mut targets = Vec::from_iter(names.filter_map(Host::parse).map(|host| Target { host, ..target }));
    targets.push(target.clone());
    targets.sort_by_key(|it| rules().admit(it).is_err());
    let mut first = [0; 2048];
    let length = match client.filter(|_| targets.len() > 1) {
        None => 0,
        Some(client) => timeout(FIRST_WORDS, client.peek(&mut first)).await.unwrap_or(Ok(0)).unwrap_or(0),
    };
    let is_named = |it: &&Target| memchr::memmem::find(&first[..length], it.host.to_string().as_bytes()).is_some();
    let named = targets.iter().filter(is_named).max_by_key(|it| it.host.to_string().len());
    named.or(targets.first()).cloned().unwrap_or(target)
}

/// Whether the resolver has only put a search domain after a whole name.
pub fn is_search_attempt(name: &Host) -> bool {
    let settings = std::fs::read("/etc/resolv.conf").unwrap_or_default();
    let settings = String::from_utf8_lossy(&settings).to_lowercase();
    let lines = settings.lines().filter_map(|line| line.strip_prefix("search").or(line.strip_prefix("domain")));
    let (text, rules) = (name.to_string(), rules());
    let in_front = |domain: &str| text.strip_suffix(domain.trim_end_matches('.'))?.strip_suffix('.');
    let fronts = lines.flat_map(str::split_whitespace).filter_map(in_front).filter(|front| front.contains('.'));
    let fronts = Vec::from_iter(fronts.filter_map(Host::parse));
    let entries = || rules.allow.iter().map(|rule| &rule.host.hosts).filter(|hosts| **hosts != Hosts::Any);
    let is_listed = |name: &Host| entries().any(|hosts| hosts.contain(name));
    // A wildcard for the domain must not capture a name that is listed by itself.
    let is_meant = rules.lists(name) || is_listed(name) && !fronts.iter().any(is_listed);
    // Otherwise the name itself is tried first, and one that gets an answer was meant as it stands.
    let comes_first = settings.split_whitespace().filter_map(|it| it.strip_prefix("ndots:")).any(|it| it > "1");
    !fronts.is_empty() && !is_meant && (comes_first || rules.relayed_ports(name).is_err())
}
