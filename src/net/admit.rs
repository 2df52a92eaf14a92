//! Every decision on traffic: `admit_connection` and `admit_request` ask the rules, and tell of a refusal.

use std::io;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use tokio::sync::watch;

use super::channel::tell;
use crate::events::Traffic;
use crate::plan::network::{Host, Network, Refusal, Scope, Target};

static RULES: LazyLock<watch::Sender<Arc<Network>>> = LazyLock::new(watch::Sender::default);
/// How the user changes this run's rules, less the flags.
pub static UPDATE_COMMAND: OnceLock<String> = OnceLock::new();
static KEYS_SENT: AtomicU64 = AtomicU64::new(0);

/// What one connection from the sandbox has been admitted to, so that new rules can judge it again.
#[derive(Clone, Default)]
pub struct Gate(Arc<Mutex<Option<Route>>>);

#[derive(Clone)]
struct Route {
    target: Target,
    addresses: Vec<(IpAddr, Scope)>,
    claimed: Option<Host>,
    /// Of the request rules under which it was last admitted.
    strictness: Option<usize>,
}

/// What has just become known about a connection.
pub enum Learned {
    Target,
    Addresses(Vec<(IpAddr, Scope)>),
    /// A TLS server name, or the host of a request.
    Claim(Host),
}

pub enum Verdict {
    /// The request says that it is for this host.
    Forward(Target),
    /// The server would answer with a credential that the command can read.
    Withhold,
}

pub enum Failure {
    /// With the host that was refused, which may be a claimed one.
    Refused(Target, Refusal),
    Unreachable(io::Error),
}

pub fn rules() -> Arc<Network> {
    RULES.borrow().clone()
}

pub fn replace_rules(network: Network) {
    RULES.send_replace(network.into());
}

impl Gate {
    /// Judges all that is known of the way to `target`. Nothing is resolved, dialled or sent before it has passed.
    pub fn admit_connection(&self, target: &Target, learned: Learned) -> Result<(), Failure> {
        let earlier = self.0.lock().unwrap().clone().filter(|route| route.target == *target);
        let mut route = earlier.unwrap_or_else(|| Route {
            target: target.clone(),
            addresses: Vec::new(),
            claimed: None,
            strictness: None,
        });
        // Another stream of the connection may come here before `until_revoked` has seen new rules.
        let is_outdated = route.strictness.is_some_and(|earlier| route.strictness_under(&rules()) > earlier);
        match learned {
            Learned::Target => {}
            Learned::Addresses(addresses) => route.addresses = addresses,
            Learned::Claim(host) => route.claimed = Some(host),
        }
        route.judge(&rules())?;
        route.strictness = Some(if is_outdated { 0 } else { route.strictness_under(&rules()) });
        *self.0.lock().unwrap() = Some(route);
        Ok(())
    }

    /// `claims` are the hosts that the request names, in its URI and then in its `Host` header.
    pub fn admit_request(&self, target: &Target, claims: &[Host], path: &str) -> Result<Verdict, Failure> {
        self.admit_connection(target, Learned::Target)?;
        claims.iter().try_for_each(|host| self.admit_connection(target, Learned::Claim(host.clone())))?;
        let claimed = Target { host: claims.last().unwrap_or(&target.host).clone(), port: target.port };
        Ok(if rules().refused_paths.cover(target, path) { Verdict::Withhold } else { Verdict::Forward(claimed) })
    }

    pub async fn until_revoked(&self) {
        let is_revoked = |route: &mut Route, rules: &Network| {
            let now = route.strictness_under(rules);
            route.judge(rules).is_err() || route.strictness.replace(now).is_some_and(|earlier| now > earlier)
        };
        until(|rules| self.0.lock().unwrap().as_mut().is_some_and(|route| is_revoked(route, rules))).await;
    }
}

/// Counts a request that carries a key. The error is the limit that it would pass.
pub fn admit_key() -> Result<(), u64> {
    let sent = KEYS_SENT.fetch_add(1, Ordering::Relaxed);
    let passed = rules().max_requests.filter(|limit| sent >= *limit);
    passed.inspect(|&limit| tell(Traffic::OverLimit { limit })).map_or(Ok(()), Err)
}

pub async fn until_unpublished(outer: u16, inner: u16) {
    until(|rules| !rules.publish.iter().any(|port| port.inner == inner && [outer, 0].contains(&port.outer))).await;
}

async fn until(holds: impl Fn(&Network) -> bool) {
    drop(RULES.subscribe().wait_for(|rules| holds(rules)).await);
}

impl Route {
    fn strictness_under(&self, rules: &Network) -> usize {
        let claimed = self.claimed.clone().map(|host| Target { host, port: self.target.port });
        claimed.iter().chain([&self.target]).map(|end| rules.strictness(end)).sum()
    }

    fn judge(&self, rules: &Network) -> Result<(), Failure> {
        let Self { target, addresses, claimed, .. } = self;
        let admit_address = |&(address, scope)| rules.admit_address(target, address, scope);
        let admitted = rules.admit(target).and_then(|_| addresses.iter().try_for_each(admit_address));
        admitted.map_err(|refusal| refuse(rules, target.clone(), refusal))?;
        let Some(host) = claimed else { return Ok(()) };
        rules
            .admit_claim(target, host)
            .map_err(|refusal| refuse(rules, Target { host: host.clone(), ..*target }, refusal))
    }
}

/// Port 0 stands for a lookup.
pub fn refuse(rules: &Network, target: Target, refusal: Refusal) -> Failure {
    let is_telemetry = rules.is_telemetry(&target.host);
    tell(Traffic::Refused {
        target: target.clone(),
        reason: refusal.to_string(),
        is_telemetry,
        entry: refusal.entry.as_deref().cloned(),
    });
    Failure::Refused(target, refusal)
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error)
    }
}

impl Failure {
    pub fn about(&self, target: &Target) -> String {
        match self {
            Self::Refused(refused, refusal) => with_hint(refused, refusal),
            Self::Unreachable(error) => format!("could not reach {target}: {error}"),
        }
    }
}

/// The words of a refusal, for the command.
pub fn with_hint(refused: impl std::fmt::Display, refusal: &Refusal) -> String {
    let live =
        |(fix, update)| format!("\nin this run: `{update} {fix}` outside, or `sandbox-run ask {fix} --why TEXT` here");
    let live = refusal.fix.as_ref().zip(UPDATE_COMMAND.get()).map(live).unwrap_or_default();
    format!("refused {refused}: {refusal}{live}")
}
