//! The rules of Anthropic's sandbox runtime, which its own settings file and Claude Code's both spell out.

mod credentials;
mod denies;
mod files;
mod guards;
mod hosts;
mod pattern;
mod targets;

use super::Translation;
use super::keys::Treatment::{Closed, Enforced, Irrelevant, Refused};
use super::keys::{Table, Unknown};
use crate::error::Result;
use crate::policy::document::List;
use crate::policy::tree::Node;
use crate::policy::values::Value;
use crate::policy::{Base, NetworkMode, Place};
use credentials::Credentials;
pub use files::Files;
pub use hosts::{check_host, on_any_port, overlap};
pub use pattern::PathPattern;

/// The keys that mean the same in both.
pub const KEYS: Table = &[
    ("filesystem.allowRead", Enforced("reopens part of what is denied")),
    ("filesystem.allowWrite", Enforced("writable, unless it is under a denyWrite")),
    ("filesystem.denyRead", Enforced("hidden")),
    ("filesystem.denyWrite", Enforced("read-only")),
    ("filesystem.disabled", Closed("the file rules still hold")),
    ("network.allowedDomains", Enforced("allowed, on any port unless one is named")),
    ("network.deniedDomains", Enforced("refused")),
    ("network.strictAllowlist", Enforced("nobody is ever asked")),
    ("network.allowAllUnixSockets", Closed("grant each socket of the host with --allow-socket")),
    (
        "network.httpProxyPort network.socksProxyPort",
        Refused("drop the key and set HTTPS_PROXY: allowed traffic then goes there"),
    ),
    (
        "network.tlsTerminate",
        Irrelevant("TLS is ended for the hosts of masked variables and request rules, and no others"),
    ),
    ("credentials.files", Enforced("hidden")),
    ("credentials.envVars", Enforced("dropped, or replaced by a placeholder")),
    ("credentials.allowPlaintextInject", Closed("plain HTTP gets a secret on loopback only")),
    ("credentials.awsPairs credentials.sigv4", Closed("requests are not signed again")),
    ("allowNestedUserNamespaces", Closed("add --nested")),
    ("enableWeakerNestedSandbox", Closed("the sandbox has a /proc of its own")),
    ("ignoreViolations", Irrelevant("it only filters reports")),
    ("ripgrep bwrapPath socatPath", Irrelevant("no helper program is used")),
    (
        "allowAppleEvents enableWeakerNetworkIsolation network.allowUnixSockets network.allowLocalBinding
         network.allowLocalPorts network.allowMachLookup",
        Irrelevant("it has no effect on Linux"),
    ),
];

pub fn unknown(parent: &str) -> Unknown {
    if parent == "credentials" { Unknown::Fails } else { Unknown::Dropped }
}

#[derive(Default)]
pub struct Rules {
    pub files: Files,
    pub allowed_hosts: List<String>,
    pub denied_hosts: List<String>,
    pub credentials: Credentials,
}

impl Rules {
    /// Reads the lists of hosts, and checks them as the runtime does.
    pub fn read_hosts(&mut self, node: &Node) -> Result<()> {
        for host in node.list("network.allowedDomains")? {
            self.allowed_hosts.push(check_host(host, false)?);
        }
        for host in node.list("network.deniedDomains")? {
            self.denied_hosts.push(check_host(host, true)?);
        }
        Ok(())
    }

    /// `place` answers for what the runtime does without being asked.
    pub fn translate(self, place: &Place, to: &mut Translation) -> Result<()> {
        let place = &place.under("the format's defaults");
        self.credentials.translate(&self.allowed_hosts, to)?;
        self.files.translate(place, to)?;
        let document = &mut to.document;
        document.filesystem.base =
            self.files.hides_host.map_or(place.setting(Base::Host), |place| place.setting(Base::System));
        document.env.inherit = place.setting(true);
        document.env.set.0.push((place.holding("SANDBOX_RUNTIME"), Value("1".into())));
        document.network.mode = place.setting(NetworkMode::Allowlist);
        document.network.local_by_address = place.setting(true);
        document.network.allow = self.allowed_hosts.iter().map(hosts::on_any_port).collect();
        document.network.deny = self.denied_hosts;
        Ok(())
    }
}
