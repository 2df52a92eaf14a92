//! The gateway's thread: it accepts connections, and keeps them within bounds.

use std::collections::HashSet;
use std::io::{self, PipeReader};
use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::TcpStream;
use tokio::net::unix::pipe;
use tokio::sync::{Notify, OwnedRwLockReadGuard, RwLock, Semaphore};
use tokio::time::{sleep, timeout};

use super::broker::Broker;
use super::inside::{Channel, Sockets};
use super::log::Log;
use super::pump::Pipes;
use super::relay::{self, Relay};
use super::trust::Roots;
use super::upstream::Upstream;
use super::{confine, dns};
use crate::error::{Context, Result};
use crate::plan::network::{Host, Network};
use crate::sys;

/// More wait in the kernel's queue.
const MAX_CONNECTIONS: u64 = 1024;
const DESCRIPTORS_PER_CONNECTION: u64 = 4;
/// For listeners, pipes and the rest of the supervisor.
const SPARE_DESCRIPTORS: u64 = 640;
const MAX_LOOKUPS: usize = 16;

/// For a handshake, a request's head, or a server to accept.
pub const STEP_TIME: Duration = Duration::from_secs(30);
const IDLE_TIME: Duration = Duration::from_secs(2 * 3600);
const HALF_CLOSED_IDLE_TIME: Duration = Duration::from_secs(300);
/// For what the command sent just before it ended.
const FLUSH_TIME: Duration = Duration::from_secs(1);

/// What is settled before the sandbox exists.
pub struct Setup {
    pub network: Network,
    pub upstream: Upstream,
    pub roots: Roots,
    pub broker: Option<Broker>,
}

/// Everything that can wake the gateway.
pub struct Doors {
    pub channel: Channel,
    pub dns: UdpSocket,
    pub listeners: Vec<TcpListener>,
    /// On the host, each with the port inside that it leads to.
    pub published: Vec<(TcpListener, u16)>,
    pub stopped: PipeReader,
}

pub struct Gateway {
    pub network: Network,
    pub upstream: Upstream,
    pub roots: Roots,
    pub broker: Option<Broker>,
    pub log: Arc<Log>,
    pub relay: Relay,
    pub sockets: Sockets,
    pub pipes: Pipes,
    pub lookups: Arc<Semaphore>,
    /// Names behind an upstream proxy on which the local resolver was silent.
    pub unanswered: Mutex<HashSet<Host>>,
    connections: Arc<Semaphore>,
    sending: Arc<RwLock<()>>,
    /// Told when a connection begins or ends.
    activity: Notify,
}

/// Held while a connection may still have bytes from the sandbox to deliver.
pub type Sending = OwnedRwLockReadGuard<()>;

/// Where a listener's connections come from.
#[derive(Clone, Copy)]
pub enum Side {
    Sandbox,
    Host { inner_port: u16 },
}

/// Builds nothing until the first lookup or connection, which many runs never make.
pub fn run(setup: Setup, doors: Doors, log: Arc<Log>) -> Result<()> {
    if !doors.wait_for_traffic().context("the proxy cannot wait for connections")? {
        return Ok(());
    }
    let connections = connection_limit();
    sys::net::pin_resolvers();
    confine::this_thread(&setup)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().thread_name("gateway").build();
    let runtime = runtime.context("the proxy cannot start")?;
    let served = runtime.block_on(serve(setup, doors, log, connections));
    // A lookup cannot be cancelled, and nobody waits for its answer now.
    runtime.shutdown_background();
    served.context("the proxy failed")
}

impl Doors {
    /// False if the run ends first.
    fn wait_for_traffic(&self) -> nix::Result<bool> {
        let listeners = self.listeners.iter().chain(self.published.iter().map(|(listener, _)| listener));
        let all = [self.stopped.as_fd(), self.dns.as_fd()].into_iter().chain(listeners.map(AsFd::as_fd));
        let mut all: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        loop {
            match poll(&mut all, PollTimeout::NONE) {
                Err(Errno::EINTR) => {}
                result => return result.map(|_| all[1..].iter().any(|fd| fd.any() == Some(true))),
            }
        }
    }
}

/// The command keeps the caller's limit on descriptors, since it was cloned before this.
fn connection_limit() -> usize {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
    let wanted = (MAX_CONNECTIONS * DESCRIPTORS_PER_CONNECTION + SPARE_DESCRIPTORS).min(hard).max(soft);
    let limit = setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted);
    (limit.saturating_sub(SPARE_DESCRIPTORS) / DESCRIPTORS_PER_CONNECTION).clamp(16, MAX_CONNECTIONS) as usize
}

