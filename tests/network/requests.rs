//! `--allow-request` and `--deny-request`.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use super::mock::{self, Server};
use super::{CURLS, https, on_mock_network, python};
use crate::support::{CANARY, Host};

const RULE: &str = "--allow-request 'GET,HEAD api.test/repos/acme/**'";

/// Runs curl once for each line of arguments, and gives the statuses.
pub fn statuses(host: &Host, flags: &str, lines: &[impl AsRef<str>]) -> String {
    let curl = |line: &str| format!("curl -s --path-as-is -o /dev/null -w '%{{http_code}} ' {line}\n");
    host.write("work/probe", lines.iter().map(|line| curl(line.as_ref())).collect::<String>());
    host.run(&format!("{flags} -- sh probe")).stdout.trim().into()
}

#[test]
fn a_host_gets_only_what_a_rule_allows_and_a_refusal_names_the_flag() {
    on_mock_network(|host, authority| {
        let api = https(authority, "api.test");
        for curl in CURLS {
            host.run(&format!("{RULE} -- {curl} https://api.test/repos/acme/a?b"))
                .prints_exactly("hello")
                .says_nothing();
            let hint = "refused DELETE api.test/repos/acme/a: no request rule allows it; \
                        to allow it, use --allow-request 'DELETE api.test/repos/acme/a'";
            let flags = format!("{RULE} --allow-host api.test --secret TOKEN=api.test --events ../events");
            host.run(&format!("{flags} -- {curl} -X DELETE https://api.test/repos/acme/a?hush"))
                .prints(hint)
                .says(hint);
        }
        assert!(api.requests().iter().all(|request| request.method == "GET"));
        let events = host.read("events");
        let mut requests = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        assert_eq!(requests.find(|event| event["kind"] == "request").unwrap()["allowed"], false);
        assert!(!events.contains("hush") && !events.contains(CANARY));
    });
}

#[test]
fn nothing_that_changes_the_method_or_the_protocol_gets_past_a_rule() {
    on_mock_network(|host, authority| {
        let api = https(authority, "api.test");
        let tricks = [
            "-X DELETE",
            "-X delete",
            "-H 'X-HTTP-Method-Override: DELETE'",
            "-H 'X_Method_Override: delete'",
            "--url-query _method=DELETE",
            "-d 'a=1&%5Fmethod=DELETE'",
            "-F _method=DELETE",
            "-H 'X-Original-URL: /b'",
            "-H 'Connection: upgrade' -H 'Upgrade: TLS/1.0'",
        ];
        let lines = tricks.map(|trick| format!("{trick} https://api.test/a"));
        assert_eq!(statuses(&host, "--allow-host api.test", &lines), ["200"; 9].join(" "));
        for flags in ["--allow-request 'GET,POST api.test/a'", "--allow-host api.test --deny-request 'DELETE *'"] {
            assert_eq!(statuses(&host, flags, &lines), ["403"; 9].join(" "), "{flags}");
            assert_eq!(statuses(&host, flags, &["-d a=1 https://api.test/a"]), "200");
        }
        assert_eq!(api.requests().len(), 11);
        assert_eq!(api.requests()[10].body, b"a=1");
        host.write("work/large", "a".repeat(2 << 20));
        host.write("work/tricky", "a".repeat(2 << 20) + "&_method=DELETE");
        let uploads = ["-d @large https://api.test/a", "-F a=@large https://api.test/a"];
        assert_eq!(statuses(&host, "--allow-request 'POST api.test/a'", &uploads), "200 200");
        assert_ne!(statuses(&host, "--allow-request 'POST api.test/a'", &["-d @tricky https://api.test/a"]), "200");
        assert!(api.requests()[11..].iter().all(|request| !request.body.ends_with(b"DELETE")));
        let upgrade = ["-H 'Connection: upgrade' -H 'Upgrade: websocket' https://api.test/a"];
        assert_eq!(statuses(&host, "--allow-request 'GET api.test/a'", &upgrade), "403");
        assert_eq!(statuses(&host, "--allow-request '* api.test/a'", &upgrade), "200");
    });
}

