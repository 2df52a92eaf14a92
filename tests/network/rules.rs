//! `why --host`, `explain`, and rules that cannot hold. Nothing here connects.

use serde_json::json;

use crate::support::{CANARY, Host, in_private_network};

#[test]
fn why_names_the_deciding_rule_or_the_missing_flag() {
    let host = Host::new().file("work/team.yaml", "network:\n  allow: ['*.Wild.test']\n  deny: [bad.wild.test]\n");
    for (arguments, code, words) in [
        ("--host api.test", 1, "there is no network (the default); to allow it, use --allow-host api.test"),
        ("--network none --host api.test", 1, "use --network allowlist --allow-host api.test"),
        ("--allow-host api.test --host API.test", 0, "it matches api.test (--allow-host)"),
        ("--allow-host api.test --host https://api.test/v1", 0, "it matches api.test"),
        ("--allow-host api.test --host api.test:22", 1, "use --allow-host api.test:22"),
        ("--policy team.yaml --host a.wild.test", 0, "team.yaml:2"),
        ("--policy team.yaml --host bad.wild.test", 1, "team.yaml:3"),
        ("--network public --host api.test:22", 0, "provided that it resolves to a public"),
        ("--network public --host 10.0.0.1", 1, "it is a private address"),
        ("--network public --host localhost:5432", 1, "use --host-port 5432"),
        ("--host-port 5432 --host 127.0.0.1:5432", 0, "--host-port"),
        ("--network host --host 10.0.0.1", 0, "unfiltered"),
    ] {
        host.run(&format!("why {arguments}")).exits(code).prints(words);
    }
    host.run("why --host 'a b'").refuses("'a b' is not a host");
}

#[test]
fn explain_lists_the_rules_and_never_a_secret() {
    let host = Host::new().env("TOKEN", CANARY);
    let options = "--secret TOKEN=api.test --deny-host other.test --publish 4000:3000";
    let run = host.run(&format!("explain {options}"));
    run.prints("allow api.test").prints("deny other.test:*").prints("secret TOKEN").never_prints(CANARY);
    let plan = host.run(&format!("explain --json {options}")).never_prints(CANARY).json();
    assert_eq!([&plan["network"]["mode"], &plan["network"]["secrets"][0]["hosts"][0]], ["allowlist", "api.test"]);
}

#[test]
fn a_rule_that_cannot_hold_stops_the_launch() {
    let host = Host::new().env("TOKEN", CANARY).env("LINES2", "two\nlines");
    for (options, words) in [
        ("--secret TOKEN=api.test --network none", "a secret needs the proxy"),
        ("--secret TOKEN=api.test --network host", "a secret needs the proxy"),
        ("--deny-host api.test --network host", "a denied host needs the proxy"),
        ("--secret TOKEN=api.test --env TOKEN=other", "cannot set TOKEN: it is a secret"),
        ("--secret UNSET=api.test", "the secret UNSET is not set"),
        ("--secret LINES2=api.test", "cannot be sent in an HTTP header"),
        ("--secret 'TOKEN=*'", "would be sent to every host"),
        ("--allow-host 'api.*.test'", "is not a host pattern"),
        ("--allow-host api.test:99999", "is not a host pattern"),
    ] {
        host.run(&format!("{options} -- touch ran")).refuses(words).never_prints(CANARY);
    }
    assert!(!host.has("work/ran"));
}

