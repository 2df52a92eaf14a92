//! What the rules keep in.

use serde_json::json;

use super::mock::Server;
use super::{CURLS, https, on_mock_network, on_mock_network_with, python};
use crate::support::add_hosts;

#[test]
fn a_plain_command_has_no_network_and_host_mode_has_all_of_it() {
    on_mock_network(|host, _| {
        let server = Server::saying("api.test:80", None, "hello");
        host.run("-- curl -sS 203.0.113.1").fails();
        host.run("--network none --allow-host api.test -- curl -sS api.test").fails().says("has no effect");
        assert!(server.requests().is_empty());
        host.run("--network host -- curl -sS api.test").succeeds().prints_exactly("hello").never_prints("refused");
    });
}

#[test]
fn a_refusal_is_a_403_that_names_the_host_and_the_flag() {
    on_mock_network(|host, authority| {
        let servers = [https(authority, "other.test"), Server::saying("other.test:80", None, "hello")];
        let words = "it is not on the allowlist; to allow it, use --allow-host other.test";
        let run = |command: &str| host.run(&format!("--allow-host api.test -- {command}"));
        run("curl -si http://other.test/").prints(" 403 ").prints(&format!("refused other.test:80: {words}\n"));
        run("curl -si https://other.test/").fails().prints(" 403 ").prints(words).says(words);
        run("sh -c 'curl -sS -x socks5h://${HTTP_PROXY#*//} https://other.test/'").fails().says(words);
        run("curl -sS --noproxy '*' https://other.test/").fails().says("refused other.test").says(words);
        assert!(servers.iter().all(|server| server.requests().is_empty()));
        host.run("--allow-host other.test -- curl -sS http://other.test/ https://other.test/").prints("hellohello");
    });
}

#[test]
fn a_raw_address_needs_an_entry_of_its_own() {
    on_mock_network(|host, _| {
        let server = Server::saying("api.test:80", None, "hello");
        for curl in CURLS {
            host.run(&format!("--allow-host api.test -- {curl} -f 203.0.113.1")).fails();
        }
        assert!(server.requests().is_empty());
        for (curl, entry) in CURLS.iter().flat_map(|curl| [(curl, "203.0.113.1"), (curl, "203.0.113.0/24")]) {
            host.run(&format!("--allow-host {entry} -- {curl} 203.0.113.1")).prints_exactly("hello");
        }
    });
}

#[test]
fn an_entry_covers_its_ports_and_a_wildcard_any_depth_but_not_the_apex() {
    on_mock_network(|host, _| {
        let _servers = [80, 8080].map(|port| Server::saying(&format!("wild.test:{port}"), None, "hello"));
        for curl in CURLS {
            let run = |entry: &str, place: &str| host.run(&format!("--allow-host '{entry}' -- {curl} -f {place}"));
            run("*.wild.test", "a.wild.test deep.a.wild.test A.Wild.Test.").prints_exactly("hellohellohello");
            run("*.wild.test", "wild.test").fails();
            run("*.wild.test", "a.wild.test:8080").fails();
            run("*.wild.test:8080", "a.wild.test:8080").prints_exactly("hello");
            run("*.wild.test:8080", "a.wild.test").fails().says("use --allow-host a.wild.test");
        }
    });
}

#[test]
fn a_deny_wins_by_name_or_by_address() {
    on_mock_network(|host, _| {
        let server = Server::saying("wild.test:80", None, "hello");
        for (curl, grant) in CURLS.into_iter().zip(["--network public", "--allow-host a.wild.test"]) {
            for deny in ["a.wild.test", "'*.wild.test'", "203.0.113.0/30"] {
                host.run(&format!("--deny-host {deny} {grant} -- {curl} -f a.wild.test")).fails().says("denied by");
            }
        }
        assert!(server.requests().is_empty());
        host.run("--deny-host api.test --network public -- curl -sS a.wild.test").prints_exactly("hello");
    });
}

#[test]
fn a_name_that_resolves_inward_needs_an_exact_entry() {
    on_mock_network_with(&["10.9.8.7/32", "198.51.100.7/32", "169.254.7.7/32"], |host, _| {
        let server = Server::saying("0.0.0.0:80", None, "hello");
        for (name, address, kind) in [
            ("loop", "127.0.0.1", "a loopback address"),
            ("private", "10.9.8.7", "an address of this machine"),
            ("own", "198.51.100.7", "an address of this machine"),
            ("link", "169.254.7.7", "a link-local"),
        ] {
            let name = format!("{name}.wild.test");
            add_hosts(&format!("{address} {name}"));
            let before = server.requests().len();
            // A private address is refused before the interfaces are looked at.
            let by_address = if address.starts_with("10.") { "a private address" } else { kind };
            for (curl, grant) in CURLS.into_iter().zip(["--allow-host '*.wild.test'", "--network public"]) {
                host.run(&format!("{grant} -- {curl} -f {name}")).fails().says(&format!("to {address}, {kind}"));
            }
            host.run(&format!("--network public -- curl -sf --noproxy '' {address}")).fails().says(by_address);
            assert_eq!(server.requests().len(), before);
            host.run(&format!("--allow-host '*.wild.test' --allow-host {address} -- curl -s {name}")).prints("hello");
            let by_name = host.run(&format!("--allow-host {name} -- curl -sf {name}"));
            match name.starts_with("link") {
                true => by_name.fails().says(&format!("use --allow-host {address}")),
                false => by_name.prints_exactly("hello"),
            };
        }
        host.run("--allow-host 169.254.7.0/24 -- curl -sf 169.254.7.7").fails().says("a link-local");
    });
}

