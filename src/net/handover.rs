//! The connections and lookups of a run that has no network namespace. The mediator hands each one over.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use tokio::io::Interest;
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use super::accept::{self, Side};
use super::admit::rules;
use super::channel::asynchronous;
use super::dns;
use super::setup::Setup;
use crate::plan::network::{Handover, Host, Target};
use crate::sys::descriptors;

/// For a client to name its server, if it speaks first.
const FIRST_WORDS: Duration = Duration::from_millis(250);

pub fn serve_on(channel: OwnedFd, setup: &'static Setup) -> io::Result<()> {
    let channel = asynchronous(channel)?;
    tokio::spawn(async move { while matches!(take(&channel, setup).await, Ok(true)) {} });
    Ok(())
}

/// False once the channel is closed.
async fn take(channel: &UnixStream, setup: &'static Setup) -> io::Result<bool> {
    let mut packet = channel.async_io(Interest::READABLE, || Ok(descriptors::receive(channel.as_fd())?)).await?;
    match (serde_json::from_slice(&packet.bytes), packet.descriptors.pop()) {
        (Ok(Handover::Connection(dialled)), Some(socket)) => {
            let socket = std::net::TcpStream::from(socket);
            let client = socket.set_nonblocking(true).and_then(|()| TcpStream::from_std(socket));
            let side = Side::Sandbox(setup);
            accept::in_turn(|sending| async move { accept::attend(client?, Some(dialled), side, sending).await }).await;
        }
        (Ok(Handover::Lookups), Some(socket)) => {
            accept::in_turn(|_| async move { dns::serve_packets(asynchronous(socket)?, setup).await }).await;
        }
        _ => {}
    }
    Ok(!packet.bytes.is_empty())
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