#[test]
fn no_other_way_to_the_host_gets_past_a_rule() {
    on_mock_network(|host, authority| {
        let _ = (https(authority, "api.test"), https(authority, "other.test"), Server::saying("api.test:80", None, ""));
        Server::saying("api.test:8080", None, "");
        let ways = [
            "--socks5-hostname ${HTTP_PROXY#*//} https://api.test/",
            "http://api.test/",
            "--proxytunnel http://api.test:8080/",
            "--connect-to ::203.0.113.1: https://api.test/",
            "-k https://203.0.113.1/",
            "http://203.0.113.1:8080/",
        ];
        let ways = ways.map(|way| format!("-X DELETE {way}"));
        assert_eq!(statuses(&host, "--network public", &ways), ["200"; 6].join(" "));
        for rule in [RULE, "--deny-request 'DELETE api.test'"] {
            let flags = format!("--network public {rule}");
            assert!(!statuses(&host, &flags, &ways).contains("200"), "{rule}");
            assert_eq!(statuses(&host, &flags, &["-X DELETE https://other.test/"]), "200");
        }
        let posts = ["-d a https://other.test/", "-d a https://api.test/", "https://api.test/"];
        assert_eq!(statuses(&host, "--allow-request 'GET *' --allow-host other.test", &posts), "200 403 200");

        mock::echo("api.test:7000", "");
        let script = "s = tunnel('api.test:7000'); s.sendall(b'\\0raw'); s.shutdown(1); print(rest(s))";
        let probe = python(&host, script);
        host.run(&format!("--allow-host api.test:7000 {RULE} -- {probe}")).prints("raw");
        host.run(&format!("--allow-host 'api.test:*' {RULE} -- {probe}")).fails().says("only HTTP may go");
    });
}

/// One of many servers: each bit of `habits` is something that some do.
fn as_a_server_reads(path: &str, habits: u8) -> Vec<String> {
    let mut path = path.to_owned();
    for _ in 0..habits & 3 {
        path = percent_encoding::percent_decode_str(&path).decode_utf8_lossy().into();
    }
    let (path, mut names) = (if habits & 4 != 0 { path.replace('\\', "/") } else { path }, Vec::new());
    for name in path.split('/').skip(1) {
        match if habits & 8 != 0 { name.split(';').next().unwrap() } else { name } {
            "." => {}
            "" if habits & 16 != 0 => {}
            ".." => drop(names.pop()),
            name => names.push(percent_encoding::percent_decode_str(name).decode_utf8_lossy().to_lowercase()),
        }
    }
    names
}

#[test]
fn whatever_path_arrives_lies_within_the_rules_for_any_server() {
    let parts =
        "/ / / / open open shut shut SHUT %73hut %2573hut x .. . %2e%2e .%2E %252e%252e %2f %252f %5c \\ ; ;x %3b %00";
    let parts = proptest::collection::vec(select(parts.split(' ').collect::<Vec<_>>()), 0..7);
    let paths = (select(vec!["/", "/open/", "/open/", "/open"]), parts)
        .prop_map(|(start, rest)| start.to_owned() + &rest.concat());
    let mut runner = TestRunner::deterministic();
    let paths: Vec<_> = (0..2000).map(|_| paths.new_tree(&mut runner).unwrap().current()).collect();
    on_mock_network(|host, _| {
        let server = Server::saying("api.test:80", None, "");
        host.write("work/paths", paths.join("\n"));
        let script = "s = tunnel('api.test:80'); f = s.makefile('rb')\nfor path in open('paths').read().split():\n \
            s.sendall(f'GET {path} HTTP/1.1\\r\\nHost: api.test\\r\\n\\r\\n'.encode())\n \
            f.read(int(head(type('', (), {'recv': f.read})).lower().split('content-length: ')[1].split()[0]))";
        let rules = "--allow-request 'GET api.test/open/**' --deny-request 'api.test/open/shut/**'";
        host.run(&format!("{rules} -- {}", python(&host, script))).succeeds();
        let is_within = |path: &str| {
            let mut readings = (0..32).map(|habits| as_a_server_reads(path, habits));
            readings.all(|it| it.first().is_some_and(|it| it == "open") && it.get(1).is_none_or(|it| it != "shut"))
        };
        let arrived = server.requests();
        arrived.iter().for_each(|request| assert!(is_within(&request.target), "{}", request.target));
        assert!(arrived.len() > 200 && paths.iter().filter(|path| !is_within(path)).count() > 200);
        assert!(arrived.iter().any(|request| request.target.contains("%2f")), "npm asks for such paths");
    });
}

