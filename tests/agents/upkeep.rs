//! A role under strain: what a command leaves in it, many runs at once, and runners that are killed.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::{ROLES, pause, pause_in_a_crowd, sh, sh_arguments};
use crate::support::{CANARY, Host, eventually};

const AGENTS: [&str; 4] = ["claude", "codex", "gemini", "opencode"];

/// A user of every agent, with logins that hold the canary.
fn furnished_host() -> Host {
    let login = format!(r#"{{"token": "{CANARY}"}}"#);
    Host::new()
        .file("home/.claude/.credentials.json", &login)
        .file("home/.claude/CLAUDE.md", "shared\n")
        .file("home/.claude/plugins/installed.json", "{}")
        .file("home/.codex/auth.json", &login)
        .file("home/.codex/AGENTS.md", "shared\n")
        .file("home/.gemini/oauth_creds.json", &login)
        .file("home/.local/share/opencode/auth.json", &login)
        .file("home/.config/opencode/AGENTS.md", "shared\n")
        .repository()
}

/// Everything in the role that a command could have replaced, outermost last. Mount points last only as long as a run.
fn role_paths(host: &Host, flags: &str) -> Vec<String> {
    host.run(&format!("{flags} --detach --name listed --timeout 10m")).succeeds();
    let found = host.shell(&format!("cd ../{ROLES}/r && find home/ harness/*/ login/*/ -depth -mindepth 1"));
    host.run("stop listed").succeeds();
    found.stdout.lines().map(|path| format!("../{ROLES}/r/{path}")).collect()
}

#[test]
fn links_in_a_role_lead_no_launch_outside() {
    let host = furnished_host().file("outside/file", r#"{"outside": "secret-of-the-host"}"#);
    let snapshot = || host.shell("find ../outside -printf '%p %m %s %T@\n'; cat ../outside/file").stdout;
    let before = snapshot();
    for agent in AGENTS {
        let flags = format!("--role r --agent {agent} --login copy --home-file /etc/passwd:.config/tool/config");
        host.run(&format!("--role r --agent {agent} --login own -- true")).succeeds();
        let paths = role_paths(&host, &flags);
        assert!(paths.len() > 5, "{paths:?}");
        for (path, target) in
            paths.iter().flat_map(|path| ["outside", "outside/file", "outside/new"].map(|to| (path, to)))
        {
            host.shell(&format!("rm -rf {path} && ln -s $ROOT/{target} {path}")).succeeds();
            sh(&host, &flags, "grep -Rs secret-of-the ~; true").succeeds().never_prints("secret-of-the-host");
            assert_eq!(snapshot(), before, "{path} led to {target}");
        }
        host.run("roles remove r").succeeds();
        assert_eq!(snapshot(), before);
    }
}

#[test]
fn odd_files_in_a_role_stop_no_launch() {
    let host = furnished_host();
    for agent in ["claude", "codex"] {
        let flags = format!("--role r --agent {agent} --login copy");
        for path in role_paths(&host, &flags) {
            for change in ["mkfifo $P", "mkdir -p $P/a && chmod 0 $P", "echo '{' > $P && chmod 0 $P"] {
                host.shell(&format!("P={path}; chmod -Rf u+rwx $P; rm -rf $P && {change}")).succeeds();
                let shared = sh(&host, &flags, "cat ~/.claude/CLAUDE.md ~/.codex/AGENTS.md");
                assert_eq!(shared.stdout, "shared\n", "after {change} at {path}: {}", shared.stderr);
            }
        }
        host.run("roles remove r").succeeds();
    }
}

#[test]
fn fifty_runs_of_a_new_role_at_once_all_succeed() {
    let host = furnished_host();
    let start = |number: usize| {
        let (agent, shared, per_run) = match number % 2 {
            0 => ("claude", "~/.claude/CLAUDE.md", "~/.claude/sessions"),
            _ => ("codex", "~/.codex/AGENTS.md", "~/.codex/app-server-daemon"),
        };
        let script = format!(
            "set -eC; echo {number} > {per_run}/2.pid; touch ~/ran-{number}; {}; cat {shared} {per_run}/*",
            pause_in_a_crowd(number)
        );
        host.spawn(&sh_arguments(&format!("--role r --agent {agent} --login copy"), &script))
    };
    let runs: Vec<_> = (0..50).map(start).collect();
    (0..50).for_each(|number| host.wait_for(&format!("work/{number}.ready")));
    host.write("work/go", "");
    for (number, run) in runs.into_iter().enumerate() {
        run.wait().succeeds().says_nothing().prints_exactly(&format!("shared\n{number}\n"));
    }
    sh(&host, "--role r", "ls ~ | wc -l").prints_exactly("50\n");
}

#[test]
fn no_run_removes_the_mount_points_of_another() {
    let host = furnished_host();
    let read = "cat ~/.claude/CLAUDE.md ~/.claude/.credentials.json ~/.claude/settings.json";
    let run = host.spawn(&sh_arguments("--role r --agent claude --login copy", &format!("{}; {read}", pause("run"))));
    host.wait_for("work/run.ready");
    for flags in ["--agent claude --login copy", "--agent codex", ""] {
        sh(&host, &format!("--role r {flags}"), "rm -rf ~/.claude ~/.config; mv ~/.claude ~/moved").fails();
    }
    host.write("work/go", "");
    run.wait().succeeds().prints("shared").prints(CANARY).prints("sandbox");
}

#[test]
fn a_killed_runner_leaves_a_working_role_and_no_login() {
    let host = furnished_host();
    for (agent, login) in [("claude", "~/.claude/.credentials.json"), ("codex", "~/.codex/auth.json")] {
        let flags = format!("--role r --agent {agent} --login copy");
        let start = Instant::now();
        host.run(&format!("{flags} -- cat {login}")).prints(CANARY);
        let whole_run = start.elapsed().min(Duration::from_millis(300));
        for step in 0..20 {
            if step % 2 == 0 {
                eventually("the role is free", || !host.run("roles remove r").was_refused());
            }
            let run = host.spawn(&format!("{flags} -- sleep 60"));
            std::thread::sleep(whole_run * step / 16);
            run.signal(Signal::SIGKILL);
            run.wait();
            host.shell(&format!("grep -rs {CANARY} ../{ROLES} .")).prints_exactly("");
            host.run(&format!("{flags} -- cat {login}")).succeeds().says_nothing().prints(CANARY);
        }
    }
}

#[test]
fn a_killed_runner_leaves_no_login_under_landlock_alone() {
    let host = furnished_host();
    let script = format!("echo ~ > home; {}", pause("run"));
    let run = host.spawn(&sh_arguments("--engine landlock --network host --agent claude", &script));
    host.wait_for("work/run.ready");
    let login = format!("{}/.claude/.credentials.json", host.read("work/home").trim());
    assert!(host.read(&login).contains(CANARY));
    run.signal(Signal::SIGKILL);
    eventually("the copy is gone", || !host.has(&login));
    host.shell(&format!("grep -rs {CANARY} ../{ROLES}")).prints_exactly("");
}
