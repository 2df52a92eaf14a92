//! The sandbox's name server. It answers from the rules alone, so no query ever leaves.

use std::net::Ipv4Addr;
use std::sync::Arc;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, RCODE, ResourceRecord, TYPE};
use tokio::net::UdpSocket;

use super::gateway::Gateway;
use super::relay;
use crate::plan::network::{Host, Target};

const MAX_QUERY_BYTES: usize = 512;
const TIME_TO_LIVE: u32 = 60;

pub async fn serve(gateway: Arc<Gateway>, socket: UdpSocket) {
    let mut query = [0; MAX_QUERY_BYTES];
    loop {
        let Ok((length, client)) = socket.recv_from(&mut query).await else { continue };
        if let Some(reply) = answer(&gateway, &query[..length]).await {
            let _ = socket.send_to(&reply, client).await;
        }
    }
}

async fn answer(gateway: &Arc<Gateway>, query: &[u8]) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
    let [question] = &query.questions[..] else { return None };
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());

    let wants_address = question.qtype == TYPE::A.into();
    let name = Host::parse(&question.qname.to_string()).filter(|host| matches!(host, Host::Name(_)));
    let address = match name.map(|name| (gateway.network.relayed_ports(&name), name)) {
        Some((_, name)) if name.bare().rsplit('.').next() == Some("localhost") => Some(Ipv4Addr::LOCALHOST),
        Some((Ok(ports), name)) if wants_address => Some(relay::open(gateway, &name, &ports).await),
        Some((Ok(_), _)) => None,
        refused => {
            if let Some((Err(refusal), host)) = refused.filter(|_| wants_address) {
                gateway.note_refusal(&Target { host, port: 0 }, &refusal);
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