async fn serve(setup: Setup, doors: Doors, log: Arc<Log>, connections: usize) -> io::Result<()> {
    let Setup { network, upstream, roots, broker } = setup;
    let gateway = Arc::new(Gateway {
        network,
        upstream,
        roots,
        broker,
        log,
        relay: Relay::default(),
        sockets: doors.channel.into_sockets()?,
        pipes: Pipes::default(),
        lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
        unanswered: Mutex::default(),
        connections: Arc::new(Semaphore::new(connections)),
        sending: Arc::default(),
        activity: Notify::new(),
    });
    for listener in doors.listeners {
        gateway.accept_on(listener, Side::Sandbox)?;
    }
    for (listener, inner_port) in doors.published {
        gateway.accept_on(listener, Side::Host { inner_port })?;
    }
    doors.dns.set_nonblocking(true)?;
    tokio::spawn(dns::serve(gateway.clone(), doors.dns.try_into()?));
    tokio::spawn(gateway.clone().shed_when_quiet());

    pipe::Receiver::from_owned_fd(doors.stopped.into())?.readable().await?;
    // Lets the listeners take what is still in their queues.
    tokio::task::yield_now().await;
    drop(timeout(FLUSH_TIME, gateway.sending.write()).await);
    if let Some(broker) = &gateway.broker {
        broker.settle().await;
    }
    Ok(())
}

impl Gateway {
    pub fn accept_on(self: &Arc<Self>, listener: TcpListener, side: Side) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        tokio::spawn(self.clone().accept(listener.try_into()?, side));
        Ok(())
    }

    async fn accept(self: Arc<Self>, listener: tokio::net::TcpListener, side: Side) {
        loop {
            let Ok((client, _)) = listener.accept().await else {
                // Out of descriptors, most likely. The connection stays in the queue.
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            let Ok(slot) = self.connections.clone().acquire_owned().await else { return };
            let (gateway, sending) = (self.clone(), self.sending.clone().read_owned().await);
            tokio::spawn(async move {
                gateway.activity.notify_one();
                if let Err(error) = gateway.attend(client, side, sending).await {
                    tracing::debug!("a connection ended: {error}");
                }
                gateway.activity.notify_one();
                drop(slot);
            });
        }
    }

    async fn shed_when_quiet(self: Arc<Self>) {
        loop {
            while timeout(sys::memory::SETTLING_TIME, self.activity.notified()).await.is_ok() {}
            sys::memory::shed();
            self.activity.notified().await;
        }
    }

    async fn attend(self: &Arc<Self>, client: TcpStream, side: Side, sending: Sending) -> io::Result<()> {
        client.set_nodelay(true)?;
        let watched = client.as_fd().try_clone_to_owned()?;
        let work = async {
            match side {
                Side::Sandbox => relay::outward(self, client, sending).await,
                Side::Host { inner_port } => {
                    drop(sending);
                    relay::inward(self, client, inner_port).await
                }
            }
        };
        tokio::select! {
            result = work => result,
            () = until_idle(watched.as_fd(), IDLE_TIME, HALF_CLOSED_IDLE_TIME) => Err(io::ErrorKind::TimedOut.into()),
        }
    }
}

/// Asks the kernel, so that no layer above the socket has to keep a clock.
async fn until_idle(tcp: BorrowedFd<'_>, open: Duration, half_closed: Duration) {
    let is_idle = |quiet: sys::net::Silence| quiet.time >= if quiet.peer_has_closed { half_closed } else { open };
    loop {
        sleep(half_closed).await;
        if sys::net::silence(tcp).is_ok_and(is_idle) {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_silent_connection_is_given_up_and_sooner_once_its_peer_has_closed() {
        let (short, long) = (Duration::from_millis(20), Duration::from_secs(3600));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let peer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (own, _) = listener.accept().unwrap();
        timeout(STEP_TIME, until_idle(own.as_fd(), short, short)).await.unwrap();
        timeout(5 * short, until_idle(own.as_fd(), long, short)).await.unwrap_err();
        drop(peer);
        timeout(STEP_TIME, until_idle(own.as_fd(), long, short)).await.unwrap();
    }
}
