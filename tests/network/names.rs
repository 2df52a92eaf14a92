//! Name lookups, inside and out.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::{Arc, Mutex};

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, ResourceRecord, TYPE};

use super::mock::Server;
use super::{CURLS, on_mock_network, python};

/// The host's name server. Its first answer is 203.0.113.9, and every later one is loopback. Returns what it was asked.
fn name_server() -> Arc<Mutex<Vec<String>>> {
    let (socket, asked) = (UdpSocket::bind("0.0.0.0:53").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let log = asked.clone();
    std::thread::spawn(move || {
        let mut bytes = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut bytes) {
            let mut reply = Packet::parse(&bytes[..length]).unwrap().into_reply();
            reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
            let (question, mut log) = (reply.questions[0].clone(), log.lock().unwrap());
            if question.qtype == TYPE::A.into() {
                let name = question.qname.to_string();
                let address = if log.contains(&name) { Ipv4Addr::LOCALHOST } else { Ipv4Addr::new(203, 0, 113, 9) };
                reply.answers.push(ResourceRecord::new(question.qname, CLASS::IN, 0, RData::A(address.into())));
                log.push(name);
            }
            socket.send_to(&reply.build_bytes_vec().unwrap(), client).unwrap();
        }
    });
    asked
}

#[test]
fn no_query_leaves_for_a_denied_name_or_for_a_lookup_alone() {
    on_mock_network(|host, _| {
        let asked = name_server();
        let script = "getent hosts data.denied.test; curl -s data.denied.test; getent ahostsv4 data.dns.test";
        host.run(&format!("--allow-host '*.dns.test' -- sh -c '{script}'")).prints("28.198.");
        host.run(&format!("--network public --deny-host '*.denied.test' -- sh -c '{script}'")).prints("28.198.");
        host.run(&format!("-- sh -c '{script}'")).fails();
        assert_eq!(*asked.lock().unwrap(), [""; 0]);
        host.run("--network host -- getent hosts data.denied.test").prints("203.0.113.9");
        assert_eq!(*asked.lock().unwrap(), ["data.denied.test"]);
    });
}

#[test]
fn there_is_no_udp_even_to_an_allowed_address() {
    on_mock_network(|host, _| {
        let server = UdpSocket::bind("203.0.113.9:53").unwrap();
        let send =
            python(&host, r#"socket.socket(type=socket.SOCK_DGRAM).sendto(sys.argv[1].encode(), ("203.0.113.9", 53))"#);
        host.run(&format!("--allow-host 203.0.113.9:53 -- {send} allowlist")).succeeds();
        host.run(&format!("--network public -- {send} public")).fails();
        host.run(&format!("--network host -- {send} host")).succeeds();
        let mut first = [0; 16];
        let length = server.recv(&mut first).unwrap();
        assert_eq!(&first[..length], b"host");
    });
}

#[test]
fn a_name_is_resolved_once_and_the_checked_address_is_dialled() {
    on_mock_network(|host, _| {
        let asked = name_server();
        Server::saying("203.0.113.9:80", None, "public");
        let inward = Server::saying("127.0.0.1:80", None, "loopback");
        for (curl, name) in CURLS.into_iter().zip(["a.dns.test", "b.dns.test"]) {
            let run = || host.run(&format!("--allow-host '*.dns.test' -- {curl} {name}"));
            run().prints_exactly("public");
            assert_eq!(asked.lock().unwrap().iter().filter(|asked| *asked == name).count(), 1);
            run().says("it resolves to 127.0.0.1");
        }
        assert!(inward.requests().is_empty());
    });
}

#[test]
fn the_first_request_never_fails() {
    on_mock_network(|host, _| {
        let server = Server::saying("api.test:80", None, "hello");
        let state = format!("--role first --state-dir ../{}", ["long".repeat(50).as_str(); 3].join("/"));
        let [by_proxy, by_relay] = CURLS.map(|curl| format!("$SR --allow-host api.test {state} -- {curl} -f api.test"));
        host.shell(&format!("set -e; for n in $(seq 100); do {by_proxy}; {by_relay}; done")).succeeds().says_nothing();
        assert_eq!(server.requests().len(), 200);
    });
}

#[test]
fn a_name_is_reached_over_whichever_family_answers() {
    on_mock_network(|host, _| {
        crate::support::add_hosts("2001:db8::1 both.test\n203.0.113.1 both.test\n::1 six.test");
        Server::saying("api.test:80", None, "four");
        Server::saying("[::1]:80", None, "six");
        for curl in CURLS {
            host.run(&format!("--allow-host both.test --allow-host six.test -- {curl} both.test six.test"))
                .prints_exactly("foursix");
        }
    });
}

#[test]
fn the_machines_own_name_and_localhost_stay_inside() {
    on_mock_network(|host, _| {
        let script = r#"
server = socket.create_server(("", 0))
for name in "localhost", socket.gethostname(), "app.localhost":
    socket.create_connection((name, server.getsockname()[1]))"#;
        host.run(&format!("--network public -- {}", python(&host, script))).succeeds().says_nothing();
    });
}
