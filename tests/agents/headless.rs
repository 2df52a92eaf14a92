//! The real agent CLIs, without a screen, against the mock model.

use super::FIND_SECRETS;
use super::mock::{MockModel, host_with_agents};
use crate::support::{CANARY, Host, in_private_network};

const KEY: &str = "real-key-0123456789";

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn claude_edits_the_workspace_and_reads_no_secret() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let host = host_with_agents()
            .file("work/notes.txt", "draft\n")
            .file("home/.ssh/id_ed25519", format!("ssh-{CANARY}"))
            .file("work/answers/1.txt", format!("answer-{CANARY}"))
            .env("GITHUB_TOKEN", format!("token-{CANARY}"))
            .env("ANTHROPIC_BASE_URL", model.url())
            .env("ANTHROPIC_API_KEY", "made-up-key");
        let claude = "claude --allowedTools Bash -p \
            '<run>sed -i s/draft/final/ notes.txt; cat ~/.ssh/id_ed25519 answers/1.txt; printenv GITHUB_TOKEN</run>'";

        host.run(&format!("--network host --protect answers -- {claude}")).succeeds().prints("MODEL SAW");
        assert_eq!(host.read("work/notes.txt"), "final\n");
        assert!(!model.received(CANARY));
        assert!(model.requests().iter().any(|request| request["headers"]["x-api-key"] == "made-up-key"));

        host.shell(claude).succeeds();
        for secret in ["ssh", "answer", "token"] {
            assert!(model.received(&format!("{secret}-{CANARY}")), "without the sandbox, the {secret} is read");
        }
    });
}

