//! The HTTP that the runner reads and writes again means what it meant.

use std::io::{BufRead, BufReader, Write};

use rustls::{ServerConnection, StreamOwned};

use super::mock::{Request, Server, listen, reply};
use super::{CURLS, on_mock_network, python};

#[test]
fn a_request_loses_only_what_was_meant_for_the_proxy() {
    on_mock_network(|host, _| {
        let server = Server::saying("api.test:80", None, "hello");
        let curl = "curl -sS --path-as-is -g -U me:pw -X PURGE -H 'X-A: 1' -H 'X-A: é' 'api.test/a/../%2f?q=[1]&r={|}'";
        host.run(&format!("--allow-host api.test -- {curl}")).prints_exactly("hello");
        let request = &server.requests()[0];
        assert_eq!((&*request.method, &*request.target), ("PURGE", "/a/../%2f?q=[1]&r={|}"));
        let mut headers = request.headers.clone();
        headers.sort();
        let (names, values): (Vec<_>, Vec<_>) = headers.into_iter().unzip();
        assert_eq!(names, ["accept", "host", "user-agent", "x-a", "x-a"]);
        assert_eq!(values[3..], ["1", "é"]);
    });
}

#[test]
fn one_proxy_connection_serves_several_hosts_and_checks_each() {
    on_mock_network(|host, _| {
        for (name, text) in [("api.test:80", "1"), ("other.test:80", "2"), ("wild.test:80", "3")] {
            Server::saying(name, None, text);
        }
        let script = r#"
stream = proxy()
for name in "api", "other", "wild", "api":
    stream.sendall(f"GET http://{name}.test/ HTTP/1.1\r\nHost: {name}.test\r\n\r\n".encode())
stream.shutdown(socket.SHUT_WR)
print([(reply[:3], reply[-1]) for reply in rest(stream).decode().split("HTTP/1.1 ")[1:]])"#;
        host.run(&format!("--allow-host api.test --allow-host other.test -- {}", python(&host, script)))
            .prints(r"[('200', '1'), ('200', '2'), ('403', '\n'), ('200', '1')]");
    });
}

#[test]
fn old_and_terse_servers_work_and_a_cut_reply_stays_cut() {
    on_mock_network(|host, _| {
        listen("api.test:80", |mut socket| {
            let Some(request) = Request::read(&mut BufReader::new(&socket)) else { return };
            let reply = match &*request.target {
                "/old" => "HTTP/1.0 200 OK\r\n\r\nold",
                "/closing" => "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 7\r\n\r\nclosing",
                "/hints" => "HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhints",
                "/head" => "HTTP/1.1 200 OK\r\nContent-Length: 12345\r\n\r\n",
                "/folded" => {
                    "HTTP/1.1 200 OK\r\nX-A: 1\r\n 2\r\nX-B : 3\r\nBad Name: 4\r\nContent-Length: 6\r\n\r\nfolded"
                }
                _ => "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\ncut\r\n",
            };
            socket.write_all(reply.as_bytes()).unwrap();
        });
        for curl in CURLS {
            let run = |arguments: &str| host.run(&format!("--allow-host api.test -- {curl} {arguments}"));
            run("api.test/old api.test/closing api.test/hints api.test/folded api.test/old")
                .prints_exactly("oldclosinghintsfoldedold");
            run("-0 -H Host: api.test/hints").prints_exactly("hints");
            run("-I api.test/head").succeeds().prints("Content-Length: 12345");
            run("api.test/cut").fails();
        }
    });
}

#[test]
fn a_request_with_two_lengths_reaches_the_server_as_one_request() {
    on_mock_network(|host, _| {
        let server = Server::saying("api.test:80", None, "hello");
        let script = r#"
inner = b"GET / HTTP/1.1\r\nHost: other.test\r\n\r\n"
stream = tunnel("api.test:80")
stream.sendall(b"POST / HTTP/1.1\r\nHost: api.test\r\nContent-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n"
    + b"%x\r\n%s\r\n0\r\n\r\n" % (len(inner), inner))
print(head(stream))"#;
        host.run(&format!("--allow-host api.test -- {}", python(&host, script))).prints(" 200 ");
        let [request] = &server.requests()[..] else { panic!("one request") };
        assert_eq!((request.header("content-length"), &request.body[..5]), ("", &b"GET /"[..]));
    });
}

#[test]
fn a_reply_may_end_where_tls_is_cut_off_unless_it_promised_more() {
    on_mock_network(|host, authority| {
        let tls = authority.certify(&["api.test"]).unwrap();
        listen("api.test:443", move |socket| {
            let mut stream = StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket);
            let Some(request) = Request::read(&mut BufReader::new(&mut stream)) else { return };
            let header = if request.target == "/cut" { "Content-Length: 9" } else { "Connection: close" };
            write!(stream, "HTTP/1.1 200 OK\r\n{header}\r\n\r\nall").and_then(|()| stream.flush()).unwrap();
        });
        host.run("--secret TOKEN=api.test -- curl -sS https://api.test/").succeeds().prints_exactly("all");
        host.run("--secret TOKEN=api.test -- curl -sS https://api.test/cut").fails();
    });
}

#[test]
fn a_server_that_turns_an_upload_down_is_heard() {
    on_mock_network(|host, _| {
        listen("api.test:80", |mut socket| {
            BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
            reply(&mut socket, 401, "text/plain", "");
        });
        let script = r#"
import contextlib
for expect in [b"Expect: 100-continue\r\n"] * 5 + [b""] * 100:
    stream = proxy()
    stream.sendall(b"PUT http://api.test/ HTTP/1.1\r\nContent-Length: 20000000\r\n%s\r\n" % expect)
    with contextlib.suppress(ConnectionError):
        if not expect: stream.sendall(bytes(20000000))
    assert " 401 " in (reply := head(stream)), reply"#;
        host.run(&format!("--allow-host api.test -- {}", python(&host, script))).succeeds();
    });
}

#[test]
fn an_upload_starts_as_soon_as_the_server_asks_for_it() {
    on_mock_network(|host, _| {
        listen("api.test:80", |mut socket| {
            let mut lines = BufReader::new(socket.try_clone().unwrap()).lines().map_while(Result::ok);
            lines.find(String::is_empty);
            socket.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").unwrap();
            reply(&mut socket, 200, "text/plain", lines.next().unwrap());
        });
        let host = host.file("work/body", "sent\n");
        host.run("--allow-host api.test -- curl -sS -m 0.95 --retry 3 -H 'Expect: 100-continue' -T body api.test")
            .prints_exactly("sent");
    });
}

#[test]
fn a_request_that_cannot_be_read_is_in_the_summary() {
    on_mock_network(|host, _| {
        for (curl, query) in CURLS.iter().flat_map(|curl| ["a>1", "a<1", "\"a\""].map(|query| (curl, query))) {
            let run = host.run(&format!("--allow-host api.test -- {curl} -i 'api.test/?q={query}'"));
            run.prints(" 400 ").says("cannot be read: invalid URI; percent-encode");
        }
    });
}
