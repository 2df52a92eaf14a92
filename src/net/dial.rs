//! The only place where a connection leaves: it checks the name, resolves it once, and dials a checked address.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::gateway::{Gateway, STEP_TIME};
use super::upstream::Proxy;
use crate::plan::network::{Host, LOCALHOST_ADDRESSES, RELAY_RANGE, Refusal, Scope, Target};

/// How long one address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 6;
/// Behind a proxy, the local resolver may never answer for outside names.
const LOOKUP_TIME_BEHIND_PROXY: Duration = Duration::from_secs(2);
/// A wildcard lets the command ask for any number of names.
const MAX_UNANSWERED: usize = 1024;

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub enum Stream {
    /// Bare, so that it can be spliced.
    Tcp(TcpStream),
    Layered(Box<dyn Io>),
}

impl Stream {
    pub fn io(&mut self) -> &mut dyn Io {
        match self {
            Self::Tcp(stream) => stream,
            Self::Layered(stream) => stream,
        }
    }

    pub fn boxed(self) -> Box<dyn Io> {
        match self {
            Self::Tcp(stream) => Box::new(stream),
            Self::Layered(stream) => stream,
        }
    }
}

pub struct Link {
    pub stream: Stream,
    /// Whether the bytes stay on this machine.
    pub is_loopback: bool,
    /// Set if the stream ends at an upstream proxy that expects plain requests with absolute URIs.
    pub ends_at: Option<Proxy>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Carrying {
    Bytes,
    PlainHttp,
}

pub enum Failure {
    Refused(Refusal),
    Unreachable(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error)
    }
}

impl Failure {
    pub fn about(&self, target: &Target) -> String {
        match self {
            Self::Refused(refusal) => format!("refused {target}: {refusal}"),
            Self::Unreachable(error) => format!("could not reach {target}: {error}"),
        }
    }
}

/// Gives `step` a bounded time.
pub async fn in_time<T, E: From<io::Error>>(step: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    timeout(STEP_TIME, step).await.map_err(|_| io::Error::from(io::ErrorKind::TimedOut))?
}

impl Gateway {
    pub fn note_refusal(&self, target: &Target, refusal: &Refusal) {
        self.log.refused(target, (!self.network.is_telemetry(&target.host)).then(|| refusal.to_string()));
    }

    fn refuse(&self, target: &Target, refusal: Refusal) -> Failure {
        self.note_refusal(target, &refusal);
        Failure::Refused(refusal)
    }

    pub fn admit(&self, target: &Target) -> Result<(), Failure> {
        self.network.admit(target).map(drop).map_err(|refusal| self.refuse(target, refusal))
    }

    /// Checks a TLS server name or `Host` header.
    pub fn admit_claim(&self, target: &Target, claimed: &Target) -> Result<(), Failure> {
        self.network.admit_claim(target, &claimed.host).map_err(|refusal| self.refuse(claimed, refusal))
    }

    pub async fn dial(&self, target: &Target, carrying: Carrying) -> Result<Link, Failure> {
        self.admit(target)?;
        let link = in_time(self.reach(target, carrying)).await;
        match &link {
            Ok(_) => self.log.allowed(target),
            Err(Failure::Refused(refusal)) => self.note_refusal(target, refusal),
            Err(Failure::Unreachable(error)) => {
                self.log.allowed(target);
                self.log.failed(target, &error.to_string());
            }
        }
        link
    }

    async fn reach(&self, target: &Target, carrying: Carrying) -> Result<Link, Failure> {
        if let Some(proxy) = self.upstream.proxy_for(target, carrying) {
            self.check_behind_proxy(target).await?;
            let link = Box::pin(proxy.reach(self, target, carrying)).await;
            return Ok(link.map_err(|error| io::Error::other(format!("the upstream proxy: {error}")))?);
        }
        let (mut admitted, mut refusal) = (Vec::new(), None);
        for (address, scope) in scoped(self.resolve(&target.host).await?)? {
            match self.network.admit_address(target, address, scope) {
                Ok(()) => admitted.push(address),
                Err(reason) => refusal = refusal.or(Some(reason)),
            }
        }
        if let Some(refusal) = refusal.filter(|_| admitted.is_empty()) {
            return Err(Failure::Refused(refusal));
        }
        let stream = connect(admitted, target.port).await?;
        Ok(Link { is_loopback: stream.peer_addr()?.ip().is_loopback(), stream: Stream::Tcp(stream), ends_at: None })
    }

