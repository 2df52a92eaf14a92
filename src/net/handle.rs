//! The supervisor's side of the gateway. It starts the process at the first lookup or connection, and reads neither.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::channel::{Order, send};
use super::fetch::Renewal;
use super::handover;
use super::process::ARGUMENT;
use super::setup::Setup;
use crate::error::{Context, Error, Result};
use crate::events::{Event, Sink, Traffic};
use crate::plan::network::{Network, OwnLoopback, Publish, Trust};
use crate::plan::{Plan, Staged};
use crate::sys::{descriptors, entry};
use crate::text::shown;

/// The C library's resolver reads these. The gateway gets no other variable of the caller's.
const RESOLVER_VARIABLES: [&str; 3] = ["LOCALDOMAIN", "RES_OPTIONS", "HOSTALIASES"];
/// Longer than a login refresh can take, with its waits for locks.
const LAST_WORK_TIME: Duration = Duration::from_secs(300);

/// For the gateway to take up new rules.
const ANSWER_TIME: Duration = Duration::from_secs(30);

pub struct Gateway {
    state: State,
    /// Each with the host's port that it has got.
    published: Vec<(Publish, u16)>,
    /// Each with whether its last try failed.
    renewals: Vec<(Renewal, bool)>,
}

/// The listeners on the host that new rules need, each with what it is for.
pub struct NewPorts(Vec<(Publish, TcpListener)>);

enum State {
    Unused(Box<Unused>),
    /// `unanswered` counts the rules that it has yet to take up.
    Running {
        process: Child,
        orders: Option<OwnedFd>,
        events: OwnedFd,
        unanswered: usize,
    },
    Ended(Result<()>),
}

struct Unused {
    setup: Setup,
    network: Network,
    init: OwnedFd,
    /// The name server's socket and the listeners, once init has sent them. Or else the mediator's channels.
    inside: Vec<OwnedFd>,
    published: Vec<(Publish, TcpListener)>,
}

impl Gateway {
    /// Also returns the end of the channel for sockets that init gets, or the mediator. `None` if the plan needs no gateway.
    pub fn prepare(
        plan: &Plan,
        staged: &mut Staged,
        update_command: Option<String>,
        loopback: Option<OwnLoopback>,
    ) -> Result<Option<(Self, OwnedFd)>> {
        // Without a gateway, this only stages the caller's own certificates.
        let setup = Setup { update_command, loopback, ..Setup::prepare(plan, staged)? };
        let prepare = || Self::new(setup, Network { trust: Trust::default(), ..plan.network.clone() });
        plan.network.mode.has_gateway().then(prepare).transpose()
    }

    fn new(setup: Setup, network: Network) -> Result<(Self, OwnedFd)> {
        let published: Vec<_> = network.publish.iter().map(publish).collect::<Result<_>>()?;
        let ports = published.iter().map(with_port).collect();
        let (init, inner) = descriptors::packet_pair().context("cannot make the gateway's channel")?;
        let held = network.secrets.iter().filter(|secret| setup.broker.iter().any(|it| it.holds(&secret.env)));
        let renewals = held.filter_map(Renewal::of).map(|renewal| (renewal, false)).collect();
        let handovers = setup.loopback.map(|_| handover::channels(&init)).transpose();
        let inside = handovers.context("cannot make the gateway's channel")?.unwrap_or_default();
        let state = State::Unused(Box::new(Unused { setup, network, init, inside, published }));
        Ok((Self { state, published: ports, renewals }, inner))
    }

    /// The optional secrets that the launch could not get.
    pub fn missing_secrets(&self) -> impl Iterator<Item = Event> {
        let broker = if let State::Unused(unused) = &self.state { unused.setup.broker.as_ref() } else { None };
        broker.into_iter().flat_map(|broker| broker.missing.clone()).map(|message| Event::SecretMissing { message })
    }

    /// Fetches those whose `ttl` is over, without waiting for any. Returns when to call it again.
    pub fn renew_secrets(&mut self, sink: &mut dyn Sink) -> Option<Duration> {
        for (renewal, has_failed) in &mut self.renewals {
            let Some(value) = renewal.advance() else { continue };
            let (env, is_news) = (&renewal.secret.env, !std::mem::replace(has_failed, value.is_err()));
            match (value, &self.state) {
                (Ok(value), State::Unused(unused)) => unused.setup.broker.iter().for_each(|it| it.renew(env, &value)),
                (Ok(value), State::Running { orders: Some(orders), .. }) => {
                    // A gateway that is gone is noticed by its events.
                    let _ = send(orders.as_fd(), &Order::Secret(env.clone(), value), &[]);
                }
                (Err(error), _) if is_news => {
                    sink.emit(Event::SecretMissing { message: format!("{}; its last value stays", error.message()) })
                }
                _ => {}
            }
        }
        self.renewals.iter().map(|(renewal, _)| renewal.wait()).min()
    }

