//! The sandbox's network namespace.
//!
//! The kernel takes as long to make one as init takes to build the view, so a thread makes it meanwhile.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sched::{CloneFlags, sched_getaffinity, sched_getcpu, sched_setaffinity, setns, unshare};
use nix::unistd::Pid;

use super::channel::Failure;
use super::listeners;
use crate::error::Error;
use crate::plan::network::Listeners;
use crate::sys;

const STACK_BYTES: usize = 256 * 1024;
const THIS_THREAD: Pid = Pid::from_raw(0);
/// The first task after init in a new PID namespace.
const MAKER: Pid = Pid::from_raw(2);

/// Runs `work`, and then moves into a new network namespace that has loopback and the gateway's listeners.
pub fn enter_after<T>(
    planned: &Listeners,
    gateway: Option<BorrowedFd>,
    work: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let (namespace, done) = std::thread::scope(|scope| {
        let maker = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || make(planned, gateway));
        let _ = (std::process::id() == 1).then(send_maker_to_another_cpu);
        let done = work();
        (maker.map(|maker| maker.join().unwrap_or_else(|_| Err(Error::new("cannot make the network").into()))), done)
    });
    // A tight limit on processes may leave no room for the thread.
    let namespace = namespace.unwrap_or_else(|_| make(planned, gateway))?;
    setns(namespace, CloneFlags::CLONE_NEWNET).map_err(Failure::namespaces)?;
    done
}

/// A scheduler that packs tasks would queue it behind us. It gets every CPU back, in case that one is busy.
fn send_maker_to_another_cpu() -> nix::Result<()> {
    let all = sched_getaffinity(THIS_THREAD)?;
    let mut others = all;
    others.unset(sched_getcpu()?)?;
    sched_setaffinity(MAKER, &others).and_then(|()| sched_setaffinity(MAKER, &all))
}

/// Moves the calling thread alone.
fn make(planned: &Listeners, gateway: Option<BorrowedFd>) -> Result<OwnedFd, Failure> {
    let create = || {
        unshare(CloneFlags::CLONE_NEWNET)?;
        let socket = sys::net::any_socket()?;
        sys::net::raise_loopback(socket.as_fd())?;
        sys::net::namespace_of(socket.as_fd())
    };
    let namespace = create().map_err(Failure::namespaces)?;
    gateway.into_iter().try_for_each(|gateway| listeners::open(planned, gateway))?;
    Ok(namespace)
}
