//! HTTP/2 and gRPC, with rules and secrets.

use std::io::{BufReader, Read, Write};

use super::{https, on_mock_network};
use crate::support::{CANARY, tools_dir};

const SERVER: &str = r#"
import concurrent.futures, grpc
def say(requests, context):
    key = dict(context.invocation_metadata())["key"]
    print(key, file=open("../keys", "a"), flush=True)
    context.set_trailing_metadata([("echo", key)])
    yield from requests
server = grpc.server(concurrent.futures.ThreadPoolExecutor(4))
methods = {name: grpc.stream_stream_rpc_method_handler(say) for name in ["Say", "Drop"]}
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Mock", methods)])
pem = open("../server.pem", "rb").read()
server.add_secure_port("203.0.113.1:443", grpc.ssl_server_credentials([(pem, pem)]))
server.add_insecure_port("127.0.0.1:5005")
server.start()
open("ready", "w")
server.wait_for_termination()
"#;

const CLIENT: &str = r#"
import grpc, os, sys
place = sys.argv[1]
channel = grpc.secure_channel(place, grpc.ssl_channel_credentials()) if "api" in place else grpc.insecure_channel(place)
for method in ["Say", "Drop", "Say", "Say"]:
    call = channel.stream_stream("/Mock/" + method)(iter([b"a", b"b" * 3000000]), metadata=[("key", os.environ["TOKEN"])])
    try:
        print(sum(map(len, call)), dict(call.trailing_metadata())["echo"] == os.environ["TOKEN"])
    except grpc.RpcError as error:
        assert error.details().startswith("sandbox-run: "), error.details()
        print(error.code().name)
"#;

#[test]
#[ignore = "second tier: needs gRPC"]
fn a_grpc_client_gets_its_secret_and_its_trailers_under_rules_and_a_limit() {
    on_mock_network(|host, authority| {
        let library = tools_dir().join("net/python");
        let host = host.file("server.pem", authority.server_pem(&["api.test"])).env("PYTHONPATH", &library);
        let host = host.file("work/server.py", SERVER).file("work/client.py", CLIENT);
        let _server = host.spawn_shell("exec /usr/bin/python3 server.py");
        host.wait_for("work/ready");
        for place in ["api.test:443", "127.0.0.1:5005"] {
            let flags = format!("--secret TOKEN={place} --allow-request 'POST {place}/Mock/Say' --max-requests 2");
            let client = format!("--env PYTHONPATH --allow-read {} -- /usr/bin/python3 client.py", library.display());
            let run = host.run(&format!("{flags} {client} {place}"));
            run.prints_exactly("3000001 True\nPERMISSION_DENIED\n3000001 True\nPERMISSION_DENIED\n");
        }
        assert_eq!(host.read("keys"), format!("{CANARY}\n").repeat(4));
    });
}

#[test]
fn a_plain_http2_server_that_speaks_first_is_reached_under_a_rule() {
    on_mock_network(|host, _| {
        super::mock::listen("api.test:5005", |mut socket| {
            // Its settings, and then status 200 on stream 1.
            let _ = socket.write_all(b"\0\0\0\x04\0\0\0\0\0");
            let mut seen = Vec::new();
            let mut bytes = BufReader::new(socket.try_clone().unwrap()).bytes().map_while(Result::ok);
            while !seen.ends_with(b"\x01\x05\0\0\0\x01") {
                let Some(byte) = bytes.next() else { return };
                seen.push(byte);
            }
            let _ = socket.write_all(b"\0\0\x01\x01\x05\0\0\0\x01\x88");
            bytes.for_each(drop);
        });
        let script = r#"
import time
stream = tunnel("api.test:5005")
time.sleep(0.2)
stream.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0\0\0\3\1\5\0\0\0\1\x82\x86\x84")
frames = stream.makefile("rb")
while (start := frames.read(9))[3] != 1:
    frames.read(start[2])
print(frames.read(1).hex())"#;
        host.run(&format!("--allow-request 'GET api.test:5005/' -- {}", super::python(&host, script))).prints("88");
    });
}

#[test]
fn a_client_that_offers_both_versions_gets_the_servers() {
    on_mock_network(|host, authority| {
        https(authority, "api.test");
        host.run("--allow-request 'GET api.test' -- curl -sS --http2 -w %{http_version} https://api.test/")
            .prints_exactly("hello1.1");
    });
}

#[test]
#[ignore = "second tier: needs node"]
fn a_client_that_knows_only_http2_reaches_a_server_that_does_not() {
    on_mock_network(|host, authority| {
        let api = https(authority, "api.test");
        let script = r#"
const session = require("http2").connect("https://api.test");
const status = headers => new Promise(done => session.request({ key: process.env.TOKEN, ...headers })
    .on("response", reply => done(reply[":status"])).resume().end());
const requests = [{ ":path": "/a" }, { ":path": "/a" }, { ":path": "/b" }, { ":path": "/a/../b" },
    { ":path": "/a", ":authority": "other.test" }, { ":path": "/a", ":method": "DELETE" }];
Promise.all(requests.map(status)).then(all => { console.log(all.join(" ")); session.close() });"#;
        host.write("work/client.js", script);
        host.run("--secret TOKEN=api.test --allow-request 'GET api.test/a/**' -- node client.js")
            .prints_exactly("200 200 403 403 403 403\n");
        let sent: Vec<_> = api.requests().iter().map(|it| [it.header("host"), it.header("key")].join(" ")).collect();
        assert_eq!(sent, vec![format!("api.test:443 {CANARY}"); 2]);
    });
}
