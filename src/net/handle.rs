//! The supervisor's side of the gateway. It starts the process at the first lookup or connection, and reads neither.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::channel::{Order, send};
use super::process::ARGUMENT;
use super::setup::Setup;
use crate::error::{Context, Error, Result};
use crate::events::{Event, Sink};
use crate::plan::network::{Network, Publish, Trust};
use crate::plan::{Plan, Staged};
use crate::sys::{descriptors, entry};
use crate::text::shown;

/// The C library's resolver reads these. The gateway gets no other variable of the caller's.
const RESOLVER_VARIABLES: [&str; 3] = ["LOCALDOMAIN", "RES_OPTIONS", "HOSTALIASES"];
/// Longer than a login refresh can take, with its waits for locks.
const LAST_WORK_TIME: Duration = Duration::from_secs(300);

pub struct Gateway(State);

enum State {
    Unused(Box<Unused>),
    Running { process: Child, orders: Option<OwnedFd>, events: OwnedFd },
    Ended(Result<()>),
}

struct Unused {
    setup: Setup,
    network: Network,
    init: OwnedFd,
    /// The name server's socket and the listeners, once init has sent them.
    inside: Vec<OwnedFd>,
    /// On the host, each with the port inside that it leads to.
    published: Vec<(TcpListener, u16)>,
}

impl Gateway {
    /// Also returns init's end of the channel for sockets. `None` if the plan needs no gateway.
    pub fn prepare(plan: &Plan, staged: &mut Staged) -> Result<Option<(Self, OwnedFd)>> {
        // Without a gateway, this only stages the caller's own certificates.
        let setup = Setup::prepare(plan, staged)?;
        let prepare = || Self::new(setup, Network { trust: Trust::default(), ..plan.network.clone() });
        plan.network.mode.has_gateway().then(prepare).transpose()
    }

    fn new(setup: Setup, network: Network) -> Result<(Self, OwnedFd)> {
        let published = network.publish.iter().map(publish).collect::<Result<_>>()?;
        let (init, inner) = descriptors::packet_pair().context("cannot make the gateway's channel")?;
        Ok((Self(State::Unused(Box::new(Unused { setup, network, init, inside: Vec::new(), published }))), inner))
    }