    /// The host's port and the sandbox's, for each that is published.
    pub fn ports(&self) -> impl Iterator<Item = (u16, u16)> {
        self.published.iter().map(|(asked, outer)| (*outer, asked.inner))
    }

    /// Takes the host's ports that `network` adds. It is an error if the gateway is lost.
    pub fn take_ports(&self, network: &Network) -> Result<NewPorts> {
        if let State::Ended(result) = &self.state {
            return result.clone().and(Err(Error::new("the run has lost its network")));
        }
        let is_new = |port: &&Publish| !self.published.iter().any(|(own, _)| is_same(own, port));
        network.publish.iter().filter(is_new).map(publish).collect::<Result<_>>().map(NewPorts)
    }

    /// Returns once the rules are in force. `inside` are the listeners that they add.
    pub fn change(
        &mut self,
        network: &Network,
        inside: Vec<OwnedFd>,
        ports: NewPorts,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let is_kept = |own: &Publish| network.publish.iter().any(|port| is_same(own, port));
        self.published.retain(|(own, _)| is_kept(own));
        self.published.extend(ports.0.iter().map(with_port));
        if matches!(&self.state, State::Unused(unused) if unused.inside.is_empty()) {
            self.serve(sink);
        }
        match &mut self.state {
            State::Unused(unused) => {
                unused.network = network.clone();
                unused.inside.extend(inside);
                unused.published.retain(|(own, _)| is_kept(own));
                unused.published.extend(ports.0);
            }
            State::Running { orders: Some(orders), unanswered, .. } => {
                *unanswered += 1;
                let sent = hand_over(orders.as_fd(), network, &ports.0, &Order::Accept, &inside);
                sent.context("cannot reach the gateway")?;
            }
            _ => {}
        }
        // It must not go on under rules that are too wide.
        self.serve_while(|unanswered| unanswered > 0, ANSWER_TIME, sink)
    }

    /// Call `serve` when one of these is readable.
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        match &self.state {
            State::Unused(unused) if unused.inside.is_empty() => vec![unused.init.as_fd()],
            State::Unused(unused) => {
                let published = unused.published.iter().map(|(_, listener)| listener.as_fd());
                unused.inside.iter().map(AsFd::as_fd).chain(published).collect()
            }
            State::Running { events, .. } => vec![events.as_fd()],
            State::Ended(_) => Vec::new(),
        }
    }

    /// A gateway that is lost is not started again. Its listeners close with it, so every connection fails from then on.
    pub fn serve(&mut self, sink: &mut dyn Sink) {
        let state = std::mem::replace(&mut self.state, State::Ended(Ok(())));
        self.state = state.advance(sink).unwrap_or_else(|cause| {
            let cause = shown(cause.to_string());
            let error = Error::new(format!("the run lost its network: {cause}"));
            sink.emit(Event::GatewayLost { cause });
            State::Ended(Err(error))
        });
    }

    /// Runs once every process inside is gone. Waits until their last bytes are delivered, and a new login is saved.
    pub fn finish(mut self, sink: &mut dyn Sink) -> Result<()> {
        while matches!(self.state, State::Unused(_)) && self.is_ready_within(Duration::ZERO) {
            self.serve(sink);
        }
        if let State::Running { orders, .. } = &mut self.state {
            *orders = None;
        }
        self.serve_while(|_| true, LAST_WORK_TIME, sink)
    }

    /// `waits` is given the number of unanswered rules. A gateway that takes longer than `patience` is killed.
    fn serve_while(&mut self, waits: fn(usize) -> bool, patience: Duration, sink: &mut dyn Sink) -> Result<()> {
        let deadline = Instant::now() + patience;
        while let State::Running { process, unanswered, .. } = &mut self.state
            && waits(*unanswered)
        {
            if Instant::now() >= deadline {
                let _ = process.kill();
            }
            if self.is_ready_within(Duration::from_secs(1)) {
                self.serve(sink);
            }
        }
        if let State::Ended(result) = &self.state { result.clone() } else { Ok(()) }
    }

    fn is_ready_within(&self, time: Duration) -> bool {
        let mut sources: Vec<_> = self.descriptors().into_iter().map(|it| PollFd::new(it, PollFlags::POLLIN)).collect();
        poll(&mut sources, time.try_into().unwrap_or(PollTimeout::MAX)).is_ok_and(|ready| ready > 0)
    }
}

