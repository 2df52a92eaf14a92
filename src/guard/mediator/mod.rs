//! Where there are no namespaces, a thread of the supervisor makes the system calls that Landlock cannot judge.
//!
//! A call that could reach the host is never let go after a look at it, since another thread could change its address,
//! its path or its descriptor meanwhile. The mediator reads each once, and acts on its own copy. It has no capability,
//! so it can do no more than the command could.

mod caller;
mod filter;
mod loopback;
mod metadata;
mod sockets;
mod table;
mod terminals;
mod unix;

use std::collections::BTreeSet;
use std::io::PipeWriter;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use caps::CapSet;
use nix::errno::Errno;
use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::time::TimeVal;

use crate::error::{Context, Error, Result};
use crate::plan::Plan;
use crate::plan::network::{Listeners, OwnLoopback};
use crate::sys::descriptors;
use crate::sys::net::is_taken;
use crate::sys::notify::{Call, Listener};
use caller::Caller;
pub use filter::install;
use metadata::WriteRoots;
use sockets::Sockets;

const STEP: &str = "cannot mediate the command's system calls";
/// How often a call that has to wait is tried again.
const RETRY: Duration = Duration::from_millis(5);
/// For a busy gateway to take one more connection.
const HANDOVER_SECONDS: i64 = 10;

/// Is shown each call first. A process has one listener, so `--trace` shares ours.
pub type Observer = Box<dyn FnMut(&Call) + Send>;

pub struct Mediator {
    routes: SharedRoutes,
    /// With the socket that keeps other runs from taking the same addresses.
    loopback: Option<(OwnLoopback, OwnedFd)>,
    /// Closing it ends the thread.
    stop: Option<PipeWriter>,
}

#[derive(Default)]
struct Routes {
    /// Those on the loopback lead to the gateway, and not to a server of the command's.
    listed: BTreeSet<SocketAddr>,
    gateway: Option<Arc<Channels>>,
}

/// To the gateway. Each message carries a socket.
struct Channels {
    connections: OwnedFd,
    lookups: OwnedFd,
}

#[derive(Clone, Default)]
struct SharedRoutes(Arc<Mutex<Routes>>);

impl SharedRoutes {
    fn get(&self) -> MutexGuard<'_, Routes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

enum Answer {
    Done,
    /// The kernel may make it, whatever its arguments are by then.
    Release,
    /// Its result is a descriptor, which it has got.
    Given,
    /// It would block.
    Later,
}

impl Mediator {
    /// Unset if the plan needs none.
    pub fn prepare(plan: &Plan) -> Result<Option<Self>> {
        let loopback = plan.walls.mediates_sockets().then(loopback::claim).transpose().context(STEP)?;
        Ok(plan.walls.mediation.map(|_| Self { routes: SharedRoutes::default(), loopback, stop: None }))
    }

    /// Unset if the command makes its own sockets.
    pub fn loopback(&self) -> Option<OwnLoopback> {
        self.loopback.as_ref().map(|(addresses, _)| *addresses)
    }

    /// `gateway` is the channel of one that is new.
    pub fn route(&self, added: &Listeners, gateway: Option<OwnedFd>) -> Result<()> {
        let is_served =
            |port| self.loopback().is_some_and(|own| is_taken(own.ipv4, port) && !is_taken(own.guard, port));
        if let Some(taken) = added.addresses.iter().find(|it| it.ip().is_loopback() && is_served(it.port())) {
            return Err(Error::new(format!("cannot listen on {taken} in the sandbox: the command does")));
        }
        let mut routes = self.routes.get();
        if let Some(connections) = gateway {
            let first =
                descriptors::receive(connections.as_fd()).and_then(|mut it| it.descriptors.pop().ok_or(Errno::EIO));
            let lookups = first.context(STEP)?;
            for channel in [&connections, &lookups] {
                setsockopt(channel, sockopt::SendTimeout, &TimeVal::new(HANDOVER_SECONDS, 0)).context(STEP)?;
                setsockopt(channel, sockopt::SndBuf, &(1 << 20)).context(STEP)?;
            }
            routes.gateway = Some(Channels { connections, lookups }.into());
        }
        routes.listed.extend(&added.addresses);
        Ok(())
    }

    pub fn start(&mut self, listener: OwnedFd, plan: &Plan, observer: Option<Observer>) -> Result<()> {
        let (stopped, stop) = std::io::pipe().context(STEP)?;
        let (roots, routes, loopback) = (WriteRoots::of(plan), self.routes.clone(), self.loopback());
        let names = loopback.map(|addresses| (addresses, unix::Names::of(plan, addresses)));
        // If the thread ends, the listener closes, and each of its calls fails from then on.
        let mediate = move || {
            caps::clear(None, CapSet::Effective).ok()?;
            let sockets = names.map(|(addresses, names)| Sockets::new(addresses, routes, names));
            Worker { listener: Listener::new(listener), roots, sockets, observer }.run(stopped.as_fd()).ok()
        };
        // Not joined at the end: a call on a stalled mount must not hold up our exit.
        std::thread::Builder::new().name("mediator".into()).spawn(mediate).context(STEP)?;
        self.stop = Some(stop);
        Ok(())
    }
}

struct Worker {
    listener: Listener,
    roots: WriteRoots,
    sockets: Option<Sockets>,
    observer: Option<Observer>,
}

impl Worker {
    fn run(mut self, stop: BorrowedFd) -> nix::Result<()> {
        let (mut waiting, mut retried) = (Vec::<Call>::new(), Instant::now());
        loop {
            let tending = self.sockets.as_mut().and_then(Sockets::tend);
            if !waiting.is_empty() && retried.elapsed() >= RETRY {
                waiting.retain(|call| self.listener.is_waiting(call));
                waiting.retain(|call| !self.answer(call, true));
                retried = Instant::now();
                continue;
            }
            let patience = tending.into_iter().chain((!waiting.is_empty()).then_some(RETRY)).min();
            if let Some(call) = self.listener.next_within(stop, patience)? {
                self.observer.iter_mut().for_each(|observe| observe(&call));
                if !self.answer(&call, false) {
                    waiting.push(call);
                }
            }
        }
    }

    /// False if it has to be tried again.
    fn answer(&mut self, call: &Call, is_retry: bool) -> bool {
        let caller = Caller { call, listener: &self.listener };
        let answer = match &mut self.sockets {
            // It would hide its memory from us, and each of its calls would fail.
            _ if call.number == libc::SYS_prctl => Ok(Answer::Done),
            _ if call.number == libc::SYS_seccomp => Err(Errno::EBUSY),
            _ if call.number == libc::SYS_ioctl => terminals::open_peer(&caller),
            _ if metadata::is_among(call.number) => metadata::change(&caller, &self.roots).map(|()| Answer::Done),
            Some(sockets) => sockets.answer(&caller, &self.roots),
            None => Ok(Answer::Release),
        };
        match answer {
            Ok(Answer::Done) => self.listener.finish(call, Ok(())),
            Err(Errno::EISCONN) if is_retry => self.listener.finish(call, Ok(())),
            Err(errno) => self.listener.finish(call, Err(errno)),
            Ok(Answer::Release) => self.listener.release(call),
            Ok(Answer::Given) => {}
            Ok(Answer::Later) if caller.is_signalled() => self.listener.finish(call, Err(Errno::EINTR)),
            Ok(Answer::Later) => return false,
        }
        true
    }
}
