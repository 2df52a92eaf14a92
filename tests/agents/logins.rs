//! What an agent holds under `--login broker`, `copy` and `own`.

use serde_json::json;

use super::mock::{MockModel, host_with_agents};
use super::{FIND_SECRETS, ROLES, sh};
use crate::support::{CANARY, Host, in_private_network};

const CLAUDE: &str = r#"{"claudeAiOauth": {"accessToken": "real-access-0", "refreshToken": "real-refresh-0"},
    "mcpOAuth": {"server": {"accessToken": "real-access-of-a-server"}}}"#;
const CODEX: &str = r#"{"OPENAI_API_KEY": "real-key-of-codex"}"#;

fn logged_in() -> Host {
    Host::new().file("home/.claude/.credentials.json", CLAUDE).file("home/.codex/auth.json", CODEX)
}

#[test]
fn a_brokered_login_is_nowhere_inside() {
    let host = logged_in().env("ANTHROPIC_API_KEY", "real-key-0123456789");
    for (agent, login) in [("claude", "~/.claude/.credentials.json"), ("codex", "~/.codex/auth.json")] {
        assert_ne!(sh(&host, &format!("--agent {agent} --login copy"), FIND_SECRETS).stdout, "");
        for flags in
            ["", "--ephemeral", "--inherit-env"].iter().filter(|it| agent == "claude" || **it != "--inherit-env")
        {
            sh(&host, &format!("--agent {agent} {flags}"), FIND_SECRETS).prints_exactly("");
            sh(&host, &format!("--agent {agent} {flags}"), &format!("cat {login}")).prints("placeholder");
        }
    }
    host.run("explain --agent claude --json").succeeds().never_prints("real-");
    host.run("-v --agent claude --report ../report.json -- true").succeeds().never_prints("real-");
    assert!(!host.read("report.json").contains("real-"));
    host.run("--agent claude --network host --login broker -- true").refuses("needs the proxy");
}

#[test]
fn a_key_in_the_users_settings_is_brokered_too() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let env = json!({"ANTHROPIC_BASE_URL": model.url(), "ANTHROPIC_AUTH_TOKEN": "real-key-of-claude"});
        let provider = format!("[model_providers.own]\nbase_url = \"{}/v1\"\nenv_key = \"OWN_KEY\"\n", model.url());
        let host = Host::new()
            .file("home/.claude/settings.json", json!({"env": env}).to_string())
            .file("home/.codex/config.toml", provider)
            .env("OWN_KEY", "real-key-of-codex");
        for (agent, variable) in [("claude", "ANTHROPIC_AUTH_TOKEN"), ("codex", "OWN_KEY")] {
            let script = format!("{FIND_SECRETS}; curl -s -H \"Authorization: Bearer ${variable}\" {}", model.url());
            sh(&host, &format!("--agent {agent}"), &script).prints_exactly("{}").says_nothing();
            assert!(model.received(&format!("Bearer real-key-of-{agent}")));
        }
    });
}

#[test]
fn a_copy_is_private_and_never_written_back() {
    let host = Host::new().file("home/vault/login", CLAUDE).link("home/.claude/.credentials.json", "../vault/login");
    for flags in ["--login copy", "--network host", "--login copy --ephemeral", "--engine landlock --network host"] {
        let (flags, login) = (format!("--agent claude {flags}"), "~/.claude/.credentials.json");
        let read = sh(&host, &flags, &format!("stat -c '%a %F' {login}; cat {login}"));
        read.prints_exactly(&format!("600 regular file\n{CLAUDE}")).never_prints("refreshed");
        sh(&host, &flags, &format!("echo '{{\"new\": \"real-access-1\"}}' > {login}")).says("refreshed its copy");
        assert_eq!(host.read("home/vault/login"), CLAUDE);
    }
    host.shell(&format!("grep -r real- ../{ROLES}")).exits(1);
}

#[test]
fn an_agent_sees_only_its_own_login() {
    let host = logged_in().env("ANTHROPIC_API_KEY", "real-key-of-claude").env("CODEX_API_KEY", "real-key-of-codex");
    let probe = "env; cat ~/.claude/.credentials.json ~/.codex/auth.json";
    for flags in ["--role r", "--allow-read ~"] {
        sh(&host, &format!("{flags} --login copy --agent claude"), probe)
            .prints("real-access")
            .never_prints("of-codex");
        let codex = sh(&host, &format!("{flags} --login copy --agent codex"), probe);
        codex.prints("of-codex").never_prints("real-access").never_prints("of-claude");
        sh(&host, flags, probe).never_prints("real-");
    }
}

