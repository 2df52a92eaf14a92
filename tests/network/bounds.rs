//! Bad input and floods neither crash the runner nor grow it without bound.

use std::io::Write;

use super::mock::{Server, echo, listen};
use super::process::{gateway, status};
use super::{https, on_mock_network, python};
use crate::support::{Host, Running, eventually};

/// Ends a probe: the proxy still serves, and the runner stays until the test has looked at it.
const STILL_SERVES: &str = r#"
import time, urllib.request
print(urllib.request.urlopen("http://api.test/").read().decode(), flush=True)
open("done", "w")
while os.path.exists("done"): time.sleep(0.01)"#;

/// Runs `script`, and returns the peak memory in MiB.
fn survives(host: &Host, options: &str, script: &str) -> u64 {
    Server::saying("api.test:80", None, "still here");
    let probe = python(host, &[script, STILL_SERVES].concat());
    let running =
        host.spawn(&format!("--secret TOKEN=api.test --timeout 5m {options} -- sh -c '{probe} || touch done'"));
    // Slow on a busy machine. A runner that has crashed or timed out has no memory left to show.
    while !host.has("work/done") && status(running.pid(), "VmHWM:").is_some() {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    let peak = kibibytes(&running, "VmHWM:");
    let _ = std::fs::remove_file(host.path("work/done"));
    running.wait().succeeds().prints("still here").never_prints("panicked");
    peak.unwrap() >> 10
}

/// Of the runner or its gateway, whichever has more. A sum would count the binary's pages twice.
fn kibibytes(running: &Running, key: &str) -> Option<u64> {
    let of = |process| status(process, key)?.trim_end_matches(" kB").parse::<u64>().ok();
    Some(of(running.pid())?.max(of(gateway(running)?)?))
}

#[test]
fn malformed_and_oversized_requests_get_an_error() {
    on_mock_network(|host, _| {
        let script = r#"
get = b"GET http://api.test/ HTTP/1.1\r\n"
for request, status in [
    (b"\0\xff\r\n\r\n", 400),
    (b"GET / HTTP/1.1\r\nHost: api.test\r\n\r\n", 400),
    (b"GET ftp://api.test/ HTTP/1.1\r\n\r\n", 400),
    (b"CONNECT api.test:0 HTTP/1.1\r\n\r\n", 400),
    (b"CONNECT 0x7f.1:80 HTTP/1.1\r\n\r\n", 400),
    (b"CONNECT \x1b[2J:80 HTTP/1.1\r\n\r\n", 400),
    (b"CONNECT api.test@other.test:443 HTTP/1.1\r\n\r\n", 403),
    (get + b"Host: api.test\r\nHost: other.test\r\n\r\n", 400),
    (get + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
    (get + b"A: b\r\n" * 1000 + b"\r\n", 431),
    (get + b"A: " + b"b" * (1 << 20), 431),
]:
    stream = proxy()
    try: stream.sendall(request)
    except ConnectionError: pass
    assert f" {status} " in (reply := head(stream)), (request[:60], reply)
for request, code in (b"\5\2\0\1" + bytes(6), 7), (b"\5\1\0\3\3a\0b\0\x50", 8), (b"\5\1\0\x09", 8):
    stream = proxy()
    stream.sendall(b"\5\1\0" + request)
    assert rest(stream)[3] == code, request"#;
        survives(&host, "", script);
    });
}

#[test]
fn mangled_messages_crash_nothing() {
    on_mock_network(|host, authority| {
        https(authority, "api.test");
        let script = r#"
import random, ssl
random.seed(1)
def mangled(message):
    message = bytearray(message)
    for _ in range(random.randint(1, 4)):
        message[random.randrange(len(message))] = random.choice([0, 1, 12, 0xc0, 0xff, random.randrange(256)])
    return message[:random.choice([None, random.randrange(len(message))])]
out = ssl.MemoryBIO()
try: ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), out, server_hostname="api.test").do_handshake()
except ssl.SSLWantReadError: hello = out.read()
for connect, message in 200 * [
    (proxy, b"POST http://api.test/ HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n"),
    (proxy, b"\5\1\0\5\1\0\3\x08api.test\0\x50GET / HTTP/1.1\r\n\r\n"),
    (lambda: tunnel("api.test:443"), hello),
]:
    with connect() as stream:
        stream.sendall(mangled(message))
question = b"\3api\4test\0\0\1\0\1"
names = socket.socket(type=socket.SOCK_DGRAM)
for number in range(20000):
    record = b"\xc0\x0c\0" + bytes([number % 67]) + b"\0\1\0\0\0\0\0\x0c" + random.randbytes(12)
    names.sendto(mangled(b"\0\1\1\0\0\1\0\0\0\0\0\1" + question + record), ("127.0.0.1", 53))
    if number % 100 == 0:
        socket.gethostbyname("api.test")"#;
        survives(&host, "", script);
    });
}

