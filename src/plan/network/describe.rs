//! The network's rules in words, for `why` and `explain`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Host, HostedTools, Mode, Network, Pattern, Publish, Secret, Source, Target, Upstream};
use crate::error::Result;
use crate::origin::Origin;
use crate::text::shown;

impl Network {
    /// Answers `why --host HOST[:PORT]` and `expect.hosts`: whether it is allowed, and the reason in words.
    pub fn why(&self, host: &str) -> Result<(bool, String)> {
        let (is_allowed, mut reason) = self.why_connection(host)?;
        if is_allowed && self.has_rules_for(&Target::parse(host)?) {
            reason.push_str("; its requests are judged by rules, which `why --request` asks");
        }
        Ok((is_allowed, reason))
    }

    pub(super) fn why_connection(&self, host: &str) -> Result<(bool, String)> {
        let target = Target::parse(host)?;
        let rule = match self.admit(&target) {
            Ok(rule) => rule,
            Err(refusal) => return Ok((false, refusal.to_string())),
        };
        let mut reason = match rule {
            Some(rule) => format!("it matches {} ({})", rule.host, rule.origin),
            None => format!("the network is {} ({})", self.mode_words(), self.mode_origin),
        };
        if self.mode.has_gateway() && !self.names(&target) && matches!(target.host, Host::Name(_)) {
            reason.push_str(", provided that it resolves to a public or listed address");
        }
        Ok((true, reason))
    }

    /// The lines of `explain`: what holds, and the rule behind it.
    pub fn describe(&self) -> Vec<(String, String)> {
        let list = |hosts: &BTreeSet<Pattern>| hosts.iter().map(Pattern::to_string).collect::<Vec<_>>().join(", ");
        let mut lines = vec![(self.mode_words().to_owned(), self.mode_origin.to_string())];
        let mut add = |text, origin: &Origin| lines.push((text, origin.to_string()));
        for rule in &self.allow {
            add(format!("allow {}", rule.host), &rule.origin);
        }
        for rule in &self.deny {
            add(format!("deny {}", rule.host), &rule.origin);
        }
        for (verb, rules) in [("allow only", &self.requests.allow), ("deny", &self.requests.deny)] {
            rules.iter().for_each(|rule| add(format!("{verb} the requests {rule}"), &rule.origin));
        }
        if let Some(HostedTools { hosts, origin, .. }) = &self.hosted_tools {
            add(format!("no hosted tools at {}", list(hosts)), origin);
        }
        for Publish { outer, inner, origin } in &self.publish {
            let outer =
                if *outer == 0 { "a free port of the host's".into() } else { format!("the host's 127.0.0.1:{outer}") };
            add(format!("publish port {inner} as {outer}"), origin);
        }
        for (inner, outer) in &self.mapped_ports {
            add(format!("port {inner} leads to the host's 127.0.0.1:{outer}"), &Origin::BuiltIn("a host port"));
        }
        for Secret { env, hosts, source, optional, ttl, origin } in &self.secrets {
            let source = match source {
                Source::Env => String::new(),
                Source::File { path } => format!(", from the file {}", shown(path)),
                Source::Command { argv, .. } => format!(", from the command {}", shown(argv.join(" "))),
            };
            let ttl = ttl.map(|ttl| format!(" every {}", humantime::format_duration(ttl))).unwrap_or_default();
            let kind = if *optional { "optional secret" } else { "secret" };
            add(format!("{kind} {}: a placeholder, swapped for {}{source}{ttl}", shown(env), list(hosts)), origin);
        }
        if self.local_by_address {
            add("this machine's addresses: only where listed as addresses".into(), &Origin::BuiltIn("localByAddress"));
        }
        if !self.login_hosts.is_empty() {
            add(
                format!("login: placeholders, swapped for {}", list(&self.login_hosts)),
                &Origin::BuiltIn("the broker"),
            );
        }
        let Upstream { http, https, exempt } = &self.upstream;
        for (proxy, traffic) in [(http, "plain HTTP"), (https, "all but plain HTTP")] {
            lines.extend(proxy.iter().map(|it| (format!("upstream proxy {it} for {traffic}"), it.variable.clone())));
        }
        if !exempt.is_empty() {
            lines.push((format!("no upstream proxy for {}", list(exempt)), "NO_PROXY".into()));
        }
        lines
    }

    /// The `network` object of `explain --json`.
    pub fn as_json(&self) -> Value {
        json!({
            "mode": self.mode,
            "from": self.mode_origin,
            "allow": self.allow,
            "deny": self.deny,
            "allowRequests": self.requests.allow,
            "denyRequests": self.requests.deny,
            "noHostedTools": self.hosted_tools.as_ref().map(|tools| &tools.hosts),
            "localByAddress": self.local_by_address,
            "hostPorts": self.host_ports,
            "mappedPorts": self.mapped_ports,
            "publish": self.publish,
            "secrets": self.secrets,
            "loginHosts": self.login_hosts,
            "upstream": self.upstream,
        })
    }

    fn mode_words(&self) -> &'static str {
        match self.mode {
            Mode::None => "none: its own loopback",
            Mode::Allowlist => "allowlist: listed hosts",
            Mode::Public => "public: any public address",
            Mode::Host => "host: unfiltered",
        }
    }
}
