//! The command is untrusted, and so is all that it leaves.

use super::*;
use crate::support::CANARY;

const OVERWRITE: &str =
    "chmod -R u+w .git/objects; for file in .git/objects/pack/*; do echo junk 1<>$file; done; rm large";

#[test]
fn a_linked_object_file_that_is_overwritten_in_place_comes_back() {
    for (flags, wreck) in
        [("--snapshot", OVERWRITE), ("--no-snapshot", OVERWRITE), ("--snapshot", "chmod 0 .git/objects/pack/*")]
    {
        let host = with_large_pack();
        let before = files(&host, ".");
        host.inside("--snapshot", "true").succeeds();
        host.outside("stat -c %h .git/objects/pack/*.pack").prints_exactly("2\n");
        host.inside(flags, wreck).succeeds();
        host.run("undo").succeeds();
        assert_same(&files(&host, "."), &before, flags);
    }
}

/// Outside a run there is no lease, so this also shows that the probe above does harm.
#[test]
fn damage_that_nothing_prevented_is_found_and_the_rest_comes_back() {
    let host = with_large_pack().file("work/untracked", "mine");
    host.inside("--snapshot", "rm untracked").succeeds();
    host.outside(&OVERWRITE.replace("1<>", ">"));
    host.run("undo").refuses("is damaged").says("large");
    assert!(!host.has("work/large") && host.read("work/untracked") == "mine");
}

#[test]
fn a_snapshot_does_not_rely_on_a_pack_that_was_damaged_before() {
    let host = with_large_pack();
    host.inside("--snapshot", "true").succeeds();
    host.outside(
        "chmod u+w .git/objects/pack/*; echo junk | dd of=$(ls .git/objects/pack/*.pack) bs=1K seek=600 conv=notrunc",
    );
    let before = files(&host, ".");
    host.inside("--snapshot", "rm large small").succeeds();
    host.run("undo").succeeds();
    assert_same(&files(&host, "."), &before, "a damaged pack");
}

#[test]
fn an_index_that_lies_hides_no_change() {
    // Puts the committed blob back into the entry, under the stat data of the edited file.
    let lie = r#"echo "$1" >a; touch -d 2020-01-01 a; git add a; python3 -Sc '
import hashlib, sys
index, (new, old) = open(".git/index", "rb").read()[:-20], map(bytes.fromhex, sys.argv[1:])
index = index.replace(new, old)
open(".git/index", "wb").write(index + hashlib.sha1(index).digest())' $(git rev-parse :a HEAD:a); test -z "$(git status -s)""#;
    let host = Host::new().file("work/a", "old\n").repository();
    host.outside(&lie.replace("$1", "one"));
    host.inside("--snapshot", &lie.replace("$1", "two")).succeeds();
    for expected in ["one\n", "two\n"] {
        host.run("undo").succeeds();
        assert_eq!(host.read("work/a"), expected);
    }
}

#[test]
fn planted_links_lead_no_write_out_of_the_workspace() {
    let host =
        lived_in().file("outside/one", CANARY).file("outside/deep/one", CANARY).file("outside/heads/main", CANARY);
    let before = files(&host, ". ../outside");
    let plant = "rm -r src private .git/refs .git/index; ln -s ../outside src; ln -s ../outside/one private
        ln -s ../../outside .git/refs; ln -s ../../outside/one .git/index; ln -s ../outside new";
    host.inside("--snapshot", plant).succeeds();
    let temporary = format!(".sandbox-run-undo-{}", snapshots(&host)[0]);
    host.outside(&format!("cat src/one private; ln -f ../outside/one script; ln -s ../outside/one {temporary}"))
        .prints(CANARY);
    host.run("undo").succeeds();
    assert_same(&files(&host, ". ../outside"), &before, "links");
}

#[test]
fn what_cannot_be_recorded_is_moved_out_of_the_way() {
    let host = Host::new().file("work/a", "a").file("work/b", "b");
    host.inside("--snapshot", "rm a b; mkfifo a; mkdir b; truncate -s 1T b/sparse").succeeds();
    host.run("undo").succeeds().says("renamed to: set-aside-");
    host.outside("cat a b; ls set-aside-*/").prints_exactly("absparse\n");
}

#[test]
fn nothing_that_the_repository_names_is_run() {
    let host = lived_in().executable("spy", "#!/bin/sh\necho >>$(dirname $(readlink -f $0))/ran; cat\n");
    host.outside(
        "for key in core.fsmonitor filter.spy.clean filter.spy.smudge; do git config $key $ROOT/spy; done
        for hook in post-checkout post-index-change reference-transaction; do ln -s $ROOT/spy .git/hooks/$hook; done
        echo '* filter=spy' >.gitattributes; git status </dev/null; rm ../ran",
    );
    host.inside("--snapshot", "rm -r src .git/index .git/refs").succeeds();
    for line in ["undo --dry-run", "undo", "undo"] {
        host.run(line).succeeds();
    }
    assert!(!host.has("ran"));
}

#[test]
fn no_sandbox_sees_the_snapshots() {
    let host = Host::new().file("work/secret", CANARY);
    for (flags, place) in [("", "$ROOT/home"), ("--state-dir state", "state")] {
        host.inside(&format!("--snapshot {flags}"), "true").succeeds();
        let search = format!("grep -rh {CANARY} {place} || true").replace("$ROOT", host.path("").to_str().unwrap());
        host.outside(&search).prints(CANARY);
        for grant in ["--allow-write ~/.local", "--base host --allow-read ~/.local"] {
            host.inside(&format!("--snapshot {flags} {grant}"), &search).succeeds().never_prints(CANARY);
        }
    }
    host.run("undo --state-dir state").succeeds().says("nothing to change");
}

#[test]
fn a_hidden_file_is_neither_recorded_nor_put_back() {
    let host = Host::new().file("work/secret", CANARY).file("work/a", "a");
    host.inside("--snapshot --deny-read secret", "rm a").succeeds();
    host.shell(&format!("grep -r {CANARY} ../{SNAPSHOTS}")).exits(1);
    host.outside("echo mine >secret; $SR undo; cat a secret").prints_exactly("amine\n");
}
