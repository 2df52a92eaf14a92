//! Changes to the network, mapped ports and `--max-requests`.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{Live, until};
use crate::network::mock::{Server, echo};
use crate::network::{CURLS, https, on_mock_network};
use crate::support::{CANARY, Scripts};

#[test]
fn a_host_is_granted_at_once_and_the_refusal_names_the_update() {
    on_mock_network(|host, authority| {
        let _servers = [https(authority, "api.test"), https(authority, "other.test")];
        let live = Live::start(&host, "--name web --allow-host other.test");
        live.sh("curl -sS http://api.test").prints("`sandbox-run update web --allow-host api.test` outside");
        assert_eq!(live.row()["refused"], 1);
        live.update("--allow-host api.test").succeeds().says_nothing();
        CURLS.iter().for_each(|curl| _ = live.sh(&format!("{curl} https://api.test")).prints_exactly("hello"));
        live.update("--deny-host api.test").succeeds();
        CURLS.iter().for_each(|curl| _ = live.sh(&format!("{curl} https://api.test")).fails());
        live.update("--allow-host api.test").refuses("it is denied by api.test");
    });
}

#[test]
fn a_run_with_no_network_can_be_given_one_and_lose_it_again() {
    on_mock_network(|host, authority| {
        let _api = https(authority, "api.test");
        let live = Live::start(&host, "--network none");
        live.sh("curl -sS https://api.test").fails();
        live.update("--allow-host api.test").refuses("add --network allowlist");
        for (mode, works) in
            [("public", true), ("none", false), ("allowlist", false), ("allowlist --allow-host api.test", true)]
        {
            live.update(&format!("--network {mode}")).succeeds();
            assert_eq!(live.sh("curl -sS https://api.test").stdout == "hello", works, "{mode}");
        }
        Live::start(&host, "--network host").update("--deny-host api.test").refuses("needs the proxy");
    });
}

#[test]
fn narrowing_closes_the_connections_that_it_forbids_and_no_other() {
    on_mock_network(|host, _| {
        let ports = ["api.test:7001", "other.test:7002"].map(|address| echo(address, "hi\n"));
        let live = Live::start(&host, "--allow-host api.test:7001,other.test:7002 --secret TOKEN=wild.test");
        let talk = |name, port| {
            let script =
                format!("exec 3<>/dev/tcp/{name}/{port}; read -u 3; touch {name}; cat <&3; touch {name}.closed");
            live.spawn(&format!("bash -c '{script}' || true"))
        };
        let (first, second) = (talk("api.test", ports[0]), talk("other.test", ports[1]));
        ["work/api.test", "work/other.test"].iter().for_each(|file| host.wait_for(file));
        live.update("--deny-host api.test").succeeds();
        first.wait().says("reset");
        assert!(!host.has("work/other.test.closed"));
        live.update("--network none").succeeds();
        second.wait().says("reset");
    });
}

#[test]
fn ports_are_mapped_at_launch_and_live() {
    on_mock_network(|host, _| {
        let (first, second) = (Server::saying("127.0.0.1:0", None, "one"), Server::saying("127.0.0.1:0", None, "two"));
        let live = Live::start(&host, &format!("--host-port {}:80 --publish 0:3000", first.port));
        live.sh("curl -sS localhost").prints_exactly("one");
        live.sh(&format!("curl -sS localhost:{}", first.port)).fails();
        live.update(&format!("--host-port {}:80", second.port)).refuses("already leads to");
        live.update(&format!("--host-port {}:81 --publish 0:3001", second.port))
            .succeeds()
            .says("port 3001 is published at");
        live.sh("curl -sS localhost:81").prints_exactly("two");

        let serve = |port| {
            format!(
                "python3 -m http.server -b 127.0.0.1 {port} >/dev/null 2>&1 & {}",
                until(&format!("curl -so /dev/null localhost:{port}"))
            )
        };
        live.sh(&[3000, 3001, 3002].map(serve).join("; ")).succeeds();
        live.update("--host-port 3002").refuses("cannot listen on 127.0.0.1:3002");
        let ports = live.row()["ports"].as_array().unwrap().clone();
        assert_eq!(ports.len(), 2);
        for port in &ports {
            host.run("ps").prints(&format!("{}:{}", port["outer"], port["inner"]));
            let (mut stream, mut reply) =
                (TcpStream::connect(format!("127.0.0.1:{}", port["outer"])).unwrap(), String::new());
            stream.write_all(b"GET / HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut reply)).unwrap();
            assert!(reply.contains("200 OK"), "{reply}");
        }
        live.update(&format!("--deny-host localhost:{}", second.port)).succeeds();
        live.sh("curl -sS localhost:81").fails();
        live.update("--network none").succeeds();
        assert!(TcpStream::connect(format!("127.0.0.1:{}", ports[0]["outer"])).is_err());
    });
}

#[test]
fn only_so_many_requests_carry_a_key() {
    on_mock_network(|host, authority| {
        let api = https(authority, "api.test");
        let script = r#"for n in 1 2 3; do curl -sS -H "X-Key: $TOKEN" https://api.test/key https://api.test/key; done
            curl -sS https://api.test/plain"#;
        let keys = || api.requests().iter().filter(|request| request.header("x-key") == CANARY).count();
        host.inside("--secret TOKEN=api.test", script).succeeds();
        assert_eq!(keys(), 6);
        let limited = host.inside("--secret TOKEN=api.test --max-requests 3 --events ../events", script);
        limited.prints("3 requests have carried a key").says("raise that with --max-requests");
        assert!(keys() == 9 && limited.stdout.ends_with("hello"));
        assert_eq!(super::of_kind(&host.read("events"), "limit").len(), 1);
        let socket = r#"curl -sS -H "X-Key: $TOKEN" -H 'Upgrade: websocket' -H 'Connection: upgrade' https://api.test"#;
        host.inside("--secret TOKEN=api.test --max-requests 3", socket).prints("cannot be counted");
        host.run("--agent claude --login own --max-requests 3 -- true").refuses("its key is not brokered");
    });
}
