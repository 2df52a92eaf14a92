//! What the command may reach over the network.

mod address;
mod decide;
mod describe;
mod hosted;
mod path;
mod pattern;
mod request_rule;
mod requests;
mod subjects;
mod target;
mod upstream;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::origin::Origin;

pub use address::{OwnLoopback, RELAY_RANGE, Scope, is_stand_in, listener_for};
pub use decide::Refusal;
pub use hosted::{HostedTools, ToolShapes};
pub use path::Readings;
pub use pattern::{Hosts, Pattern, Ports};
pub use request_rule::RequestRule;
pub use requests::{Asked, Mutations, Requests};
pub use subjects::Subjects;
pub use target::{Host, LOCALHOST_ADDRESSES, Target};
pub use upstream::{Credentials, Proxy, Scheme, Upstream};

/// Every placeholder ends in this, so that a person, or an agent's list of approved keys, can recognise one.
pub const PLACEHOLDER_SUFFIX: &str = "-sandbox-run-placeholder";

/// A shorter secret turns up in other text by chance, so it is not searched for.
pub const MIN_TRACEABLE_BYTES: usize = 8;

/// Whether a secret can take its placeholder's place.
pub fn fits_header(secret: &str) -> bool {
    !secret.trim().is_empty() && !secret.trim().contains(char::is_control)
}

const WEB_PORTS: [u16; 2] = [80, 443];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    None,
    Allowlist,
    Public,
    Host,
}

impl Mode {
    /// Whether the proxy and the relay run.
    pub fn has_gateway(self) -> bool {
        matches!(self, Self::Allowlist | Self::Public)
    }
}

/// Every list is sorted, so that equal rules serialise alike.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    pub mode: Mode,
    #[serde(rename = "from")]
    pub mode_origin: Origin,
    /// Whether a layer chose the mode, so that an allowed host does not change it. It only shapes a hint.
    #[serde(skip)]
    pub mode_is_set: bool,
    /// With the hosts of secrets and logins, and `localhost` on each host port.
    pub allow: Vec<Rule>,
    pub deny: Vec<Rule>,
    pub requests: Requests,
    /// Set if they are off.
    pub hosted_tools: Option<HostedTools>,
    /// The run has a certificate authority even if no rule needs one yet, for the sake of an update.
    #[serde(skip)]
    pub expects_rules: bool,
    /// An entry for a name does not open the address of this machine that it leads to.
    pub local_by_address: bool,
    /// By their numbers inside.
    pub host_ports: BTreeSet<u16>,
    /// Those of them that have another number on the host.
    pub mapped_ports: BTreeMap<u16, u16>,
    pub publish: Vec<Publish>,
    pub secrets: Vec<Secret>,
    /// Their requests go through the login broker.
    pub login_hosts: BTreeSet<Pattern>,
    pub refused_paths: RefusedPaths,
    /// Of those that carry a secret or a login.
    pub max_requests: Option<u64>,
    /// Refused without a word in the summary.
    pub telemetry: BTreeSet<Pattern>,
    pub listeners: Listeners,
    pub upstream: Upstream,
    /// Read before the gateway starts, so its paths, which need not be UTF-8, never travel.
    #[serde(skip)]
    pub trust: Trust,
}

impl Default for Network {
    fn default() -> Self {
        Self {
            mode: Mode::None,
            mode_origin: Origin::BuiltIn("the default"),
            mode_is_set: false,
            allow: Vec::new(),
            deny: Vec::new(),
            requests: Requests::default(),
            hosted_tools: None,
            expects_rules: false,
            local_by_address: false,
            host_ports: BTreeSet::new(),
            mapped_ports: BTreeMap::new(),
            max_requests: None,
            publish: Vec::new(),
            secrets: Vec::new(),
            login_hosts: BTreeSet::new(),
            refused_paths: RefusedPaths::default(),
            telemetry: BTreeSet::new(),
            listeners: Listeners::default(),
            upstream: Upstream::default(),
            trust: Trust::default(),
        }
    }
}

/// What is on the sandbox's loopback when the command starts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listeners {
    pub proxy_port: u16,
    /// What becomes local, so that a program that dials it lands on a listener.
    pub ranges: BTreeSet<Ipv4Net>,
    pub addresses: BTreeSet<SocketAddr>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rule {
    pub host: Pattern,
    #[serde(rename = "from")]
    pub origin: Origin,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Publish {
    /// 0 for any that is free.
    pub outer: u16,
    pub inner: u16,
    #[serde(rename = "from")]
    pub origin: Origin,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Secret {
    pub env: String,
    pub hosts: BTreeSet<Pattern>,
    pub source: Source,
    pub optional: bool,
    pub ttl: Option<Duration>,
    #[serde(rename = "from")]
    pub origin: Origin,
}

/// Where a secret's value comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub enum Source {
    Env,
    File {
        path: String,
    },
    Command {
        argv: Vec<String>,
        /// The caller's `PATH`, less what a sandboxed command can write. Only the supervisor needs it.
        #[serde(skip)]
        search_path: Vec<String>,
        /// The caller's variables that name such a place.
        #[serde(skip)]
        withheld: Vec<std::ffi::OsString>,
    },
}

/// Requests that would turn an agent's brokered key or token into a credential that the command can read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RefusedPaths {
    pub hosts: BTreeSet<Pattern>,
    pub paths: Vec<String>,
}

/// The host's files of trusted certificates. The run's own authority joins them inside.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// Inside: where the run's own files are.
    pub directory: PathBuf,
    pub system: Option<PathBuf>,
    /// Named by the caller's variables and settings.
    pub extra: Vec<PathBuf>,
    /// `system`, if it is replaced at its own path too, for programs that read no variable.
    pub replaced: Option<PathBuf>,
    /// Java's stores, which are replaced at their own paths.
    pub java: Vec<PathBuf>,
    /// The image that `replaced` and `java` are in, if they are not the host's.
    pub image: Option<PathBuf>,
    /// Inside: where the one in `java` stands instead, if there are no mounts.
    pub moved_java: Option<PathBuf>,
}

impl Trust {
    pub const ORIGIN: Origin = Origin::BuiltIn("the trusted certificates");
    pub const BUNDLE: &str = "ca-bundle.pem";

    /// Inside: every trusted certificate.
    pub fn bundle(&self) -> PathBuf {
        self.directory.join(Self::BUNDLE)
    }

    /// Inside: those that the system does not have.
    pub fn additions(&self) -> PathBuf {
        self.directory.join("ca-extra.pem")
    }
}

/// These travel as the text that they print, and are checked again when they are read.
macro_rules! serde_as_text {
    ($type:ty, $read:expr) => {
        impl Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $read(&String::deserialize(deserializer)?).ok_or_else(|| serde::de::Error::custom("not a host"))
            }
        }
    };
}
serde_as_text!(Pattern, Pattern::read);
serde_as_text!(Host, Host::parse);
