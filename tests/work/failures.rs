//! When the quarantine cannot do its work in the usual way, nothing is lost and the user is told.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Scripts, until};
use crate::support::{Host, Running, failing_calls};

const UNHELD: [&str; 2] = ["--engine landlock", "--nested --uid 1000"];
const EDIT: &str = "mv .vscode old; mkdir .vscode; : >.vscode/tasks.json";

/// Runs `EDIT` in a workspace of 1 MiB and fills that. Then it runs `after`, with the runner's words in `../said`.
fn on_a_full_disk(host: &Host, flags: &str, after: &str) -> crate::support::Run {
    let setup =
        "mount -t tmpfs -o size=1m tmpfs $ROOT/work; cd $ROOT/work; mkdir .vscode; seq 5000 >.vscode/tasks.json";
    let run = format!("TMPDIR=$ROOT/spare $SR {flags} -- sh -c '{EDIT}; rm -r old; ! cat /dev/zero >filler' 2>../said");
    host.with_mounts(setup, &format!("{run}; cat ../said; ! echo more >more; {after}"))
}

#[test]
fn a_full_disk_does_not_lose_the_original() {
    for flags in UNHELD {
        let host = Host::new();
        on_a_full_disk(&host, flags, "seq 5000 | cmp - .vscode/tasks.json").succeeds().prints("and restored it");
    }
}

#[test]
fn an_original_that_finds_no_room_is_saved_elsewhere() {
    for flags in UNHELD {
        let host = Host::new().dir("spare");
        let check = "test ! -e .vscode/tasks.json; seq 5000 | cmp - ../spare/sandbox-run-original-*";
        let run = failing_calls(&[libc::SYS_fallocate], libc::EOPNOTSUPP, || on_a_full_disk(&host, flags, check));
        run.succeeds().prints("cannot restore").prints("No space left").prints("spare/sandbox-run-original-");
    }
}

#[test]
fn a_rename_that_fails_is_told_and_the_original_is_saved() {
    let host = Host::new().dir("spare").file("work/.envrc", "old");
    let run = || host.shell("TMPDIR=$ROOT/spare $SR --engine landlock -- sh -c 'echo new >.envrc'");
    failing_calls(&[libc::SYS_renameat2], libc::EIO, run).succeeds().says("cannot quarantine").says("is saved as");
    host.outside("cat ../spare/* .envrc").prints_exactly("oldnew\n");
}

#[test]
fn an_original_that_is_too_large_to_keep_is_named() {
    let host = Host::new().file("work/.envrc", vec![b'#'; 5 << 20]);
    host.inside(UNHELD[0], "echo new >.envrc").succeeds().says("cannot restore").says("4 MiB");
}

fn kill_init(runner: &Running) {
    let is_child =
        |stat: &String| stat.rsplit(") ").next().unwrap().split(' ').nth(1) == Some(&runner.pid().to_string());
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    let mut lines = processes.filter_map(|process| std::fs::read_to_string(process.path().join("stat")).ok());
    let init = lines.find(is_child).unwrap().split(' ').next().unwrap().parse().unwrap();
    kill(Pid::from_raw(init), Signal::SIGKILL).unwrap();
}

#[test]
fn the_runner_checks_when_init_is_killed() {
    for (flags, place, on_host) in [("", ".", "work"), (UNHELD[1], ".", "work"), ("--mount ../out:/m:rw", "/m", "out")]
    {
        let host = Host::new().repository().dir("out");
        let script = format!(
            "cd {place}; touch .mcp.json; git init -q a; git -C a config core.fsmonitor run-me; touch done; {}",
            until("false")
        );
        let running = host.start_inside(&format!("--report ../report.json {flags}"), &script);
        host.wait_for(&format!("{on_host}/done"));
        kill_init(&running);
        running.wait().refuses("init process was killed").says(".mcp.json.quarantined").says("config.quarantined");
        assert!(!host.has(&format!("{on_host}/.mcp.json")));
        assert_eq!(host.outside("cat ../report.json").json()["quarantined"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn the_runner_restores_when_init_is_killed() {
    let host = Host::new().file("work/.envrc", "old");
    let running = host.start_inside(UNHELD[0], "echo new >.envrc; echo $HOME >home; touch done; exec sleep 600");
    host.wait_for("work/done");
    kill_init(&running);
    running.wait().refuses("init process was killed").says("and restored it");
    assert_eq!(host.read("work/.envrc"), "old");
    // Init would have removed its private directories.
    host.outside("home=$(grep /sandbox-run- home); rm -rf \"${home%/home}\"");
}

#[test]
fn a_protected_root_is_refused_if_the_other_worktrees_cannot_be_found() {
    let host = Host::new().repository().dir("work/answers");
    host.outside("git worktree add -q ../other");
    host.run("--protect answers -- true").succeeds();
    host.outside("rm .git/worktrees/other/gitdir; mkfifo .git/worktrees/other/gitdir");
    host.run("--protect answers -- true").refuses("cannot find the other worktrees");
}
