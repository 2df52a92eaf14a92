//! `exec`.

use nix::sys::signal::Signal;

use super::{Live, until};
use crate::support::{CANARY, Host, Scripts, eventually};

const ENGINES: [&str; 3] = ["", "--engine mounts", "--engine landlock"];

#[test]
fn a_command_is_behind_the_same_walls_as_the_first() {
    let host = Host::new().file("data/key", CANARY).env("TOKEN", CANARY);
    let probe = "cat ../data/key || echo hidden; env | grep -c canary || true; ls /proc/self/fd
        grep -E '^(Cap|NoNewPrivs|Seccomp:|SigBlk)' /proc/self/status; unshare -U true || echo no namespaces";
    host.outside(probe).prints(CANARY);
    for engine in ENGINES {
        let first = host.inside(engine, probe);
        Live::start(&host, engine).sh(probe).prints_exactly(&first.stdout).prints("hidden").never_prints(CANARY);
    }
}

#[test]
fn commands_can_signal_and_inspect_each_other_but_not_the_spawner() {
    let host = Host::new().env("TOKEN", CANARY);
    for engine in ENGINES {
        let live = Live::with(&host, engine, "sh -c 'echo $$ > first; exec sleep 600'");
        live.sh(&format!("{}; kill -0 $(cat first); readlink /proc/$(cat first)/cwd; rm first", until("[ -s first ]")))
            .succeeds();
        let pid = live.sh("sleep 600 >/dev/null 2>&1 & echo $!").succeeds().stdout.trim().to_owned();
        live.sh(&format!("grep -qa HOME= /proc/{pid}/environ; readlink /proc/{pid}/cwd; kill {pid}")).succeeds();
        live.sh("cat /proc/$PPID/comm; cat /proc/$PPID/environ || ls /proc/$PPID/fd/3/")
            .fails()
            .prints("(spawner)")
            .never_prints(CANARY);
    }
}

#[test]
fn it_takes_a_directory_and_variables_and_gives_the_commands_status() {
    let host = Host::new().dir("work/a/b").env("MINE", "passed");
    let live = Live::start(&host, "--env RUN=kept");
    let show = "--env MINE --env SET='a b=c' --cwd b -- sh -c 'echo $RUN $MINE $SET ${PWD##*/work}'";
    host.outside(&format!("cd a; $SR exec {show}")).prints_exactly("kept passed a b=c /a/b\n");
    host.outside(&format!("cd /; $SR exec {} -- pwd", live.id)).prints("/work\n");
    live.sh("exit 7").exits(7).says_nothing();
    live.sh("kill -USR1 $$").exits(138);
    live.run("exec", "-- no-such-command").exits(127);
    live.run("exec", "-- ./a").exits(126);
    live.run("exec", "--cwd ../nowhere -- true").refuses("cannot enter");
    live.run("exec", "-- true < a").refuses("a directory");
    live.run("exec", "-- sh -c 'echo $#' sh $(seq 100000)").prints_exactly("100000\n");
}

#[test]
fn it_takes_the_runs_own_user_and_refuses_one_that_it_cannot_become() {
    let host = Host::new();
    for engine in ENGINES {
        let live = Live::start(&host, engine);
        live.run("exec", "--user $(id -u) -- sh -c 'id; echo $HOME'").prints_exactly(&live.sh("id; echo $HOME").stdout);
        live.run("exec", "--user daemon -- true").refuses("cannot run as daemon: this sandbox cannot change");
        live.run("exec", "--user no-such-user -- true").refuses("has no such user");
    }
    let live = Live::start(&host, "--uid 1");
    live.run("exec", "--user daemon -- id -u").prints_exactly("1\n");
}