    /// Call `serve` when one of these is readable.
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        match &self.0 {
            State::Unused(unused) if unused.inside.is_empty() => vec![unused.init.as_fd()],
            State::Unused(unused) => {
                let published = unused.published.iter().map(|(listener, _)| listener.as_fd());
                unused.inside.iter().map(AsFd::as_fd).chain(published).collect()
            }
            State::Running { events, .. } => vec![events.as_fd()],
            State::Ended(_) => Vec::new(),
        }
    }

    /// A gateway that is lost is not started again. Its listeners close with it, so every connection fails from then on.
    pub fn serve(&mut self, sink: &mut dyn Sink) {
        let state = std::mem::replace(&mut self.0, State::Ended(Ok(())));
        self.0 = state.advance(sink).unwrap_or_else(|cause| {
            let cause = shown(cause.to_string());
            let error = Error::new(format!("the run lost its network: {cause}"));
            sink.emit(Event::GatewayLost { cause });
            State::Ended(Err(error))
        });
    }

    /// Runs once every process inside is gone. Waits until their last bytes are delivered, and a new login is saved.
    pub fn finish(mut self, sink: &mut dyn Sink) -> Result<()> {
        while matches!(self.0, State::Unused(_)) && self.is_ready_within(Duration::ZERO) {
            self.serve(sink);
        }
        let deadline = Instant::now() + LAST_WORK_TIME;
        while let State::Running { process, orders, .. } = &mut self.0 {
            *orders = None;
            if Instant::now() >= deadline {
                let _ = process.kill();
            }
            if self.is_ready_within(Duration::from_secs(1)) {
                self.serve(sink);
            }
        }
        if let State::Ended(result) = self.0 { result } else { Ok(()) }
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
            Self::Running { mut process, orders, events } => {
                let bytes = descriptors::receive(events.as_fd()).map(|packet| packet.bytes).unwrap_or_default();
                if let Ok(event) = serde_json::from_slice(&bytes) {
                    tracing::debug!(?event);
                    sink.emit(Event::Network(event));
                    return Ok(Self::Running { process, orders, events });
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
        let hand_over = || {
            send(orders.as_fd(), &self.setup, &[self.init.as_fd()])?;
            send(orders.as_fd(), &Order::Rules(self.network.into()), &[])?;
            for (listener, inner) in &self.published {
                send(orders.as_fd(), &Order::Publish(*inner), &[listener.as_fd()])?;
            }
            send(orders.as_fd(), &Order::Listen, &self.inside.iter().map(AsFd::as_fd).collect::<Vec<_>>())
        };
        match hand_over() {
            // It has ended already, and the next `advance` learns why.
            Err(error) if [io::ErrorKind::BrokenPipe, io::ErrorKind::ConnectionReset].contains(&error.kind()) => {}
            sent => sent?,
        }
        Ok(State::Running { process, orders: Some(orders), events })
    }
}

fn publish(Publish { outer, inner, origin }: &Publish) -> Result<(TcpListener, u16)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, *outer)).map_err(|error| {
        Error::new(format!("cannot listen on the host's port {outer}: {error}"))
            .origin(origin)
            .help(format!("choose another with --publish PORT:{inner}"))
    })?;
    Ok((listener, *inner))
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpStream, UdpSocket};

    use super::*;
    use crate::events::Traffic;
    use crate::origin::Origin;
    use crate::plan::network::{Listeners, Mode, Pattern, Rule};

    impl Sink for Vec<Traffic> {
        fn emit(&mut self, event: Event) {
            let Event::Network(event) = event else { panic!("{event:?}") };
            self.push(event);
        }
    }

    /// The test's program is no `sandbox-run`, so this starts the gateway as the library does.
    #[test]
    fn new_rules_close_the_connections_that_they_do_not_allow_and_no_other() {
        let [proxy, kept, dropped] = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let address = |listener: &TcpListener| listener.local_addr().unwrap();
        let rule =
            |server| Rule { host: Pattern::parse(&address(server).to_string()).unwrap(), origin: Origin::Flag("") };
        let listeners = Listeners { proxy_port: address(&proxy).port(), ..Listeners::default() };
        let allow = vec![rule(&kept), rule(&dropped)];
        let mut network = Network { mode: Mode::Allowlist, allow, listeners, ..Network::default() };
        let (mut gateway, init) = Gateway::new(Setup::default(), network.clone()).unwrap();
        let dns = UdpSocket::bind("127.0.0.1:0").unwrap();
        descriptors::send(init.as_fd(), &[0], &[dns.as_fd(), proxy.as_fd()]).unwrap();
        let mut events = Vec::new();
        // Takes the sockets, and then starts the process.
        (0..2).for_each(|_| gateway.serve(&mut events));

        let connect = |server: &TcpListener| {
            let (mut client, mut reply) = (TcpStream::connect(address(&proxy)).unwrap(), [0; 12]);
            client.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
            let request = [&[5, 1, 0, 5, 1, 0, 1, 127, 0, 0, 1][..], &address(server).port().to_be_bytes()].concat();
            client.write_all(&request).and_then(|()| client.read_exact(&mut reply)).unwrap();
            (reply[3] == 0).then(|| (client, server.accept().unwrap().0))
        };
        let carries =
            |(client, server): &mut (TcpStream, TcpStream)| server.write_all(b"x").and(client.read_exact(&mut [0]));
        let [mut first, mut second] = [&kept, &dropped].map(|server| connect(server).unwrap());
        carries(&mut first).and(carries(&mut second)).unwrap();

        network.allow.pop();
        let State::Running { orders: Some(orders), .. } = &gateway.0 else { panic!("it does not run") };
        send(orders.as_fd(), &Order::Rules(network.into()), &[]).unwrap();
        assert_eq!(second.0.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::ConnectionReset);
        assert_eq!(second.1.read(&mut [0]).unwrap(), 0);
        assert!(connect(&dropped).is_none());
        carries(&mut first).unwrap();

        drop(first);
        gateway.finish(&mut events).unwrap();
        use Traffic::{Allowed, Refused};
        assert!(matches!(events[..], [Allowed { .. }, Allowed { .. }, Refused { .. }, Refused { .. }]), "{events:?}");
    }
}
