//! Whether a connection may be made. The gateway and `why` both ask here.

use std::fmt::{self, Display};
use std::net::IpAddr;

use super::address::carried;
use super::{Host, Hosts, Mode, Network, RefusedPaths, Rule, Scope, Target, WEB_PORTS};
use crate::text::quoted;

/// Why a connection is not made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: String,
    /// The flag that would allow it. Unset if none would.
    pub fix: Option<String>,
    /// What that flag would allow.
    pub entry: Option<Box<Target>>,
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)?;
        self.fix.iter().try_for_each(|fix| write!(f, "; to allow it, use {fix}"))
    }
}

impl Refusal {
    pub fn plain(reason: String) -> Self {
        Self { reason, fix: None, entry: None }
    }

    fn denied(rule: &Rule) -> Self {
        Self::plain(format!("it is denied by {} ({})", rule.host, rule.origin))
    }

    fn needs_entry(reason: String, target: &Target) -> Self {
        let fix = match target.is_web() {
            _ if target.host.is_localhost() => format!("--host-port {}", target.port),
            true => format!("--allow-host {}", quoted(target.host.to_string())),
            false => format!("--allow-host {}", quoted(target.to_string())),
        };
        Self { reason, fix: Some(fix), entry: Some(target.clone().into()) }
    }
}

impl Network {
    /// Decides before any lookup, and returns the entry that allows `target`, if one does. Each address that a
    /// name resolves to must then pass `admit_address`.
    pub fn admit(&self, target: &Target) -> Result<Option<&Rule>, Refusal> {
        let on_host = Target { port: self.port_on_host(target), ..target.clone() };
        if let Some(rule) = self.deny.iter().find(|rule| rule.host.covers(target) || rule.host.covers(&on_host)) {
            return Err(Refusal::denied(rule));
        }
        let rule = self.allow.iter().find(|rule| rule.host.covers(target));
        match self.mode {
            Mode::Host => return Ok(None),
            Mode::None => {
                let mut refusal = Refusal::needs_entry(format!("there is no network ({})", self.mode_origin), target);
                if self.mode_is_set {
                    refusal.fix = refusal.fix.map(|fix| format!("--network allowlist {fix}"));
                }
                return Err(refusal);
            }
            Mode::Allowlist if rule.is_none() => {
                return Err(Refusal::needs_entry("it is not on the allowlist".into(), target));
            }
            Mode::Allowlist | Mode::Public => {}
        }
        match &target.host {
            Host::Ip(address) => self.admit_address(target, *address, Scope::of(*address))?,
            host if host.is_localhost() && rule.is_none_or(|rule| rule.host.hosts == Hosts::Any) => {
                let [v4, v6] = super::LOCALHOST_ADDRESSES.map(|ip| self.admit_address(target, ip, Scope::Loopback));
                v4.or(v6)?;
            }
            Host::Name(_) => {}
        }
        Ok(rule)
    }

    /// Decides on an address that the admitted `target` leads to.
    pub fn admit_address(&self, target: &Target, address: IpAddr, scope: Scope) -> Result<(), Refusal> {
        let denies = |hosts: &Hosts| hosts.name_address(address) || hosts.name_address(carried(address));
        if let Some(rule) = on_port(&self.deny, target.port).find(|rule| denies(&rule.host.hosts)) {
            return Err(Refusal::denied(rule));
        }
        self.admit_alias(target, address)?;
        let mut entries = on_port(&self.allow, target.port).map(|rule| &rule.host.hosts);
        let is = |hosts: &Hosts, host: &Host| matches!(hosts, Hosts::One(own) if own == host);
        let (admitted, needed) = match scope {
            Scope::Public => return Ok(()),
            Scope::LinkLocal => (entries.any(|hosts| is(hosts, &Host::Ip(address))), Host::Ip(address)),
            Scope::Loopback | Scope::Own if self.local_by_address => {
                (entries.any(|hosts| hosts.name_address(address)), Host::Ip(address))
            }
            _ => (entries.any(|hosts| is(hosts, &target.host) || hosts.name_address(address)), target.host.clone()),
        };
        let reason = || match target.host {
            Host::Name(_) => format!("it resolves to {address}, {}", scope.words()),
            Host::Ip(_) => format!("it is {}", scope.words()),
        };
        if admitted { Ok(()) } else { Err(Refusal::needs_entry(reason(), &Target { host: needed, port: target.port })) }
    }

