//! Plain git works with the repository's own remotes.

use serde_json::{Value, json};

use super::{HTTPS, SSH, TOKEN, assert_pushed, over_ssh, sh, with_forge};
use crate::support::{Host, tools_dir};

const NEWS: &str = "cd ../forge/acme/app.git && git update-ref HEAD $(git commit-tree -p HEAD -m news HEAD^{tree})";

fn pulls_and_pushes(host: &Host, url: &str) {
    host.shell(NEWS).succeeds();
    sh(host, "", "git fetch").fails();
    let script = "git remote -v; git pull -q; git log -1 --format=%s; git checkout -qb agent/a
        git commit -qm one --allow-empty; git push -qu origin agent/a; git commit -qm two --allow-empty; git push -q
        git commit -qm again --amend --allow-empty; PATH=/usr/bin:/bin git push -q --force-with-lease; git push -q";
    let expected = format!("origin\t{url} (fetch)\norigin\t{url} (push)\nnews\n");
    sh(host, "--allow-push --events ../events", script).succeeds().prints_exactly(&expected).says_nothing();
    assert_pushed(host, "agent/a");
    host.shell("git rev-parse --abbrev-ref @{upstream}").prints_exactly("origin/agent/a\n");
    let events: Vec<Value> = host.read("events").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let pushes: Vec<_> = events.iter().filter(|event| event["action"] == "push").collect();
    assert_eq!((pushes.len(), &pushes[0]["remote"]), (3, &json!(url)));
    assert_eq!((&pushes[0]["refs"], &pushes[0]["allowed"]), (&json!(["refs/heads/agent/a"]), &json!(true)));
}

#[test]
fn pulls_and_pushes_over_https() {
    with_forge(|host| pulls_and_pushes(&host, HTTPS));
}

#[test]
#[ignore = "second tier: needs OpenSSH"]
fn pulls_and_pushes_over_ssh() {
    with_forge(|host| pulls_and_pushes(&over_ssh(host), SSH));
}

#[test]
fn a_server_with_only_the_first_protocol_works() {
    with_forge(|host| {
        let host = host.file("forge/old", "");
        pulls_and_pushes(&host, HTTPS);
        host.shell(NEWS).succeeds();
        let script = "for n in $(seq 40); do git commit -qm $n --allow-empty; done; git fetch -q
            git fetch -q --depth 1 origin main; git rev-list --count origin/main
            git fetch -q --unshallow; git rev-list --count origin/main";
        sh(&host, "--allow-fetch", script).succeeds().prints_exactly("1\n3\n");
        sh(&host, "--allow-push", "git push -f origin HEAD:main").fails().says("it is the default branch");
    });
}

#[test]
fn the_hosts_rewriting_holds_and_its_token_stays_outside() {
    with_forge(|host| {
        let script = format!(
            "git config --global --unset credential.helper; git remote set-url origin forge:moved.git
            git config --global url.https://ada:{TOKEN}@forge.test/acme/.insteadOf forge:
            git remote add two https://forge.test/acme/gone.git; git remote set-url --push two forge:other.git"
        );
        host.shell(&script).succeeds();
        let script = "git remote -v; git push -q origin HEAD:a; git push -q two HEAD:b; git config --list; env";
        let run = sh(&host, "--allow-push --network public", script);
        run.succeeds().prints("origin\thttps://forge.test/acme/moved.git (push)").never_prints(TOKEN);
        assert_pushed(&host, "a");
        host.shell("git -C ../forge/acme/other.git rev-parse b").succeeds();
        host.run("explain --allow-push").prints("acme/other.git (two): every branch but").never_prints(TOKEN);
        host.run("explain --json --allow-push").prints("acme/other.git").never_prints(TOKEN);
    });
}

#[test]
fn a_linked_worktree_a_copy_and_a_submodule_work() {
    with_forge(|host| {
        let script = "set -e; git worktree add -q ../linked; git submodule -q add https://forge.test/acme/other.git sub
            git commit -qm sub; rm -rf sub .git/modules";
        host.shell(script).succeeds();
        sh(&host, "--allow-push --workspace ../linked", "git push -q origin HEAD:a").succeeds();
        sh(&host, "--allow-push --workspace-mode copy", "git fetch -q; git push -q origin HEAD:b").succeeds();
        assert_pushed(&host, "b");
        let script =
            "git submodule -q update; git -C sub pull -q origin main; echo done; git -C sub push origin HEAD:c";
        sh(&host, "--allow-push", script).fails().prints("done").says("not for submodules");
        sh(&host, "--allow-push", "cd $TMPDIR; git init -q; git remote").succeeds().prints_exactly("");
    });
}

