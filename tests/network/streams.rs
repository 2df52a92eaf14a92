//! Bytes arrive as they are sent, in any protocol.

use base64::Engine;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::mock::{Request, Server, Stream, echo, listen, reply};
use super::{CURLS, GRANTS, on_mock_network, python};
use crate::support::{CANARY, eventually};

#[test]
fn a_streamed_reply_arrives_event_by_event() {
    on_mock_network(|host, authority| {
        for (port, tls) in [(80, None), (443, authority.certify(&["api.test"]))] {
            let seen = host.path("work/seen");
            Server::start(&format!("api.test:{port}"), tls, move |_, stream| {
                let mut send = |text: &str| stream.write_all(text.as_bytes()).and_then(|()| stream.flush()).unwrap();
                send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n");
                for number in 1..=3 {
                    send(&format!("8\r\ndata: {number}\n\r\n"));
                    eventually("the event arrives", || std::fs::remove_dir(&seen).is_ok());
                }
                send("0\r\n\r\n");
            });
        }
        for (grant, curl) in GRANTS.iter().flat_map(|grant| CURLS.map(|curl| (grant, curl))) {
            let script =
                format!("{curl} -N http://api.test https://api.test | while read _ n; do echo $n; mkdir seen; done");
            host.write("work/listen.sh", script);
            host.run(&format!("{grant} -- sh listen.sh")).prints_exactly("1\n2\n3\n1\n2\n3\n").says_nothing();
        }
    });
}

/// Accepts the protocol that is offered, and sends each short message back.
fn websocket(request: &Request, stream: &mut dyn Stream) {
    let key = format!("{}258EAFA5-E914-47DA-95CA-C5AB0DC85B11", request.header("sec-websocket-key"));
    let accept = base64::prelude::BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, key.as_bytes()));
    let protocol = request.header("sec-websocket-protocol");
    let head = format!(
        "HTTP/1.1 101 Mock\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Accept: {accept}\r\nSec-WebSocket-Protocol: {protocol}\r\n\r\n"
    );
    stream.write_all(&[head.as_bytes(), b"\x81\x01>"].concat()).unwrap();
    let mut start = [0; 6];
    while stream.flush().and_then(|()| stream.read_exact(&mut start)).is_ok() {
        let [kind, length, mask @ ..] = start;
        let mut text = vec![0; usize::from(length & 0x7f)];
        stream.read_exact(&mut text).unwrap();
        text.iter_mut().zip(mask.iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
        stream.write_all(&[&[kind, length & 0x7f], &text[..]].concat()).unwrap();
    }
}

#[test]
#[ignore = "second tier: needs node"]
fn a_websocket_works_and_its_handshake_gets_the_secret() {
    on_mock_network(|host, authority| {
        Server::start("api.test:80", None, websocket);
        let secure = Server::start("api.test:443", authority.certify(&["api.test"]), websocket);
        let script = r#"const socket = new WebSocket(process.argv[2], process.env.TOKEN);
            socket.onmessage = ({ data }) => {
                if (data.length < 4) return socket.send(data + "x");
                console.log(data, socket.protocol == process.env.TOKEN);
                process.exit();
            };"#;
        host.write("work/talk.js", script);
        for (grant, scheme) in GRANTS.iter().flat_map(|grant| [(grant, "ws"), (grant, "wss")]) {
            host.run(&format!("{grant} -- node --experimental-websocket talk.js {scheme}://api.test/"))
                .prints_exactly(">xxx true\n");
        }
        assert_eq!(secure.requests()[1].header("sec-websocket-protocol"), CANARY);
    });
}

#[test]
fn a_large_body_goes_both_ways_unchanged() {
    on_mock_network(|host, authority| {
        for (port, tls) in [(80, None), (443, authority.certify(&["api.test"]))] {
            Server::start(&format!("api.test:{port}"), tls, |request, stream| reply(stream, 200, "a/b", &request.body));
        }
        host.shell("head -c 8M /dev/urandom > sent").succeeds();
        let script = "for url in http://api.test/ https://api.test/; do
            curl -sS --expect100-timeout 0.01 -T sent $url | cmp - sent && curl -sS -H Expect: -T - $url < sent | cmp - sent || exit
        done";
        for grant in GRANTS {
            host.run(&format!("{grant} -- sh -c '{script}'")).succeeds().says_nothing();
        }
    });
}

#[test]
fn other_protocols_pass_whoever_speaks_first_and_may_half_close() {
    on_mock_network(|host, _| {
        echo("api.test:5432", "");
        echo("api.test:3306", "greeting");
        let script = r#"
for connect in lambda port: tunnel(f"api.test:{port}"), lambda port: socket.create_connection(("api.test", port)):
    for message in b"\0\0\0\x08", b"PING\r\n", b"GET key\r\n", b"word", b"", b"\0" + os.urandom(3 << 20):
        for port, greeting in (5432, b""), (3306, b"greeting"):
            stream = connect(port)
            assert stream.recv(len(greeting), socket.MSG_WAITALL) == greeting
            stream.sendall(message)
            stream.shutdown(socket.SHUT_WR)
            assert rest(stream) == message, (port, message[:20])"#;
        host.run(&format!("--allow-host api.test:5432 --allow-host api.test:3306 -- {}", python(&host, script)))
            .succeeds();
    });
}

#[test]
fn what_is_sent_just_before_the_command_ends_is_delivered() {
    on_mock_network(|host, _| {
        let (sender, received) = std::sync::mpsc::channel();
        listen("api.test:9000", move |socket| sender.send(std::io::read_to_string(socket).unwrap()).unwrap());
        host.run("--allow-host api.test:9000 -- bash -c 'echo last words > /dev/tcp/api.test/9000'").succeeds();
        assert_eq!(received.recv_timeout(std::time::Duration::from_secs(60)).unwrap(), "last words\n");
    });
}
