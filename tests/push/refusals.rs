//! What a push may not do. The remote stays as it was.

use super::{HTTPS, SSH, assert_pushed, over_ssh, refs, sh, with_forge};
use crate::support::Host;

/// Each with a part of git's message.
const REFUSED: [(&str, &str); 8] = [
    (
        "origin HEAD:main",
        "[remote rejected] HEAD -> main (sandbox-run: it is the default branch; to allow it, use --allow-push=main)",
    ),
    ("origin :old", "--allow-push deletes nothing"),
    ("-f origin HEAD:refs/tags/v1", "--allow-push moves no tag"),
    ("origin HEAD:refs/tags/v2", "use --allow-push --allow-push=refs/tags/v2"),
    ("origin HEAD:good HEAD:refs/notes/a", "HEAD -> good (sandbox-run: another ref of this push is refused)"),
    ("origin HEAD:refs/heads/alias", "it is the default branch"),
    ("origin HEAD:refs/heads/refs/heads/main", "the name of another ref"),
    ("-o merge origin HEAD:a", "does not support push options"),
];

fn refuses_each(host: &Host) {
    let script = "git -C ../forge/acme/app.git symbolic-ref refs/heads/alias refs/heads/main";
    host.shell(&format!("{script} && git commit -qm new --allow-empty")).succeeds();
    let before = refs(host);
    let pushes: String =
        REFUSED.iter().map(|(arguments, _)| format!("git push {arguments} 2>&1 || echo FAILED\n")).collect();
    let elsewhere = "other=$(git remote get-url origin | sed s/app/other/); git push $other HEAD:a || echo FAILED
        git remote set-url origin $other; git push origin HEAD:b 2>&1 || echo FAILED; git fetch 2>&1 || echo FAILED";
    let script = pushes + elsewhere;
    let run = sh(host, "--allow-push", &script);
    let messages = REFUSED.iter().map(|(_, message)| *message).chain(["", "as they were at launch", "as they were"]);
    assert_eq!(run.stdout.matches("FAILED").count(), messages.clone().count(), "{}", run.stdout);
    run.stdout.split("FAILED").zip(messages).for_each(|(said, message)| assert!(said.contains(message), "{said}"));
    sh(host, "--allow-fetch", "git push origin HEAD:a").fails().says("to allow it, use --allow-push");
    assert_eq!(refs(host), before);
    host.shell(&script).succeeds().never_prints("FAILED");
}

#[test]
fn over_https() {
    with_forge(|host| refuses_each(&host));
}

#[test]
#[ignore = "second tier: needs OpenSSH"]
fn over_a_real_sshd() {
    with_forge(|host| refuses_each(&over_ssh(host)));
}

#[test]
fn a_glob_names_all_that_may_be_pushed() {
    with_forge(|host| {
        let host = host.file("p.yaml", "git: {push: true}");
        let flags = "--policy ../p.yaml --allow-push='agent/*' --allow-push=main --allow-push='refs/tags/v*'";
        sh(&host, flags, "git commit -qm new --allow-empty; git tag v2; git push -q origin main:agent/a/b main v2")
            .succeeds();
        assert_pushed(&host, "main");
        let before = refs(&host);
        let run = sh(&host, flags, "git push origin HEAD:agents");
        run.fails().says("use --allow-push=agents").says("sandbox-run: refused git's push: refs/heads/agents");
        sh(&host, flags, "git push -f origin HEAD:refs/tags/v1").fails().says("moves no tag");
        sh(&host, flags, "git push origin :agent/a/b").fails().says("deletes nothing");
        assert_eq!(refs(&host), before);
    });
}

#[test]
fn a_remote_that_names_no_default_branch_needs_a_glob() {
    with_forge(|host| {
        host.shell("git rev-parse HEAD > ../forge/acme/app.git/HEAD").succeeds();
        sh(&host, "--allow-push", "git push origin HEAD:a").fails().says("does not say which branch is its default");
        sh(&host, "--allow-push=a", "git push origin HEAD:a").succeeds();
    });
}

#[test]
fn one_run_cannot_give_the_next_another_repository() {
    with_forge(|host| {
        let other = HTTPS.replace("app", "other");
        let plant = format!(
            "git config extensions.worktreeConfig true; git config --worktree remote.a.url {other}
            git remote add b {other}; git config submodule.c.url {other}; git config url.{other}.insteadOf {HTTPS}"
        );
        sh(&host, "", &plant).succeeds();
        let ask = |url| format!("echo connect git-upload-pack | git remote-sandbox-run origin {url}");
        sh(&host, "--allow-fetch", &ask(&*other)).prints("as they were at launch");
        sh(&host, "--allow-fetch", &ask(HTTPS)).prints("version 2");
        assert!(!host.read("forge/log").contains("other"));
    });
}

#[test]
fn bad_grants_are_refused_with_the_reason() {
    let host = Host::new().repository();
    host.run("--allow-push='a[' -- true").refuses("cannot push to `a[`");
    host.run("--allow-push='refs/notes/*' -- true").refuses("no branch and no tag");
    host.run("--allow-push='*' --allow-push='!main' -- true").refuses("cannot be left out");
    host.run("--allow-push= -- true").refuses("--allow-push");
    host.run("--allow-push --engine landlock --network host -- true").refuses("the landlock engine cannot");
    host.run("--allow-push -- true").succeeds().says("--allow-push has no effect");
    let library = sandbox_run::Sandbox::new().flag("--no-user-policy").workspace(host.path("work"));
    let refusal = library.flag("--allow-fetch").run(["true"]).map_or_else(|it| it.to_string(), |it| format!("{it:?}"));
    assert!(refusal.contains("the library has no program"), "{refusal}");
}

#[test]
fn a_deny_of_the_remotes_host_is_said_not_to_hold_git() {
    let host = Host::new().repository();
    for url in [HTTPS, SSH] {
        host.shell(&format!("git config remote.origin.url {url}")).succeeds();
        host.run("--allow-push --deny-host forge.test -- true").succeeds().says("does not keep git from the remote");
        host.run("--allow-push --network public --deny-host store.test -- true").succeeds().says_nothing();
    }
    host.run("--allow-push --allow-host store.test --detach --timeout 10m").succeeds();
    host.run("update --deny-host forge.test").succeeds().says("does not keep git from the remote");
    host.run("update --network none").succeeds().says("git still reaches its remotes");
    host.run("stop").succeeds();
}

#[test]
fn a_push_with_no_grant_is_told_the_flag() {
    with_forge(|host| {
        let hint =
            "forge.test is git's remote origin; to reach it with your credentials, use --allow-fetch or --allow-push";
        sh(&host, "--network allowlist", "git push origin HEAD:a").fails().says(hint);
        sh(&host, "--network allowlist", "curl -fs https://store.test").fails().never_prints("--allow-push");
    });
}
