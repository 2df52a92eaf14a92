//! Connections that name no proxy: the address that was dialled says where each one goes.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use tokio::net::{TcpSocket, TcpStream};

use super::gateway::{Gateway, Sending, Side};
use super::inside::listen_at;
use super::{proxy, pump, tunnel};
use crate::plan::network::{Host, LOCALHOST_ADDRESSES, RELAY_RANGE, Target, listener_for};

/// Past this, the oldest name gives up its address.
const MAX_NAMES: usize = 8192;
const MAX_LISTENERS: usize = 256;

/// Listened on even when they are not allowed, so that the summary can name the missing entry.
const COMMON_PORTS: [u16; 3] = [22, 80, 443];

/// The range's first address is the interface's own.
const FIRST_ADDRESS: u32 = RELAY_RANGE.addr().to_bits() + 2;

#[derive(Default)]
pub struct Relay {
    names: Mutex<Names>,
    listening: tokio::sync::Mutex<HashSet<SocketAddr>>,
}

#[derive(Default)]
struct Names {
    by_slot: HashMap<usize, Host>,
    slots: HashMap<Host, usize>,
    next: usize,
}

impl Names {
    fn address(&mut self, name: &Host) -> Ipv4Addr {
        let slot = self.slots.get(name).copied().unwrap_or_else(|| {
            let slot = self.next;
            self.next = (slot + 1) % MAX_NAMES;
            if let Some(oldest) = self.by_slot.insert(slot, name.clone()) {
                self.slots.remove(&oldest);
            }
            self.slots.insert(name.clone(), slot);
            slot
        });
        Ipv4Addr::from_bits(FIRST_ADDRESS + slot as u32)
    }

    fn name(&self, address: Ipv4Addr) -> Option<Host> {
        self.by_slot.get(&(address.to_bits().checked_sub(FIRST_ADDRESS)? as usize)).cloned()
    }
}

impl Relay {
    /// Turns an address that was handed out back into its name.
    pub fn named(&self, target: Target) -> Target {
        let Host::Ip(IpAddr::V4(address)) = target.host else { return target };
        Target { host: self.names.lock().unwrap().name(address).unwrap_or(target.host), ..target }
    }
}

/// Returns the address inside that stands for `name`, once it is listened on.
pub async fn open(gateway: &Arc<Gateway>, name: &Host, ports: &[u16]) -> Ipv4Addr {
    let address = gateway.relay.names.lock().unwrap().address(name);
    let mut listening = gateway.relay.listening.lock().await;
    for &port in COMMON_PORTS.iter().chain(ports) {
        let place = listener_for(address, port);
        if listening.contains(&place) {
            continue;
        }
        let listen = async {
            if listening.len() >= MAX_LISTENERS {
                return Err(io::Error::other("too many are relayed already"));
            }
            gateway.accept_on(listen_at(gateway.sockets.fresh(false).await?, place)?, Side::Sandbox)
        };
        match listen.await {
            Ok(()) => drop(listening.insert(place)),
            Err(error) if ports.contains(&port) => {
                let reason = format!("its port cannot be relayed inside: {error}");
                gateway.log.failed(&Target { host: name.clone(), port }, &reason);
            }
            Err(_) => {}
        }
    }
    address
}

/// Serves a connection that was made in the sandbox.
pub async fn outward(gateway: &Arc<Gateway>, client: TcpStream, sending: Sending) -> io::Result<()> {
    let dialled = client.local_addr()?;
    if dialled == (Ipv4Addr::LOCALHOST, gateway.network.listeners.proxy_port).into() {
        return proxy::serve(gateway, client, sending).await;
    }
    let target = gateway.relay.named(Target { host: Host::Ip(dialled.ip()), port: dialled.port() });
    // A listener on every address also gets what was meant for the sandbox's own loopback.
    if target.host.is_loopback() && gateway.network.admit(&target).is_err() {
        return client.set_zero_linger();
    }
    match tunnel::open(gateway, target.clone()).await {
        Ok(tunnel) => tunnel.serve(client, Vec::new(), sending).await,
        Err(failure) if target.port == 80 => super::http::refuse(client, &target, &failure).await,
        Err(_) => client.set_zero_linger(),
    }
}

/// Serves a connection to a published port.
pub async fn inward(gateway: &Gateway, client: TcpStream, port: u16) -> io::Result<()> {
    for address in LOCALHOST_ADDRESSES {
        let Ok(socket) = gateway.sockets.fresh(address.is_ipv6()).await else { continue };
        if let Ok(server) = TcpSocket::from_std_stream(socket.into()).connect((address, port).into()).await {
            server.set_nodelay(true)?;
            return pump::sockets(&gateway.pipes, client, server, None).await;
        }
    }
    client.set_zero_linger()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_address_until_the_table_has_gone_round() {
        let (mut names, name) = (Names::default(), |number: usize| Host::Name(format!("n{number}.test")));
        let first = names.address(&name(0));
        (1..MAX_NAMES).for_each(|number| assert_ne!(names.address(&name(number)), first));
        assert_eq!((names.address(&name(0)), names.name(first)), (first, Some(name(0))));
        assert_eq!(names.address(&name(MAX_NAMES)), first);
        assert_eq!((names.slots.len(), names.name(first)), (MAX_NAMES, Some(name(MAX_NAMES))));
    }
}
