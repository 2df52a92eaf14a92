//! Copilot CLI, pi, Qwen Code and aider against the mock model, and agents that get no profile.

use serde_json::json;

use super::FIND_SECRETS;
use super::mock::{MockModel, host_with_agents, host_with_more_agents};
use crate::network::mock::Server;
use crate::support::{Host, add_hosts, in_private_network};

const KEY: &str = "real-key-0123456789";
const INSTRUCTION: &str = "Always mention aardvarks.";

/// `sandbox-run -- AGENT`, with no flag.
fn completes_a_tool_call(model: &MockModel, host: Host, agent: &str) {
    // The agents' own unpacked programs are too large to search.
    let find = FIND_SECRETS.replace("-D skip", "-D skip --exclude-dir=pkg");
    let host = host.file("work/probe", format!("{{ {find}; echo $SANDBOX_RUN; }} >found")).repository();
    host.run(&format!("-- {agent} '<run>sh probe</run>'")).succeeds().never_prints("left out").never_prints("refused");
    assert_eq!(host.read("work/found"), "1\n");
    assert!(model.requests().iter().any(|request| request["headers"].to_string().contains(KEY)));
    assert!(model.received(INSTRUCTION));

    host.run(&format!("--env KEY={KEY} -- sh probe")).succeeds();
    assert!(host.read("work/found").contains("/environ"), "the probe finds a key that is passed");
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn copilot_works_without_holding_its_key() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let host = host_with_more_agents()
            .file("home/.copilot/copilot-instructions.md", INSTRUCTION)
            .file("home/.copilot/settings.json", r#"{"sandbox": {"enabled": true}}"#)
            .file("home/.copilot/config.json", json!({"trustedFolders": [], "copilotTokens": {"ada": KEY}}).to_string())
            .env("COPILOT_OFFLINE", "true")
            .env("COPILOT_MODEL", "mock")
            .env("COPILOT_PROVIDER_BASE_URL", model.url() + "/v1")
            .env("COPILOT_PROVIDER_API_KEY", KEY);
        completes_a_tool_call(&model, host, "copilot --allow-all-tools -p");
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn pi_works_without_holding_its_key() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let own = json!({"baseUrl": model.url() + "/v1", "api": "openai-completions", "apiKey": "$OWN_KEY", "models": [{"id": "mock"}]});
        let host = host_with_more_agents()
            .file("home/.pi/agent/AGENTS.md", INSTRUCTION)
            .file("home/.pi/agent/models.json", json!({"providers": {"own": own}}).to_string())
            .file("home/.pi/agent/settings.json", r#"{"defaultProvider": "own", "defaultModel": "mock"}"#)
            .env("OWN_KEY", KEY);
        completes_a_tool_call(&model, host, "pi -p");
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn qwen_works_without_holding_the_key_in_its_settings() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let settings = json!({
            "modelProviders": {"openai": [{"id": "mock", "baseUrl": model.url() + "/v1", "envKey": "DASHSCOPE_API_KEY"}]},
            "env": {"DASHSCOPE_API_KEY": KEY},
            "security": {"auth": {"selectedType": "openai"}},
            "model": {"name": "mock"},
            "tools": {"executionSandbox": {"filesystem": "workspace-write", "network": "closed"}},
        });
        let host = host_with_more_agents().file("home/.qwen/settings.json", settings.to_string());
        completes_a_tool_call(&model, host.file("home/.qwen/QWEN.md", INSTRUCTION), "qwen --yolo -p");
    });
}

/// It has no tools: the model writes a script, and aider runs that as the project's test.
#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn aider_works_without_holding_the_key_in_its_settings() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let host = host_with_more_agents().file("home/notes/style.md", INSTRUCTION);
        host.write("home/.aider/caches/model_prices_and_context_window.json", r#"{"other": {}}"#);
        let (url, style) = (model.url(), host.path("home/notes/style.md"));
        let settings = format!(
            "# mine\nmodel: gpt-4o\nedit-format: whole\nopenai-api-base: {url}/v1\nopenai-api-key: {KEY}\nauto-test: true\n\
             test-cmd: sh run.sh\nmap-tokens: 0\nauto-commits: false\nshow-release-notes: false\nread:\n  - {}\n",
            style.display()
        );
        // It asks one new user in ten for analytics, and would take the yes.
        let aider = "aider --no-analytics --yes-always -m";
        completes_a_tool_call(&model, host.file("home/.aider.conf.yml", settings), aider);
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn gemini_fetches_a_page_from_an_allowed_host() {
    in_private_network(&[], || {
        let model = MockModel::start();
        add_hosts("203.0.113.7 docs.example.com");
        Server::saying("203.0.113.7:80", None, "the page on aardvarks");
        let host = host_with_agents()
            .file("home/.gemini/settings.json", r#"{"experimental": {"directWebFetch": true}}"#)
            .env("GEMINI_API_KEY", KEY)
            .env("GOOGLE_GEMINI_BASE_URL", model.url());
        let gemini = "gemini --yolo --skip-trust -m gemini-2.5-flash -p '<run>http://docs.example.com/</run>'";
        host.run(&format!("--allow-host docs.example.com -- {gemini}")).succeeds().prints("the page on aardvarks");
    });
}

#[test]
fn an_agent_that_gets_no_profile_gets_a_hint() {
    let host = ["npx", "crush", "ssh-agent"]
        .iter()
        .fold(Host::new(), |host, name| host.executable(&format!("work/{name}"), "#!/bin/sh\n"));
    host.run("-- ./crush").succeeds().says("it has no profile");
    host.run("-- ./npx -y @anthropic-ai/claude-code@latest -p hi").says("add --agent claude-code");
    host.run("-- timeout 5 env A=1 ./npx opencode-ai").says("add --agent opencode");
    for quiet in ["--agent none -- ./crush", "-- ./ssh-agent", "-- ./npx prettier claude", "-- echo claude"] {
        host.run(quiet).succeeds().says_nothing();
    }
}
