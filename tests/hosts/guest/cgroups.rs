//! Limits held by cgroup v2. The guest runs these in each kind of place that gives a caller a cgroup.

use serde_json::json;

use super::{guest, report};
use crate::support::{Host, eventually};

fn our_cgroups(host: &Host) -> String {
    host.shell("find /sys/fs/cgroup -name 'sandbox-run-*'").stdout
}

#[test]
#[ignore = "second tier: needs a guest"]
fn memory_is_limited() {
    let host = guest();
    for load in ["./hog", "./fill-tmp"] {
        host.run(&format!("--memory 40M --report ../report.json -- {load} true"))
            .exits(137)
            .says("over the memory limit")
            .never_prints("held")
            .never_prints("sampled");
        let report = report(&host);
        assert_eq!(report["outcome"], "memory");
        assert_eq!(report["layers"]["limits"], json!({ "memory": "cgroup" }));
        assert!((30 << 20..45 << 20).contains(&report["usage"]["peakMemoryBytes"].as_u64().unwrap()), "{report}");
    }
    host.run("--memory 400M -- ./hog true").succeeds().prints("held").says_nothing();
}

#[test]
#[ignore = "second tier: needs a guest"]
fn a_command_from_exec_is_under_the_memory_limit() {
    let host = guest();
    let script = "$SR --name limited --memory 40M -- sh -c 'touch up; sleep 100' &
        until [ -e up ]; do sleep 0.1; done
        $SR exec limited -- echo inside; $SR exec limited -- ./hog true; wait $!";
    host.shell(script).exits(137).prints("inside").never_prints("held").says("over the memory limit");
}

#[test]
#[ignore = "second tier: needs a guest"]
fn a_fork_over_the_limit_fails() {
    let host = guest();
    host.run("--pids 100 -- ./fork-loop true").succeeds().prints("held");
    host.run("--pids 10 -- ./fork-loop true").fails().never_prints("held").says("a fork failed at the limit of 10");
}

#[test]
#[ignore = "second tier: needs a guest"]
fn cpu_time_is_limited() {
    let host = guest();
    let run = host.run("--cpus 0.3 --report ../report.json -- ./spin");
    let cpus: f64 = run.succeeds().stdout.trim().parse().unwrap();
    assert!(cpus < 0.45, "it had {cpus} CPUs");
    assert_eq!(report(&host)["layers"]["limits"], json!({ "cpus": "cgroup" }));
}

#[test]
#[ignore = "second tier: needs a guest"]
fn the_command_cannot_raise_its_limit() {
    let raise = "for file in $(find /sys/fs/cgroup -name pids.max -path \"*/sandbox-run-*\"); do echo found; \
                 echo max > $file; done; echo $$ > /sys/fs/cgroup/cgroup.procs; ./fork-loop true";
    for engine in ["namespaces", "landlock"] {
        guest().run(&format!("--engine {engine} --pids 10 -- sh -c '{raise}'")).prints("found").never_prints("held");
    }
}

#[test]
#[ignore = "second tier: needs a guest"]
fn no_cgroup_is_left_behind_even_by_a_killed_runner() {
    let host = guest();
    let running = host.spawn("--pids 10 -- sh -c ': > ready; exec sleep 600'");
    host.wait_for("work/ready");
    assert_ne!(our_cgroups(&host), "");
    drop(running);
    eventually("the next run clears up", || {
        host.run("--pids 10 -- true").succeeds();
        our_cgroups(&host).is_empty()
    });
}