#[test]
fn a_role_keeps_a_login_of_its_own() {
    let host = logged_in().env("ANTHROPIC_API_KEY", "real-key-0123456789");
    for (agent, login) in [("claude", "~/.claude/.credentials.json"), ("codex", "~/.codex/auth.json")] {
        let own = format!("--role r --agent {agent} --login own");
        sh(&host, &format!("--role r --agent {agent}"), "true").succeeds();
        sh(&host, &own, &format!("{FIND_SECRETS}; test -e {login}")).fails().prints_exactly("");
        sh(&host, &own, &format!("echo own > {login}.new && mv {login}.new {login}")).succeeds().says_nothing();
        sh(&host, &format!("--role r --agent {agent}"), &format!("cat {login}")).prints("placeholder");
        sh(&host, &own, &format!("cat {login}")).prints_exactly("own\n");
        sh(&host, &format!("--role other --agent {agent} --login own"), &format!("cat {login}")).fails();
    }
    assert_eq!(host.read("home/.codex/auth.json"), CODEX);
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn codex_logs_in_inside_once() {
    in_private_network(&[], || {
        let host = host_with_agents();
        host.shell("echo made-up-key-of-the-role | \"$SR\" --login own -- codex login --with-api-key").succeeds();
        host.run("--login own -- codex login status").succeeds().says("API key");
        host.run("--login own --role other -- codex login status").fails();
        assert!(!host.has("home/.codex"));
    });
}

#[test]
fn a_login_that_would_be_lost_gets_a_note() {
    let host = logged_in();
    host.run("--agent claude --login own --engine landlock --network host -- true").succeeds().says("will not be kept");
    host.run("--agent claude --login own --ephemeral -- true").succeeds().says("will not be kept");
}

#[test]
fn a_login_that_cannot_be_brokered_is_copied_unless_brokering_was_asked_for() {
    let host = Host::new().file("home/.gemini/oauth_creds.json", CLAUDE);
    sh(&host, "--agent gemini", "cat ~/.gemini/oauth_creds.json").prints("real-access");
    sh(&host, "--agent gemini --login broker", FIND_SECRETS).prints_exactly("").says("cannot be brokered");
}

#[test]
fn a_key_that_the_policy_drops_gets_no_placeholder() {
    let host = Host::new().env("ANTHROPIC_API_KEY", "real-key-0123456789");
    sh(&host, "--agent claude", "printenv ANTHROPIC_API_KEY").prints("placeholder");
    for pattern in ["ANTHROPIC_API_KEY", "ANTHROPIC_*", "ANTHROPIC_{API}_KEY"] {
        host.write("policy.json", json!({"env": {"drop": [pattern]}}).to_string());
        sh(&host, "--agent claude --policy ../policy.json", "printenv ANTHROPIC_API_KEY").exits(1);
    }
}

#[test]
fn with_a_login_of_its_own_only_its_name_passes_the_hosts_key() {
    let host = Host::new().env("ANTHROPIC_API_KEY", CANARY);
    let print = |flags| sh(&host, &format!("--agent claude --login own {flags}"), "printenv ANTHROPIC_API_KEY");
    print("--env ANTHROPIC_API_KEY").prints(CANARY);
    for flags in ["--inherit-env", "--env 'ANTHROPIC_*'"] {
        print(flags).exits(1).says("is left out");
    }
}

#[test]
fn a_policy_can_choose_the_agents_directory_and_cannot_drop_it() {
    let host = Host::new()
        .file("home/other/settings.json", r#"{"permissions": {"deny": ["Bash(rm:*)"]}}"#)
        .file("home/other/history.jsonl", CANARY)
        .file("drop.yaml", "env: {drop: ['CLAUDE_*']}");
    let read = "cd $CLAUDE_CONFIG_DIR; cat settings.json history.jsonl";
    sh(&host, "--allow-read ~", "cat ~/other/history.jsonl").prints(CANARY);
    for flags in ["", "--allow-read ~"] {
        let flags = format!("--agent claude {flags} --env CLAUDE_CONFIG_DIR=$HOME/other");
        sh(&host, &flags, read).prints("Bash(rm").never_prints(CANARY);
    }
    host.shell("mv ~/other ../disk; ln -s ../disk ~/other").succeeds();
    sh(&host, "--agent claude --env CLAUDE_CONFIG_DIR=$HOME/other", read).prints("Bash(rm").never_prints(CANARY);
    sh(&host, "--agent claude --env CLAUDE_CONFIG_DIR=/tmp/own", "true").succeeds().says("export it instead");
    let other = host.path("home/other");
    sh(&host.env("CLAUDE_CONFIG_DIR", other), "--agent claude --policy ../drop.yaml", read).prints("Bash(rm");
}

#[test]
fn a_token_from_the_environment_or_the_settings_buys_no_api_key() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let settings = json!({"env": {"CLAUDE_CODE_OAUTH_TOKEN": "real-access-0"}}).to_string();
        for host in [
            Host::new().env("CLAUDE_CODE_OAUTH_TOKEN", "real-access-0"),
            Host::new().file("home/.claude/settings.json", settings),
        ] {
            let script = "curl -s -H \"Authorization: Bearer $CLAUDE_CODE_OAUTH_TOKEN\" -d {} \
                $ANTHROPIC_BASE_URL/other $ANTHROPIC_BASE_URL/api/oauth/claude_cli/create_api_key";
            sh(&host.env("ANTHROPIC_BASE_URL", model.url()), "--agent claude", script).prints("access_denied");
        }
        assert!(model.received("Bearer real-access-0") && !model.received("create_api_key"));
    });
}
