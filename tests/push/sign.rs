//! `--sign`.

use super::{sh, with_key};
use crate::support::Host;

const WORK: &str = "git commit -qm signed --allow-empty; git tag -sm signed v1
    git checkout -qb side; git commit -qm é --allow-empty; git tag -sm side v2; git checkout -q main; git merge -q --no-ff v2";
const VERIFY: &str = "git verify-commit HEAD HEAD^ && git verify-tag v1 && git cat-file commit HEAD | grep mergetag";

#[test]
#[ignore = "second tier: needs OpenSSH"]
fn commits_and_tags_verify_with_an_ssh_key_or_an_agent() {
    let host = with_key(Host::new().repository());
    sh(&host, "", "git commit -S -m no --allow-empty").fails();
    sh(&host, "--sign", &format!("{WORK}; test ! -e ~/.ssh/key")).succeeds();
    host.shell(VERIFY).succeeds();
    let script = r#"git config --global user.signingKey "key::$(cat ~/.ssh/key.pub)"
        ssh-agent sh -c '../as-user ssh-add -q ~/.ssh/key; rm ~/.ssh/key
            $SR --sign -- sh -c "git commit -qm agent --allow-empty; printenv SSH_AUTH_SOCK; ls $SSH_AUTH_SOCK"'
        git log -1 --format='%s %G?'"#;
    host.shell(script).prints_exactly("agent G\n");
}

#[test]
#[ignore = "second tier: needs GnuPG"]
fn commits_and_tags_verify_with_a_gpg_key() {
    let host = Host::new().repository().file("script", WORK);
    let script = format!(
        "trap 'gpgconf --kill all' EXIT; set -e
        gpg -q --batch --passphrase '' --quick-generate-key 'Test User <test@example.com>' ed25519
        $SR --sign -- sh -e < ../script; {VERIFY}"
    );
    host.shell(&script).succeeds();
}

#[test]
#[ignore = "second tier: needs GnuPG"]
fn a_locked_key_is_an_error_and_no_question_on_the_terminal() {
    let host = Host::new().repository().env("TERM", "xterm").file("home/.gnupg/gpg-agent.conf", "s2k-count 65536");
    host.write("sign", "export GPG_TTY=$(tty); exec $SR --sign --timeout 30 -- git commit -m a --allow-empty");
    let script = "trap 'gpgconf --kill all' EXIT
        gpg -q --batch --passphrase a --pinentry-mode loopback --quick-gen-key 'Test User <test@example.com>' ed25519
        gpgconf --kill all; python3 -c 'import pty; pty.spawn([\"sh\", \"../sign\"])'";
    host.shell(script).prints("unlock the key first").never_prints("Passphrase");
}

#[test]
fn only_commits_and_tags_reach_the_signer_and_with_the_users_own_options() {
    let signer = "#!/bin/sh\necho \"$@\" >> ${0%/*}/calls; cat >/dev/null; echo signature";
    let host = Host::new().repository().executable("bin/signer", signer);
    let script = "git config --global gpg.program $ROOT/bin/signer; git config --global user.signingKey MINE
        git cat-file commit HEAD > commit; git config user.signingKey PLANTED";
    host.shell(script).succeeds();
    let sign = "$(git config gpg.openpgp.program) --output /tmp/x -bsau OTHER";
    let run = sh(&host, "--sign", &format!("{sign} < commit"));
    run.succeeds().prints_exactly("signature\n").says("the repository's user.signingkey is not used");
    for other in [
        "echo text",
        "printf '\\0\\0\\0\\040session ssh-connection publickey'",
        "printf 'certificate version 0.1\\npusher A <a@b> 1 +0000\\n\\n'",
        "sed /^committer/d commit",
        "{ cat commit; printf '\\0'; }",
    ] {
        sh(&host, "--sign", &format!("{other} | {sign}")).fails().says("--sign is only for commits and tags");
    }
    sh(&host, "--sign", &format!("{{ cat commit; seq 999999; }} | {sign}")).fails().says("longer than");
    let unasked = "/run/sandbox-run/bin/sandbox-run git-helper sign gpg -bsau A < commit";
    sh(&host, "--allow-fetch", unasked).fails().says("use --sign");
    assert_eq!(host.read("bin/calls"), "--status-fd=2 -bsau MINE\n");
}

#[test]
fn a_user_who_signs_is_told_of_the_flag() {
    let host = Host::new().repository().file("p.yaml", "git: {sign: false}");
    host.run("-- true").says_nothing();
    host.shell("git config --global commit.gpgSign yes; git config --global gpg.format ssh").succeeds();
    host.run("-- git commit -qm a --allow-empty").succeeds().says("to sign them, use --sign");
    host.run("--policy ../p.yaml -- true").says_nothing();
    host.run("--sign -- true").refuses("names no key");
}

#[test]
fn a_repository_that_turns_signing_off_gets_a_note() {
    let host = Host::new().repository();
    host.run("--sign -- true").succeeds().says_nothing();
    host.shell("git config commit.gpgSign false").succeeds();
    host.run("--sign -- true").succeeds().says("only `git commit -S` signs");
}

#[test]
#[ignore = "second tier: needs OpenSSH"]
fn neither_the_users_own_config_nor_a_dropped_variable_turns_signing_off() {
    let host = with_key(Host::new().repository()).file("drop.yaml", "env: {drop: ['GIT_*']}");
    host.shell("git config --global commit.gpgSign false").succeeds();
    for flags in ["--home-file ~/.gitconfig:.gitconfig", "--allow-read '~/.gitc*'", "--base host --policy ../drop.yaml"]
    {
        sh(&host, &format!("--sign {flags}"), "git commit -qm signed --allow-empty").succeeds();
        host.shell("git verify-commit HEAD").succeeds();
    }
    host.run("--sign --env GIT_CONFIG_GLOBAL=/dev/null -- true").exits(125).says("--home-file");
}
