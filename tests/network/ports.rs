//! `--host-port` and `--publish`.

use super::mock::{Server, echo};
use super::{on_mock_network, python};

const SERVER: &str = r#"
server = socket.create_server((sys.argv[1], 3000), family=socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET)
os.mkdir("ready")
while True:
    client = server.accept()[0]
    head(client)
    client.sendall(b"HTTP/1.0 200 OK\r\n\r\ninside")
    client.close()"#;

#[test]
fn a_host_database_is_reached_only_with_its_host_port() {
    on_mock_network(|host, _| {
        let [four, six, other] = ["127.0.0.1:0", "[::1]:0", "127.0.0.1:0"].map(|address| echo(address, "database"));
        let client = python(&host, r#"print(socket.create_connection(("localhost", int(sys.argv[1]))).recv(8))"#);
        for port in [four, six] {
            host.run(&format!("--host-port {port} -- {client} {port}")).prints("database").says_nothing();
        }
        host.run(&format!("--allow-host 'localhost:*' --host-port {four} -- {client} {four}")).prints("database");
        for options in [String::new(), "--network public".into(), format!("--host-port {other}")] {
            host.run(&format!("{options} -- {client} {four}")).fails();
        }
        host.run(&format!("--host-port {four} --deny-host localhost -- {client} {four}")).fails().says("--deny-host");
        host.run(&format!("--network public -- curl -s --noproxy '' localhost:{four}"))
            .says(&format!("use --host-port {four}"));
    });
}

#[test]
fn a_host_port_passes_any_host_header_and_may_be_a_low_one() {
    on_mock_network(|host, _| {
        let server = Server::saying("127.0.0.1:80", None, "hello");
        host.run("--host-port 80 -- curl -sS -H 'Host: app.test' localhost").prints_exactly("hello");
        assert_eq!(server.requests()[0].header("host"), "app.test");
    });
}

#[test]
fn the_relays_listeners_do_not_lead_to_the_hosts_loopback() {
    on_mock_network(|host, _| {
        let server = Server::saying("127.0.0.1:80", None, "hello");
        host.run("--network public -- sh -c 'getent ahostsv4 api.test && curl -sS 127.0.0.1'")
            .fails()
            .prints("28.198.");
        assert!(server.requests().is_empty());
    });
}

#[test]
fn a_server_inside_is_reached_only_when_published_and_only_on_loopback() {
    on_mock_network(|host, _| {
        let server = python(&host, SERVER);
        for (options, address, reached) in [
            ("--network public", "0.0.0.0", None),
            ("--publish 3000", "127.0.0.1", Some("localhost:3000")),
            ("--publish 4000:3000", "0.0.0.0", Some("localhost:4000")),
            ("--publish 4000:3000", "::1", Some("localhost:4000")),
        ] {
            let running = host.spawn(&format!("{options} -- {server} {address}"));
            host.wait_for("work/ready");
            for place in ["localhost:3000", "localhost:4000", "203.0.113.1:3000", "203.0.113.1:4000"] {
                let curl = host.shell(&format!("curl -sS {place}"));
                if reached == Some(place) {
                    curl.prints_exactly("inside")
                } else {
                    curl.fails()
                };
            }
            running.signal(nix::sys::signal::SIGTERM);
            running.wait().exits(143);
            host.shell("rmdir ready").succeeds();
        }
    });
}

#[test]
fn a_port_that_cannot_be_published_stops_the_launch() {
    on_mock_network(|host, _| {
        let taken = echo("127.0.0.1:0", "");
        host.run(&format!("--publish {taken} -- touch ran")).refuses(&format!("--publish PORT:{taken}"));
        host.run("--publish 3000 --host-port 3000 -- touch ran").refuses("port 3000 inside leads to the host's");
        host.run("--publish 3000:1 --publish 3000:2 -- touch ran").refuses("already leads to 1");
        host.run("--publish 4000:3000 --network host -- touch ran").refuses("needs the proxy");
        assert!(!host.has("work/ran"));
    });
}