impl State {
    fn advance(self, sink: &mut dyn Sink) -> Result<Self> {
        match self {
            Self::Unused(mut unused) if unused.inside.is_empty() => {
                let sockets = descriptors::receive(unused.init.as_fd()).context("cannot take the gateway's sockets")?;
                unused.inside = sockets.descriptors;
                // Without them the launch has failed, and init says why.
                Ok(if unused.inside.is_empty() { Self::Ended(Ok(())) } else { Self::Unused(unused) })
            }
            Self::Unused(unused) => unused.start().context("cannot start the gateway"),
            Self::Running { mut process, orders, events, mut unanswered } => {
                let bytes = descriptors::receive(events.as_fd()).map(|packet| packet.bytes).unwrap_or_default();
                if let Ok(event) = serde_json::from_slice(&bytes) {
                    tracing::debug!(?event);
                    match event {
                        Traffic::RulesReplaced => unanswered = unanswered.saturating_sub(1),
                        event => sink.emit(Event::Network(event)),
                    }
                    return Ok(Self::Running { process, orders, events, unanswered });
                }
                // If it has closed the channel by exiting, its status stands.
                let _ = process.kill();
                let end = process.wait_with_output().context("cannot wait for the gateway")?;
                match String::from_utf8_lossy(&end.stderr).trim() {
                    _ if end.status.success() && orders.is_none() => Ok(Self::Ended(Ok(()))),
                    "" => Err(Error::new(format!("the gateway ended ({})", end.status))),
                    last_words => Err(Error::new(last_words)),
                }
            }
            Self::Ended(_) => Ok(self),
        }
    }
}

impl Unused {
    /// A fresh `execve`, since a fork would copy the caller's environment and all that the compiler has read.
    fn start(self) -> io::Result<State> {
        let ((orders, stdin), (events, stdout)) = (descriptors::packet_pair()?, descriptors::packet_pair()?);
        let variables = RESOLVER_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        let mut command = entry::own_command();
        command.arg(ARGUMENT).env_clear().envs(variables).env("LD_LIBRARY_PATH", entry::loaded_library_path()?);
        let process = command.stdin(stdin).stdout(stdout).stderr(Stdio::piped()).process_group(0).spawn()?;
        drop(command);
        let sent = send(orders.as_fd(), &self.setup, &[self.init.as_fd()]);
        match sent
            .and_then(|()| hand_over(orders.as_fd(), &self.network, &self.published, &Order::Listen, &self.inside))
        {
            // It has ended already, and the next `advance` learns why.
            Err(error) if [io::ErrorKind::BrokenPipe, io::ErrorKind::ConnectionReset].contains(&error.kind()) => {}
            sent => sent?,
        }
        Ok(State::Running { process, orders: Some(orders), events, unanswered: 1 })
    }
}

fn hand_over(
    orders: BorrowedFd,
    network: &Network,
    published: &[(Publish, TcpListener)],
    listen: &Order,
    inside: &[OwnedFd],
) -> io::Result<()> {
    send(orders, &Order::Rules(network.clone().into()), &[])?;
    published.iter().try_for_each(|(port, listener)| send(orders, &Order::Publish(port.inner), &[listener.as_fd()]))?;
    send(orders, listen, &inside.iter().map(AsFd::as_fd).collect::<Vec<_>>())
}

fn is_same(a: &Publish, b: &Publish) -> bool {
    (a.outer, a.inner) == (b.outer, b.inner)
}

fn with_port((asked, listener): &(Publish, TcpListener)) -> (Publish, u16) {
    (asked.clone(), listener.local_addr().map_or(asked.outer, |address| address.port()))
}

fn publish(asked @ Publish { outer, inner, origin }: &Publish) -> Result<(Publish, TcpListener)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, *outer)).map_err(|error| {
        Error::new(format!("cannot listen on the host's port {outer}: {error}"))
            .origin(origin)
            .help(format!("choose another with --publish PORT:{inner}"))
    })?;
    Ok((asked.clone(), listener))
}
