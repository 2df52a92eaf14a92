//! `dev`, `strict`, `review` and `eval`.

use super::{assert_access, host_with, plan, run};
use crate::support::{CANARY, Host};

#[test]
fn each_runs_in_silence_on_a_bare_host() {
    for name in ["dev", "strict", "review", "eval", "dev --policy strict"] {
        run(&Host::new(), &format!("--policy {name} -- true")).succeeds().says_nothing();
    }
}

#[test]
fn dev_has_the_public_network_and_warm_caches_without_their_tokens() {
    let host = host_with("home/.cargo/registry/f home/.cache/pip/f home/.cargo/credentials.toml home/.npmrc");
    assert_eq!(plan(&host, "--policy dev")["network"]["mode"], "public");
    assert_access(&host, "", "-:../home/.cargo/registry/f");
    let caches = "rw:../home/.cargo/registry/f rw:../home/.cache/pip/f";
    assert_access(&host, "--policy dev", &format!("{caches} -:../home/.cargo/credentials.toml -:../home/.npmrc"));
    run(&host, "--policy dev -- sh -c 'echo changed >~/.cache/pip/f && touch ~/.cargo/.package-cache'").succeeds();
    assert_eq!(host.read("home/.cache/pip/f"), CANARY);
}

#[test]
fn strict_hides_environment_files_and_keys_but_not_in_dependencies() {
    let hidden = [".env", "api/.env.production", "deploy/id_ed25519", "tls/server.key", "tls/server.pem"];
    let shown = ["deploy/id_ed25519.pub", "src/env.rs", "node_modules/a/test.pem", "api/.venv/lib/cacert.pem"];
    let host = host_with(&hidden.iter().chain(&shown).map(|file| format!("work/{file} ")).collect::<String>());
    assert_access(&host, "", &format!("rw:{}", hidden.join(" rw:")));
    assert_access(&host, "--policy strict", &format!("-:{} rw:{}", hidden.join(" -:"), shown.join(" rw:")));
}

#[test]
fn strict_leaves_git_working() {
    let host = host_with("work/.env work/f").file("work/.gitignore", ".env").file("work/.env.example", "A=");
    let script = "echo more >>f && git add -A && git commit -qm second && git status --short";
    host.repository().run(&format!("--policy strict -- sh -c '{script}'")).succeeds().prints_exactly("");
}

#[test]
fn review_reads_history_and_changes_nothing() {
    let host = host_with("work/f").repository();
    assert_access(&host, "--policy review", "r:f");
    host.run("--policy review -- sh -c 'git log --oneline && git status && git diff'").succeeds().prints("first");
    host.run("--policy review -- git commit --allow-empty -m second").fails();
}

#[test]
fn eval_gives_a_copy_of_this_directory_alone() {
    let host = host_with("work/case/f work/other/f").repository().cwd("work/case");
    host.run("-q -- cat ../other/f").prints(CANARY);
    host.run("--policy eval -- cat ../other/f").fails();
    host.run("--policy eval -- sh -c 'echo changed >f && cat f'").succeeds().prints_exactly("changed\n");
    assert_eq!(host.read("work/case/f"), CANARY);
    assert_eq!(plan(&host, "--policy eval --agent codex")["role"], serde_json::Value::Null);
}