#[test]
fn a_server_name_that_differs_is_refused() {
    on_mock_network(|host, authority| {
        let server = Server::saying("api.test:443", authority.certify(&["api.test", "other.test"]), "hello");
        let fronted = "--connect-to other.test:443:api.test:443 https://other.test/";
        for (curl, grant) in CURLS.iter().flat_map(|curl| [(curl, "--allow-host "), (curl, "--secret TOKEN=")]) {
            host.run(&format!("{grant}api.test -- {curl} {fronted}"))
                .fails()
                .says("refused other.test:443: it was named inside a connection to api.test:443");
        }
        assert!(server.requests().is_empty());
        host.shell(&format!("curl --cacert ../ca.pem {fronted}")).prints_exactly("hello");
    });
}

#[test]
fn a_server_name_is_found_in_a_hello_that_arrives_in_pieces() {
    on_mock_network(|host, authority| {
        https(authority, "api.test");
        let script = r#"
import ssl
for name in "api.test", "other.test":
    out = ssl.MemoryBIO()
    try: ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), out, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError: hello = out.read()[5:]
    stream = tunnel("api.test:443")
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for piece in (hello[start:start + 7] for start in range(0, len(hello), 7)):
        stream.sendall(bytes([22, 3, 1, 0, len(piece)]) + piece)
    print({22: "handshake", 21: "alert"}[stream.recv(1)[0]])"#;
        host.run(&format!("--allow-host api.test -- {}", python(&host, script))).prints_exactly("handshake\nalert\n");
    });
}

#[test]
fn a_host_header_that_differs_is_refused_on_every_request() {
    on_mock_network(|host, authority| {
        let plain = [80, 8080].map(|port| Server::saying(&format!("api.test:{port}"), None, "hello"));
        let servers = plain.into_iter().chain([https(authority, "api.test")]);
        for (server, url) in servers.zip(["http://api.test/", "http://api.test:8080/", "https://api.test/"]) {
            for curl in [CURLS[0], CURLS[1], "curl -sS --proxytunnel"] {
                let again = curl.strip_prefix("curl").unwrap();
                let both = format!("{curl} {url} --next {again} -H 'Host: other.test' {url}");
                host.run(&format!("--secret TOKEN=api.test --allow-host api.test:8080 -- {both}"))
                    .prints("hellosandbox-run: refused other.test:");
            }
            let named: Vec<_> = server.requests().iter().map(|request| request.header("host").to_owned()).collect();
            assert!(named.len() == 3 && named.iter().all(|name| name.starts_with("api.test")), "{named:?}");
        }
    });
}

#[test]
fn the_summary_and_the_report_list_each_host_once() {
    on_mock_network(|host, authority| {
        https(authority, "api.test");
        let script =
            "for n in 1 2; do curl -s https://api.test/ ; curl -s https://other.test/; done; curl -s api.test:81; true";
        let run = host.run(&format!("--allow-host api.test --report ../report.json -- sh -c '{script}'"));
        let refused = "it is not on the allowlist; to allow it, use --allow-host";
        assert_eq!(
            run.succeeds().stderr,
            format!(
                "sandbox-run: refused api.test:81: {refused} api.test:81\n\
                 sandbox-run: refused other.test:443: {refused} other.test\n"
            )
        );
        let report: serde_json::Value = serde_json::from_str(&host.read("report.json")).unwrap();
        let expected = json!([
            { "host": "api.test", "port": 443, "allowed": true, "connections": 2 },
            { "host": "api.test", "port": 81, "allowed": false, "connections": 1 },
            { "host": "other.test", "port": 443, "allowed": false, "connections": 2 },
        ]);
        assert_eq!(report["network"], expected);
        host.run("--allow-host api.test -- curl -s 'https://n[1-25].test/'").says("and 15 more");
    });
}

#[test]
fn an_allowed_host_that_is_down_is_a_502_and_no_refusal() {
    on_mock_network(|host, _| {
        let run = host.run("--allow-host api.test --allow-host gone.test -- curl -si api.test https://gone.test");
        run.prints(" 502 ").never_prints(" 403 ").says("could not reach api.test:80: Connection refused");
        run.says("could not reach gone.test:443");
    });
}

#[test]
fn an_agents_telemetry_is_refused_without_a_word() {
    on_mock_network(|host, _| {
        let name = "mock.datadoghq.com";
        add_hosts(&format!("203.0.113.1 {name}"));
        Server::saying("api.test:80", None, "hello");
        let run = |options: &str| host.run(&format!("{options} -- curl -s {name}"));
        run("--agent claude-code --network public").prints_exactly("hello");
        run("--agent claude-code").prints("refused").says_nothing();
        run("--allow-host api.test").says(&format!("refused {name}"));
    });
}