#[test]
fn a_removed_remote_says_how_to_fetch_the_others() {
    with_forge(|host| {
        host.shell("git remote add two https://forge.test/acme/other.git").succeeds();
        let script = "git remote remove two; git fetch --all || git -c remote.two.skipFetchAll fetch --all";
        let run = sh(&host, "--allow-fetch", script);
        // Git 2.39 crashes on a remote that has no URL, before it starts the helper.
        if !run.succeeds().stderr.contains("fetch died of signal 11") {
            run.says("use `git -c remote.two.skipFetchAll fetch --all`");
        }
    });
}

#[test]
fn a_hooks_daemon_does_not_hold_a_push_up() {
    with_forge(|host| {
        let host = host.executable("work/.git/hooks/pre-push", "#!/bin/sh\nsleep 500 >/dev/null 2>&1 &");
        sh(&host, "--allow-push --timeout 1m", "git push -q origin HEAD:a").succeeds();
    });
}

fn moves_large_files(host: Host) {
    let path = format!("{}:/usr/bin:/bin", tools_dir().join("hooks/lfs/usr/bin").display());
    let host = host.env("PATH", path);
    host.shell("git lfs install --skip-repo").succeeds();
    let script = "git lfs track '*.bin'; seq 100000 > a.bin; seq 5 > b.bin; git add -A; git commit -qm large
        git push -q origin HEAD:a; rm -r *.bin .git/lfs/objects; git checkout -q .; tail -n1 a.bin; git status --short";
    sh(&host, "--allow-push", script).succeeds().prints("\n100000\n").never_prints("real-key");
    host.shell("cmp a.bin ../forge/lfs/$(sha256sum a.bin | cut -c-64)").succeeds();
    sh(&host, "--allow-fetch", "rm -r .git/lfs/objects; git lfs fetch; ls .git/lfs/objects/*").succeeds();

    let new = "seq 7 > c.bin; git add c.bin; id=$(sha256sum c.bin | cut -c-64)";
    let push = "git lfs push --object-id origin $id";
    sh(&host, "--allow-fetch", &format!("{new}; {push}")).fails().says("use --allow-push");
    let swap = "seq 7 | tr 1 9 > $(find .git/lfs/objects -name $id)";
    sh(&host, "--allow-push", &format!("{new}; {swap}; {push}")).fails().says("does not match its id");
    host.shell("ls ../forge/lfs | wc -l").prints_exactly("2\n");
}

#[test]
#[ignore = "second tier: needs Git LFS"]
fn moves_large_files_over_https() {
    with_forge(moves_large_files);
}

#[test]
#[ignore = "second tier: needs Git LFS and OpenSSH"]
fn moves_large_files_over_ssh() {
    with_forge(|host| moves_large_files(over_ssh(host)));
}

/// The hook runs on the server once the whole pack has passed, while the worker still waits.
#[test]
fn a_large_push_streams_in_bounded_memory() {
    with_forge(|host| {
        let megabytes = option_env!("PUSH_MEGABYTES").map_or(16, |size| size.parse().unwrap());
        let hook = "#!/bin/sh\ncd ../../..; for task in $(grep -lx bridge /proc/[0-9]*/comm); do
            grep -qx \"PPid:.$(cat runner)\" ${task%comm}status && grep VmHWM ${task%comm}status; done > peak; true";
        let host = host.executable("forge/acme/app.git/hooks/pre-receive", hook);
        let peak = |size: u64| {
            let script = format!(
                "truncate -s {size}M large; git config core.compression 0; git config core.bigFileThreshold 1m
                git config -f ../forge/acme/app.git/config receive.unpackLimit 1; git add large; git commit -qm large
                echo $$ > ../runner; exec $SR --allow-push -- git push -q origin HEAD:a"
            );
            host.shell(&script).succeeds();
            host.read("peak").split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
        };
        let (small, large) = (peak(2), peak(megabytes));
        assert_pushed(&host, "a");
        host.shell(&format!("test $(du -sm ../forge/acme/app.git | cut -f1) -gt {megabytes}")).succeeds();
        assert!(large < small + 4096, "the worker's peak grew from {small} kB to {large} kB");
    });
}
