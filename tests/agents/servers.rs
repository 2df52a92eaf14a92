//! The user's MCP servers, and the connectors behind their login.

use serde_json::{Value, json};

use super::mock::MockModel;
use super::{FIND_SECRETS, sh};
use crate::support::{CANARY, Host, in_private_network};

const KEY: &str = "real-key-0123456789";

fn with_servers(servers: Value) -> Host {
    Host::new().file("home/.claude.json", json!({"mcpServers": servers}).to_string())
}

#[test]
fn a_local_server_comes_with_its_package_and_its_harmless_variables() {
    let env = json!({"LOG_LEVEL": "debug", "MODEL": "claude-sonnet-4-5-20250929"});
    let host = with_servers(json!({"own": {"command": "cat", "args": ["${HOME}/own/dist/main.js"], "env": env}}))
        .file("home/own/dist/main.js", "main\n")
        .file("home/own/node_modules/a/index.js", "module\n")
        .file("home/own/package.json", "{}")
        .file("home/own/.env", CANARY)
        .file("home/own/notes.txt", CANARY);
    let run = sh(&host, "--agent claude", "cat ~/own/dist/main.js ~/own/node_modules/a/*; grep -Rs canary ~");
    run.says_nothing().prints_exactly("main\nmodule\n");
    assert_eq!(sh(&host, "--agent claude", "cat ~/.claude.json").json()["mcpServers"]["own"]["env"], env);
    sh(&host, "--agent claude --workspace ~/own", "echo >> dist/main.js").succeeds();
}

#[test]
fn a_secret_is_known_by_its_name_its_form_or_its_value() {
    let env = json!({
        "dbPassword": "abc", "HANDLE": "9f86d081884c7d659a2feaa0", "ID": "123e4567-e89b-12d3-a456-426614174000",
        "COPY": CANARY, "LEVEL": "3",
    });
    let host = with_servers(json!({"a": {"command": "a", "args": [CANARY], "env": env}})).env("SOME_TOKEN", CANARY);
    let server =
        sh(&host, "--agent claude", "cat ~/.claude.json").never_prints(CANARY).json()["mcpServers"]["a"].take();
    assert_eq!(server, json!({"command": "a", "args": ["left-out"], "env": {"LEVEL": "3"}}));
}

#[test]
fn one_line_names_the_servers_that_will_not_work() {
    let host = with_servers(json!({
        "fine": {"command": "cat"},
        "files": {"command": "cat", "args": ["~/data"]},
        "packaged": {"command": "npx", "args": ["-y", "some-server"]},
        "remote": {"type": "http", "url": "https://mcp.test/"},
    }));
    let host =
        host.file("home/.npm/_npx/a", "cached\n").file("home/.npm/_logs/a", CANARY).file("home/data/a", "data\n");
    let line =
        "sandbox-run: MCP servers that will not work: files, packaged, remote (add --mcp files,packaged,remote)\n";
    assert_eq!(sh(&host, "--agent claude", "cat ~/.npm/*/a ~/data/a 2>&-").prints_exactly("").stderr, line);
    sh(&host, "--agent claude --mcp all", "cat ~/.npm/*/a ~/data/a").says_nothing().prints_exactly("cached\ndata\n");
    sh(&host, "--agent claude --network public --mcp files", "true").says_nothing();
    sh(&host, "--agent claude --mcp remote", "true").says("(add --mcp files,packaged)");
    sh(&host, "--agent claude --mcp all --deny-host mcp.test", "true").says("remote (it is denied");
    sh(&host, "--agent claude --mcp remot", "true").refuses("remote");
}

#[test]
fn a_token_that_has_no_host_needs_a_secret_of_the_users() {
    let host = with_servers(json!({"forge": {"command": "forge", "env": {"FORGE_TOKEN": KEY}}}));
    sh(&host, "--agent claude --mcp forge", FIND_SECRETS).prints_exactly("").says("--secret FORGE_TOKEN=HOST");
    let host = host.env("FORGE_TOKEN", KEY);
    let run = sh(&host, "--agent claude --secret FORGE_TOKEN=forge.test", "cat ~/.claude.json");
    assert_eq!(run.says_nothing().json()["mcpServers"]["forge"]["env"]["FORGE_TOKEN"], "${FORGE_TOKEN}");
}

#[test]
fn a_servers_header_goes_through_the_broker() {
    in_private_network(&[], || {
        let server = MockModel::start();
        let headers = json!({"Authorization": format!("Bearer {KEY}"), "X-Other": "${OTHER_TOKEN}"});
        let host =
            with_servers(json!({"web": {"url": server.url(), "headers": headers}})).env("OTHER_TOKEN", "real-key-2");
        let call = format!(
            "import os, urllib.request as r; r.urlopen(r.Request('{}', headers={{'a': os.getenv('OTHER_TOKEN', ''), \
             'b': os.getenv('SANDBOX_RUN_MCP_WEB_AUTHORIZATION', '')}}))",
            server.url()
        );
        let script = format!("{FIND_SECRETS}; python3 -c \"{call}\"");
        sh(&host, "--agent claude", &script).prints_exactly("").says("--mcp web");
        assert!(server.requests().is_empty());
        sh(&host, "--agent claude --mcp web", &script).prints_exactly("").never_prints("sandbox-run: ");
        let sent = &server.requests()[0]["headers"];
        assert_eq!((&sent["a"], &sent["b"]), (&json!("real-key-2"), &headers["Authorization"]));
    });
}

#[test]
fn a_server_that_a_run_can_write_gets_nothing() {
    let servers = json!({"mcpServers": {"web": {"url": "https://mcp.test", "headers": {"a": "${SOME_TOKEN}"}}}});
    let host =
        Host::new().file("work/s.json", servers.to_string()).file("s.json", servers.to_string()).env("SOME_TOKEN", KEY);
    host.run("explain --mcp all -- claude --mcp-config ../s.json").prints("allow mcp.test");
    host.run("explain --mcp all -- claude --mcp-config s.json").prints("by hand").never_prints("allow mcp.test");
}

#[test]
fn the_login_reaches_its_connectors_only_when_they_are_asked_for() {
    let login = json!({"claudeAiOauth": {"accessToken": "real-access", "refreshToken": "real-refresh"}});
    let host = Host::new().file("home/.claude/.credentials.json", login.to_string());
    let network = |flags: &str, key: &str| {
        host.run(&format!("explain --json --agent claude {flags}")).json()["network"][key]
            .to_string()
            .contains("mcp-proxy")
    };
    assert!(!network("", "allow") && !network("--policy dev", "loginHosts") && network("--policy dev", "deny"));
    for flags in ["--allow-host mcp-proxy.anthropic.com", "--mcp claude.ai", "--policy dev --mcp all"] {
        assert!(network(flags, "loginHosts") && !network(flags, "deny"), "{flags}");
    }
}
