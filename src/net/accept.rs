//! Accepts connections, keeps them within bounds, and closes those that the rules no longer allow.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::TcpStream;
use tokio::sync::{Notify, RwLock, Semaphore};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use super::admit::{self, Gate};
use super::channel::Init;
use super::pump::Sending;
use super::relay;
use super::setup::Setup;
use crate::sys;

/// More wait in the kernel's queue.
const MAX_CONNECTIONS: u64 = 1024;
const DESCRIPTORS_PER_CONNECTION: u64 = 4;
/// For listeners and pipes.
const SPARE_DESCRIPTORS: u64 = 640;

const IDLE_TIME: Duration = Duration::from_secs(2 * 3600);
const HALF_CLOSED_IDLE_TIME: Duration = Duration::from_secs(300);
/// For what the command sent just before it ended.
const FLUSH_TIME: Duration = Duration::from_secs(1);

static CONNECTIONS: Semaphore = Semaphore::const_new(0);
static SENDING: RwLock<()> = RwLock::const_new(());
/// Told when a connection begins or ends.
static ACTIVITY: Notify = Notify::const_new();

/// Where a listener's connections come from.
#[derive(Clone, Copy)]
pub enum Side {
    Sandbox(&'static Setup),
    Host { setup: &'static Setup, init: &'static Init, inner_port: u16 },
}

/// The limit that results decides how many connections are served at once.
pub fn raise_descriptor_limit() {
    let limit = sys::descriptors::raise_limit().unwrap_or(1024);
    let connections = limit.saturating_sub(SPARE_DESCRIPTORS) / DESCRIPTORS_PER_CONNECTION;
    CONNECTIONS.add_permits(connections.clamp(16, MAX_CONNECTIONS) as usize);
}

pub fn on(listener: TcpListener, side: Side) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let (port, accepting) = (listener.local_addr()?.port(), accept(listener.try_into()?, side));
    tokio::spawn(async move {
        match side {
            Side::Sandbox(_) => accepting.await,
            Side::Host { inner_port, .. } => tokio::select! {
                () = admit::until_unpublished(port, inner_port) => {}
                () = accepting => {}
            },
        }
    });
    Ok(())
}

/// Waits a moment for what the command sent before it ended.
pub async fn flush() {
    // One turn for the kernel to tell which listeners have a queue, and one for these to take it.
    yield_now().await;
    yield_now().await;
    drop(timeout(FLUSH_TIME, SENDING.write()).await);
}

pub async fn shed_when_quiet() {
    loop {
        while timeout(sys::memory::SETTLING_TIME, ACTIVITY.notified()).await.is_ok() {}
        sys::memory::shed();
        ACTIVITY.notified().await;
    }
}

async fn accept(listener: tokio::net::TcpListener, side: Side) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            // Out of descriptors, most likely. The connection stays in the queue.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        in_turn(|sending| attend(client, None, side, sending)).await;
    }
}

/// Starts `work` once there is room for one more connection.
pub async fn in_turn<W: Future<Output = io::Result<()>> + Send + 'static>(work: impl FnOnce(Sending) -> W) {
    let Ok(slot) = CONNECTIONS.acquire().await else { return };
    let work = Box::pin(work(SENDING.read().await));
    tokio::spawn(async move {
        ACTIVITY.notify_one();
        // The peers learn of a failure from their sockets.
        let _ = work.await;
        ACTIVITY.notify_one();
        drop(slot);
    });
}

/// `dialled` is where the client wanted to go, if that is not where it has landed.
pub async fn attend(client: TcpStream, dialled: Option<SocketAddr>, side: Side, sending: Sending) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (watched, port, gate) = (client.as_fd().try_clone_to_owned()?, client.local_addr()?.port(), Gate::default());
    let work = async {
        match side {
            Side::Sandbox(setup) => relay::outward(setup, &gate, client, dialled, sending).await,
            Side::Host { setup, init, inner_port } => {
                drop(sending);
                relay::inward(setup, init, client, inner_port).await
            }
        }
    };
    let revoked = async {
        match side {
            Side::Sandbox(_) => gate.until_revoked().await,
            Side::Host { inner_port, .. } => admit::until_unpublished(port, inner_port).await,
        }
    };
    tokio::select! {
        biased;
        // A reset, so that a download that was cut off does not look complete.
        () = revoked => Ok(setsockopt(&watched, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 0 })?),
        result = work => result,
        () = until_idle(watched.as_fd(), IDLE_TIME, HALF_CLOSED_IDLE_TIME) => Ok(()),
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
    use crate::net::stream::STEP_TIME;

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
