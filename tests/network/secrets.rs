//! `--secret`: the command holds a placeholder, and only the secret's hosts get the value.

use super::mock::Server;
use super::{https, on_mock_network};
use crate::support::CANARY;

#[test]
fn the_host_gets_the_secret_in_any_header_and_nowhere_else() {
    on_mock_network(|host, authority| {
        let api = https(authority, "api.test");
        let curl = r#"curl -sS -H "Authorization: Bearer $TOKEN" -H "X-Key: $TOKEN" -d $TOKEN https://api.test/$TOKEN"#;
        host.run(&format!("--secret TOKEN=api.test -- sh -c '{curl}'")).prints_exactly("hello").says_nothing();
        let [request] = &api.requests()[..] else { panic!("one request") };
        assert_eq!([request.header("authorization"), request.header("x-key")], [&format!("Bearer {CANARY}"), CANARY]);
        assert_eq!((&*request.method, request.target.as_bytes()), ("POST", &[b"/", &request.body[..]].concat()[..]));
        assert!(request.target.ends_with("-sandbox-run-placeholder"));
    });
}

#[test]
fn plain_http_gets_the_secret_only_on_loopback() {
    on_mock_network(|host, _| {
        let [local, remote] = ["127.0.0.1:0", "api.test:0"].map(|address| Server::saying(address, None, "hello"));
        for place in [format!("localhost:{}", local.port), format!("api.test:{}", remote.port)] {
            let curl = format!(r#"curl -sS -H "X-Key: $TOKEN" http://{place}/"#);
            host.run(&format!("--secret TOKEN={place} -- sh -c '{curl}'")).prints_exactly("hello");
        }
        assert_eq!(local.requests()[0].header("x-key"), CANARY);
        assert!(remote.requests()[0].header("x-key").ends_with("-sandbox-run-placeholder"));
    });
}