    /// Decides on the TLS server name or `Host` header of a connection to `target`.
    pub fn admit_claim(&self, target: &Target, claimed: &Host) -> Result<(), Refusal> {
        // An address serves many names, so there the name must be allowed in its own right.
        let is_allowed_name = || self.admit(&Target { host: claimed.clone(), port: target.port }).is_ok();
        let holds = *claimed == target.host
            || (claimed.is_loopback() && target.host.is_loopback())
            || (matches!(target.host, Host::Ip(_)) && is_allowed_name());
        let reason = || format!("it was named inside a connection to {target}");
        if holds { Ok(()) } else { Err(Refusal::plain(reason())) }
    }

    /// The ports on which `name` is relayed. An error means that it does not resolve inside.
    pub fn relayed_ports(&self, name: &Host) -> Result<Vec<u16>, Refusal> {
        let admit = |port| self.admit(&Target { host: name.clone(), port });
        let entries = self.allow.iter().filter(|rule| rule.host.hosts.contain(name));
        let mut ports: Vec<u16> =
            entries.flat_map(|rule| rule.host.ports.listed()).chain(&WEB_PORTS).copied().collect();
        ports.sort_unstable();
        ports.dedup();
        ports.retain(|&port| admit(port).is_ok());
        if ports.is_empty() {
            admit(443)?;
        }
        Ok(ports)
    }

    /// Whether an entry is for `target`'s host alone.
    pub fn names(&self, target: &Target) -> bool {
        self.allow.iter().any(|rule| matches!(rule.host.hosts, Hosts::One(_)) && rule.host.covers(target))
    }

    /// Whether an entry is for `host` alone, on any port.
    pub fn lists(&self, host: &Host) -> bool {
        self.allow.iter().any(|rule| matches!(&rule.host.hosts, Hosts::One(listed) if listed == host))
    }

    /// Programs look their machine up, so its name leads to the sandbox's own loopback, unless it is listed.
    pub fn own_name(&self, machine: &std::ffi::OsStr) -> Option<Host> {
        Host::parse(machine.to_str()?).filter(|name| !self.lists(name))
    }

    /// Whether the run needs a certificate authority of its own.
    pub fn ends_tls(&self) -> bool {
        self.has_keys() || self.expects_rules || self.read_hosts().next().is_some()
    }

    pub fn has_keys(&self) -> bool {
        !self.secrets.is_empty() || !self.login_hosts.is_empty()
    }

    /// Whether programs inside must trust more than the system does.
    pub fn adds_trust(&self) -> bool {
        self.ends_tls() || !self.trust.extra.is_empty()
    }

    /// Whether connections to `target` are opened up, so that placeholders can be swapped.
    pub fn brokers(&self, target: &Target) -> bool {
        self.has_secret_for(target) || self.login_hosts.iter().any(|host| host.covers(target))
    }

    pub fn has_secret_for(&self, target: &Target) -> bool {
        self.secrets.iter().flat_map(|secret| &secret.hosts).any(|host| host.covers(target))
    }

    /// Whether `target` is a host port, whose bytes pass unread.
    pub fn forwards(&self, target: &Target) -> bool {
        target.host.is_loopback()
            && self.host_ports.contains(&target.port)
            && !self.brokers(target)
            && !self.reads(target)
    }

    pub fn port_on_host(&self, target: &Target) -> u16 {
        *self.mapped_ports.get(&target.port).filter(|_| target.host.is_loopback()).unwrap_or(&target.port)
    }

    pub fn is_telemetry(&self, host: &Host) -> bool {
        self.telemetry.iter().any(|pattern| pattern.hosts.contain(host))
    }
}

fn on_port(rules: &[Rule], port: u16) -> impl Iterator<Item = &Rule> {
    rules.iter().filter(move |rule| rule.host.ports.contain(port))
}

impl RefusedPaths {
    /// Goes by the last name alone, wherever it stands, because servers differ in how they tidy a path.
    pub fn cover(&self, target: &Target, path: &str) -> bool {
        if !self.hosts.iter().any(|host| host.covers(target)) {
            return false;
        }
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy().to_lowercase();
        let mut names = self.paths.iter().filter_map(|refused| refused.rsplit('/').find(|name| !name.is_empty()));
        names.any(|name| path.contains(&name.to_lowercase()))
    }
}

impl Rule {
    /// A deny with no port covers them all, so that an entry for another port cannot get around it.
    pub fn into_deny(self) -> Self {
        Self { host: self.host.widened(), ..self }
    }
}
