//! The gateway's process: it confines itself, and then follows the supervisor's orders.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use tokio::io::Interest;

use super::accept::{self, Side};
use super::channel::{self, Init, Order};
use super::setup::Setup;
use super::{admit, confine, dns, handover};
use crate::error::{Context, Error, Result};
use crate::events::Traffic;
use crate::sys;

/// The one argument with which our own program becomes the gateway.
pub const ARGUMENT: &str = "(gateway)";

/// Returns the exit status. The supervisor reads the standard error if the gateway ends too soon.
pub fn main() -> u8 {
    // A panic's own message may quote a secret.
    std::panic::set_hook(Box::new(|panic| {
        panic.location().inspect(|place| eprintln!("the gateway panicked at {place}"));
        sys::process::exit(1)
    }));
    run().inspect_err(|error| eprintln!("{error}")).map_or(1, |()| 0)
}

fn run() -> Result<()> {
    let detach = || {
        prctl::set_dumpable(false)?;
        // A supervisor that is gone already has closed the channel.
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        prctl::set_name(c"gateway")?;
        SigSet::all().thread_block()?;
        sys::descriptors::release_others(0..3)
    };
    detach().context("the gateway cannot hide its memory and close its descriptors")?;
    let orders = io::stdin().as_fd().try_clone_to_owned().context("the gateway has no channel")?;
    let first = channel::receive::<Setup>(orders.as_fd()).context("the gateway cannot read its setup")?;
    let first = first.and_then(|(setup, mut attached)| Some((setup, attached.pop()?)));
    let (setup, init) = first.ok_or_else(|| Error::new("the gateway got no setup"))?;
    let _ = setup.update_command.clone().map(|command| admit::UPDATE_COMMAND.set(command));
    accept::raise_descriptor_limit();
    let logins: Vec<_> = setup.broker.iter().flat_map(|broker| broker.login_directories()).collect();
    confine::this_thread(setup.dialer.roots.system.as_deref(), &logins)?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().thread_name("gateway").build();
    let runtime = runtime.context("the gateway cannot start")?;
    let setup: &Setup = Box::leak(setup.into());
    let served = runtime.block_on(serve(setup, init, orders));
    setup.broker.iter().for_each(|broker| runtime.block_on(broker.settle()));
    // A lookup cannot be cancelled, and nobody waits for its answer now.
    runtime.shutdown_background();
    served.context("the gateway failed")
}

async fn serve(setup: &'static Setup, init: OwnedFd, orders: OwnedFd) -> io::Result<()> {
    let init: &Init = Box::leak(Init(channel::asynchronous(init)?.into()).into());
    let orders = channel::asynchronous(orders)?;
    tokio::spawn(accept::shed_when_quiet());
    while let Some((order, attached)) = orders.async_io(Interest::READABLE, || channel::receive(orders.as_fd())).await?
    {
        let mut sockets = attached.into_iter();
        let side = match order {
            Order::Rules(network) => {
                admit::replace_rules(*network);
                // A turn for the connections that have to close.
                tokio::task::yield_now().await;
                channel::tell(Traffic::RulesReplaced);
                continue;
            }
            Order::Secret(env, value) => {
                setup.broker.iter().for_each(|broker| broker.renew(&env, &value));
                continue;
            }
            Order::Publish(inner_port) => Side::Host { setup, init, inner_port },
            Order::Accept => Side::Sandbox(setup),
            Order::Listen if setup.loopback.is_some() => {
                let (lookups, connections) = sockets.next().zip(sockets.next()).ok_or(io::ErrorKind::InvalidData)?;
                handover::serve_on(lookups, connections, setup)?;
                continue;
            }
            Order::Listen => {
                dns::serve_on(sockets.next().ok_or(io::ErrorKind::InvalidData)?.into(), setup, init)?;
                Side::Sandbox(setup)
            }
        };
        sockets.try_for_each(|listener| accept::on(listener.into(), side))?;
    }
    accept::flush().await;
    Ok(())
}
