//! Limits where there is no cgroup.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{loads, report, run_after, run_sampled, spawn_sampled};
use crate::support::Host;

const MIB: u64 = 1 << 20;

#[test]
fn memory_of_the_whole_tree_is_limited() {
    for engine in ["namespaces", "landlock"] {
        let host = loads::host();
        run_sampled(&host, &format!("--engine {engine} --memory 1G -- ./hog true")).succeeds().prints("held");
        run_sampled(&host, &format!("--engine {engine} --memory 100M --report ../report.json -- ./hog sleep 100"))
            .exits(137)
            .says("the limit on memory is sampled")
            .says("over the memory limit")
            .says("--memory");
        let report = report(&host);
        assert_eq!(report["outcome"], "memory");
        assert_eq!(report["layers"]["limits"], json!({ "memory": "sampled" }));
        assert!(report["usage"]["peakMemoryBytes"].as_u64() > Some(95 * MIB), "{report}");
    }
}

#[test]
fn a_full_private_tmp_counts_as_memory() {
    let host = loads::host();
    run_sampled(&host, "--memory 1G -- ./fill-tmp true").succeeds().prints("held");
    run_sampled(&host, "--memory 100M --report ../report.json -- ./fill-tmp sleep 100").exits(137);
    assert_eq!(report(&host)["outcome"], "memory");
}

#[test]
fn the_other_private_directories_count_too() {
    for file in ["/dev/shm/full", "/var/tmp/full", "$HOME/full"] {
        let fill = format!("--memory 20M -- sh -c 'head -c 30M /dev/zero > {file} && sleep 100'");
        run_sampled(&Host::new(), &fill).exits(137).says("over the memory limit");
    }
}

#[test]
fn shared_pages_and_reserved_addresses_do_not_count_twice() {
    let script = "import mmap, os, time\nreserved = mmap.mmap(-1, 8 << 30, mmap.MAP_PRIVATE, 0)\n\
                  held = b'x' * (50 << 20)\nos.fork(); os.fork(); os.fork()\ntime.sleep(1)";
    let host = Host::new().file("work/share.py", script);
    run_sampled(&host, "--memory 150M -- python3 -S share.py").succeeds();
}

#[test]
fn a_fork_loop_is_stopped() {
    for engine in ["namespaces", "landlock"] {
        let host = loads::host();
        run_sampled(&host, &format!("--engine {engine} --pids 100 -- ./fork-loop true")).succeeds().prints("held");
        run_sampled(&host, &format!("--engine {engine} --pids 20 --report ../report.json -- ./fork-loop sleep 100"))
            .exits(137)
            .says("over the limit of 20 processes and threads; raise it with --pids");
        let report = report(&host);
        assert_eq!(report["outcome"], "signaled");
        assert_eq!(report["layers"]["limits"], json!({ "pids": "sampled" }));
    }
}

#[test]
fn threads_count_as_processes() {
    let script = "import threading, time\nfor _ in range(30): threading.Thread(target=time.sleep, args=[100]).start()";
    run_sampled(&Host::new().file("work/t.py", script), "--pids 20 -- python3 -S t.py").exits(137).says("--pids");
}

#[test]
fn the_runners_own_processes_do_not_count() {
    let on_a_terminal = "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) != 0)";
    let host = Host::new().file("work/terminal.py", on_a_terminal);
    run_after(&host, "set -- python3 terminal.py \"$@\"", "--pids 1 -- sleep 0.3").succeeds();
}

// A busy machine only lowers the share, so the bound is on one side.
#[test]
fn cpu_time_is_throttled() {
    let host = loads::host();
    let run = run_sampled(&host, "--cpus 0.2 --report ../report.json -- ./spin");
    let cpus: f64 = run.succeeds().stdout.trim().parse().unwrap();
    assert!(cpus < 0.4, "it had {cpus} CPUs");
    let report = report(&host);
    assert_eq!(report["layers"]["limits"], json!({ "cpus": "sampled" }));
    assert!(report["usage"]["cpuMs"].as_u64() > Some(900), "{report}");
}

#[test]
fn a_throttled_command_still_gets_its_signals() {
    let host = Host::new();
    let running = spawn_sampled(&host, "--cpus 0.05 -- sh -c 'trap \"exit 7\" TERM; : > ready; while :; do :; done'");
    host.wait_for("work/ready");
    running.signal(Signal::SIGTERM);
    running.wait().exits(7);
}

#[test]
#[ignore = "second tier: needs node and Java"]
fn node_and_a_jvm_start_under_a_modest_limit() {
    let java = "class Hello { public static void main(String[] a) { System.out.println(6 * 7); } }";
    let host = Host::new().file("work/Hello.java", java);
    run_sampled(&host, "--memory 128M -- node -e 'setTimeout(() => console.log(6 * 7), 200)'").succeeds().prints("42");
    run_sampled(&host, "--memory 256M -- java Hello.java").succeeds().prints("42");
}

#[test]
fn a_policy_can_insist_on_a_cgroup() {
    let host = Host::new().file("p.yaml", "limits: { memory: 1G, requireCgroup: true }");
    run_sampled(&host, "--policy ../p.yaml -- touch ran").refuses("no cgroup can hold the limit on memory");
    assert!(!host.has("work/ran"));
}