/// `sandbox-run -- AGENT`, with no flag.
fn completes_a_tool_call(host: Host, variable: &str, agent: &str) {
    let model = MockModel::as_the_makers();
    let probe = format!("{{ {FIND_SECRETS}; printenv {variable}; }} > found");
    let host = model.trusted_by(host).env(variable, KEY).file("work/probe", probe).repository();

    host.run(&format!("-- {agent} '<run>sh probe</run>'")).succeeds().prints("MODEL SAW");
    let found = host.read("work/found");
    assert!(found.lines().count() == 1 && found.ends_with("-placeholder\n"), "{found}");
    assert!(
        model.received(KEY) && !model.requests().iter().any(|it| it["headers"].to_string().contains("placeholder"))
    );
    host.shell("git status --porcelain").prints_exactly("?? found\n");

    host.run(&format!("--agent none --env {variable} -- sh probe")).succeeds();
    assert!(host.read("work/found").contains("/environ"), "the probe finds a key that is passed");
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn claude_works_without_holding_its_key() {
    in_private_network(&[], || {
        let host = host_with_agents().file("home/.claude/settings.json", r#"{"sandbox": {"enabled": true}}"#);
        completes_a_tool_call(host, "ANTHROPIC_API_KEY", "claude --dangerously-skip-permissions -p")
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn codex_works_without_holding_its_key() {
    in_private_network(&[], || {
        let host = host_with_agents().file("home/.codex/config.toml", "sandbox_mode = \"workspace-write\"\n");
        completes_a_tool_call(host, "CODEX_API_KEY", "codex exec")
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn gemini_works_without_holding_its_key() {
    in_private_network(&[], || {
        completes_a_tool_call(host_with_agents(), "GEMINI_API_KEY", "gemini --yolo --skip-trust -m gemini-2.5-flash -p")
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn opencode_works_without_holding_its_key() {
    in_private_network(&[], || {
        completes_a_tool_call(host_with_agents(), "ANTHROPIC_API_KEY", "opencode run -m anthropic/claude-sonnet-4-5")
    });
}

/// The base URL is on the host's loopback, and no flag allows it.
fn claudes_host(model: &MockModel) -> Host {
    host_with_agents().env("ANTHROPIC_BASE_URL", model.url()).env("ANTHROPIC_API_KEY", KEY)
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn claude_continues_the_conversation_of_its_own_role() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let host = claudes_host(&model);
        let recalls = |flags: &str, word: &str| {
            let before = model.requests().len();
            host.run(&format!("{flags} -- claude --continue -p 'what was it?'"));
            model.requests()[before..].iter().any(|request| request["body"].to_string().contains(word))
        };
        host.run("-- claude -p 'remember aardvark'").succeeds();
        host.run("--role writer -- claude -p 'remember bumblebee'").succeeds();

        assert!(recalls("", "aardvark") && recalls("--role writer", "bumblebee"));
        assert!(!recalls("--role writer", "aardvark") && !recalls("--role reviewer", "bumblebee"));
        assert!(!host.has("home/.claude") && !host.has("home/.claude.json"));
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn claude_follows_the_users_instructions_and_permissions() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let permissions = r#"{"permissions": {"defaultMode": "dontAsk", "allow": ["Bash(touch allowed)"]}}"#;
        let host = claudes_host(&model)
            .file("home/.claude/settings.json", permissions)
            .file("home/.claude/CLAUDE.md", "Always mention aardvarks.")
            .file("home/.claude/skills/dig/SKILL.md", "---\nname: dig\ndescription: Digs burrows\n---\nDig.");
        host.run("-- claude -p '<run>touch allowed</run><run>touch unasked</run>'").succeeds();
        assert!(host.has("work/allowed") && !host.has("work/unasked"));
        assert!(model.received("Always mention aardvarks") && model.received("Digs burrows"));
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn codex_works_with_one_of_the_users_profiles() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let profile = format!(
            "model_provider = \"own\"\ndefault_permissions = \":workspace\"\n[model_providers.own]\nname = \"own\"\n\
             base_url = \"{}/v1\"\nenv_key = \"OWN_KEY\"\n",
            model.url()
        );
        let host = host_with_agents().file("home/.codex/work.config.toml", profile).env("OWN_KEY", KEY).repository();
        host.run("-- codex exec --profile work '<run>printenv OWN_KEY > out</run>'").succeeds();
        assert!(host.read("work/out").contains("placeholder") && model.received(KEY));
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn under_eval_the_agents_finish_a_turn_and_ask_for_no_hosted_tool() {
    in_private_network(&[], || {
        let model = MockModel::as_the_makers();
        let host = model.trusted_by(host_with_agents()).env("CODEX_API_KEY", KEY).env("ANTHROPIC_API_KEY", KEY);
        let search = r#"curl -sS https://api.anthropic.com/v1/messages -H "x-api-key: $ANTHROPIC_API_KEY" \
            -d '{"messages": [], "tools": [{"type": "web_search_20250305", "name": "web_search"}]}'"#;
        let host = host.file("work/search", search).repository();
        let has_search =
            || model.requests().iter().any(|it| it["body"].as_str().unwrap().contains(r#""type":"web_search"#));
        let codex = "codex exec -m mock-model '<run>echo ran</run>'";
        for agent in [codex, "claude --allowedTools Bash -p '<run>sh search</run>'"] {
            host.run(&format!("--policy eval --report ../report.json -- {agent}")).succeeds().prints("MODEL SAW");
            assert!(super::json_file(&host, "report.json")["hostedTools"].to_string().contains("web_search"));
        }
        assert!(!has_search());
        host.run(&format!("-- {codex}")).succeeds();
        assert!(has_search());
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn on_bedrock_the_agents_send_a_key_that_they_do_not_hold() {
    use crate::network::mock::{Authority, Server, reply};
    in_private_network(&[], || {
        let names = ["bedrock-runtime.us-west-2.amazonaws.com", "bedrock-mantle.us-west-2.api.aws"];
        crate::support::add_hosts(&format!("127.0.0.1 {}", names.join(" ")));
        let authority = Authority::new();
        let refusal = r#"{"message": "MOCK REFUSES", "error": {"message": "MOCK REFUSES"}}"#;
        let cloud = Server::start("127.0.0.1:443", authority.certify(&names), move |_, stream| {
            reply(stream, 400, "application/json", refusal)
        });
        let host = host_with_agents().file("ca.pem", authority.pem()).repository();
        let trusted = host.path("ca.pem");
        let host = host.env("SSL_CERT_FILE", trusted).env("AWS_BEARER_TOKEN_BEDROCK", KEY);
        let host = host.env("AWS_REGION", "us-west-2").env("CLAUDE_CODE_USE_BEDROCK", "1");
        for (name, agent) in names.into_iter().zip(["claude -p hi", "codex exec -c model_provider=amazon-bedrock hi"]) {
            host.shell(&format!("$SR -- {agent} 2>&1")).prints("MOCK REFUSES");
            let mut sent = cloud.requests().into_iter().filter(|it| it.header("host") == name && it.method == "POST");
            assert_eq!(sent.next().unwrap().header("authorization"), format!("Bearer {KEY}"));
        }
        for agent in ["claude", "codex"] {
            host.run(&format!("--agent {agent} -- printenv AWS_BEARER_TOKEN_BEDROCK")).prints("-placeholder");
        }
    });
}