#[test]
fn files_as_streams_act_as_they_do_outside_and_lead_nowhere() {
    let host = Host::new().file("input", "one\ntwo\n");
    let live = Live::start(&host, "");
    let script = |runner: &str| {
        format!(
            "{{ {runner} sh -c 'read a; echo $a; echo e >/dev/stderr; echo o'; cat; }} < ../input >> ../out 2>&1
            {runner} sh -c '({}; echo late) &' >> ../out; touch go; {}; cat ../out; rm go ../out",
            until("[ -e go ]").replace('\'', "\""),
            until("grep -q late ../out")
        )
    };
    let expected = "one\ne\no\ntwo\nlate\n";
    host.outside(&script(&format!("$SR exec {} --", live.id))).prints_exactly(expected);
    host.outside(&script("").replace(">/dev/stderr", ">&2")).prints_exactly(expected);
    live.run("exec", "-- sh -c 'chmod 777 /dev/stdin; echo forged > /dev/stdin' < ../input");
    host.outside("test ! -x ../input; cat ../input").prints_exactly("one\ntwo\n");
}

#[test]
fn fifty_at_once_and_a_hundred_megabytes_arrive_intact() {
    let host = Host::new();
    let live = Live::start(&host, "");
    let script = |n| format!("touch {n}; {}; seq {n} 5000", until("[ $(ls | wc -l) = 50 ]"));
    let running: Vec<_> = (0..50).map(|n| live.spawn(&script(n))).collect();
    for (n, running) in running.into_iter().enumerate() {
        running.wait().succeeds().prints_exactly(&(n..=5000).map(|line| format!("{line}\n")).collect::<String>());
    }
    host.outside(
        "head -c 100000000 /dev/urandom > ../big; $SR exec -- cat < ../big > ../copy; cmp ../big ../copy
        cat ../big | $SR exec -- sh -c 'cat >&2' 2>&1 | cmp - ../big",
    );
}

#[test]
fn a_command_gets_our_signals_and_ends_with_us_or_with_the_run() {
    let host = Host::new();
    let live = Live::start(&host, "");
    let trapping = live.spawn("trap 'exit 9' TERM; touch one; sleep 600 & wait");
    host.wait_for("work/one");
    trapping.signal(Signal::SIGTERM);
    trapping.wait().exits(9);

    let killed = live.spawn("flock lock sh -c 'touch two; sleep 600'");
    host.wait_for("work/two");
    killed.signal(Signal::SIGKILL);
    eventually("its command ends", || host.shell("flock -n lock true").code == 0);

    let short = Live::with(&host, "", &until("[ -e three ]"));
    short.sh("touch three; sleep 600").exits(137).says("killed along with run");
}

#[test]
fn its_processes_count_in_the_limits() {
    crate::support::in_private_network(&[], || {
        let host = Host::new();
        let live = Live::start(&host, "--pids 6");
        live.sh("sleep 0.2 & sleep 0.2 & wait").succeeds();
        live.sh("for n in $(seq 12); do sleep 600 & done; wait").exits(137);
        live.wait_for_events("limit", 1);
        assert_eq!(live.events("limit")[0]["resource"], "pids");
    });
}

#[test]
fn its_changes_to_guarded_files_are_held() {
    let host = Host::new().file("work/.envrc", "mine").repository();
    let live = Live::start(&host, "");
    live.sh("git remote add new /x; git remote; echo theirs > .envrc").prints_exactly("new\n");
    live.run("stop", "").says("held the changes");
    host.outside("git remote; cat .envrc").prints_exactly("mine");
}

#[test]
fn the_command_can_neither_read_the_sleeping_spawner_nor_hold_it_back() {
    let host = Host::new();
    let find = "spawner=$(grep -l spawner /proc/[0-9]*/comm | cut -d / -f 3)";
    let probe = |pid| format!("head -c 1 /proc/{pid}/maps || readlink /proc/{pid}/fd/0 || (: > /proc/{pid}/mem)");
    host.inside("", &probe("$$")).succeeds();
    host.inside("", &format!("{find}; echo $spawner; {}", probe("$spawner"))).fails().prints("\n").says("denied");
    let live = Live::with(&host, "", &format!("sh -c '{find}; kill -STOP $spawner; touch up; exec sleep 600'"));
    host.wait_for("work/up");
    live.sh("true").succeeds();
}

#[test]
fn a_killed_spawner_gives_a_clear_error() {
    let host = Host::new();
    let live = Live::with(&host, "", "sleep 600");
    live.sh("kill -9 $PPID; sleep 600").exits(137);
    live.sh("true").refuses("(spawner) was killed");
}
