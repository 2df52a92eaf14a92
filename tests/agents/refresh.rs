//! Logins that expire, against a provider whose refresh tokens are single-use.

use std::io::Write;
use std::time::{Duration, Instant};

use base64::Engine;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::mock::{MockModel, host_with_agents, with_agents};
use super::{FIND_SECRETS, json_file, pause, pause_in_a_crowd, sh, sh_arguments};
use crate::support::{Host, Running, eventually, in_private_network};

const CLAUDE: &str = "home/.claude/.credentials.json";
const CODEX: &str = "home/.codex/auth.json";
const LONG_AGO: u64 = 1000;
const FAR_AHEAD: u64 = 4_000_000_000;

/// Shell functions that do what Claude Code does: `ask` calls the API, and `renew` asks for new tokens.
const CLIENT: &str = r#"
token() { sed -n "s/.*\"$1Token\": *\"\([^\"]*\)\".*/\1/p" ~/.claude/.credentials.json; }
ask() { curl -sf -o /dev/null -H "Authorization: Bearer $(token access)" -d {} https://api.anthropic.com/v1/messages; }
renew() { curl -s -d "{\"refresh_token\": \"${1:-$(token refresh)}\"}" https://platform.claude.com/v1/oauth/token; }
"#;

fn claude_user(provider: &MockModel, expiry: u64) -> Host {
    let login = json!({"mine": "kept", "claudeAiOauth": {
        "accessToken": "real-access-0", "refreshToken": "real-refresh-0", "expiresAt": expiry * 1000,
        "scopes": ["user:inference", "user:profile"], "subscriptionType": "max",
    }});
    provider.trusted_by(Host::new()).file(CLAUDE, login.to_string()).file("work/probe", FIND_SECRETS)
}

fn codex_user(provider: &MockModel, expiry: u64) -> Host {
    let account = json!({"chatgpt_account_id": "account-1", "chatgpt_plan_type": "pro", "chatgpt_user_id": "user-1"});
    let claims = json!({"exp": expiry, "https://api.openai.com/auth": account});
    let [header, claims] = [json!({"alg": "RS256"}), claims]
        .map(|part| base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(part.to_string()));
    let login = json!({"auth_mode": "chatgpt", "last_refresh": "2020-01-01T00:00:00Z", "tokens": {
        "access_token": format!("{header}.{claims}.real-access-0"), "id_token": format!("{header}.{claims}.real-id-0"),
        "refresh_token": "real-refresh-0", "account_id": "account-1",
    }});
    // With analytics, each run waits five seconds at its end for a host that this network lacks.
    let host = host_with_agents().file("home/.codex/config.toml", "analytics.enabled = false\n");
    provider.trusted_by(host).file(CODEX, login.to_string()).file("work/probe", FIND_SECRETS).repository()
}

fn spawn_client(host: &Host, flags: &str, script: &str) -> Running {
    host.spawn(&sh_arguments(&format!("--agent claude {flags}"), &format!("{CLIENT}{script}")))
}

/// The bodies of the token requests so far.
fn refreshes(provider: &MockModel) -> Vec<Value> {
    let requests = provider.requests().into_iter().filter(|it| it["path"].as_str().unwrap().contains("token"));
    requests.map(|request| serde_json::from_str(request["body"].as_str().unwrap()).unwrap()).collect()
}

fn claudes_tokens(host: &Host) -> [Value; 2] {
    ["accessToken", "refreshToken"].map(|name| json_file(host, CLAUDE)["claudeAiOauth"][name].clone())
}

/// The real CLI refreshes on the host. Then the token is refused under two roles, and then under a role and that CLI.
fn refreshes_as_the_real_cli(provider: &MockModel, host: &Host, agent: &str) {
    host.shell(&format!("{agent} hello")).succeeds().prints("MODEL SAW");
    provider.files.write("work/expired-1", "");
    let runs = ["a", "b"].map(|role| host.spawn(&format!("--role {role} -- {agent} '<run>sh probe > {role}</run>'")));
    for (role, run) in ["a", "b"].into_iter().zip(runs) {
        run.wait().succeeds().prints("MODEL SAW");
        assert_eq!(host.read(&format!("work/{role}")), "");
    }
    let mut requests = refreshes(provider);
    assert_eq!(requests.len(), 2, "{requests:?}");
    requests[0]["refresh_token"] = "real-refresh-1".into();
    // Codex also says why it refreshes, for its maker's statistics.
    requests[0].as_object_mut().unwrap().remove("refresh_reason");
    assert_eq!(requests[0], requests[1], "the runner's request is the CLI's own");

    provider.files.write("work/expired-2", "");
    let outside = host.spawn_shell(&format!("{agent} hello"));
    host.run(&format!("--role a -- {agent} hello")).succeeds().prints("MODEL SAW");
    outside.wait().succeeds().prints("MODEL SAW");
    host.shell(&format!("{agent} hello")).succeeds().prints("MODEL SAW");
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn claudes_login_is_refreshed_as_claude_does_it() {
    in_private_network(&[], || {
        let provider = MockModel::behind_a_login();
        refreshes_as_the_real_cli(
            &provider,
            &with_agents(claude_user(&provider, LONG_AGO)),
            "claude --allowedTools Bash -p",
        );
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn codexs_login_is_refreshed_as_codex_does_it() {
    in_private_network(&[], || {
        let provider = MockModel::behind_a_login();
        refreshes_as_the_real_cli(&provider, &codex_user(&provider, LONG_AGO), "codex exec");
    });
}

fn copy_is_refreshed(provider: &MockModel, host: &Host, agent: &str) {
    host.run(&format!("--login copy -- {agent} hello")).succeeds().prints("MODEL SAW").says("refreshed its copy");
    assert_eq!(refreshes(provider).len(), 1);
    host.shell("grep -rl real-refresh-1 ~").prints_exactly("");
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn codex_refreshes_its_copy_in_memory() {
    in_private_network(&[], || {
        let provider = MockModel::behind_a_login();
        copy_is_refreshed(&provider, &codex_user(&provider, LONG_AGO), "codex exec");
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn claude_refreshes_its_copy_in_memory() {
    in_private_network(&[], || {
        let provider = MockModel::behind_a_login();
        copy_is_refreshed(&provider, &with_agents(claude_user(&provider, LONG_AGO)), "claude -p");
    });
}

#[test]
fn twenty_runs_share_a_token_that_expires_under_them() {
    in_private_network(&[], || {
        let provider = MockModel::behind_a_login();
        let host = claude_user(&provider, FAR_AHEAD);
        let start = |number: usize| {
            let script = format!("set -e; ask; {}; ask || {{ renew; ask; }}", pause_in_a_crowd(number));
            spawn_client(&host, &format!("--role r{}", number % 3), &script)
        };
        let runs: Vec<_> = (0..20).map(start).collect();
        (0..20).for_each(|number| host.wait_for(&format!("work/{number}.ready")));
        provider.files.write("work/expired-0", "");
        host.write("work/go", "");
        for run in runs {
            run.wait().succeeds().says_nothing().never_prints("real-");
        }
        assert_eq!(refreshes(&provider).len(), 1);
        assert_eq!(claudes_tokens(&host), ["real-access-1", "real-refresh-1"]);
        assert_eq!(json_file(&host, CLAUDE)["mine"], "kept");
        host.shell("cd ~/.claude; stat -c '%n %a' $(ls -A)").prints_exactly(".credentials.json 600\n");
    });
}

#[test]
fn a_runner_that_is_killed_mid_refresh_tears_nothing_and_blocks_nobody() {
    in_private_network(&[], || {
        let provider = MockModel::behind_a_login();
        let host = claude_user(&provider, LONG_AGO);
        provider.files.shell("touch stall outage").succeeds();
        let run = spawn_client(&host, "", "ask");
        eventually("a refresh is under way", || refreshes(&provider).len() == 1);
        run.signal(Signal::SIGKILL);
        run.wait();
        assert_eq!(claudes_tokens(&host), ["real-access-0", "real-refresh-0"]);
        assert!(host.has("home/.claude/.oauth_refresh.lock"));

        provider.files.shell("rm stall outage").succeeds();
        spawn_client(&host, "", "ask").wait().succeeds();
        assert_eq!(claudes_tokens(&host), ["real-access-1", "real-refresh-1"]);
        host.shell("ls -A ~/.claude").prints_exactly(".credentials.json\n");
    });
}

#[test]
fn a_runner_that_is_killed_as_the_reply_arrives_leaves_the_old_tokens_or_the_new() {
    in_private_network(&[], || {
        let provider = MockModel::behind_a_login();
        let host = claude_user(&provider, LONG_AGO);
        let first = host.read(CLAUDE);
        for round in 0..16 {
            host.write(CLAUDE, first.replace("-0", &format!("-{round}")));
            provider.files.write("work/stall", "");
            let run = spawn_client(&host, "", "ask; sleep 60");
            eventually("a refresh is under way", || refreshes(&provider).len() > round);
            std::fs::remove_file(provider.files.path("work/stall")).unwrap();
            std::thread::sleep(Duration::from_millis(4 * round as u64));
            run.signal(Signal::SIGKILL);
            run.wait();
            let tokens = |number: usize| ["access", "refresh"].map(|kind| json!(format!("real-{kind}-{number}")));
            assert!([tokens(round), tokens(round + 1)].contains(&claudes_tokens(&host)));
            provider.files.wait_for(&format!("work/issued-{}", round + 1));
        }
    });
}

#[test]
fn a_run_that_ends_mid_refresh_still_saves_the_new_tokens() {
    in_private_network(&[], || {
        let provider = MockModel::behind_a_login();
        let host = claude_user(&provider, LONG_AGO);
        provider.files.write("work/stall", "");
        let run = spawn_client(&host, "", "trap 'touch ended; exit' TERM; ask & wait");
        eventually("a refresh is under way", || refreshes(&provider).len() == 1);
        run.signal(Signal::SIGTERM);
        host.wait_for("work/ended");
        std::thread::sleep(Duration::from_secs(3));
        provider.files.shell("rm stall").succeeds();
        run.wait();
        assert_eq!(claudes_tokens(&host), ["real-access-1", "real-refresh-1"]);
    });
}

#[test]
fn nothing_from_inside_reaches_the_token_endpoint_or_the_hosts_file() {
    in_private_network(&[], || {
        let provider = MockModel::behind_a_login();
        let host = claude_user(&provider, FAR_AHEAD);
        let before = host.read(CLAUDE);
        let script = "renew another-accounts-token; echo '{}' > ~/.claude/.credentials.json";
        spawn_client(&host, "", script).wait().prints("--login own");
        assert_eq!((refreshes(&provider).len(), host.read(CLAUDE)), (0, before));

        let script = r#"for _ in 1 2 3; do renew "$(token refresh)\", \"client_id\": \"from-inside"; done"#;
        spawn_client(&host, "", script).wait().prints("placeholder").never_prints("real-");
        assert!(refreshes(&provider).len() == 1 && !provider.received("from-inside"));

        let mint = "curl -s -H \"Authorization: Bearer $(token access)\" -d {} \
            https://api.anthropic.com/api/oauth/claude_cli/create_api_key";
        spawn_client(&host, "", mint).wait().prints("access_denied");
        let elsewhere = "curl -s -H \"Authorization: Bearer $(token access)\" https://platform.claude.com/other";
        spawn_client(&host, "", elsewhere).wait().succeeds();
        assert!(
            provider.received("/other") && !provider.received("real-access") && !provider.received("create_api_key")
        );
    });
}

#[test]
fn a_failed_refresh_is_explained_and_loses_nothing() {
    in_private_network(&[], || {
        let provider = MockModel::behind_a_login();
        let host = claude_user(&provider, LONG_AGO);
        provider.files.write("work/outage", "");
        spawn_client(&host, "", "ask").wait().fails().says("cannot refresh the login").says("503");
        assert_eq!(claudes_tokens(&host), ["real-access-0", "real-refresh-0"]);

        provider.files.shell("rm outage").succeeds();
        host.write(CLAUDE, host.read(CLAUDE).replace("real-refresh-0", "real-refresh-spent"));
        spawn_client(&host, "", "ask; ask; ask").wait().fails().says("log in again").never_prints("real-");
        assert_eq!(refreshes(&provider).len(), 2, "a token that was turned down is not sent again");

        host.write(CLAUDE, "{\"claudeAi");
        sh(&host, "--agent claude", "true").succeeds().says("cannot be read as a login");
    });
}

#[test]
fn an_expired_token_that_another_writer_left_is_refreshed() {
    in_private_network(&[], || {
        let provider = MockModel::behind_a_login();
        let host = claude_user(&provider, LONG_AGO);
        let run = spawn_client(&host, "", &format!("{}; ask", pause("run")));
        host.wait_for("work/run.ready");
        host.write(CLAUDE, host.read(CLAUDE).replace("real-access-0", "real-access-other"));
        host.write("work/go", "");
        run.wait().succeeds();
    });
}

#[test]
fn a_linked_login_counts_until_a_file_takes_the_links_place() {
    in_private_network(&[], || {
        let provider = MockModel::behind_a_login();
        let host = claude_user(&provider, LONG_AGO);
        host.shell(
            "cd; mkdir vault; mv .claude/.credentials.json vault/login; ln -s ../vault/login .claude/.credentials.json",
        )
        .succeeds();
        spawn_client(&host, "", "ask").wait().succeeds();
        assert!(host.path(CLAUDE).is_symlink());

        let run = spawn_client(&host, "", &format!("{}; renew; ask", pause("run")));
        host.wait_for("work/run.ready");
        host.shell("cp --remove-destination ~/vault/login ~/.claude/.credentials.json").succeeds();
        host.write("work/go", "");
        run.wait().succeeds();
        assert_eq!(claudes_tokens(&host), ["real-access-2", "real-refresh-2"]);
    });
}

#[test]
fn a_run_that_has_ended_starts_no_refresh_and_waits_for_no_lock() {
    in_private_network(&[], || {
        let provider = MockModel::behind_a_login();
        let host = claude_user(&provider, LONG_AGO);
        for lock in ["home/.claude/.oauth_refresh.lock", "home/.claude/.storage-write.lock"] {
            std::fs::create_dir(host.path(lock)).unwrap();
            let start = Instant::now();
            spawn_client(&host, "", "ask & ask & ask & sleep 1").wait().succeeds();
            assert!(start.elapsed() < Duration::from_secs(30) && refreshes(&provider).is_empty());
            std::fs::remove_dir(host.path(lock)).unwrap();
        }
    });
}

#[test]
fn a_provider_that_fails_gets_a_rest() {
    in_private_network(&[], || {
        let provider = MockModel::behind_a_login();
        let host = claude_user(&provider, LONG_AGO);
        provider.files.write("work/outage", "");
        let run = spawn_client(&host, "", &format!("ask & ask & renew & wait; {}; sleep 5; ask", pause("run")));
        host.wait_for("work/run.ready");
        assert_eq!(refreshes(&provider).len(), 1);
        provider.files.shell("rm outage").succeeds();
        host.write("work/go", "");
        run.wait().succeeds().prints("503");
    });
}

#[test]
fn new_tokens_wait_for_a_writer_that_is_halfway_through_the_file() {
    in_private_network(&[], || {
        let provider = MockModel::behind_a_login();
        let host = claude_user(&provider, LONG_AGO);
        let first = host.read(CLAUDE);
        for (round, written) in [(0, 0), (1, 9)] {
            let login = first.replace("-0", &format!("-{round}"));
            host.write(CLAUDE, &login);
            provider.files.write("work/stall", "");
            let run = spawn_client(&host, "", "ask");
            eventually("a refresh is under way", || refreshes(&provider).len() > round);
            let mut writer = std::fs::File::create(host.path(CLAUDE)).unwrap();
            writer.write_all(&login.as_bytes()[..written]).unwrap();
            provider.files.shell("rm stall").succeeds();
            provider.files.wait_for(&format!("work/issued-{}", round + 1));
            std::thread::sleep(Duration::from_millis(500));
            writer.write_all(&login.as_bytes()[written..]).unwrap();
            run.wait().succeeds();
            assert_eq!(claudes_tokens(&host)[1], format!("real-refresh-{}", round + 1));
        }
    });
}
