//! The sandbox's name server. It answers from the rules alone, so no query ever leaves.

use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;

use nix::sys::socket::{MsgFlags, recv, send};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, RCODE, ResourceRecord, TYPE};
use tokio::io::Interest;
use tokio::net::{UdpSocket, UnixStream};

use super::accept::{self, Side};
use super::channel::{Init, tell};
use super::setup::Setup;
use super::{admit, names, resolver_files};
use crate::events::Traffic;
use crate::plan::network::{Host, Target, listener_for};
use crate::sys::net::listen_at;

const MAX_QUERY_BYTES: usize = 512;
const TIME_TO_LIVE: u32 = 60;
const MAX_LISTENERS: usize = 256;

/// Listened on even when they are not allowed, so that the summary can name the missing entry.
const COMMON_PORTS: [u16; 3] = [22, 80, 443];

struct NameServer {
    setup: &'static Setup,
    /// Unset if connections are handed over, and so need no listener.
    init: Option<&'static Init>,
    listening: HashSet<SocketAddr>,
}

pub fn serve_on(socket: std::net::UdpSocket, setup: &'static Setup, init: &'static Init) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    tokio::spawn(NameServer { setup, init: Some(init), listening: HashSet::new() }.serve(socket.try_into()?));
    Ok(())
}

/// Answers what comes from one of the sockets that stand in for UDP, until the command closes it.
pub async fn serve_packets(socket: UnixStream, setup: &'static Setup) -> io::Result<()> {
    let (mut server, mut query) = (NameServer { setup, init: None, listening: HashSet::new() }, [0; MAX_QUERY_BYTES]);
    let number = socket.as_raw_fd();
    loop {
        let length = socket.async_io(Interest::READABLE, || Ok(recv(number, &mut query, MsgFlags::empty())?)).await?;
        // A packet can be empty too.
        if length == 0 && socket.ready(Interest::READABLE).await?.is_read_closed() {
            return Ok(());
        } else if let Some(reply) = server.answer(&query[..length]).await {
            let _ = send(number, &reply, MsgFlags::MSG_NOSIGNAL);
        }
    }
}

impl NameServer {
    async fn serve(mut self, socket: UdpSocket) {
        let mut query = [0; MAX_QUERY_BYTES];
        loop {
            let Ok((length, client)) = socket.recv_from(&mut query).await else { continue };
            if let Some(reply) = self.answer(&query[..length]).await {
                let _ = socket.send_to(&reply, client).await;
            }
        }
    }

    async fn answer(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
        let [question] = &query.questions[..] else { return None };
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(question.clone());

        let (rules, wants_address) = (admit::rules(), question.qtype == TYPE::A.into());
        let name = Host::parse(&question.qname.to_string()).filter(|host| matches!(host, Host::Name(_)));
        let name = name.filter(|name| self.init.is_some() || !resolver_files::is_search_attempt(name));
        let own_name = rules.own_name(&nix::unistd::gethostname().unwrap_or_default());
        let is_own =
            |name: &Host| name.bare().rsplit('.').next() == Some("localhost") || own_name.as_ref() == Some(name);
        let address = match name.map(|name| (rules.relayed_ports(&name), name)) {
            Some((_, name)) if is_own(&name) => Some(Ipv4Addr::LOCALHOST),
            Some((Ok(ports), name)) if wants_address => Some(self.relay(&name, &ports).await),
            Some((Ok(_), _)) => None,
            refused => {
                if let Some((Err(refusal), host)) = refused.filter(|_| wants_address) {
                    admit::refuse(&rules, Target { host, port: 0 }, refusal);
                }
                *reply.rcode_mut() = RCODE::NameError;
                None
            }
        };
        if let Some(address) = address.filter(|_| wants_address) {
            let record = RData::A(address.into());
            reply.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, TIME_TO_LIVE, record));
        }
        reply.build_bytes_vec_compressed().ok()
    }

    /// Returns the address inside that stands for `name`, once it is listened on.
    async fn relay(&mut self, name: &Host, ports: &[u16]) -> Ipv4Addr {
        let address = names::address(name);
        for &port in COMMON_PORTS.iter().chain(ports) {
            if let Err(error) = self.listen(listener_for(address, port)).await
                && ports.contains(&port)
            {
                let reason = format!("its port cannot be relayed inside: {error}");
                tell(Traffic::failed(&Target { host: name.clone(), port }, reason));
            }
        }
        address
    }

    async fn listen(&mut self, place: SocketAddr) -> io::Result<()> {
        if let Some(init) = self.init.filter(|_| !self.listening.contains(&place)) {
            if self.listening.len() >= MAX_LISTENERS {
                return Err(io::Error::other("too many are relayed already"));
            }
            accept::on(listen_at(init.socket_for(place.ip()).await?, place)?, Side::Sandbox(self.setup))?;
            self.listening.insert(place);
        }
        Ok(())
    }
}
