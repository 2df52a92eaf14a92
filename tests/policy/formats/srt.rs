//! srt's settings file. `differential.rs` compares its precedence with the real tool.

use serde_json::{Value, json};

use crate::network::mock::{Authority, Server};
use crate::policy::{assert_access, host_with, run};
use crate::support::{CANARY, Host, add_hosts, in_private_network};

const OPTIONS: &str = "--format srt --policy ../srt.json";

/// Writes `settings`, with the lists that srt requires.
pub fn configure(host: &Host, mut settings: Value) {
    let required = [("network", "allowedDomains deniedDomains"), ("filesystem", "denyRead allowWrite denyWrite")];
    for (section, key) in required.iter().flat_map(|(section, keys)| keys.split(' ').map(move |key| (section, key))) {
        if settings[section][key].is_null() {
            settings[section][key] = json!([]);
        }
    }
    host.write("srt.json", format!("{settings:#}"));
}

#[test]
fn file_rules_have_srts_precedence_also_once_imported() {
    let host = host_with("work/f work/a/f work/a/b/f work/a/k.pem work/.bashrc work/a/.mcp.json home/f data/f");
    let host = host.link("work/link", "../data");
    for (rules, expected) in [
        (json!({}), "r:f r:../home/f r:../data/f"),
        (json!({ "allowWrite": ["."] }), "rw:f rw:a/b/f r:.bashrc r:a/.mcp.json r:../data/f"),
        (json!({ "allowWrite": ["a/**", "~"] }), "r:f rw:a/f rw:../home/f"),
        (json!({ "allowWrite": ["a/*", "link"] }), "r:a/f r:../data/f"),
        (json!({ "allowWrite": ["a/b"], "denyWrite": ["a"] }), "r:a/f r:a/b/f"),
        (json!({ "denyRead": ["a"], "allowRead": ["a/b"] }), "-:a/f r:a/b/f"),
        (json!({ "denyRead": ["a"], "allowWrite": ["a/b"] }), "-:a/f rw:a/b/f"),
        (json!({ "denyRead": ["a"], "allowRead": ["a"] }), "r:a/f"),
        (json!({ "denyRead": ["**/*.pem"], "allowRead": ["a"] }), "r:a/f -:a/k.pem"),
        (json!({ "denyRead": ["**/f"], "allowRead": ["a/f"] }), "-:f r:a/f -:a/b/f"),
        (json!({ "denyRead": ["/mnt"], "allowRead": ["a"] }), "-:f r:a/f -:../home/f -:../data/f"),
        (json!({ "allowWrite": ["/"] }), "rw:f rw:../home/f r:../data/f"),
        (json!({ "allowWrite": ["/"], "denyRead": ["~"], "denyWrite": ["a"] }), "rw:f r:a/f -:../home/f"),
        (json!({ "denyRead": ["link"] }), "-:../data/f -:link/f"),
        (json!({ "denyRead": ["**/f"] }), "-:f -:link/f"),
        (json!({ "denyWrite": ["*/f"], "allowWrite": [".", "../data"] }), "rw:f r:a/f r:link/f"),
        (json!({ "denyRead": ["/mnt/*"], "allowRead": ["~"], "allowWrite": ["."] }), "rw:f r:../home/f -:../data/f"),
        (json!({ "denyRead": ["**/[ab]"], "allowRead": ["a"] }), "r:a/f -:a/b/f"),
    ] {
        configure(&host, json!({ "filesystem": rules }));
        assert_access(&host, OPTIONS, expected);
        run(&host, "import --format srt ../srt.json >../native.json").succeeds();
        assert_access(&host, "--policy ../native.json", expected);
    }
}

#[test]
fn a_deny_glob_holds_in_what_a_flag_reopens() {
    let host = host_with("home/o/f home/o/.env");
    configure(&host, json!({ "filesystem": { "denyRead": ["~", "~/**/.env"] } }));
    assert_access(&host, &format!("{OPTIONS} --allow-read ~/o"), "r:../home/o/f -:../home/o/.env");
}

#[test]
fn a_grant_of_the_same_path_does_not_reopen_a_credential_file() {
    let host = host_with("home/f home/token");
    let credentials = json!({ "files": [{ "path": "~/token", "mode": "deny" }] });
    configure(&host, json!({ "filesystem": { "allowRead": ["~/*"] }, "credentials": credentials }));
    assert_access(&host, OPTIONS, "r:../home/f -:../home/token");
}

#[test]
fn a_lower_layers_workspace_mode_holds() {
    let host = host_with("work/f");
    configure(&host, json!({ "filesystem": { "allowWrite": ["."] } }));
    assert_access(&host, &format!("--policy review {OPTIONS}"), "r:f");
}

