//! Real clients reach an allowed host, whether or not the runner ends their TLS.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use super::mock::{Server, listen, reply};
use super::{GRANTS, https, on_mock_network, python};
use crate::support::{CANARY, Host, is_root, tools_dir};

/// `command` fetches from api.test, with `$TOKEN` in `X-Key`.
fn fetches(host: &Host, api: &Server, command: &str) {
    host.run(&format!("--allow-host other.test --env TOKEN=plain -- {command}")).fails().says("refused api.test");
    assert!(api.requests().is_empty());
    for (grant, key) in GRANTS.into_iter().zip(["plain", CANARY]) {
        host.run(&format!("{grant} -- {command}")).succeeds().prints("hello").says_nothing();
        assert_eq!(api.requests().last().unwrap().header("x-key"), key);
    }
}

#[test]
fn curl_by_connect_by_socks_and_by_the_relay() {
    on_mock_network(|host, authority| {
        let api = https(authority, "api.test");
        for way in ["", "-x socks5h://${HTTP_PROXY#*//}", "-x socks5://${HTTP_PROXY#*//}", "--noproxy api.test"] {
            let command = format!(r#"sh -c 'curl -sS {way} -H "X-Key: $TOKEN" https://api.test/'"#);
            host.run(&format!("--allow-host api.test -- {command}")).prints_exactly("hello").says_nothing();
            host.run(&format!("--secret TOKEN=api.test -- {command}")).prints_exactly("hello").says_nothing();
            assert_eq!(api.requests().last().unwrap().header("x-key"), CANARY);
        }
    });
}

#[test]
fn python_urllib() {
    on_mock_network(|host, authority| {
        let script = r#"
import ssl, urllib.request as web
strict = ssl.create_default_context()
strict.verify_flags |= ssl.VERIFY_X509_STRICT * os.environ["TOKEN"].endswith("placeholder")
print(web.urlopen(web.Request("https://api.test/", headers={"X-Key": os.environ["TOKEN"]}), context=strict).read())"#;
        fetches(&host, &https(authority, "api.test"), python(&host, script));
    });
}

#[test]
#[ignore = "second tier: needs node"]
fn node_fetch() {
    on_mock_network(|host, authority| {
        let script = r#"const reply = await fetch("https://api.test/", { headers: { "X-Key": process.env.TOKEN } });
            console.log(await reply.text());"#;
        fetches(&host.file("work/get.mjs", script), &https(authority, "api.test"), "node get.mjs");
    });
}

#[test]
#[ignore = "second tier: needs Java"]
fn java_http_client() {
    on_mock_network(|host, authority| {
        let source = r#"import java.net.URI; import java.net.http.*;
            class Get { public static void main(String[] url) throws Exception {
                var request = HttpRequest.newBuilder(URI.create(url[0])).header("X-Key", System.getenv("TOKEN")).build();
                System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
            } }"#;
        let host = host.file("work/Get.java", source);
        host.shell("javac Get.java").succeeds();
        let (api, plain) = (https(authority, "api.test"), Server::saying("api.test:80", None, "plain"));
        host.shell("keytool -importcert -noprompt -file ../ca.pem -keystore trusted -storepass changeit").succeeds();
        let trust = "-Djavax.net.ssl.trustStore=trusted -Djavax.net.ssl.trustStorePassword=changeit";
        host.run(&format!("--allow-host api.test --env TOKEN=plain -- java {trust} Get https://api.test/"))
            .prints_exactly("hello");
        let brokered = host.run("--secret TOKEN=api.test -- java Get https://api.test/");
        assert_eq!(brokered.prints_exactly("hello").stderr.is_empty(), crate::support::other_engine().is_none());
        assert_eq!(api.requests().iter().map(|request| request.header("x-key")).collect::<Vec<_>>(), ["plain", CANARY]);
        host.run("--secret TOKEN=api.test -- java Get http://api.test/").prints_exactly("plain");
        assert_eq!(plain.requests()[0].header("upgrade"), "", "HTTP/2 would hide the later requests");
    });
}

#[test]
#[ignore = "second tier: needs wget"]
fn wget_which_reads_only_the_systems_certificates() {
    on_mock_network(|host, authority| {
        let api = https(authority, "api.test");
        host.run(r#"--secret TOKEN=api.test -- sh -c 'env -i wget -qO- --header "X-Key: $TOKEN" https://api.test/'"#)
            .prints_exactly("hello");
        assert_eq!(api.requests()[0].header("x-key"), CANARY);
    });
}

/// Makes the repository `origin`, and returns its path.
fn origin(host: &Host) -> String {
    let identity = "-c user.name=Test -c user.email=test@example.com";
    host.write("origin/file", "cloned");
    host.shell(&format!("cd ../origin && git init -q && git add file && git {identity} commit -qm first")).succeeds();
    host.path("origin").display().to_string()
}

#[test]
fn git_clone_over_https() {
    on_mock_network(|host, authority| {
        let origin = origin(&host);
        let server = Server::start("api.test:443", authority.certify(&["api.test"]), move |request, stream| {
            if request.header("authorization").is_empty() {
                let challenge = "HTTP/1.1 401 Mock\r\nWWW-Authenticate: Basic realm=git\r\nContent-Length: 0\r\n\r\n";
                return stream.write_all(challenge.as_bytes()).unwrap();
            }
            let (option, kind, start) = match &*request.method {
                "GET" => ("--advertise-refs", "advertisement", "001e# service=git-upload-pack\n0000"),
                _ => ("--strict", "result", ""),
            };
            let mut git = Command::new("git");
            git.args(["upload-pack", "--stateless-rpc", option, &format!("{origin}/.git")]);
            let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            git.stdin.take().unwrap().write_all(&request.body).unwrap();
            let body = [start.as_bytes(), &git.wait_with_output().unwrap().stdout].concat();
            reply(stream, 200, &format!("application/x-git-upload-pack-{kind}"), body);
        });
        for grant in GRANTS {
            let clone = "git clone -q https://user:$TOKEN@api.test/origin ~/copy && cat ~/copy/file";
            host.run(&format!("{grant} -- sh -c '{clone}'")).prints_exactly("cloned").says_nothing();
        }
        let credentials = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("user:{CANARY}"));
        assert_eq!(server.requests().last().unwrap().header("authorization"), format!("Basic {credentials}"));
    });
}

/// Both ends of SSH insist on a passwd entry, which the unprivileged test user lacks.
pub const AS_KNOWN_USER: &str = r#"#!/bin/sh
exec unshare --mount --map-user 1000 --map-group 1000 --keep-caps sh -c \
    'mount --bind "${0%/*}/passwd" /etc/passwd && exec setpriv --ambient-caps -all --inh-caps -all "$@"' "$0" "$@""#;

#[test]
#[ignore = "second tier: needs OpenSSH"]
fn git_clone_over_ssh() {
    on_mock_network(|host, _| {
        let (origin, root) = (origin(&host), host.path("").display().to_string());
        let settings = format!("HostKey {root}host-key\nAuthorizedKeysFile {root}work/key.pub\nStrictModes no\n");
        let host = host.executable("as-user", AS_KNOWN_USER).file("sshd_config", settings);
        host.write("passwd", format!("git:x:1000:1000::{root}home:/bin/sh\n"));
        host.shell("for key in key ../host-key; do ../as-user ssh-keygen -q -t ed25519 -N '' -f $key; done").succeeds();
        for port in [22, 443] {
            let root = root.clone();
            listen(&format!("api.test:{port}"), move |socket| {
                let mut sshd = Command::new(format!("{root}as-user"));
                sshd.arg(tools_dir().join("net/usr/sbin/sshd")).args(["-i", "-e", "-f", &format!("{root}sshd_config")]);
                sshd.stdin(OwnedFd::from(socket.try_clone().unwrap())).stdout(OwnedFd::from(socket)).status().unwrap();
            });
        }
        let clone = |grant: &str, port: u16| {
            let ssh = "GIT_SSH_COMMAND='ssh -i key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -q'";
            let clone = format!("git clone -q ssh://git@api.test:{port}{origin} ~/copy && cat ~/copy/file");
            let wrapper = if is_root() { "" } else { "../as-user" };
            host.shell(&format!("{wrapper} $SR {grant} --env {ssh} -- sh -c '{clone}'"))
        };
        clone("--allow-host api.test:22", 22).prints_exactly("cloned").says_nothing();
        clone("--network public", 22).prints_exactly("cloned");
        clone("--allow-host api.test", 443).prints_exactly("cloned");
        clone("--allow-host api.test", 22).fails().says("to allow it, use --allow-host api.test:22");
    });
}

#[test]
#[ignore = "second tier: needs npm"]
fn npm_install() {
    on_mock_network(|host, authority| {
        host.write("package/package.json", r#"{ "name": "greeting", "version": "1.0.0" }"#);
        host.write("package/index.js", "console.log('installed')");
        host.shell("cd .. && tar czf greeting.tgz package").succeeds();
        let tarball = std::fs::read(host.path("greeting.tgz")).unwrap();
        let index = r#"{ "name": "greeting", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0":
            { "name": "greeting", "version": "1.0.0", "dist": { "tarball": "https://api.test/greeting.tgz" } } } }"#;
        let server = Server::start("api.test:443", authority.certify(&["api.test"]), move |request, stream| {
            match &*request.target {
                "/greeting.tgz" => reply(stream, 200, "application/gzip", &tarball),
                _ => reply(stream, 200, "application/json", index),
            }
        });
        host.write(
            "work/npmrc",
            "registry=https://api.test/\n//api.test/:_authToken=${TOKEN}\naudit=false\nfetch-retries=0\n",
        );
        // A machine's own npm settings may name the system's certificates, which lack the mock's.
        for (grant, trust) in GRANTS.into_iter().zip(["--cafile $SSL_CERT_FILE", ""]) {
            let install = format!("cp npmrc ~/.npmrc && cd $TMPDIR && npm install --silent {trust} greeting");
            host.run(&format!("{grant} -- sh -c '{install} && node node_modules/greeting'"))
                .prints_exactly("installed\n")
                .says_nothing();
        }
        assert_eq!(server.requests().last().unwrap().header("authorization"), format!("Bearer {CANARY}"));
    });
}

#[test]
#[ignore = "second tier: needs pip"]
fn pip_install() {
    on_mock_network(|host, authority| {
        host.write("wheel/greeting.py", "print('installed')");
        for (name, text) in [
            ("METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n"),
            ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
            ("RECORD", ""),
        ] {
            host.write(format!("wheel/greeting-1.0.dist-info/{name}"), text);
        }
        host.shell("cd ../wheel && /usr/bin/python3 -m zipfile -c ../wheel.zip *").succeeds();
        let wheel = std::fs::read(host.path("wheel.zip")).unwrap();
        Server::start("api.test:443", authority.certify(&["api.test"]), move |request, stream| {
            match request.target.ends_with(".whl") {
                true => reply(stream, 200, "application/zip", &wheel),
                false => reply(stream, 200, "text/html", r#"<a href="/greeting-1.0-py3-none-any.whl">1.0</a>"#),
            }
        });
        let pip =
            "/usr/bin/python3 -m pip -q --disable-pip-version-check install -i https://api.test/ -t $TMPDIR greeting";
        for grant in GRANTS {
            host.run(&format!("{grant} -- sh -c '{pip} && /usr/bin/python3 $TMPDIR/greeting.py'")).prints("installed");
        }
    });
}
