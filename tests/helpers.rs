//! The helpers in `support/` let no test pass because its sandbox never started.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::support::{CANARY, Host, Scripts, eventually};

const REFUSED: &str = "--allow-read missing";

/// `test` passes with a sandbox that starts, and fails with one that is refused.
#[track_caller]
fn assert_caught(what: &str, test: impl Fn(&Host, &str)) {
    let host = Host::new();
    test(&host, "");
    let failure = catch_unwind(AssertUnwindSafe(|| test(&host, REFUSED))).expect_err(what);
    let message = failure.downcast_ref::<String>().unwrap();
    assert!(message.contains("125 that the test does not expect"), "{what}: {message}");
}

#[test]
fn a_refusal_fails_a_test_that_checks_only_what_did_not_happen() {
    assert_caught("dropped", |host, flags| drop(host.inside(flags, "true")));
    assert_caught("never prints", |host, flags| _ = host.inside(flags, "true").never_prints(CANARY));
    assert_caught("prints nothing", |host, flags| _ = host.inside(flags, "true").prints_exactly(""));
    assert_caught("says nothing", |host, flags| _ = host.run(&format!("{flags} -- true 2>&1")).says_nothing());
    assert_caught("any status", |host, flags| assert_ne!(host.inside(flags, "false").code, 0));
    assert_caught("just stdout", |host, flags| drop(host.inside(flags, "true").stdout));
    assert_caught("never waited for", |host, flags| {
        let running = host.start_inside(flags, "true");
        let stat = format!("/proc/{}/stat", running.pid());
        eventually("it ends", || std::fs::read_to_string(&stat).unwrap().contains(") Z "));
    });
}

#[test]
fn a_refusal_fails_a_test_whose_script_swallows_it() {
    for script in [
        "! RUN",
        "RUN || true",
        "RUN 2>/dev/null || echo $?; true",
        "RUN | cat",
        "exec RUN | cat",
        "if RUN; then :; fi",
        "(! RUN)",
        "test -z \"$(RUN)\"",
        "echo $(RUN | cat)",
        "{ RUN || true; } | cat",
        "try() { ! RUN; }; try",
        "RUN & wait $! || true",
        "RUN & wait",
    ] {
        let line = |flags: &str| script.replace("RUN", &format!("$SR {flags} -- false"));
        assert_caught(script, |host, flags| drop(host.shell(&line(flags))));
        assert_caught(script, |host, flags| drop(host.with_mounts("true", &line(flags))));
    }
}

#[test]
fn a_test_can_say_that_it_expects_a_refusal() {
    let host = Host::new();
    host.inside(REFUSED, "true").refuses("does not exist");
    host.inside(REFUSED, "true").exits(125);
    host.shell(&format!("! $SR {REFUSED} -- true")).succeeds().refuses_in_script("does not exist");
    assert!(host.inside(REFUSED, "true").was_refused() && !host.inside("", "false").was_refused());
    let not_refused = host.shell("$SR --deny-read missing -- true");
    assert!(catch_unwind(|| _ = not_refused.refuses_in_script("missing")).is_err());
}

#[test]
fn the_watch_changes_no_status() {
    Host::new().shell("false; echo $?; (exit 3); echo $?; true | false").exits(1).prints_exactly("1\n3\n");
}
