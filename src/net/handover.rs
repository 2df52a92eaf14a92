//! The connections and lookups of a run that has no network namespace. The mediator hands each one over.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use tokio::io::Interest;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::accept::{self, Side};
use super::admit::rules;
use super::channel::asynchronous;
use super::dns;
use super::setup::Setup;
use crate::plan::network::{Host, Target};
use crate::sys::descriptors;

/// For a client to name its server, if it speaks first.
const FIRST_WORDS: Duration = Duration::from_millis(250);

/// As many as a run with a network namespace may have listeners, for which descriptors are set aside.
static LOOKUPS: Semaphore = Semaphore::const_new(500);

/// Lookups have a channel of their own, so that they do not wait behind connections. The mediator finds its end of that
/// in the other, which is `main`.
pub fn channels(main: &OwnedFd) -> io::Result<Vec<OwnedFd>> {
    let (lookups, mediators) = descriptors::packet_pair()?;
    descriptors::send(main.as_fd(), &[0], &[mediators.as_fd()])?;
    Ok(vec![lookups, main.try_clone()?])
}

pub fn serve_on(lookups: OwnedFd, connections: OwnedFd, setup: &'static Setup) -> io::Result<()> {
    let (lookups, connections) = (asynchronous(lookups)?, asynchronous(connections)?);
    tokio::spawn(async move {
        while let (Ok(slot), Some((_, socket))) = (LOOKUPS.acquire().await, take(&lookups).await) {
            let serve = async move { dns::serve_packets(asynchronous(socket?)?, setup).await };
            tokio::spawn(async move { drop((serve.await, slot)) });
        }
    });
    tokio::spawn(async move {
        while let Some((dialled, socket)) = take(&connections).await {
            let serve = |sending| async move {
                let (client, dialled) =
                    (std::net::TcpStream::from(socket?), dialled.parse().map_err(io::Error::other)?);
                client.set_nonblocking(true)?;
                accept::attend(client.try_into()?, Some(dialled), Side::Sandbox(setup), sending).await
            };
            accept::in_turn(serve).await;
        }
    });
    Ok(())
}

/// A socket, with the address that the command dialled. Unset once the channel is closed.
async fn take(channel: &UnixStream) -> Option<(String, io::Result<OwnedFd>)> {
    match channel.async_io(Interest::READABLE, || Ok(descriptors::receive(channel.as_fd())?)).await {
        Ok(mut packet) => Some((String::from_utf8(packet.bytes).ok()?, Ok(packet.descriptors.pop()?))),
        // Out of descriptors, which has cost that one socket.
        Err(error) => Some((String::new(), Err(error))),
    }
}

/// Such a run reads the host's own `/etc/hosts`, so it dials the names in there by their addresses.
///
/// This only guesses what was meant. The name is judged and resolved as any other that the command could have dialled.
pub async fn by_name(target: Target, client: &TcpStream) -> Target {
    let Host::Ip(address) = target.host else { return target };
    let hosts = if address.is_loopback() { Vec::new() } else { std::fs::read("/etc/hosts").unwrap_or_default() };
    let hosts = String::from_utf8_lossy(&hosts);
    let lines = hosts.lines().map(|line| line.split('#').next().unwrap_or_default().split_whitespace());
    let names = lines.filter_map(|mut words| (words.next()?.parse() == Ok(address)).then_some(words)).flatten();
    let mut targets = Vec::from_iter(names.filter_map(Host::parse).map(|host| Target { host, ..target }));
    targets.push(target.clone());
    targets.sort_by_key(|it| rules().admit(it).is_err());
    let mut first = [0; 2048];
    let length = match targets.len() {
        1 => 0,
        _ => timeout(FIRST_WORDS, client.peek(&mut first)).await.unwrap_or(Ok(0)).unwrap_or(0),
    };
    let is_named = |it: &&Target| memchr::memmem::find(&first[..length], it.host.to_string().as_bytes()).is_some();
    let named = targets.iter().filter(is_named).max_by_key(|it| it.host.to_string().len());
    named.or(targets.first()).cloned().unwrap_or(target)
}
