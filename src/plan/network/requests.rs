//! Whether a request may be sent. The gateway and `why` both ask here.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Host, Hosts, Network, Pattern, Ports, Readings, Refusal, RequestRule, Subjects, Target};
use crate::error::{Error, Result};
use crate::text::{quoted, shown};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Requests {
    pub allow: Vec<RequestRule>,
    pub deny: Vec<RequestRule>,
    /// What is allowed in its own right. Neither a rule for `*` nor one for another port limits it.
    pub whole: BTreeSet<Pattern>,
}

/// What the rules look at, short of a body.
pub struct Asked<'a> {
    pub method: &'a str,
    pub path: &'a str,
    /// For a WebSocket, which can carry anything.
    pub is_upgrade: bool,
}

/// What the rules say of the mutations on a GraphQL path.
#[derive(Default)]
pub struct Mutations<'a> {
    allow: Vec<&'a RequestRule>,
    deny: Vec<&'a RequestRule>,
}

impl Requests {
    pub fn all(&self) -> impl Iterator<Item = &RequestRule> {
        self.allow.iter().chain(&self.deny)
    }

    /// Whether only what an allow rule names may be sent to `target`.
    pub fn limit(&self, target: &Target) -> bool {
        let limits = |rule: &RequestRule| match rule.host.hosts != Hosts::Any && rule.host.covers(target) {
            true => true,
            false if rule.host.hosts == Hosts::Any => !self.whole.iter().any(|it| it.covers(target)),
            false => rule.host.hosts.contain(&target.host) && !self.list_port(target),
        };
        self.allow.iter().any(limits)
    }

    pub fn list_port(&self, target: &Target) -> bool {
        self.whole.iter().any(|it| it.ports != Ports::Any && it.covers(target))
    }
}

impl Network {
    fn denies_for(&self, target: &Target) -> impl Iterator<Item = &RequestRule> {
        let (host, ports) = (target.host.clone(), [target.port, self.port_on_host(target)]);
        // A deny with no port covers them all, as for a host.
        let has = move |rule: &&RequestRule| {
            let own = rule.host.ports;
            rule.host.hosts.contain(&host) && (own == Ports::Web || ports.iter().any(|&port| own.contain(port)))
        };
        self.requests.deny.iter().filter(has)
    }

    pub fn has_rules_for(&self, target: &Target) -> bool {
        self.requests.limit(target) || self.denies_for(target).next().is_some()
    }

    pub fn strips_tools_for(&self, target: &Target) -> bool {
        self.hosted_tools.iter().flat_map(|tools| &tools.hosts).any(|host| host.covers(target))
    }

    /// Whether nothing but requests that the gateway has read may go to `target`.
    pub fn reads(&self, target: &Target) -> bool {
        // In a connection to an address, a request can name any host.
        let may_serve = |named: &Pattern| {
            let is_name = matches!(&named.hosts, Hosts::One(host @ Host::Name(_)) if !host.is_localhost());
            (is_name || matches!(named.hosts, Hosts::Below(_))) && named.ports.listed().contains(&target.port)
        };
        let is_address = matches!(target.host, Host::Ip(_)) && !target.host.is_loopback();
        self.has_rules_for(target) || self.strips_tools_for(target) || is_address && self.read_hosts().any(may_serve)
    }

    /// The hosts whose requests are judged.
    pub fn read_hosts(&self) -> impl Iterator<Item = &Pattern> {
        self.requests.all().map(|rule| &rule.host).chain(self.hosted_tools.iter().flat_map(|tools| &tools.hosts))
    }

    /// It grows when new rules may refuse what an open connection to `target` carries.
    pub fn strictness(&self, target: &Target) -> usize {
        let switches = [self.reads(target), self.requests.limit(target), self.strips_tools_for(target)];
        self.denies_for(target).count() + switches.into_iter().filter(|is_on| *is_on).count()
    }

    /// Keeps another name from leading around the rules for an address.
    pub(super) fn admit_alias(&self, target: &Target, address: IpAddr) -> Result<(), Refusal> {
        let literal = Target { host: Host::Ip(address), port: target.port };
        let is_evaded = |rule: &&RequestRule| {
            rule.host.hosts.name_address(address)
                && !rule.host.hosts.contain(&target.host)
                && self.has_rules_for(&literal)
        };
        let refuse = |rule: &RequestRule| format!("it leads to {address}, which has request rules ({})", rule.origin);
        self.requests.all().find(is_evaded).map_or(Ok(()), |rule| Err(Refusal::plain(refuse(rule))))
    }

