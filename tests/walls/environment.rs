//! The environment starts empty.

use super::assert_hidden;
use crate::support::{CANARY, Host};

#[test]
fn only_listed_variables_pass() {
    let host = Host::new().env("MY_TOKEN", CANARY).env("TERM", "vt100").env("CI", "true");
    host.run("-- env").prints("TERM=vt100\n").prints("CI=true\n").prints("SANDBOX_RUN=1\n").prints("LANG=C.UTF-8\n");
    for open in ["--env MY_TOKEN", "--env 'MY_*'", "--inherit-env"] {
        assert_hidden(&host, open, "--env OTHER", "printenv MY_TOKEN");
    }
    host.run("--env 'A=x=y z' --env B= -- printenv A B").prints_exactly("x=y z\n\n");
}

#[test]
fn the_user_the_shell_the_time_zone_and_the_colours_pass() {
    let names = ["USER", "SHELL", "TZ", "COLORTERM", "NO_COLOR"];
    let host = names.iter().fold(Host::new(), |host, name| host.env(name, name));
    host.run(&format!("-- printenv {}", names.join(" "))).prints_exactly(&(names.join("\n") + "\n"));
}

#[test]
fn a_drop_beats_a_pass() {
    let host = Host::new().env("MY_TOKEN", CANARY).file("p.yaml", "env: { drop: ['*_TOKEN'] }");
    assert_hidden(&host, "--inherit-env", "--policy ../p.yaml --inherit-env --env MY_TOKEN", "printenv MY_TOKEN");
}

#[test]
fn our_own_variables_cannot_be_inherited_or_set() {
    let host = Host::new().env("TMPDIR", "/nope").env("SANDBOX_RUN", "0");
    host.run("--inherit-env -- printenv TMPDIR SANDBOX_RUN").prints_exactly("/tmp\n1\n");
    host.run("--env HOME=/x -- true").refuses("the sandbox sets it");
}

#[test]
fn a_parent_agents_session_never_passes() {
    let host = Host::new().env("CLAUDECODE", CANARY).env("CODEX_THREAD_ID", CANARY).env("OTHER", "kept");
    host.run("--inherit-env --env CLAUDECODE --env 'CODEX_*' -- env").prints("OTHER=kept").never_prints(CANARY);
}

#[test]
fn no_process_inside_shows_the_callers_environment_or_our_flags() {
    let host = Host::new().env("MY_TOKEN", CANARY);
    let probe = "sh -c 'cat /proc/*/environ /proc/*/cmdline; exit 1'";
    host.run(&format!("--env MY_TOKEN -- {probe}")).prints(CANARY);
    for engine in super::MOUNTING {
        host.run(&format!("{engine} -q --deny-read {CANARY} -- {probe}")).fails().never_prints(CANARY);
    }
    host.run("--engine landlock -- sh -c 'cat /proc/$PPID/environ'").fails().never_prints(CANARY);
}
