//! The proxy, the relay and secrets.

mod bounds;
pub mod clients;
mod fetched;
mod hosted;
mod http;
mod http2;
pub mod mock;
mod names;
mod ports;
mod process;
mod refusals;
mod requests;
mod rules;
mod secrets;
mod streams;
mod upstream;

use mock::{Authority, Server};

use crate::support::{CANARY, Host, add_hosts, in_private_network};

/// The made-up internet. Nothing listens until a test starts a server.
const NAMES: &str = "\
203.0.113.1 api.test
203.0.113.2 other.test
203.0.113.3 a.wild.test deep.a.wild.test wild.test";

/// The two ways out: a program that follows the proxy variables, and one that ignores them.
pub const CURLS: [&str; 2] = ["curl -sS", "curl -sS --noproxy '*'"];

/// With the first, TLS passes through. With the second, the runner ends it.
const GRANTS: [&str; 2] = ["--allow-host api.test --env TOKEN=plain", "--secret TOKEN=api.test"];

/// What the Python probes start with.
const PRELUDE: &str = r#"
import os, socket, sys
def proxy():
    return socket.create_connection(("127.0.0.1", int(os.environ["HTTP_PROXY"].split(":")[-1])))
def head(stream):
    text = b""
    while not text.endswith(b"\r\n\r\n") and (byte := stream.recv(1)):
        text += byte
    return text.decode()
def tunnel(place):
    stream = proxy()
    stream.sendall(f"CONNECT {place} HTTP/1.1\r\n\r\n".encode())
    assert " 200 " in (reply := head(stream)), reply
    return stream
def rest(stream):
    return stream.makefile("rb").read()
"#;

/// Runs `test` on a host that trusts the authority and has a secret in `TOKEN`.
pub fn on_mock_network(test: impl FnOnce(Host, &Authority)) {
    on_mock_network_with(&[], test);
}

/// `addresses` are the host's own.
pub fn on_mock_network_with(addresses: &[&str], test: impl FnOnce(Host, &Authority)) {
    in_private_network(addresses, || {
        add_hosts(NAMES);
        let (host, authority) = (Host::new().env("TOKEN", CANARY), Authority::new());
        let bundle = host.path("ca.pem");
        test(host.file("ca.pem", authority.pem()).env("SSL_CERT_FILE", bundle), &authority);
    });
}

/// Serves HTTPS for `name`, and answers "hello".
pub fn https(authority: &Authority, name: &str) -> Server {
    Server::saying(&format!("{name}:443"), authority.certify(&[name]), "hello")
}

/// Returns the command that runs `script`.
fn python(host: &Host, script: &str) -> &'static str {
    host.write("work/probe.py", [PRELUDE, script].concat());
    "/usr/bin/python3 probe.py"
}
