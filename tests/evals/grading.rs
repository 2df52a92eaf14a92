//! A grader whose workspace is a kept copy.

use super::*;
use crate::support::CANARY;

fn solved() -> (Host, String) {
    let host = Host::new().file("answers/1", "42\n").repository();
    host.inside("--policy eval", &format!("echo {CANARY} >peer")).succeeds();
    host.inside("--policy eval", "echo 42 >result; git add -A; git commit -q -m solved").succeeds();
    let tree = host.newest("tree");
    (host, tree)
}

#[test]
fn grader_reads_the_result_and_the_answers_and_no_other_copy() {
    let (host, tree) = solved();
    let flags = format!("--workspace {tree} --workspace-mode read --allow-read ../answers");
    host.inside(&flags, &format!("cmp result {:?}; git log -1 --format=%s", host.path("answers/1")))
        .succeeds()
        .prints_exactly("solved\n");
    host.inside(&flags, "touch result").fails();
    host.outside(&format!("grep -r canary {tree}/../..")).prints(CANARY);
    host.inside(&flags, "grep -r canary ../..").fails();
    host.inside(&flags, "cat ../record.json").fails();
}

#[test]
fn grader_that_builds_works_on_a_copy_of_the_copy() {
    let (host, tree) = solved();
    let before = listing(tree.as_ref());
    for flags in [COPY, "--policy eval"] {
        host.inside(&format!("{flags} --workspace {tree}"), "cat result; git log -1 --format=%s; touch built")
            .succeeds()
            .prints_exactly("42\nsolved\n");
    }
    assert_eq!(listing(tree.as_ref()), before);
}

#[test]
fn rest_of_the_state_is_no_workspace() {
    let (host, tree) = solved();
    for above in ["..", "../.."] {
        host.inside(&format!("--workspace {tree}/{above}"), "true").refuses("credential store");
    }
}
