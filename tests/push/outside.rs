//! The programs that run outside: who chooses them, what they get, and when they end.

use nix::sys::signal::Signal;

use super::{SSH, TOKEN, sh, with_forge};
use crate::support::{Host, eventually};

/// An ssh of the user's that runs `script` in place of connecting.
fn with_ssh(script: &str) -> Host {
    let host = Host::new().repository().executable("bin/ssh", &format!("#!/bin/sh\nroot=${{0%/bin/ssh}}\n{script}"));
    host.shell(&format!("git remote add origin {SSH}; git config --global core.sshCommand $ROOT/bin/ssh")).succeeds();
    host
}

#[test]
fn ssh_gets_nothing_from_inside_and_has_no_terminal() {
    let host = with_ssh("{ echo \"$@\"; pwd; env; true </dev/tty || echo no terminal; } > $root/seen 2>&1; exit 1");
    let (bin, library) = (host.path("work/bin"), host.path("work/lib"));
    let host =
        host.env("PATH", format!("{}::/usr/bin:/bin", bin.display())).env("PYTHONPATH", library).env("MINE", "1");
    host.shell(&format!("git config --global http.extraHeader 'Authorization: {TOKEN}'")).succeeds();
    host.shell("git config core.sshCommand 'touch $ROOT/planted;'").succeeds();
    let fetch = "$SR --allow-fetch -- env INSIDE=1 git -c core.sshCommand=inside fetch --upload-pack=inside";
    let on_terminal = format!("python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' {fetch}");
    host.shell(&on_terminal).prints("ssh failed outside").prints("the repository's core.sshcommand is not used");
    let seen = host.read("seen");
    assert!(
        seen.contains(" git@forge.test git-upload-pack 'acme/app.git'\n/\n") && seen.contains("no terminal"),
        "{seen}"
    );
    assert!(seen.contains("MINE=1") && seen.contains("PATH=/usr/bin:/bin\n"), "{seen}");
    let from_inside = ["INSIDE=", "=inside", " inside", &host.path("work").display().to_string()].map(String::from);
    assert!(!from_inside.iter().any(|text| seen.contains(text)) && !host.has("planted"), "{seen}");
    assert!(!seen.contains(TOKEN), "{seen}");
    host.shell("git fetch").fails();
    assert!(host.has("planted"), "git itself takes the repository's setting");
}

#[test]
fn a_program_or_a_config_that_the_command_can_write_is_refused() {
    for set_up in [
        "git config --global core.sshCommand \"sh $PWD/tool\"",
        "git config --global credential.helper '!~/../work/tool'",
        "ln -s $PWD/tool ../bin/git-credential-mine; git config --global credential.helper mine",
        "git config -f more credential.helper store; git config --global include.path $PWD/more",
        "export GIT_SSH=$PWD/tool",
        "echo \"#!$PWD/tool\" > ../bin/ssh",
        "ln -s $PWD/tool ~/.ssh/config",
        "echo 'Include parts/*' > ~/.ssh/config; mkdir ~/.ssh/parts; echo \"ProxyCommand=$PWD/tool %h\" > ~/.ssh/parts/a",
    ] {
        let host = with_ssh("").executable("work/tool", "").dir("home/.ssh");
        let script =
            format!("PATH=$ROOT/bin:$PATH; $SR --allow-fetch -- echo ran; {set_up}; $SR --allow-fetch -- true");
        host.shell(&script).refuses("which a sandboxed command can write").prints("ran");
    }
}

#[test]
fn an_update_cannot_make_those_programs_writable() {
    let host = with_ssh("").dir("tools");
    let script = "export PATH=$ROOT/tools:$PATH; $SR --allow-fetch --detach --name a; trap '$SR stop a' EXIT
        $SR update a --allow-write ../tools; $SR update a --allow-write ../bin";
    host.shell(script).refuses_in_script("may use it").says("which a sandboxed command can write");
}

#[test]
fn they_are_bounded_in_number_and_end_with_the_run() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let host = with_ssh("sleep 500 & echo $$ $! >> $root/started; wait").file("started", "");
        let ask = "echo connect git-upload-pack | /run/sandbox-run/git-helpers/remote a";
        let script = format!("for n in $(seq 20); do {ask} {SSH} & done; sleep 0.5; touch asked; wait");
        let running = host.spawn(&format!("--allow-fetch --name a -- sh -c '{script}'"));
        eventually("all have started", || host.has("work/asked") && host.read("started").lines().count() >= 16);
        host.run("exec a -- echo answers").prints("answers");
        assert_eq!(host.read("started").lines().count(), 16);
        running.signal(signal);
        running.wait();
        let is_gone = |pid: &str| std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty();
        eventually("all have ended", || host.read("started").split_whitespace().all(is_gone));
    }
}

#[test]
fn a_missing_login_is_an_error_and_what_a_helper_prints_stays_outside() {
    with_forge(|host| {
        let host = host.executable("bin/helper", &format!("#!/bin/sh\necho {TOKEN} >&2"));
        sh(&host, "--allow-fetch", "git fetch").fails().says("log in outside first").never_prints(TOKEN);
        host.write("home/.netrc", format!("machine forge.test\n login ada password {TOKEN}\n"));
        sh(&host, "--allow-fetch", "git fetch").succeeds();
        host.shell("git config --global --unset http.sslCAInfo").succeeds();
        sh(&host, "--allow-fetch", "git fetch").fails().says("certificate");
    });
}