    /// Returns the allow rule that the request needs, if it needs one. Its mutations are judged apart.
    pub fn admit_request(&self, target: &Target, asked: &Asked) -> Result<Option<&RequestRule>, Refusal> {
        let (path, method) = (Readings::of(asked.path), asked.method.to_ascii_uppercase());
        // A server answers HEAD with its code for GET.
        let like = if asked.is_upgrade { "POST" } else { "GET" };
        let is_like = |rule: &RequestRule| (asked.is_upgrade || method == "HEAD") && rule.has_method(like);
        let denies = |rule: &&RequestRule| {
            rule.mutations.is_none() && (rule.has_method(&method) || is_like(rule)) && rule.may_have(&path)
        };
        let unclear = || Refusal::plain("servers differ in how they read its path, as with a . or .. in it".into());
        match self.denies_for(target).find(denies) {
            Some(rule) if rule.path.is_some() && path.is_unclear() => return Err(unclear()),
            Some(rule) => return Err(Refusal::plain(format!("it is denied by {rule} ({})", rule.origin))),
            None if !self.requests.limit(target) => return Ok(None),
            None => {}
        }
        let allows = |rule: &&RequestRule| {
            let has_method = if asked.is_upgrade { rule.methods.is_empty() } else { rule.has_method(&method) };
            rule.host.covers(target) && has_method && rule.surely_has(&path)
        };
        match self.requests.allow.iter().find(allows) {
            Some(rule) => Ok(Some(rule)),
            None if path.is_unclear() => Err(unclear()),
            None => {
                let fix = asked.rule(target).map(|rule| format!("--allow-request {}", quoted(rule)));
                Err(Refusal { fix, ..Refusal::plain("no request rule allows it".into()) })
            }
        }
    }

    /// Unset unless `path` may be a GraphQL path.
    pub fn mutations(&self, target: &Target, path: &str) -> Option<Mutations<'_>> {
        let path = Readings::of(path);
        let applies = |rule: &&RequestRule| {
            // Routers pass on what lies below their path, or adds a format to it.
            let is_near =
                |own: &String| ["/**", ".*"].iter().any(|end| path.may_match(&Readings::of(&format!("{own}{end}"))));
            rule.mutations.is_some() && rule.path.as_ref().is_none_or(is_near)
        };
        let allow = self.requests.allow.iter().filter(|rule| rule.host.covers(target)).filter(applies).collect();
        let found = Mutations { allow, deny: self.denies_for(target).filter(applies).collect() };
        (!found.allow.is_empty() || !found.deny.is_empty()).then_some(found)
    }

    /// Answers `why --request 'METHOD URL'`.
    pub fn why_request(&self, text: &str) -> Result<(bool, String)> {
        let wrong =
            || Error::new("--request takes a method and a URL").help("write 'GET https://api.example.com/user'");
        let (method, url) = text.trim().split_once(char::is_whitespace).ok_or_else(wrong)?;
        let url = url.trim().split(['?', '#']).next().unwrap_or_default();
        let after_scheme = url.find("://").map_or(0, |at| at + 3);
        let (host, path) = url[after_scheme..].find('/').map_or((url, "/"), |at| url.split_at(after_scheme + at));
        let (target, (is_allowed, of_host)) = (Target::parse(host)?, self.why_connection(host)?);
        let mut reason = match self.admit_request(&target, &Asked { method, path, is_upgrade: false }) {
            _ if !is_allowed => return Ok((false, of_host)),
            Err(refusal) => return Ok((false, refusal.to_string())),
            Ok(Some(rule)) => format!("it matches {rule} ({})", rule.origin),
            Ok(None) => of_host,
        };
        if self.mutations(&target, path).is_some() {
            reason.push_str(", provided that the rules allow its mutations");
        }
        Ok((true, reason))
    }
}

impl Asked<'_> {
    /// The text of a rule that allows this request and no other.
    pub fn rule(&self, target: &Target) -> Option<String> {
        const LONGEST: usize = 200;
        let host = if target.is_web() { target.host.to_string() } else { target.to_string() };
        let method = if self.is_upgrade { "*" } else { self.method };
        let text = format!("{method} {host}{}", self.path);
        let is_plain = !self.path.contains(['*', ';']) && !self.method.contains(['*', '!']) && text.len() <= LONGEST;
        let is_valid = || RequestRule::parse(&text, &crate::origin::Origin::BuiltIn("")).is_ok();
        (is_plain && shown(&text) == text && is_valid()).then_some(text)
    }
}

impl Mutations<'_> {
    /// Unset if some rule allows the mutation on anything.
    pub fn subjects(&self, name: &str) -> Option<&Subjects> {
        let listing = self.allow.iter().filter(|rule| rule.mutations.iter().any(|names| names.contains(name)));
        listing.map(|rule| rule.subjects.as_ref()).min()?
    }

    pub fn admit(&self, name: &str) -> Result<(), Refusal> {
        let lists = |rule: &&&RequestRule| rule.mutations.iter().any(|names| names.contains(name));
        let reason = match (self.deny.iter().find(lists), self.allow.first()) {
            (Some(rule), _) => format!("the mutation {name} is denied ({})", rule.origin),
            (None, Some(rule)) if !self.allow.iter().any(|rule| lists(&rule)) => {
                format!("the mutation {name} is not among those allowed ({})", rule.origin)
            }
            _ => return Ok(()),
        };
        Err(Refusal::plain(reason))
    }
}
