//! The caller's own proxy.

use std::io::{BufReader, Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::sync::{Arc, Mutex};

use super::mock::{Request, Server, echo, join, listen, reply};
use super::{CURLS, https, on_mock_network, python};
use crate::support::{CANARY, add_hosts, is_root};

const URL: &str = "http://user:p%40ss@127.0.0.1:3128";

/// A proxy at `URL`. It leads every name to api.test, and returns the requests that it got.
fn proxy() -> Arc<Mutex<Vec<String>>> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    listen("127.0.0.1:3128", move |mut socket| {
        let Some(request) = Request::read(&mut BufReader::new(&socket)) else { return };
        log.lock().unwrap().push(format!("{} {}", request.method, request.target));
        if request.header("proxy-authorization") != "Basic dXNlcjpwQHNz" {
            reply(&mut socket, 407, "text/plain", "");
        } else if request.method == "CONNECT" {
            let server = TcpStream::connect(format!("api.test:{}", request.target.rsplit(':').next().unwrap()));
            socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            join(&socket, &server.unwrap());
        } else {
            reply(&mut socket, 200, "text/plain", "from the proxy");
        }
    });
    seen
}

#[test]
fn it_sees_the_allowed_name_and_never_the_denied_one() {
    on_mock_network(|host, authority| {
        let (seen, host) = (proxy(), host.env("HTTPS_PROXY", URL).env("http_proxy", URL));
        // Only the proxy can resolve this name.
        let server = Server::saying("api.test:443", authority.certify(&["far.test"]), "hello");
        for curl in CURLS {
            let run = |url: &str| host.run(&format!("--allow-host far.test -- {curl} -f {url}"));
            run("https://far.test/").prints_exactly("hello").says_nothing();
            run("http://far.test/a?b").prints_exactly("from the proxy");
            run("https://other.test/ http://other.test/").fails();
            let seen = std::mem::take(&mut *seen.lock().unwrap());
            assert_eq!(seen, ["CONNECT far.test:443", "GET http://far.test/a?b"]);
        }
        host.run(r#"--secret TOKEN=far.test -- sh -c 'curl -sS -H "X-Key: $TOKEN" https://far.test/'"#).prints("hello");
        let request = server.requests().pop().unwrap();
        assert_eq!([request.header("x-key"), request.header("proxy-authorization")], [CANARY, ""]);
    });
}

#[test]
fn it_carries_other_protocols_and_its_password_stays_outside() {
    on_mock_network(|host, _| {
        let (seen, host) = (proxy(), host.env("HTTPS_PROXY", URL));
        echo("api.test:22", "greeting");
        let client = python(&host, r#"print(socket.create_connection(("api.test", 22)).recv(8), os.environ)"#);
        host.run(&format!("-v --inherit-env --allow-host api.test:22 -- {client}"))
            .prints("greeting")
            .never_prints("p%40ss");
        assert_eq!(*seen.lock().unwrap(), ["CONNECT api.test:22"]);
    });
}

#[test]
fn exempt_hosts_and_host_ports_go_around_it() {
    on_mock_network(|mut host, authority| {
        let (seen, local) = (proxy(), Server::saying("127.0.0.1:0", None, "local").port);
        https(authority, "a.wild.test");
        for exempt in ["a.wild.test", "x.test, .wild.test", "*.wild.test", "WILD.test", "a.wild.test:443", "*"] {
            host = host.env("ALL_PROXY", URL).env("NO_PROXY", exempt);
            host.run(&format!(
                "--allow-host a.wild.test --host-port {local} -- curl https://a.wild.test localhost:{local}"
            ))
            .prints_exactly("hellolocal");
        }
        assert!(seen.lock().unwrap().is_empty());
    });
}

#[test]
fn it_is_no_way_to_a_private_address() {
    on_mock_network(|host, _| {
        let (seen, host) = (proxy(), host.env("ALL_PROXY", URL));
        add_hosts("10.9.8.7 private.test");
        for place in ["private.test", "10.9.8.7"] {
            host.run(&format!("--network public -- curl -sf {place}")).fails().says("a private address");
        }
        assert!(seen.lock().unwrap().is_empty());
        host.run("--allow-host private.test -- curl -sf private.test").prints_exactly("from the proxy");
    });
}

#[test]
fn a_proxy_that_fails_is_named_and_never_skipped() {
    on_mock_network(|mut host, authority| {
        let (_, server) = (proxy(), https(authority, "api.test"));
        for (url, code, words) in [
            ("user:wrong-password@127.0.0.1:3128", 56, "the upstream proxy: it wants another user and password"),
            ("http://127.0.0.1:1", 56, "the upstream proxy: Connection refused"),
            ("ftp://user:wrong-password@127.0.0.1", 125, "HTTPS_PROXY is not the address of"),
        ] {
            host = host.env("HTTPS_PROXY", url);
            let run = host.run("--allow-host api.test -- curl -s https://api.test/");
            run.exits(code).says(words).never_prints("wrong-password");
        }
        assert!(server.requests().is_empty());
    });
}

#[test]
fn it_may_speak_tls() {
    on_mock_network(|host, authority| {
        let proxy = https(authority, "other.test");
        let host = host.env("HTTP_PROXY", "https://other.test");
        host.run("--allow-host api.test -- curl -sS api.test/a").prints_exactly("hello");
        assert_eq!(proxy.requests()[0].target, "http://api.test/a");
    });
}

#[test]
fn it_may_speak_socks() {
    on_mock_network(|host, authority| {
        https(authority, "api.test");
        listen("127.0.0.1:1080", |mut socket| {
            let dialogue: [(&[u8], &[u8]); 3] = [
                (b"\x05\x02\0\x02", b"\x05\x02"),
                (b"\x01\x04user\x04p@ss", b"\x01\0"),
                (b"\x05\x01\0\x03\x08api.test\x01\xbb", b"\x05\0\0\x01\0\0\0\0\0\0"),
            ];
            for (expected, answer) in dialogue {
                let mut said = vec![0; expected.len()];
                socket.read_exact(&mut said).unwrap();
                assert_eq!(said, expected);
                socket.write_all(answer).unwrap();
            }
            join(&socket, &TcpStream::connect("api.test:443").unwrap());
        });
        let run = |url| host.shell(&format!("ALL_PROXY={url} $SR --allow-host api.test -- curl -sS https://api.test/"));
        run("socks5h://user:p%40ss@127.0.0.1").prints_exactly("hello");
        run("socks5h://127.0.0.1:1").fails().says("the upstream proxy");
    });
}

#[test]
fn an_enclosing_sandbox_is_an_upstream_proxy() {
    on_mock_network(|host, authority| {
        let (api, other) = (https(authority, "api.test"), https(authority, "other.test"));
        let curl = r#"sh -c 'curl -sS -H "X-Key: $TOKEN" https://api.test/ https://other.test/'"#;
        let inner = format!("$SR --network public --secret TOKEN=api.test -- {curl}");
        // Inside a sandbox that root started, no second one can mount its `/proc`.
        let user =
            if is_root() { "chown -R 65533 $ROOT; setpriv --reuid 65533 --regid 65533 --clear-groups" } else { "" };
        host.shell(&format!("{user} $SR --nested --allow-read $SR --secret TOKEN=api.test -- {inner}"))
            .prints_exactly("hello");
        assert_eq!(api.requests()[0].header("x-key"), CANARY);
        assert!(other.requests().is_empty());
    });
}

#[test]
fn trace_does_not_bring_its_password_back() {
    on_mock_network(|host, _| {
        Server::start("127.0.0.1:3128", None, |request, stream| {
            reply(stream, 200, "message/http", format!("[{}]", request.header("proxy-authorization")));
        });
        let host = host.env("HTTP_PROXY", URL);
        host.run("--allow-host api.test -- curl -sS api.test").prints("[Basic ");
        host.run("--allow-host api.test -- curl -sS -X TRACE api.test").prints_exactly("[]");
    });
}

#[test]
fn a_listed_name_is_no_way_through_it_to_a_link_local_address() {
    on_mock_network(|host, _| {
        let (seen, host) = (proxy(), host.env("ALL_PROXY", URL));
        add_hosts("169.254.7.7 near.test");
        host.run("--allow-host near.test -- curl -sf near.test").fails().says("it resolves to 169.254.7.7");
        assert!(seen.lock().unwrap().is_empty());
    });
}

#[test]
fn a_silent_resolver_is_waited_for_once() {
    on_mock_network(|host, _| {
        let (_silent, _, host) = (UdpSocket::bind("127.0.0.1:53").unwrap(), proxy(), host.env("ALL_PROXY", URL));
        host.run("--network public -- sh -c 'curl -sS far.test && curl -sS -m 1.9 --retry 3 far.test'")
            .prints_exactly(&"from the proxy".repeat(2));
    });
}