#[test]
fn a_secret_that_no_header_can_hold_is_refused_wherever_it_is_kept() {
    let host = Host::new()
        .env("BLANK", " ")
        .file("home/.claude/settings.json", r#"{"env": {"ANTHROPIC_AUTH_TOKEN": "two\nlines"}}"#)
        .file("home/.codex/auth.json", r#"{"OPENAI_API_KEY": "two\nlines"}"#);
    for (options, name) in
        [("--secret BLANK=api.test", "BLANK"), ("--agent claude", "settings.json"), ("--agent codex", "auth.json")]
    {
        for line in [format!("check {options}"), format!("{options} -- true")] {
            host.run(&line).refuses(&format!("{name} cannot be sent in an HTTP header")).never_prints("lines");
        }
    }
}

#[test]
fn check_refuses_what_the_launch_would() {
    let host = Host::new();
    let many = |flag: &str| (1..=260).map(|number| format!("{flag}{} ", 2000 + number)).collect::<String>();
    let long_password = format!("ALL_PROXY=socks5://me:{}@127.0.0.1", "x".repeat(256));
    for (variables, options, words) in [
        ("", many("--host-port "), "more than 250 host ports"),
        ("", many("--allow-host 203.0.113.1:"), "more than 250 host ports"),
        ("HTTPS_PROXY=ftp://x:1", "--allow-host api.test".into(), "HTTPS_PROXY is not the address of"),
        ("http_proxy=socks4://x:1", "--network public".into(), "http_proxy is not the address of"),
        (&long_password, "--network public".into(), "over SOCKS5's 255 bytes"),
    ] {
        for line in [format!("check {options}"), format!("{options} -- true")] {
            host.shell(&format!("{variables} $SR {line}")).refuses(words);
        }
    }
    host.shell("HTTPS_PROXY=ftp://x:1 $SR -- true").succeeds();
    host.run("check --secret UNSET=api.test").succeeds().prints("UNSET is not set here");
}

#[test]
fn check_refuses_what_the_callers_rights_would_not_let_the_launch_do() {
    in_private_network(&[], || {
        let host = Host::new().file("ca.pem", "");
        host.shell("chmod 0 ../ca.pem").succeeds();
        // A fresh network namespace has the kernel's own first unprivileged port.
        let powerless = "unshare --user --map-current-user --net setpriv --bounding-set -all";
        for (variables, options, words) in [
            ("", "--publish 80:3000", "only root may listen on the host's port 80"),
            ("SSL_CERT_FILE=$ROOT/ca.pem", "--network public", "cannot read the certificates in"),
        ] {
            for line in [format!("check {options}"), format!("{options} -- true")] {
                host.shell(&format!("{variables} {powerless} $SR {line}")).refuses(words);
            }
        }
    });
}

#[test]
fn explain_shows_an_upstream_proxy_without_its_password() {
    let url = format!("http://ada:{CANARY}@proxy.test:3128");
    let host = Host::new().env("https_proxy", url).env("NO_PROXY", "10.0.0.0/8,10.*");
    let run = host.run("explain --network public");
    run.prints("upstream proxy http://proxy.test:3128")
        .prints("https_proxy")
        .prints("no upstream proxy for 10.0.0.0/8");
    run.prints("10.* is no name").never_prints(CANARY);
    let plan = host.run("explain --json --network public").never_prints(CANARY).json();
    assert_eq!(plan["network"]["upstream"]["https"]["address"], json!({"host": "proxy.test", "port": 3128}));
    assert!(plan["network"]["upstream"]["http"].is_null());
}

#[test]
fn the_order_of_hosts_and_ports_is_no_part_of_the_plan() {
    let host = Host::new().env("A", CANARY).env("B", "another");
    let mut flags = [
        "--secret A=api.test:443",
        "--secret A=api.test",
        "--secret A=other.test",
        "--secret B=wild.test",
        "--allow-host b.test",
        "--allow-host a.test",
        "--deny-host c.test",
        "--deny-host d.test",
        "--host-port 2",
        "--host-port 1",
        "--publish 4000",
        "--publish 3000",
    ];
    let explained = |flags: &[&str]| {
        let plan = host.run(&format!("explain --json {}", flags.join(" "))).json();
        [plan["network"].clone(), plan["policyDigest"].clone()]
    };
    let forwards = explained(&flags);
    flags.reverse();
    assert_eq!(explained(&flags), forwards);
}
