//! Identity, descriptors, signals, and the end of every process.

use nix::sys::signal::Signal;

use super::MOUNTING;
use crate::support::{CANARY, Host, eventually};

const ENGINES: [&str; 2] = ["--engine namespaces", "--engine landlock"];

/// A background job that has left its session, and holds a lock for as long as it lives.
const DAEMON: &str = "setsid flock held sh -c \": > up; exec sleep 600\" & until [ -e up ]; do sleep 0.01; done";

fn daemon_is_gone(host: &Host) -> bool {
    host.shell("flock -n held true").code == 0
}

#[test]
fn the_uid_stays_and_every_privilege_goes() {
    let host = Host::new();
    let uid = host.shell("id -u").stdout;
    for engine in MOUNTING.into_iter().chain(["--engine landlock"]) {
        host.run(&format!("{engine} -- id -u")).prints_exactly(&uid);
        let status = host.run(&format!("{engine} -- cat /proc/self/status"));
        for set in ["Inh", "Prm", "Eff", "Amb"] {
            status.prints(&format!("Cap{set}:\t0000000000000000"));
        }
        if engine != "--engine landlock" {
            status.prints("CapBnd:\t0000000000000000");
        }
        status.prints("NoNewPrivs:\t1").prints("Seccomp:\t2");
    }
}

