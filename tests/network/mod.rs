//! The proxy, the relay and secrets.

pub mod mock;
mod secrets;

use mock::{Authority, Server};

use crate::support::{CANARY, Host, add_hosts, in_private_network};

/// The made-up internet. Nothing listens until a test starts a server.
const NAMES: &str = "\
203.0.113.1 api.test
203.0.113.2 other.test
203.0.113.3 a.wild.test deep.a.wild.test wild.test";

/// Runs `test` on a host that trusts the authority and has a secret in `TOKEN`.
fn on_mock_network(test: impl FnOnce(Host, &Authority)) {
    in_private_network(&[], || {
        add_hosts(NAMES);
        let (host, authority) = (Host::new().env("TOKEN", CANARY), Authority::new());
        let bundle = host.path("ca.pem");
        test(host.file("ca.pem", authority.pem()).env("SSL_CERT_FILE", bundle), &authority);
    });
}

/// Serves HTTPS for `name`, and answers "hello".
fn https(authority: &Authority, name: &str) -> Server {
    Server::saying(&format!("{name}:443"), authority.certify(&[name]), "hello")
}
