//! The connections and lookups of a run that has no network namespace. The mediator hands each one over.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::Semaphore;

use super::accept::{self, Side};
use super::channel::asynchronous;
use super::dns;
use super::setup::Setup;
use crate::sys::descriptors;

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
        while let Some((_, socket)) = take(&lookups).await {
            // One too many is closed, so that its sends fail at once.
            let Ok(slot) = LOOKUPS.try_acquire() else { continue };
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
