//! No secret enters with the files that a profile copies or shows.

use serde_json::json;

use super::mock::{MockModel, host_with_agents};
use super::{FIND_SECRETS, sh};
use crate::support::{CANARY, Host, in_private_network};

const KEY: &str = "real-key-0123456789";

#[test]
fn variables_are_known_by_any_word_of_their_names() {
    let kept = json!({
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "64000", "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1", "AWS_REGION": "eu-central-1",
        "CLAUDE_CODE_API_KEY_HELPER_TTL_MS": "36000000", "GOOGLE_APPLICATION_CREDENTIALS": "/keys/google.json",
    });
    for name in
        ["AWS_SESSION_TOKEN", "AWS_ACCESS_KEY_ID", "CLOUDSDK_PROXY_PASSWORD", "GOOGLE_CREDENTIALS", "SENTRY_DSN"]
    {
        let mut env = kept.clone();
        env[name] = CANARY.into();
        let host = Host::new().file("home/.claude/settings.json", json!({"env": env}).to_string());
        let run = sh(&host, "--agent claude", "cat ~/.claude/settings.json");
        assert_eq!(run.says(&format!("env.{name}")).never_prints(CANARY).json()["env"], kept);
    }
}

#[test]
fn a_secret_is_cut_out_of_arguments_urls_and_hooks() {
    let settings = |secret: &str| {
        json!({"mcpServers": {
            "a": {"command": "a", "args": ["--api-key", secret, format!("--token={secret}"), "--key-file", "key2024.pem"]},
            "b": {"command": "b", "args": [format!("postgres://me:{secret}@db/app"), "https://me:${PASSWORD}@db"]},
            "c": {"url": format!("https://example.com/mcp?api_key={secret}&v=20240101")},
            "d": {"command": format!("curl -H 'Authorization: Bearer {secret}' example.com")},
        }})
    };
    let host = Host::new().file("home/.claude.json", settings(CANARY).to_string());
    let run = sh(&host, "--agent claude", "cat ~/.claude.json");
    run.says("mcpServers.a.args, mcpServers.b.args, mcpServers.c.url, mcpServers.d.command");
    assert_eq!(run.json()["mcpServers"], settings("left-out")["mcpServers"]);
}

#[test]
fn rules_that_speak_of_secrets_stay() {
    let permission = json!({"read": {"*secret": "deny", "*.env": "deny"}, "bash": {"* --password *": "deny"}});
    let host = Host::new().file("home/.config/opencode/opencode.json", json!({"permission": permission}).to_string());
    let run = sh(&host, "--agent opencode", "cat ~/.config/opencode/opencode.json");
    assert_eq!(run.says_nothing().json()["permission"], permission);
}

#[test]
fn codexs_environments_lose_their_token() {
    let text = format!("[[environments]]\nid = \"far\"\nauth_bearer_token = \"{CANARY}\"\n");
    let host = Host::new().file("home/.codex/environments.toml", text);
    sh(&host, "--agent codex", "cat ~/.codex/environments.toml")
        .prints("far")
        .says("auth_bearer_token")
        .never_prints(CANARY);
}

#[test]
fn geminis_dot_env_enters_without_its_keys() {
    let text = format!(
        "# mine\r\nexport GEMINI_API_KEY=\"{KEY}\"\r\nGITHUB_TOKEN={CANARY}\r\nGEMINI_MODEL = pro # fast\r\nA='x\ny'"
    );
    let host = Host::new().file("kept/env", text).link("home/.gemini/.env", "../../kept/env");
    let run = sh(&host, "--agent gemini", &format!("{FIND_SECRETS}; cat ~/.gemini/.env"));
    run.prints_exactly("GEMINI_MODEL='pro'\nA='x\ny'\n").says("GITHUB_TOKEN").never_prints(CANARY);
    sh(&host, "--agent gemini", "printenv GEMINI_API_KEY").prints("placeholder");
    sh(&host, "--agent gemini --login copy", "printenv GEMINI_API_KEY").prints(KEY);
    sh(&host, "--allow-read ../kept", "cat ../kept/env").fails();
}

#[test]
fn a_dot_env_among_shared_config_is_hidden_if_it_holds_a_secret() {
    for (agent, directory) in [("gemini", ".gemini/extensions"), ("claude", ".claude/skills")] {
        let host = Host::new()
            .file(format!("home/{directory}/a/.env"), format!("API_KEY={CANARY}\n"))
            .file(format!("home/{directory}/b/.env"), "COLOUR=blue\n");
        for flags in ["", "--allow-write ~"] {
            let run = sh(&host, &format!("--agent {agent} {flags}"), &format!("cat ~/{directory}/*/.env"));
            run.prints_exactly("COLOUR=blue\n").says("a/.env is left out");
        }
    }
    let host = Host::new().file("home/.claude/skills/group/a/.env", format!("API_KEY={CANARY}\n"));
    sh(&host, "--agent claude", "cat ~/.claude/skills/group/a/.env").fails().never_prints(CANARY).says("is left out");
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn gemini_works_with_the_key_in_its_dot_env() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let host = host_with_agents()
            .file("home/.gemini/.env", format!("GEMINI_API_KEY={KEY}\nGOOGLE_GEMINI_BASE_URL={}\n", model.url()))
            .file("home/.gemini/settings.json", r#"{"security": {"auth": {"selectedType": "gemini-api-key"}}}"#)
            .file("home/.gemini/extensions/a/gemini-extension.json", r#"{"name": "a", "version": "1.0.0"}"#)
            .file("home/.gemini/extensions/a/.env", format!("API_KEY={KEY}\n"))
            .file("work/probe", format!("{FIND_SECRETS} > found"))
            .env("GEMINI_CLI_TRUST_WORKSPACE", "true");
        host.run("-- gemini --yolo -m gemini-2.5-flash -p '<run>sh probe</run>'").succeeds().prints("MODEL SAW");
        assert!(host.read("work/found").is_empty() && model.received(KEY));
    });
}
