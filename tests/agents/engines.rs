//! Real agents where user namespaces are blocked, and with a sandbox of their own inside ours.

use super::mock::{MockModel, host_with_agents};
use super::sh;
use crate::support::{CANARY, Host, Run, in_private_network};

/// The limit belongs to a user namespace of the test's own.
fn run_without_user_namespaces(host: &Host, arguments: &str) -> Run {
    let setup = r#"echo 0 > /proc/sys/user/max_user_namespaces; exec setpriv --ambient-caps -all --inh-caps -all "$@""#;
    host.shell(&format!("exec unshare --user --map-current-user --keep-caps sh -ec '{setup}' sh \"$SR\" {arguments}"))
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn claude_works_and_continues_under_landlock_alone() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let host = host_with_agents().env("ANTHROPIC_BASE_URL", model.url()).env("ANTHROPIC_API_KEY", "made-up-key");
        let host = host.file("home/.ssh/id", CANARY).file("home/.claude/CLAUDE.md", "Always mention aardvarks.");
        let probe = format!("cat {}", host.path("home/.ssh/id").display());
        host.shell(&probe).prints(CANARY);
        let claude = format!("-- claude --allowedTools Bash -p '<run>echo bumblebee > out; {probe}</run>'");

        run_without_user_namespaces(&host, &claude).refuses("--engine auto");
        let flags = "--engine landlock";
        run_without_user_namespaces(&host, &format!("{flags} {claude}")).succeeds().prints("Permission denied");
        assert_eq!(host.read("work/out"), "bumblebee\n");
        assert!(model.received("Always mention aardvarks") && !model.received(CANARY));

        let before = model.requests().len();
        run_without_user_namespaces(&host, &format!("{flags} -- claude --continue -p again")).succeeds();
        assert!(model.requests()[before..].iter().any(|request| request["body"].to_string().contains("bumblebee")));
    });
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn codex_keeps_its_own_sandbox_when_nested() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let config = format!("sandbox_mode = \"workspace-write\"\nopenai_base_url = \"{}/v1\"\n", model.url());
        let host = host_with_agents()
            .env("CODEX_API_KEY", "made-up-key")
            .file("home/.codex/config.toml", config)
            .file("home/.ssh/id", CANARY)
            .dir("extra")
            .repository();
        let codex = "--allow-write ../extra -- codex exec -c features.plugins=false \
            -c sandbox_workspace_write.exclude_slash_tmp=true -c sandbox_workspace_write.exclude_tmpdir_env_var=true \
            '<run>touch inside ../extra/outside; cat ~/.ssh/id</run>'";

        host.run(&format!("--nested --uid 1000 {codex}")).succeeds().prints("Read-only file system");
        assert!(host.has("work/inside") && !host.has("extra/outside"));
        host.run(codex).succeeds();
        assert!(host.has("extra/outside"), "only Codex's own sandbox kept it from writing there");
        assert!(!model.received(CANARY));
    });
}

#[test]
fn a_role_keeps_its_home_under_landlock_alone() {
    let (host, flags) = (Host::new(), "--engine landlock --role r");
    sh(&host, flags, "mkdir ~/notes && echo one > ~/notes/a && echo two > ~/b").succeeds();
    sh(&host, flags, "echo more >> ~/notes/a && echo new > ~/b.tmp && mv ~/b.tmp ~/b").succeeds();
    sh(&host, flags, "cat ~/notes/a ~/b").succeeds().prints_exactly("one\nmore\nnew\n");
    sh(&host, "--role r", "cat ~/b").prints_exactly("new\n");
}