    /// The proxy resolves the name again, so this catches only what both resolvers agree on.
    async fn check_behind_proxy(&self, target: &Target) -> Result<(), Failure> {
        let mut addresses = self.resolve_briefly(&target.host).await;
        // These are stand-ins, given by an enclosing sandbox or a VPN.
        addresses.retain(|address| !matches!(address, IpAddr::V4(address) if RELAY_RANGE.contains(address)));
        let admit = |(address, scope)| self.network.admit_address(target, address, scope);
        scoped(addresses)?.into_iter().try_for_each(admit).map_err(Failure::Refused)
    }

    /// Silence is remembered for each name, so that one slow name cannot turn the check off for the others.
    async fn resolve_briefly(&self, host: &Host) -> Vec<IpAddr> {
        if self.unanswered.lock().unwrap().contains(host) {
            return Vec::new();
        }
        if let Ok(answer) = timeout(LOOKUP_TIME_BEHIND_PROXY, self.resolve(host)).await {
            return answer.unwrap_or_default();
        }
        let mut unanswered = self.unanswered.lock().unwrap();
        if unanswered.len() >= MAX_UNANSWERED {
            unanswered.clear();
        }
        unanswered.insert(host.clone());
        Vec::new()
    }

    pub async fn resolve(&self, host: &Host) -> io::Result<Vec<IpAddr>> {
        let [v4, v6] = LOCALHOST_ADDRESSES;
        let name = match host {
            // A server on the host's loopback may listen on either.
            Host::Ip(address) if *address == v6 => return Ok(vec![v6, v4]),
            Host::Ip(address) if *address != v4 => return Ok(vec![*address]),
            Host::Name(name) if !host.is_localhost() => name.clone(),
            _ => return Ok(vec![v4, v6]),
        };
        let slot = self.lookups.clone().acquire_owned().await.map_err(io::Error::other)?;
        let lookup = spawn_blocking(move || {
            let _slot = slot;
            Ok((name, 0).to_socket_addrs()?.map(|found| found.ip().to_canonical()).collect())
        });
        lookup.await?
    }
}

fn scoped(addresses: Vec<IpAddr>) -> io::Result<Vec<(IpAddr, Scope)>> {
    let mut scoped: Vec<_> = addresses.into_iter().map(|address| (address, Scope::of(address))).collect();
    let may_be_own = |scope| matches!(scope, Scope::Public | Scope::Private);
    if scoped.iter().any(|(_, scope)| may_be_own(*scope)) {
        // Read each time, because interfaces come and go during a run.
        for own in nix::ifaddrs::getifaddrs()?.filter_map(|interface| interface.address) {
            let v4 = own.as_sockaddr_in().map(|own| IpAddr::V4(own.ip()));
            let own = v4.or(own.as_sockaddr_in6().map(|own| IpAddr::V6(own.ip())));
            for (_, scope) in scoped.iter_mut().filter(|found| Some(found.0) == own && may_be_own(found.1)) {
                *scope = Scope::Own;
            }
        }
    }
    Ok(scoped)
}

/// Takes the first address that answers, so that a broken IPv6 route costs only a moment.
pub async fn connect(mut addresses: Vec<IpAddr>, port: u16) -> io::Result<TcpStream> {
    if let Some(other) = addresses.iter().position(|address| address.is_ipv4() != addresses[0].is_ipv4()) {
        addresses.swap(1, other);
    }
    let mut waiting = addresses.into_iter().take(MAX_ADDRESSES);
    let (mut attempts, mut first_error) = (JoinSet::new(), None);
    loop {
        if let Some(address) = waiting.next() {
            attempts.spawn(TcpStream::connect(SocketAddr::new(address, port)));
        }
        tokio::select! {
            () = sleep(HEAD_START), if waiting.len() > 0 => {}
            attempt = attempts.join_next() => match attempt.transpose()? {
                Some(Ok(stream)) => return stream.set_nodelay(true).map(|()| stream),
                Some(Err(error)) => first_error = first_error.or(Some(error)),
                None => return Err(first_error.unwrap_or_else(|| io::Error::other("it has no address"))),
            },
        }
    }
}
