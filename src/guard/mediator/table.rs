//! The sockets that the mediator has made for the command.
//!
//! A container forbids taking a descriptor from another process. So we keep a copy of each from the start, until it
//! listens or is connected. A copy keeps a socket open after the command has closed it, so those are swept out.

use std::collections::HashMap;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::RETRY;
use super::caller::Descriptor;
use crate::sys::descriptors;
use crate::sys::processes::{self, Table};

/// So long after a bind, a port that was only tried is free again for the host.
const LINGER: Duration = Duration::from_secs(1);
/// A sweep reads every descriptor inside, so it waits until the table has doubled, and grown by this.
const SLACK: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Tcp {
        is_ipv6: bool,
    },
    /// Stands in for a UDP socket. It is one end of a pair, so whatever it sends goes to the gateway's name server.
    Lookups {
        is_ipv6: bool,
    },
    Unix,
    Netlink,
}

pub struct Socket {
    pub kind: Kind,
    /// For `Lookups`, the other end if no gateway has it.
    pub copy: Option<OwnedFd>,
    /// The addresses that the command believes it has, as the kernel would give them.
    pub name: Option<Vec<u8>>,
    pub peer: Option<Vec<u8>>,
    /// While it connects to a server of the command's.
    pub guard: Option<Rc<TcpListener>>,
    pub last_seen: Descriptor,
}

pub struct SocketTable {
    /// By inode.
    pub sockets: HashMap<u64, Socket>,
    after_sweep: usize,
    due: Option<Instant>,
    /// Those that could not connect, each with the time of that.
    failed: HashMap<u64, Instant>,
    looked: Instant,
}

impl SocketTable {
    pub fn new() -> Self {
        // The command has its own limit by now.
        let _ = descriptors::raise_limit();
        Self { sockets: HashMap::new(), after_sweep: 0, due: None, failed: HashMap::new(), looked: Instant::now() }
    }

    pub fn add(&mut self, inode: u64, socket: Socket) {
        if self.sockets.len() > 2 * self.after_sweep + SLACK {
            self.sweep();
        }
        self.sockets.insert(inode, socket);
    }

    pub fn sweep_soon(&mut self) {
        self.due.get_or_insert(Instant::now() + LINGER);
    }

    /// Our copy would keep it in the command's `epoll`, where it is ready for ever.
    pub fn expect_close(&mut self, inode: u64) {
        self.failed.insert(inode, Instant::now());
    }

    /// Does what is due, and gives the time until it should be called again.
    pub fn tend(&mut self) -> Option<Duration> {
        if self.looked.elapsed() >= RETRY {
            self.looked = Instant::now();
            self.failed.retain(|inode, since| {
                let failed = self.sockets.get(inode).filter(|socket| socket.peer.is_none());
                let is_closed = failed.is_some_and(|socket| socket.last_seen.socket() != Ok(*inode));
                !(is_closed && self.sockets.remove(inode).is_some()) && since.elapsed() < LINGER
            });
        }
        if self.due.take_if(|due| *due <= Instant::now()).is_some() {
            self.sweep();
        }
        let sweep = self.due.map(|due| due.saturating_duration_since(Instant::now()));
        if self.failed.is_empty() { sweep } else { Some(RETRY) }
    }

    pub fn sweep(&mut self) {
        let is_lost = |(&inode, socket): (&u64, &Socket)| {
            (socket.guard.is_none() && socket.last_seen.socket() != Ok(inode)).then_some(inode)
        };
        let mut lost: Vec<_> = self.sockets.iter().filter_map(is_lost).collect();
        // Twice, since one may pass from a parent to its new child behind our back.
        for _ in 0..2 {
            let open = if lost.is_empty() { HashMap::new() } else { open_sockets() };
            lost.retain(|inode| {
                let found = self.sockets.get_mut(inode).zip(open.get(inode));
                found.map(|(socket, descriptor)| socket.last_seen = *descriptor).is_none()
            });
        }
        lost.iter().for_each(|inode| drop(self.sockets.remove(inode)));
        self.after_sweep = self.sockets.len();
    }
}

fn open_sockets() -> HashMap<u64, Descriptor> {
    let Ok(table) = Table::open() else { return HashMap::new() };
    let descriptors = processes::descendants().into_iter().flat_map(|process| {
        // Once the first thread has exited, only the others show the descriptors.
        let other = || table.numbered(&format!("{}/task", process.pid)).ok()?.pop();
        let thread = (process.state == 'Z').then(other).flatten().unwrap_or(process.pid);
        let numbers = table.numbered(&format!("{thread}/fd")).unwrap_or_default();
        numbers.into_iter().map(move |number| Descriptor { thread, number: number as i32 })
    });
    descriptors.filter_map(|descriptor| Some((descriptor.socket().ok()?, descriptor))).collect()
}
