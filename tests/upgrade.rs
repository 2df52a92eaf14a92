//! What an earlier version has stored still opens.
//!
//! The archive is `/tmp/old` after a debug build of commit b2e8f28 ran these in the repository `work`, with `HOME` at `home`:
//!
//! ```sh
//! sandbox-run --role writer --agent claude -- sh -c 'echo home > ~/note; echo harness > ~/.claude/history.jsonl'
//! sandbox-run --agent claude -- sh -c 'echo automatic > ~/note'
//! sandbox-run --workspace-mode copy -- sh -c 'echo two >> edited; rm removed; echo new > added
//!     git add -A; git commit -m second; echo held > .envrc'
//! for ending in json yaml toml; do sandbox-run --learn ../learned.$ending -- cat ../data/file; done
//! ```

use crate::support::{Host, Run};

/// The records hold absolute paths, so the archive gets its own place back.
fn after_the_upgrade(script: &str) -> Run {
    let host = Host::new().file("stored.tar.gz", include_bytes!("stored-by-b2e8f28.tar.gz")).dir("old");
    let setup = r#"cd "$ROOT"; tar -xzf stored.tar.gz --no-same-owner -C old
        touch sandbox-run; mount --bind "$SR" sandbox-run; mount --rbind . /tmp"#;
    host.with_mounts(setup, &format!("export HOME=/tmp/old/home SR=/tmp/sandbox-run; cd /tmp/old/work; {script}"))
}

#[test]
fn a_named_and_an_automatic_role_keep_their_files() {
    let script = "$SR --role writer --agent claude -- cat ~/note ~/.claude/history.jsonl
        $SR --agent claude -- cat ~/note; $SR roles list | wc -l";
    after_the_upgrade(script).succeeds().prints_exactly("home\nharness\nautomatic\n2\n");
}

#[test]
fn a_copy_can_be_listed_run_on_and_applied() {
    let listed = after_the_upgrade("$SR changes list --json").succeeds().json();
    assert_eq!((&listed["copies"][0]["state"], &listed["copies"][0]["changed"]), (&"finished".into(), &4.into()));
    after_the_upgrade("$SR changes diff").succeeds().prints("+two").prints("-gone").prints("+new");
    after_the_upgrade("$SR --copy last -- cat added").succeeds().prints_exactly("new\n");
    after_the_upgrade("$SR changes apply --branch done >&2; ls -A; cat edited; git log --format=%s done")
        .succeeds()
        .prints_exactly(".git\nadded\nedited\none\ntwo\nsecond\nfirst\n")
        .says(".envrc");
}

#[test]
fn a_learned_policy_grants_what_was_denied() {
    let script = "$SR -- cat ../data/file || echo denied
        for ending in json yaml toml; do $SR --policy ../learned.$ending -- cat ../data/file; done";
    after_the_upgrade(script).succeeds().prints_exactly("denied\ndata\ndata\ndata\n");
}