#[test]
fn an_imported_mask_keeps_its_port_and_says_that_it_must_be_set() {
    let host = Host::new();
    let import = |allowed: &str| {
        let masked = json!({ "envVars": [{ "name": "TOKEN", "mode": "mask", "injectHosts": ["a.test:8443"] }] });
        configure(
            &host,
            json!({ "network": { "allowedDomains": [allowed], "tlsTerminate": {} }, "credentials": masked }),
        );
        run(&host, "import --format srt ../srt.json")
    };
    let imported = import("a.test").succeeds().says("TOKEN becomes a secret, which must be set").json();
    assert_eq!(imported["credentials"]["secrets"][0]["hosts"], json!(["a.test:8443"]));
    import("a.test:443").refuses("not an allowed host");
}

#[test]
fn a_deny_of_the_root_leaves_the_kernels_directories_and_what_is_reopened() {
    let host = host_with("work/f data/f");
    let system = ["/usr", "/etc", "/bin", "/lib", "/lib64"];
    configure(&host, json!({ "filesystem": { "denyRead": ["/"], "allowRead": system, "allowWrite": ["."] } }));
    assert_access(&host, OPTIONS, "rw:f -:../data/f");
    run(&host, &format!("{OPTIONS} -- ls /sys/kernel /proc/self /dev/null")).succeeds();
    run(&host, &format!("{OPTIONS} -- ls /opt")).fails();
}

#[test]
fn a_dollar_or_a_brace_is_part_of_a_name() {
    let host = host_with("work/$HOME/f work/${HOME}/f work/{a,b}/f work/a/f");
    configure(&host, json!({ "filesystem": { "denyRead": ["$HOME", "${HOME}/f", "{a,b}/*"] } }));
    assert_access(&host, OPTIONS, "-:$HOME/f -:${HOME}/f -:{a,b}/f r:a/f");
}

#[test]
fn git_works_and_its_config_is_writable_only_if_asked() {
    let host = host_with("work/f").repository();
    let git = |command: &str| run(&host, &format!("{OPTIONS} -- git {command}"));
    configure(&host, json!({ "filesystem": { "allowWrite": ["."] } }));
    git("commit -q --allow-empty -m second").succeeds().says_nothing();
    git("remote add origin ../elsewhere").fails();
    configure(&host, json!({ "filesystem": { "allowWrite": ["."], "allowGitConfig": true } }));
    git("remote add origin ../elsewhere").succeeds();
    run(&host, &format!("{OPTIONS} -- touch .git/hooks/pre-commit")).fails();
    host.shell("git status --short").prints_exactly("");
}

#[test]
fn the_environment_is_inherited_less_the_credentials() {
    let host = host_with("home/token").env("OWN", "seen").env("TOKEN", CANARY);
    configure(&host, json!({}));
    let show = format!("{OPTIONS} -- sh -c 'env; cat ~/token; mktemp'");
    run(&host, &show).succeeds().prints("OWN=seen").prints("SANDBOX_RUNTIME=1").prints(&format!("TOKEN={CANARY}"));
    let denied =
        json!({ "files": [{ "path": "~/token", "mode": "deny" }], "envVars": [{ "name": "TOKEN", "mode": "deny" }] });
    configure(&host, json!({ "credentials": denied }));
    run(&host, &show).succeeds().prints("OWN=seen").never_prints(CANARY);
}

#[test]
fn a_masked_variable_reaches_only_its_hosts() {
    in_private_network(&[], || {
        add_hosts("203.0.113.7 api.test other.test");
        let authority = Authority::new();
        let server = Server::saying("203.0.113.7:443", authority.certify(&["api.test", "other.test"]), "hello");
        let host = Host::new().file("ca.pem", authority.pem()).env("TOKEN", CANARY);
        let trusted = host.path("ca.pem");
        let host = host.env("SSL_CERT_FILE", trusted);
        let network = json!({ "allowedDomains": ["api.test", "other.test"], "tlsTerminate": {} });
        let masked = json!({ "envVars": [{ "name": "TOKEN", "mode": "mask", "injectHosts": ["api.test"] }] });
        configure(&host, json!({ "network": network, "credentials": masked }));
        let script = "env; curl -sSf -H \"Key: $TOKEN\" https://api.test https://other.test";
        host.run(&format!("{OPTIONS} -- sh -c '{script}'")).succeeds().prints("TOKEN=").never_prints(CANARY);
        let keys: Vec<_> = server.requests().iter().map(|request| request.header("key") == CANARY).collect();
        assert_eq!(keys, [true, false]);
    });
}

