//! The gateway: proxy, name relay, port forwards and secret broker.
//!
//! The sandbox's network namespace has only loopback. Init makes sockets in it and hands them to the supervisor,
//! which accepts on them and dials from the host's namespace.

mod broker;
mod client;
mod confine;
mod dial;
mod dns;
mod gateway;
mod http;
mod inside;
mod lenient;
mod log;
mod login;
mod proxy;
mod pump;
mod relay;
mod server;
pub mod socks;
mod swap;
mod tls;
mod trust;
mod tunnel;
mod upload;
mod upstream;

use std::io::PipeWriter;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::thread::JoinHandle;

use nix::sys::signal::{SigSet, SigmaskHow};

use broker::Broker;
use client::Client;
use gateway::{Doors, Setup};
use inside::Channel;
pub use inside::Inside;
use log::Log;
use swap::Swap;
use trust::Roots;
use upstream::Upstream;

use crate::error::{Context, Error, Result};
use crate::plan::network::Publish;
use crate::plan::{Plan, Staged};
use crate::report::HostUse;

/// The supervisor's half.
pub struct Outside {
    setup: Setup,
    channel: Channel,
    published: Vec<(TcpListener, u16)>,
}

pub struct Running {
    log: Arc<Log>,
    /// Closing it ends the gateway.
    stop: PipeWriter,
    thread: JoinHandle<Result<()>>,
}

/// Runs in the supervisor before the sandbox is cloned, so it starts no thread. `None` if the plan needs no gateway.
pub fn prepare(plan: &Plan, staged: &mut Staged) -> Result<Option<(Outside, Inside)>> {
    let network = &plan.network;
    if !network.mode.has_gateway() {
        return Ok(None);
    }
    let roots = Roots::read(&network.trust)?;
    let broker = network.ends_tls().then(|| Broker::prepare(plan, staged)).transpose()?;
    if network.adds_trust() {
        roots.stage(broker.as_ref().map(|broker| broker.authority.certificate()), &network.trust, staged)?;
    }
    let setup = Setup { network: network.clone(), upstream: Upstream::new(&network.upstream), roots, broker };
    let published = network.publish.iter().map(publish).collect::<Result<_>>()?;
    let (inside, channel) = Inside::new(network)?;
    Ok(Some((Outside { setup, channel, published }, inside)))
}

fn publish(Publish { outer, inner, origin }: &Publish) -> Result<(TcpListener, u16)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, *outer)).map_err(|error| {
        Error::new(format!("cannot listen on the host's port {outer}: {error}"))
            .origin(origin)
            .help(format!("choose another with --publish PORT:{inner}"))
    })?;
    Ok((listener, *inner))
}

impl Outside {
    /// Runs in the supervisor after `Inside::listen`, and before the command starts.
    pub fn start(self) -> Result<Running> {
        let Self { setup, channel, published } = self;
        let start = || {
            let (dns, listeners) = channel.first_sockets()?;
            let (stopped, stop) = std::io::pipe()?;
            let log = Arc::new(Log::default());
            let (doors, shared) = (Doors { channel, dns, listeners, published, stopped }, log.clone());
            // The thread inherits the mask, so every signal is left to the supervisor.
            let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
            let thread =
                std::thread::Builder::new().name("gateway".into()).spawn(|| gateway::run(setup, doors, shared));
            mask.thread_set_mask()?;
            std::io::Result::Ok(Running { log, stop, thread: thread? })
        };
        start().context("cannot start the proxy")
    }
}

impl Running {
    /// Runs once every process inside is gone. Returns the hosts that were tried, and the lines of the closing summary.
    pub fn finish(self) -> (Vec<HostUse>, Vec<String>) {
        drop(self.stop);
        let ended = self.thread.join().unwrap_or_else(|_| Err(Error::new("the proxy crashed")));
        let mut lines = self.log.summary();
        lines.extend(ended.err().map(|error| error.to_string()));
        (self.log.uses(), lines)
    }
}