#[test]
fn every_namespace_is_fresh() {
    let host = Host::new();
    let probe = "sh -c 'cd /proc/self/ns; readlink user mnt pid ipc uts cgroup net'";
    let outside = host.shell(probe).stdout;
    let shared = |flags| {
        let inside = host.run(&format!("{flags} -- {probe}"));
        assert_eq!(inside.stdout.lines().count(), 7);
        inside.stdout.lines().filter(|name| outside.contains(name)).map(|name| name[..3].to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(shared(""), [""; 0]);
    assert_eq!(shared("--network host"), ["net"]);
    // Init, the command and the spawner.
    host.run("-- sh -c 'tail -n +3 /proc/net/dev | grep -c lo:; set -- /proc/[0-9]*; echo $1 $#'")
        .prints_exactly("1\n/proc/1 3\n");
}

#[test]
fn only_the_kept_descriptors_pass() {
    let host = Host::new().file("secret", CANARY);
    for engine in ENGINES {
        host.run(&format!("{engine} --keep-fd 7 -- sh -c 'cat <&7' 7<../secret")).prints(CANARY);
        host.run(&format!("{engine} -- sh -c 'cat <&7' 7<../secret")).fails().never_prints(CANARY);
        host.run(&format!("{engine} --report ../r.json -- ls /proc/self/fd 7<../secret"))
            .prints_exactly("0\n1\n2\n3\n");
    }
    host.run("--keep-fd 3 --report /dev/null -- true").refuses("not open");
    host.run("--keep-fd 7 -- true 7<..").refuses("would lead out");
    host.run("-- true <..").refuses("would lead out");
    host.run("-- true <&- >&-").succeeds();
}

#[test]
fn a_file_on_stdin_cannot_be_changed_through_it() {
    for change in ["echo new > /dev/stdin", "chmod 777 /dev/stdin", "truncate -s 1 /proc/self/fd/0"] {
        let host = Host::new().file("input", "old");
        for engine in MOUNTING {
            host.run(&format!("{engine} -- sh -c '{change}' < ../input")).fails();
        }
        assert_eq!(host.read("input"), "old");
        host.shell(&format!("sh -c '{change}' < ../input")).succeeds();
    }
}

#[test]
fn the_caller_reads_on_where_the_command_stopped() {
    let host = Host::new().file("input", "1\n2\n3\n");
    host.shell("{ read a; $SR -- sh -c 'read b; echo in $b'; cat; } < ../input").prints_exactly("in 2\n3\n");
}

#[test]
fn streams_are_passed_through_and_not_copied() {
    let host = Host::new();
    host.shell("{ readlink /proc/self/fd/1; $SR -- readlink /proc/self/fd/1; } | uniq | wc -l").prints_exactly("1\n");
    host.shell("{ $SR -- yes; echo $? >&2; } | head -1").prints_exactly("y\n").says("141");
    host.shell("$SR -- sh -c 'exec >&-; until [ -e seen ]; do sleep 0.01; done' | { cat; : > seen; }").succeeds();
    for engine in ENGINES {
        host.run(&format!("-q {engine} -- sh -c 'echo said > /dev/stderr' 2> ../log")).succeeds();
        assert_eq!(host.read("log"), "said\n");
    }
}

#[test]
fn a_signal_to_the_runner_reaches_the_command_once() {
    let script =
        "trap 'echo USR1; : > got' USR1; trap 'echo TERM; exit 9' TERM; : > ready; while :; do sleep 0.02; done";
    for engine in ENGINES {
        let host = Host::new().file("work/script", script);
        let running = host.spawn(&format!("{engine} -- sh script"));
        host.wait_for("work/ready");
        running.signal(Signal::SIGUSR1);
        host.wait_for("work/got");
        nix::sys::signal::killpg(running.pid(), Signal::SIGTERM).unwrap();
        running.wait().exits(9).prints_exactly("USR1\nTERM\n");
    }
}

#[test]
fn the_callers_ignored_signals_and_umask_are_kept() {
    // The C library keeps signals 32 and 33 for its threads.
    const RESERVED: u64 = 0b11 << 31;
    let probe = r#"sh -c 'umask; sed -nE "s/^Sig(Ign|Blk):.//p" /proc/self/status'"#;
    let [outside, inside] = ["", "$SR --"].map(|runner| {
        let run = Host::new().shell(&format!("trap '' HUP 30 40; umask 027; {runner} {probe}"));
        let (umask, masks) = run.succeeds().stdout.split_once('\n').unwrap();
        let masks: Vec<_> = masks.lines().map(|mask| u64::from_str_radix(mask, 16).unwrap() & !RESERVED).collect();
        (umask.to_owned(), masks)
    });
    assert_eq!(inside, outside);
    assert_eq!(inside.1.len(), 2);
}

#[test]
fn the_command_cannot_signal_the_callers_group() {
    let host = Host::new();
    host.shell("sh -c 'kill 0'; echo survived").never_prints("survived");
    for engine in ENGINES {
        host.shell(&format!("$SR {engine} -- sh -c 'kill 0'; echo survived")).prints("survived");
    }
}

#[test]
fn background_jobs_are_gone_when_the_runner_returns() {
    for engine in ENGINES {
        let host = Host::new();
        host.run(&format!("{engine} -- sh -c '{DAEMON}; ! flock -n held true'")).succeeds();
        assert!(daemon_is_gone(&host), "{engine}");
    }
}

#[test]
fn a_killed_runner_takes_everything_with_it() {
    for engine in ENGINES {
        let host = Host::new();
        let running = host.spawn(&format!("{engine} -- sh -c '{DAEMON}; sleep 600'"));
        host.wait_for("work/up");
        assert!(!daemon_is_gone(&host));
        running.signal(Signal::SIGKILL);
        eventually("the daemon is gone", || daemon_is_gone(&host));
    }
}

#[test]
fn orphans_are_reaped() {
    let script = "(sleep 0.01 & echo $! > pid); while [ -e /proc/$(cat pid) ]; do sleep 0.01; done";
    Host::new().run(&format!("--timeout 1m -- sh -c '{script}'")).succeeds();
}

#[test]
fn init_cannot_be_stopped_or_read_from_inside() {
    let host = Host::new();
    host.run("--engine mounts -- sh -c 'kill -STOP 1; kill -KILL 1; sleep 0.05; exit 3'").exits(3);
    for entry in ["mem", "root/", "cwd/", "fd/3"] {
        host.run(&format!("--engine mounts -- sh -c 'exec 3</dev/null; : < /proc/self/{entry}'")).succeeds();
        host.run(&format!("--engine mounts -- sh -c ': < /proc/1/{entry}'")).fails();
    }
}

#[test]
fn a_run_that_reads_nothing_does_not_rewind_its_callers_input() {
    let run = "$SR -- sh -c ': > up; until [ -e go ]; do sleep 0.01; done' <&3 &";
    let script =
        format!("{{ {run} until [ -e up ]; do sleep 0.01; done; read a <&3; : > go; wait; cat <&3; }} 3< ../input");
    Host::new().file("input", "1\n2\n").shell(&script).prints_exactly("2\n");
}

#[test]
fn the_other_end_of_a_socket_or_a_kept_pipe_sees_the_command_close_it() {
    let script = "import os, socket, subprocess, sys
(near, far), (exit, entry) = socket.socketpair(), os.pipe()
command = f'exec >&- {entry}>&-; until [ -e seen ]; do sleep 0.01; done'
run = subprocess.Popen([sys.argv[1], '--keep-fd', str(entry), '--', 'sh', '-c', command], stdout=far, pass_fds=[entry])
far.close(); os.close(entry); near.recv(1); os.read(exit, 1); open('seen', 'w'); sys.exit(run.wait())";
    Host::new().file("parent.py", script).shell("python3 ../parent.py $SR").succeeds();
}

#[test]
fn an_interrupt_to_the_runner_reaches_the_commands_children() {
    let host = Host::new();
    let running = host.spawn("-- bash -c 'sh -c \": > up; exec sleep 600\"; echo went on'");
    host.wait_for("work/up");
    running.signal(Signal::SIGINT);
    running.wait().exits(130).never_prints("went on");
}

#[test]
fn a_closed_stream_does_not_become_a_file_of_ours() {
    Host::new().run("--report ../r.json -- test /dev/stdin -ef /dev/null <&-").succeeds();
}

#[test]
fn a_timeout_shorter_than_the_launch_is_still_a_timeout() {
    Host::new().run("--timeout 1ms -- sleep 600").exits(124);
}

#[test]
fn at_a_timeout_a_wrappers_children_get_time_to_clean_up_and_are_then_killed() {
    let worker = "trap 'sleep 0.3; : > cleaned; $1' TERM; : > up; while :; do sleep 0.05; done";
    for engine in ENGINES {
        let host = Host::new().file("work/worker", worker);
        for afterwards in ["exit", "true"] {
            // A busy machine may need more than the first timeouts to start the worker.
            let has_started = |seconds: &u8| {
                let wrapper = format!("sh -c 'flock held sh worker {afterwards}; true'");
                host.run(&format!("{engine} --timeout {seconds}s -- {wrapper}")).exits(124);
                host.has("work/up")
            };
            assert!([1, 5, 25].iter().any(has_started) && daemon_is_gone(&host));
            host.shell("rm up cleaned").succeeds();
        }
    }
}

#[test]
#[ignore = "second tier: needs strace"]
fn a_run_starts_no_helper_and_walks_the_workspace_only_for_a_glob() {
    let host = Host::new().file("work/top/deep/file", "").repository();
    let calls = |flags: &str| {
        host.shell(&format!("strace -fy -o ../calls -e trace=execve,getdents64 $SR -q {flags} -- /bin/true"))
            .succeeds();
        host.read("calls")
    };
    assert!(calls("--deny-read '**/.env'").contains("top/deep>"));
    let plain = calls("--deny-read top/deep/file");
    assert!(!plain.contains("top/deep>"), "{plain}");
    // The name services are asked about a user whom /etc/passwd lacks.
    let is_listed = host.shell("cut -d: -f3 /etc/passwd | grep -cx $(id -u)").stdout.trim() != "0";
    let started = plain.lines().filter(|call| call.contains("execve(") && (is_listed || !call.contains("/getent")));
    assert_eq!(started.count(), 2, "{plain}");
}