#[test]
fn check_says_how_each_key_is_treated() {
    let host = Host::new();
    let network = json!({ "allowUnixSockets": ["/mnt/db.sock"], "allowAllUnixSockets": true, "denyWrite": [] });
    configure(&host, json!({ "network": network, "filesystem": { "alowRead": [] } }));
    let check = run(&host, &format!("check {OPTIONS} | tr -s ' '"));
    check.prints("filesystem.denyRead enforced: hidden\n").prints("network.allowUnixSockets irrelevant");
    check.prints("network.allowAllUnixSockets unsupported, stays closed").prints("network.denyWrite enforced");
    run(&host, &format!("{OPTIONS} -- true")).succeeds().says("--allow-socket").says("did you mean `allowRead`?");
}

#[test]
fn a_socket_that_srt_lists_for_macos_stays_closed() {
    let host = Host::new();
    // In the runner's network namespace, since before Landlock ABI 9 only such sockets are found.
    let socket = host.path("work/db.sock");
    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    configure(&host, json!({ "network": { "allowUnixSockets": [socket], "allowAllUnixSockets": true } }));
    let connect = r#"-- python3 -Sc "import socket; socket.socket(socket.AF_UNIX).connect('db.sock')""#;
    host.run(&format!("{OPTIONS} --allow-socket db.sock {connect}")).succeeds();
    host.run(&format!("{OPTIONS} -- test -e db.sock")).succeeds();
    host.run(&format!("{OPTIONS} {connect}")).fails();
}

#[test]
fn what_cannot_be_enforced_or_srt_rejects_is_refused() {
    let host = Host::new();
    for (settings, words) in [
        (json!({ "network": { "denyWrite": ["a.test/a*b"] } }), "cannot enforce network.denyWrite"),
        (json!({ "network": { "httpProxyPort": 8080 } }), "set HTTPS_PROXY"),
        (json!({ "network": { "allowRead": [{ "path": "a.test", "when": "x" }] } }), "takes no condition"),
        (json!({ "network": { "allowedDomains": ["*.com"] } }), "not a host in this format"),
        (json!({ "network": { "allowedDomains": ["*"] } }), "not a host in this format"),
        (json!({ "filesystem": { "denyRead": [""] } }), "cannot be empty"),
        (json!({ "filesystem": { "denyRead": ["~/*/"] } }), "cannot end in /"),
        (json!({ "credentials": { "envVar": [] } }), "did you mean `envVars`?"),
        (json!({ "credentials": { "envVars": [{ "name": "A", "mode": "mask" }] } }), "tlsTerminate"),
        (json!({ "mandatoryDenySearchDepth": 11 }), "from 1 to 10"),
    ] {
        configure(&host, settings);
        run(&host, &format!("{OPTIONS} -- true")).refuses(words).says("from: ../srt.json:");
        run(&host, "import --format srt ../srt.json").refuses(words).prints_exactly("");
    }
    host.write("srt.json", r#"{"network": {"allowedDomains": []}}"#);
    run(&host, &format!("{OPTIONS} -- true")).refuses("`network.deniedDomains` is missing");
}

#[test]
fn a_glob_in_the_kernels_trees_holds_or_gets_a_note() {
    let run = |deny: &str| {
        let files = format!(r#""filesystem": {{"denyRead": ["{deny}"], "allowWrite": [], "denyWrite": []}}"#);
        let host = Host::new()
            .file("s.json", format!(r#"{{"network": {{"allowedDomains": [], "deniedDomains": []}}, {files}}}"#));
        host.run("--format srt --policy ../s.json -- cat /sys/devices/system/cpu/online")
    };
    run("/proc/*/environ").succeeds().says("has no effect");
    run("/sys/*/system/cpu/online").fails();
}

#[test]
fn rules_on_requests_mean_what_they_do_in_srt() {
    let host = Host::new();
    let network = json!({
        "allowedDomains": ["docs.test"], "tlsTerminate": {}, "allowRead": ["docs.test/guide"], "allowWrite": ["git.test"],
        "denyWrite": ["git.test/admin", { "path": "git.test/**/git-receive-pack", "reason": "no" }],
        "askRead": ["git.test/*.pem"],
    });
    configure(&host, json!({ "network": network }));
    for (request, status) in [
        ("GET docs.test/guide/a", 0),
        ("POST docs.test/guide/a", 1),
        ("GET docs.test/other", 1),
        ("PUT git.test/a", 0),
        ("GET git.test/admin/a", 0),
        ("PROPPATCH git.test/Admin/a", 1),
        ("POST git.test/a/b/git-receive-pack", 1),
        ("GET git.test/a/b.pem", 1),
    ] {
        run(&host, &format!("why {OPTIONS} --request '{request}'")).exits(status);
    }
}