#[test]
fn stalled_requests_block_nobody_and_are_given_up() {
    on_mock_network(|host, authority| {
        https(authority, "api.test");
        let script = r#"
stalled = [proxy(), proxy(), proxy(), tunnel("api.test:80"), tunnel("api.test:443")]
for stream, start in zip(stalled, [b"", b"GET http://api", b"\5\1", b"GET / HT", b"\x16\3\1\2\0"]):
    stream.sendall(start)
tunnel("api.test:443")
for stream in stalled:
    rest(stream)"#;
        survives(&host, "", script);
    });
}

#[test]
fn two_thousand_connections_at_once_are_all_served() {
    on_mock_network(|host, _| {
        let (_, hard) = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE).unwrap();
        nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE, hard, hard).unwrap();
        echo("api.test:9000", "");
        let script = r#"
streams = [socket.create_connection(("api.test", 9000)) for _ in range(2000)]
for number, stream in enumerate(streams):
    stream.sendall(b"\0%d" % number)
for number, stream in enumerate(streams):
    stream.shutdown(socket.SHUT_WR)
for number, stream in enumerate(streams):
    assert rest(stream) == b"\0%d" % number
    stream.close()
streams = [proxy() for _ in range(2000)]
for stream in streams:
    stream.send(b"GET http://api.test/ HTTP/1.1\r\nA: " + b"b" * 60000, socket.MSG_DONTWAIT)
for stream in streams:
    stream.close()"#;
        let peak = survives(&host, "--allow-host api.test:9000", script);
        assert!(peak < 150, "{peak} MiB");
    });
}

#[test]
fn a_reader_that_stalls_holds_back_the_server_and_nobody_else() {
    on_mock_network(|host, _| {
        listen("api.test:9000", |mut socket| {
            let _ = socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
            while socket.write_all(&[0; 1 << 16]).is_ok() {}
        });
        let script = r#"
import time
stalled = [tunnel("api.test:9000") for _ in range(20)] + [proxy()]
stalled[-1].sendall(b"GET http://api.test:9000/ HTTP/1.1\r\n\r\n")
time.sleep(1)
assert len(tunnel("api.test:9000").recv(20 << 20, socket.MSG_WAITALL)) == 20 << 20"#;
        let peak = survives(&host, "--allow-host api.test:9000", script);
        assert!(peak < 50, "{peak} MiB");
    });
}

#[test]
fn a_flood_of_names_fills_no_table() {
    on_mock_network(|host, _| {
        let script = "
for number in range(2500):
    try: socket.gethostbyname(f'n{number}.test')
    except socket.gaierror: pass";
        let run = host.run(&format!("--allow-host api.test -- {}", python(&host, script)));
        assert_eq!(run.says("attempts went unrecorded").stderr.lines().count(), 12);
    });
}

#[test]
fn an_idle_runner_gives_memory_back_and_serves_on() {
    on_mock_network(|host, _| {
        Server::saying("api.test:80", None, "hello");
        let script = "curl -sS api.test; mkdir idle; while test -d idle; do sleep 0.05; done; curl -sS api.test";
        let running = host.spawn(&format!("--allow-host api.test -- sh -c '{script}'"));
        host.wait_for("work/idle");
        eventually("it halves", || kibibytes(&running, "VmRSS:").unwrap() < kibibytes(&running, "VmHWM:").unwrap() / 2);
        std::fs::remove_dir(host.path("work/idle")).unwrap();
        running.wait().succeeds().prints_exactly("hellohello");
    });
}

#[test]
fn with_few_descriptors_connections_wait_and_none_is_lost() {
    on_mock_network(|host, _| {
        echo("api.test:9000", "");
        let script = r#"
streams = [socket.create_connection(("api.test", 9000)) for _ in range(200)]
for stream in streams:
    stream.sendall(b"\0")
for stream in streams:
    stream.shutdown(socket.SHUT_WR)
assert all(rest(stream) == b"\0" for stream in streams)"#;
        let probe = python(&host, script);
        host.shell(&format!("ulimit -n 256; $SR --allow-host api.test:9000 -- {probe}")).succeeds().says_nothing();
    });
}