#[test]
fn only_the_listed_mutations_run() {
    on_mock_network(|host, authority| {
        let api = https(authority, "api.test");
        let rules = json!(["api.test/**", { "host": "api.test", "path": "/graphql", "mutations": ["open"] }]);
        host.write("p.json", json!({ "network": { "allowRequests": rules } }).to_string());
        let post = |body: Value| format!("--json '{body}' https://api.test/graphql");
        let query = |text: &str| post(json!({ "query": text }));
        let packed = |name: &str| {
            host.write("work/body", json!({ "query": format!("mutation {{ {name} }}") }).to_string());
            host.shell(&format!("gzip < body > {name}.gz")).succeeds();
            format!("-H 'Content-Encoding: gzip' --json @{name}.gz https://api.test/graphql")
        };
        let allowed = [
            query("{ merge }"),
            query(r#"mutation { merge: open(text: "} merge {") { merge } }"#),
            packed("open"),
            "-G --data-urlencode 'query={ a }' https://api.test/graphql".into(),
        ];
        assert_eq!(statuses(&host, "--policy ../p.json", &allowed), ["200"; 4].join(" "));
        let refused = [
            query("mutation { open: merge }"),
            query("query A { a } mutation B { open ...F } fragment F on M { ...F ... { merge } }"),
            query("mutation { open"),
            post(json!([{ "query": "{ a }" }, { "query": "mutation { merge }" }])),
            post(json!({ "query": "{ a }", "extensions": { "persistedQuery": {} } })),
            post(json!({ "query": "{ a }", "id": "1" })),
            packed("merge"),
            r#"--json '{"query": "mutation { merge }", "query": "{ a }"}' https://api.test/graphql"#.into(),
            "-G --data-urlencode 'query=mutation { merge }' https://api.test/graphql".into(),
            "-d 'query=mutation{merge}' https://api.test/graphql".into(),
            query("mutation { merge }").replace("/graphql", "//GraphQL/"),
            query("mutation { merge }").replace("/graphql", "/graphql/a"),
        ];
        assert_eq!(statuses(&host, "--policy ../p.json", &refused), ["403"; 12].join(" "));
        assert_eq!(api.requests().len(), allowed.len());
        assert_eq!(statuses(&host, "--allow-host api.test", &refused), ["200"; 12].join(" "));
    });
}

#[test]
fn a_running_sandbox_takes_new_rules_and_closes_what_they_cover() {
    on_mock_network(|host, authority| {
        Server::start("api.test:443", authority.certify(&["api.test"]), |request, stream| match &*request.target {
            "/slow" => {
                write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\na").and_then(|()| stream.flush()).unwrap()
            }
            _ => mock::reply(stream, 200, "text/plain", "hello"),
        });
        let script = "curl -sN -o begun https://api.test/slow; echo cut $?; curl -s https://api.test/b; \
                      touch refused; until test -e go; do sleep 0.05; done; curl -s https://api.test/b";
        let running = host.spawn(&format!("--name one --allow-host api.test -- sh -c '{script}'"));
        host.wait_for("work/begun");
        host.run("update one --allow-request 'GET api.test/a'").succeeds().says("now gets only");
        host.run("update one --allow-host api.test").refuses("request rules limit it");
        host.wait_for("work/refused");
        host.shell("echo once | $SR approve one").succeeds().prints("--allow-request 'GET api.test/b'");
        host.write("work/go", "");
        running.wait().prints("cut 56").prints("sandbox-run ask --allow-request 'GET api.test/b'").prints("hello");

        let running =
            host.spawn("--allow-host api.test -- sh -c 'touch ready; until test -e end; do sleep 0.05; done'");
        host.wait_for("work/ready");
        host.run("update --deny-request 'POST api.test'").refuses("trust no authority of ours");
        host.write("work/end", "");
        running.wait().succeeds();
    });
}

#[test]
fn why_answers_for_a_request_and_a_wrong_rule_is_refused() {
    let host = Host::new();
    let why = |request| host.run(&format!("why {RULE} --deny-request '*/**/keys' --request '{request}'"));
    why("get https://api.test/repos/acme/a?b").succeeds().prints("it matches GET,HEAD api.test/repos/acme/**");
    why("GET https://api.test/repos/acme/keys").exits(1).prints("denied by");
    why("GET https://api.test/repos/acme/../b").exits(1).prints("servers differ");
    why("GET https://other.test/").exits(1).prints("not on the allowlist");
    host.run("why --allow-request 'a.test/%3Ab' --request 'GET https://a.test/:b'").succeeds();
    host.write("p.yaml", "network: {allowRequests: [{methods: [], host: a.test}]}");
    host.run("--policy ../p.yaml -- true").refuses("name a method");
    for (rule, words) in [
        ("GET", "names no host"),
        ("GET a.test/b?c=d", "the query"),
        ("GET a.test/../b", "no . or .."),
        ("a.test/b GET", "not a method"),
        ("GET a.test/b**", "between slashes"),
        ("!GET,HEAD a.test", "'!GET,!HEAD'"),
        ("ANY a.test", "* stands for every method"),
        ("DELETE a.test/repos/{owner}", "the only wildcards"),
        ("DELETE a.test/repos/:owner", "the only wildcards"),
    ] {
        host.run(&format!("--allow-request '{rule}' -- true")).refuses(words);
    }
    host.run(&format!("--network host {RULE} -- true")).refuses("a request rule needs the proxy");
}
