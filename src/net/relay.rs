//! Finds out where a connection wants to go: from the address that was dialled, or at the proxy's port from HTTP or SOCKS5.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use hyper_util::rt::TokioIo;
use nix::sys::socket::AddressFamily;
use tokio::net::{TcpSocket, TcpStream};

use super::admit::{Gate, rules};
use super::channel::Init;
use super::http::{self, Connection};
use super::pump::{self, Sending};
use super::setup::Setup;
use super::stream::in_time;
use super::tunnel::Tunnel;
use super::{names, resolver_files, socks};
use crate::plan::network::{Host, LOCALHOST_ADDRESSES, Target};
use crate::sys::net::{is_taken, tcp_socket};

/// Serves a connection that was made in the sandbox.
pub async fn outward(
    setup: &'static Setup,
    gate: &Gate,
    client: TcpStream,
    dialled: Option<SocketAddr>,
    sending: Sending,
) -> io::Result<()> {
    let dialled = dialled.map_or_else(|| client.local_addr(), Ok)?;
    if dialled == (Ipv4Addr::LOCALHOST, rules().listeners.proxy_port).into() {
        return proxy(setup, gate, client, sending).await;
    }
    let target = names::named(Target { host: Host::Ip(dialled.ip()), port: dialled.port() });
    let target = resolver_files::by_name(setup, target, Some(&client)).await;
    // A listener on every address also gets what was meant for the sandbox's own loopback. That is no refusal.
    let is_stray = target.host.is_loopback() && !rules().listeners.addresses.contains(&dialled);
    if is_stray && rules().admit(&target).is_err() {
        return client.set_zero_linger();
    }
    match setup.dialer.dial_tunnel(gate, &target).await {
        Ok(link) => Tunnel { setup, gate, target, link }.serve(client, Vec::new(), sending).await,
        Err(failure) if target.port == 80 => http::refuse(client, &target, &failure).await,
        Err(_) => client.set_zero_linger(),
    }
}

async fn proxy(setup: &'static Setup, gate: &Gate, mut client: TcpStream, sending: Sending) -> io::Result<()> {
    let mut first = [0];
    in_time(client.peek(&mut first)).await?;
    if first == [socks::VERSION] {
        let target = names::named(in_time(socks::accept(&mut client)).await?);
        let target = resolver_files::by_name(setup, target, None).await;
        let link = setup.dialer.dial_tunnel(gate, &target).await;
        socks::reply(&mut client, link.as_ref().err()).await?;
        let Ok(link) = link else { return Ok(()) };
        return Tunnel { setup, gate, target, link }.serve(client, Vec::new(), sending).await;
    }
    let Some((target, link, upgraded)) = Connection::new(setup, gate, None, None).serve(client).await? else {
        return Ok(());
    };
    let parts = upgraded.downcast::<TokioIo<TcpStream>>().map_err(|_| io::ErrorKind::InvalidData)?;
    Tunnel { setup, gate, target, link }.serve(parts.io.into_inner(), parts.read_buf.to_vec(), sending).await
}

/// Serves a connection to a published port.
pub async fn inward(setup: &Setup, init: &Init, client: TcpStream, port: u16) -> io::Result<()> {
    let addresses = match setup.loopback {
        // It would reach a server of the host's that listens on every address.
        Some(own) if is_taken(own.guard, port) => return client.set_zero_linger(),
        Some(own) => [own.ipv4.into(), own.ipv6.into()],
        None => LOCALHOST_ADDRESSES,
    };
    for address in addresses {
        let socket = match setup.loopback {
            Some(_) => Ok(tcp_socket(AddressFamily::Inet)?),
            None => init.socket_for(address).await,
        };
        let Ok(socket) = socket else { continue };
        if let Ok(server) = TcpSocket::from_std_stream(socket.into()).connect((address, port).into()).await {
            server.set_nodelay(true)?;
            return pump::sockets(client, server, None).await;
        }
    }
    client.set_zero_linger()
}
