//! From a name to its addresses, and from these to a TCP connection. It knows no rule.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Mutex;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use crate::plan::network::{Host, LOCALHOST_ADDRESSES, Scope};
use crate::sys::net::own_addresses;

/// How long one address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 6;
/// Behind a proxy, the local resolver may never answer for outside names.
const LOOKUP_TIME_BEHIND_PROXY: Duration = Duration::from_secs(2);
/// A wildcard lets the command ask for any number of names.
const MAX_UNANSWERED: usize = 1024;
const MAX_LOOKUPS: usize = 16;

static LOOKUPS: Semaphore = Semaphore::const_new(MAX_LOOKUPS);
/// Names behind an upstream proxy on which the local resolver was silent.
static UNANSWERED: Mutex<BTreeSet<Host>> = Mutex::new(BTreeSet::new());

/// Silence is remembered for each name, so that one slow name cannot turn the check off for the others.
pub async fn resolve_briefly(host: &Host) -> Vec<IpAddr> {
    if UNANSWERED.lock().unwrap().contains(host) {
        return Vec::new();
    }
    if let Ok(answer) = timeout(LOOKUP_TIME_BEHIND_PROXY, resolve(host)).await {
        return answer.unwrap_or_default();
    }
    let mut unanswered = UNANSWERED.lock().unwrap();
    if unanswered.len() >= MAX_UNANSWERED {
        unanswered.clear();
    }
    unanswered.insert(host.clone());
    Vec::new()
}

pub async fn resolve(host: &Host) -> io::Result<Vec<IpAddr>> {
    let [v4, v6] = LOCALHOST_ADDRESSES;
    let name = match host {
        // A server on the host's loopback may listen on either.
        Host::Ip(address) if *address == v6 => return Ok(vec![v6, v4]),
        Host::Ip(address) if *address != v4 => return Ok(vec![*address]),
        Host::Name(name) if !host.is_localhost() => name.clone(),
        _ => return Ok(vec![v4, v6]),
    };
    let slot = LOOKUPS.acquire().await.map_err(io::Error::other)?;
    let lookup = spawn_blocking(move || {
        let _slot = slot;
        Ok((name, 0).to_socket_addrs()?.map(|found| found.ip().to_canonical()).collect())
    });
    lookup.await?
}

pub fn scoped(addresses: Vec<IpAddr>) -> io::Result<Vec<(IpAddr, Scope)>> {
    let may_be_own = |address: &IpAddr| matches!(Scope::of(*address), Scope::Public | Scope::Private);
    // Read each time, because interfaces come and go during a run.
    let own = if addresses.iter().any(may_be_own) { own_addresses()? } else { Vec::new() };
    let scope = |address| if may_be_own(&address) && own.contains(&address) { Scope::Own } else { Scope::of(address) };
    Ok(addresses.into_iter().map(|address| (address, scope(address))).collect())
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
