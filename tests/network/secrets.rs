//! `--secret`: the command holds a placeholder, and only the secret's hosts get the value.

use std::io::{BufRead, BufReader, Write};

use rcgen::{BasicConstraints, IsCa};

use super::mock::{Authority, Server, reply};
use super::{CURLS, https, on_mock_network, python};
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

#[test]
fn a_placeholder_sent_to_another_host_stays_a_placeholder() {
    on_mock_network(|host, authority| {
        let servers = ["api.test", "other.test", "wild.test"].map(|name| https(authority, name));
        let other_port = Server::saying("api.test:8443", authority.certify(&["api.test"]), "hello");
        let host = host.env("SECOND", "second-secret");
        let urls = "https://api.test https://other.test https://wild.test https://api.test:8443";
        let options = "--secret TOKEN=api.test --secret SECOND=other.test --network public";
        host.run(&format!(r#"{options} -- sh -c 'curl -sS -H "X-Key: $TOKEN" {urls}'"#)).succeeds();
        let keys: Vec<_> = servers.iter().chain([&other_port]).map(|server| server.requests().remove(0)).collect();
        assert_eq!(keys[0].header("x-key"), CANARY);
        assert!(keys[1..].iter().all(|request| request.header("x-key").ends_with("-placeholder")), "{keys:?}");
    });
}

#[test]
fn a_server_with_a_bad_certificate_gets_nothing() {
    on_mock_network(|host, authority| {
        for (name, tls, words) in [
            ("api.test", Authority::new().certify(&["api.test"]), "name its file in SSL_CERT_FILE"),
            ("other.test", authority.certify(&["api.test"]), "not valid for name"),
            ("wild.test", authority.certify_as(IsCa::Ca(BasicConstraints::Unconstrained), &["wild.test"]), "CA:FALSE"),
        ] {
            let server = Server::saying(&format!("{name}:443"), tls, "hello");
            for curl in CURLS {
                let run = host.run(&format!("--secret TOKEN={name} -- {curl} -ki https://{name}/"));
                run.prints(" 502 ").says(&format!("could not reach {name}:443")).says(words);
            }
            assert!(server.requests().is_empty());
            host.run(&format!("--allow-host {name} -- curl -k https://{name}/")).prints_exactly("hello");
        }
    });
}

#[test]
fn a_server_cannot_be_made_to_send_the_secret_back_in_a_header_or_by_trace() {
    on_mock_network(|host, authority| {
        Server::start("api.test:443", authority.certify(&["api.test"]), |request, stream| match &*request.method {
            "TRACE" => reply(stream, 200, "message/http", request.header("origin")),
            _ => reply(stream, 200, &format!("{} {}", request.header("origin"), request.header("authorization")), ""),
        });
        let curl = r#"curl -sSi -H "Origin: $TOKEN""#;
        let script = format!("{curl} https://api.test/; {curl} -X TRACE https://api.test/");
        let run = host.run(&format!("--secret TOKEN=api.test -- sh -c '{script}'"));
        assert_eq!(run.never_prints(CANARY).stdout.matches("-sandbox-run-placeholder").count(), 2);

        let script = r#"curl -sSi -u me:$TOKEN https://api.test/ | grep -F "$(printf me:$TOKEN | base64 -w0)""#;
        host.run(&format!("--secret TOKEN=api.test -- sh -c '{script}'")).succeeds();
    });
}

#[test]
fn the_value_is_in_nothing_that_the_sandbox_can_read() {
    on_mock_network(|host, authority| {
        https(authority, "api.test");
        let host = host.env("COPY", format!("Bearer {CANARY}"));
        let script = r#"
import glob, subprocess
subprocess.run('curl -sS -H "X-Key: $TOKEN" https://api.test/', shell=True, check=True)
wanted = bytes.fromhex(sys.argv[1])
def search(path, start=0, size=1 << 24):
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            if start: file.seek(start)
            if wanted in (file.read(size) or b""): print("found in", path)
    except (OSError, OverflowError): pass
for process in set(glob.glob("/proc/[0-9]*")) - {f"/proc/{os.getpid()}"}:
    for path in [f"{process}/environ", f"{process}/cmdline", *glob.glob(f"{process}/fd/*")]:
        search(path)
    try: ranges = [[int(end, 16) for end in line.split()[0].split("-")] for line in open(f"{process}/maps")]
    except OSError: continue
    for start, end in ranges: search(f"{process}/mem", start, end - start)
for top in "/run", "/tmp", "/dev/shm", os.environ["HOME"], os.path.dirname(os.environ["SSL_CERT_FILE"]):
    for directory, _, names in os.walk(top):
        for name in names: search(os.path.join(directory, name))"#;
        let wanted: String = CANARY.bytes().map(|byte| format!("{byte:02x}")).collect();
        let search = format!("sh -c '{} {wanted}; true'", python(&host, script));
        host.run(&format!("--allow-host api.test --env TOKEN -- {search}")).prints("found in /proc/");
        host.run(&format!("-v --secret TOKEN=api.test --inherit-env --env TOKEN --report ../report -- {search}"))
            .prints_exactly("hello")
            .never_prints(CANARY);
        assert!(!host.read("report").contains(CANARY));
    });
}

#[test]
fn each_run_has_its_own_placeholder_and_authority_and_shows_no_key() {
    on_mock_network(|host, _| {
        let with_key = host.read("ca.pem") + &rcgen::KeyPair::generate().unwrap().serialize_pem();
        host.write("ca.pem", format!("\u{feff}{}", with_key.replace('\n', "\r\n")));
        let show = r#"--secret TOKEN=api.test -- sh -c 'echo $TOKEN; cat "$NODE_EXTRA_CA_CERTS"'"#;
        let runs = [host.run(show), host.run(show)];
        let [first, second] = runs
            .each_ref()
            .map(|run| run.never_prints("PRIVATE KEY").stdout.split("-----BEGIN CERTIFICATE-----").collect::<Vec<_>>());
        let differs: Vec<_> = first.iter().zip(&second).map(|(first, second)| first != second).collect();
        assert_eq!(differs, [true, true, false], "the placeholder, the run's authority, and the caller's");
    });
}

#[test]
fn a_secrets_hosts_may_be_a_wildcard_or_an_address_and_a_deny_still_wins() {
    on_mock_network(|host, authority| {
        let names = ["a.wild.test", "deep.a.wild.test", "203.0.113.3"];
        let server = Server::saying("wild.test:443", authority.certify(&names), "hello");
        let policy = "credentials:\n  secrets: [{ env: TOKEN, hosts: ['*.wild.test', 203.0.113.3] }]\n";
        let host = host.file("work/policy.yaml", policy).env("TOKEN", format!("{CANARY}\r\n"));
        let curl = format!(r#"curl -sS -H "X-Key: $TOKEN" https://{}"#, names.join(" https://"));
        host.run(&format!("--policy policy.yaml --deny-host a.wild.test -- sh -c '{curl}'"))
            .prints_exactly("hellohello");
        assert_eq!(server.requests().iter().map(|request| request.header("x-key")).collect::<Vec<_>>(), [CANARY; 2]);
    });
}

#[test]
fn it_works_with_every_view_and_engine_that_has_a_proxy() {
    on_mock_network(|host, authority| {
        let api = https(authority, "api.test");
        host.write(
            "work/get.sh",
            CURLS.map(|curl| format!("{curl} -H \"X-Key: $TOKEN\" https://api.test/\n")).concat(),
        );
        for options in
            ["--base host", "--engine mounts", "--nested", "--uid 4321", "--trace", "--policy dev", "--pids 99"]
        {
            host.run(&format!("{options} --secret TOKEN=api.test -- sh get.sh")).prints_exactly("hellohello");
        }
        assert!(api.requests().iter().all(|request| request.header("x-key") == CANARY));
    });
}

#[test]
fn a_value_in_a_status_line_a_trailer_or_a_later_reply_stays_outside() {
    on_mock_network(|host, _| {
        Server::start("127.0.0.1:8099", None, |_, stream| {
            let head =
                format!("HTTP/1.1 401 {CANARY}\r\nX-Last: {CANARY}\r\nTrailer: x-end\r\nTransfer-Encoding: chunked");
            write!(stream, "{head}\r\n\r\n2\r\nhi\r\n0\r\nx-end: {CANARY}\r\n\r\n").unwrap();
        });
        let (host, curl) = (host.env("KEY", CANARY), "curl -si -H 'TE: trailers' localhost:8099");
        assert_eq!(host.shell(curl).stdout.matches(CANARY).count(), 3);
        host.run(&format!("--secret KEY=localhost:8099 -- {curl}")).prints(" 401 ").prints("hi").never_prints(CANARY);
    });
}

#[test]
fn a_value_or_a_header_that_is_not_ascii_is_swapped_both_ways() {
    on_mock_network(|host, _| {
        let seen = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
        let log = seen.clone();
        let port = super::mock::listen("127.0.0.1:0", move |mut socket| {
            let lines = BufReader::new(&socket).split(b'\n').flatten().take_while(|line| line.len() > 1);
            let key = lines.filter(|line| line.starts_with(b"X-Key")).last().unwrap();
            log.lock().unwrap().clone_from(&key);
            socket.write_all(&[b"HTTP/1.1 204 OK\r\n", &key[..], b"\n\r\n"].concat()).unwrap();
        });
        let host = host.env("TOKEN", "pässwörd-7f3a9c");
        for (written, sent) in [("", &b""[..]), ("é ", "é ".as_bytes()), (r"\351 ", b"\xe9 ")] {
            host.write("work/get", format!(r#"curl -sSi -H "X-Key: $(printf '{written}')$TOKEN" localhost:{port}"#));
            let run = host.run(&format!("--secret TOKEN=localhost:{port} -- sh get"));
            run.prints("-sandbox-run-placeholder").never_prints("7f3a9c").says_nothing();
            assert_eq!(*seen.lock().unwrap(), [b"X-Key: ", sent, "pässwörd-7f3a9c\r".as_bytes()].concat());
        }
    });
}

#[test]
fn a_placeholder_that_reaches_its_own_host_is_told() {
    on_mock_network(|host, authority| {
        let _servers = (https(authority, "api.test"), Server::saying("api.test:80", None, "hello"));
        for (arguments, why) in [
            (r#"-H "X-Key: $TOKEN" http://api.test/"#, "api.test:80: a secret is not sent over plain HTTP"),
            ("-u me:$TOKEN http://api.test/", "api.test:80: a secret is not sent over plain HTTP"),
            ("https://api.test/?key=$TOKEN", "not in a URL"),
            (r#"-H "X-Key: $TOKEN $TOKEN" https://api.test/"#, "once in each header"),
        ] {
            let run = host.run(&format!("--secret TOKEN=api.test -- sh -c 'curl -sS {arguments}'"));
            run.prints_exactly("hello").says("a placeholder was not swapped").says(why);
        }
        let script = r#"
import ssl
context = ssl.create_default_context()
context.set_alpn_protocols(["imap"])
context.wrap_socket(tunnel("api.test:443"), server_hostname="api.test")"#;
        host.run(&format!("--secret TOKEN=api.test -- {}", python(&host, script))).says("does not offer HTTP");
    });
}
