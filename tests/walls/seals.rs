//! Protected roots and credential stores beat every grant.

use super::{MOUNTING, assert_hidden, assert_stopped};
use crate::support::{CANARY, Host};

#[test]
fn a_grant_that_holds_a_seal_gets_it_carved_out() {
    let host = Host::new().file("eval/answers/1", CANARY).file("eval/task", "T").file("home/.ssh/id", CANARY);
    for engine in MOUNTING.into_iter().chain(["--engine landlock"]) {
        let open = format!("{engine} --allow-read ../eval");
        assert_hidden(&host, &open, &format!("{open} --protect ../eval/answers"), "cat ../eval/answers/1");
        host.run(&format!("{open} --protect ../eval/answers -- cat ../eval/task")).prints_exactly("T");
        let open = format!("{engine} --allow-credential ~/.ssh");
        assert_hidden(&host, &open, &format!("{engine} --allow-read ~"), "cat ../home/.ssh/id");
    }
    assert_hidden(&host, "--allow-credential ~/.ssh", "--allow-write ~", "cat ~/.ssh/id");
    assert_hidden(&host, "--allow-write ..", "--allow-write .. --protect ../eval/answers", "grep -r canary ../eval");
}

#[test]
fn a_grant_on_or_in_a_seal_is_refused_naming_both() {
    let host = Host::new().file("answers/1", CANARY).file("home/.ssh/id", CANARY).link("home/keys", ".ssh");
    host.run("--protect ../answers --allow-read ../answers/1 -- true").refuses("answers/1").says("--protect");
    host.run("--allow-write ../answers --protect ../answers -- true").refuses("--protect").says("--allow-write");
    host.run("--allow-read ~/keys -- true").refuses("it resolves to").says("--allow-credential");
    host.run("--mount ~/.ssh:/keys -- true").refuses("credential store");
    host.run("--seed ~/.ssh -- true").refuses("credential store");
    host.run("--workspace ~/.ssh -- true").refuses("credential store");
    host.run("--protect . -- true").refuses("another workspace");
}

#[test]
fn the_workspace_may_be_one_slot_among_protected_peers() {
    let host = Host::new().file("runs/2/result", CANARY).cwd("runs/1");
    assert_hidden(&host, "--allow-read ..", "--protect ..", "cat ../2/result");
    host.run("--protect .. -- touch mine").succeeds();
    host.run("--protect .. -- ls ..").never_prints("2");
    assert!(host.has("runs/1/mine"));
}

#[test]
fn a_store_that_is_shown_on_purpose_is_read_only() {
    let host = Host::new().file("home/.aws/config", "C").file("home/.aws/credentials", CANARY);
    host.run("--allow-credential ~/.aws/config -- cat ~/.aws/config").prints_exactly("C");
    assert_hidden(&host, "--allow-credential ~/.aws", "--allow-credential ~/.aws/config", "cat ~/.aws/credentials");
    host.run("--allow-write ~ --allow-credential ~/.aws -- touch ~/.aws/config").fails();
    host.run("--allow-credential ~/.aws --allow-write ~/.aws -- true").refuses("credential store");
}

#[test]
fn every_kind_of_store_is_hidden_in_a_granted_home() {
    let stores = [
        ".gnupg/k",
        ".kube/config",
        ".netrc",
        ".npmrc",
        ".config/gh/hosts.yml",
        ".docker/config.json",
        ".git-credentials",
        ".mozilla/firefox/logins.json",
        ".local/share/keyrings/login.keyring",
        ".bash_history",
        ".claude/projects/p",
        ".codex/auth.json",
        ".local/state/sandbox-run/x",
    ];
    let host = stores.iter().fold(Host::new(), |host, store| host.file(format!("home/{store}"), CANARY));
    let moved = [
        ("GNUPGHOME", "key"),
        ("CLAUDE_CONFIG_DIR", "login"),
        ("CODEX_HOME", "auth.json"),
        ("GEMINI_CLI_HOME", ".gemini/oauth_creds.json"),
        ("XDG_CONFIG_HOME", "gh/hosts.yml"),
        ("XDG_DATA_HOME", "keyrings/login.keyring"),
    ];
    let host = moved.iter().fold(host.file("home/.config/editor", "plain"), |host, (variable, file)| {
        let directory = host.path(format!("home/{variable}"));
        host.file(directory.join(file), CANARY).env(variable, directory)
    });
    host.shell("grep -rl canary ~ | wc -l").prints_exactly(&format!("{}\n", stores.len() + moved.len()));
    for grant in ["--allow-read ~", "--allow-write ~", "--seed ~:/warm", "--mount ~:/warm"] {
        host.run(&format!("{grant} -- grep -rs -e canary -e plain ~ /warm")).prints("plain").never_prints(CANARY);
    }
}

#[test]
fn a_policy_adds_stores() {
    let host = Host::new().file("work/vault/k", CANARY).file("p.yaml", "credentials: { stores: [vault] }");
    assert_hidden(&host, "", "--policy ../p.yaml", "cat vault/k");
    assert_stopped(&host, "", "--policy ../p.yaml", "mv vault elsewhere");
}

#[test]
fn the_usual_state_stays_sealed_under_another_state_directory() {
    let host = Host::new().file("home/.local/state/sandbox-run/roles/a/home/x", CANARY);
    host.run("--state-dir ../state --allow-read ~ -- grep -rs canary ~").never_prints(CANARY);
    host.run("--state-dir ../state --workspace ~/.local/state/sandbox-run/roles -- true").refuses("credential store");
}
