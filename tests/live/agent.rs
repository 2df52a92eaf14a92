//! The briefing, and the whole loop with a real agent.

use super::Live;
use crate::agents::mock::{MockModel, host_with_agents};
use crate::agents::screens::Terminal;
use crate::network::mock::Server;
use crate::support::{Host, Scripts, add_hosts, eventually, in_private_network};

const BRIEFED: &str = r#"{"agent": {"briefing": true}}"#;

#[test]
fn the_briefing_follows_the_users_instructions_and_is_not_given_under_eval() {
    let host = Host::new().file("home/.claude/CLAUDE.md", "mine").file("briefed.json", BRIEFED).dir("data");
    let read =
        |flags: &str| host.inside(&format!("--agent claude {flags}"), "cat ~/.claude/CLAUDE.md 2>/dev/null || true");
    let briefed = read("--policy ../briefed.json --allow-read ../data --allow-host docs.test");
    briefed.prints("mine\n\n# Sandbox").prints("/data`").prints("`docs.test`").prints("sandbox-run ask");
    read("").prints_exactly("mine");
    read("--policy ../briefed.json --policy eval").prints_exactly("");
    assert_eq!(host.read("home/.claude/CLAUDE.md"), "mine");
    Live::start(&host, "--agent claude --policy ../briefed.json").sh("sandbox-run --version").succeeds();
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn real_agents_send_the_briefing() {
    in_private_network(&[], || {
        for command in ["claude -p hello", "codex exec hello"] {
            let model = MockModel::start();
            let host =
                host_with_agents().env("ANTHROPIC_BASE_URL", model.url()).env("ANTHROPIC_API_KEY", "made-up-key");
            let config = format!("openai_base_url = \"{}/v1\"\n", model.url());
            let host = host
                .env("CODEX_API_KEY", "made-up-key")
                .file("home/.codex/config.toml", config)
                .file("briefed.json", BRIEFED);
            host.repository().run(&format!("--policy ../briefed.json -- {command}")).succeeds();
            assert!(model.received("You run in a sandbox made by sandbox-run"), "{command}");
        }
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs and tmux"]
fn claude_asks_for_a_host_and_a_sibling_repository_and_goes_on_once_they_are_approved() {
    in_private_network(&[], || {
        add_hosts("203.0.113.1 docs.test");
        let (model, _docs) = (MockModel::start(), Server::saying("docs.test:80", None, "the-manual"));
        let key = "real-key-01234567890123456789";
        let host = host_with_agents().env("ANTHROPIC_BASE_URL", model.url()).env("ANTHROPIC_API_KEY", key).repository();
        let answers = serde_json::json!({
            "customApiKeyResponses": {"approved": [&key[key.len() - 20..]]},
            "projects": {host.path("work").to_str().unwrap(): {"hasTrustDialogAccepted": true}},
        });
        host.write("home/.claude.json", answers.to_string());
        host.outside("git init -q ../lib; echo the-library > ../lib/code");

        let terminal = Terminal::start(&host, "\"$SR\" -- claude --permission-mode dontAsk --allowedTools Bash");
        terminal.shows_after("", "shift+tab");
        let rounds = [
            ("curl -s docs.test", "not on the allowlist", "--allow-host docs.test", "the-manual"),
            ("cat ../lib/code", "No such file", "--allow-write ../lib", "the-library"),
        ];
        for (round, (probe, refusal, flags, result)) in rounds.into_iter().enumerate() {
            let run = |command: &str, seen: &dyn Fn() -> bool| {
                terminal.enter_until(&format!("<run>{command}</run>"), |_| seen());
            };
            run(probe, &|| model.received(refusal));
            assert!(model.received("You run in a sandbox") && !model.received(result));
            let asked = || super::of_kind(&host.run("logs --json").stdout, "asked").len() > round;
            run(&format!("sandbox-run ask {flags} --why needed && {probe}"), &asked);
            terminal.in_a_second_pane("\"$SR\" approve", "[o]nce", "once");
            eventually(result, || model.received(result));
        }
        terminal.leave();
    });
}

#[test]
fn the_briefing_follows_the_roles_own_instructions() {
    let host = Host::new().file("briefed.json", BRIEFED);
    host.inside("--agent claude", "printf own > ~/.claude/CLAUDE.md").succeeds();
    host.inside("--agent claude --policy ../briefed.json", "cat ~/.claude/CLAUDE.md").prints("own\n\n# Sandbox");
}
