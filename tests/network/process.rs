//! The gateway's process: when it runs, what it holds, and how it ends.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::mock::Server;
use super::on_mock_network;
use crate::support::{CANARY, Host, Running, eventually, is_root};

const PAUSE: &str = "mkdir paused; while test -d paused; do sleep 0.01; done";

pub fn status(process: Pid, key: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(key)?.trim().to_owned()))
}

fn children(running: &Running) -> Vec<Pid> {
    let all = fs::read_dir("/proc").unwrap().flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
    all.map(Pid::from_raw).filter(|&process| status(process, "PPid:") == Some(running.pid().to_string())).collect()
}

pub fn gateway(running: &Running) -> Option<Pid> {
    children(running).into_iter().find(|&child| status(child, "Name:").as_deref() == Some("gateway"))
}

/// Returns once a request has been served. `then` runs when the test resumes the command.
fn after_a_request(host: &Host, options: &str, then: &str) -> (Running, Pid) {
    let running = host.spawn(&format!("--allow-host api.test {options} -- sh -c 'curl -sS api.test; {PAUSE}; {then}'"));
    host.wait_for("work/paused");
    let gateway = gateway(&running).unwrap();
    (running, gateway)
}

fn resume(host: &Host) {
    fs::remove_dir(host.path("work/paused")).unwrap();
}

#[test]
fn a_run_that_makes_no_connection_starts_no_gateway() {
    on_mock_network(|host, _| {
        for (options, work, processes, variables) in [
            ("", "true", 1, "0\n"),
            ("--secret TOKEN=api.test --publish 3000 --host-port 5432", "true", 1, "8\n"),
            ("--allow-host api.test", "getent hosts api.test >/dev/null", 2, "8\n"),
        ] {
            let running = host.spawn(&format!("{options} -- sh -c 'env | grep -ic _proxy=; {work}; {PAUSE}'"));
            host.wait_for("work/paused");
            assert_eq!((children(&running).len(), status(running.pid(), "Threads:").unwrap()), (processes, "1".into()));
            resume(&host);
            running.wait().prints_exactly(variables);
        }
    });
}

#[test]
fn it_has_given_up_its_rights_and_is_not_dumpable() {
    on_mock_network(|host, _| {
        Server::saying("api.test:80", None, "hello");
        let (running, gateway) = after_a_request(&host, "", "true");
        let filters = |process| status(process, "Seccomp_filters:").unwrap().parse::<u32>().unwrap();
        assert_eq!(filters(gateway), filters(running.pid()) + 1);
        assert_eq!(status(gateway, "CapPrm:").unwrap(), "0000000000000000");
        let peer = if is_root() { "setpriv --bounding-set -all" } else { "" };
        host.shell(&format!("{peer} sh -c 'cat /proc/$$/environ; true'")).prints("HOME=");
        host.shell(&format!("{peer} cat /proc/{gateway}/environ")).fails().says("Permission denied");
    });
}

#[test]
#[ignore = "second tier: needs root"]
fn it_holds_its_own_secrets_and_sockets_and_nothing_else_of_the_runners() {
    use std::os::unix::fs::FileExt;
    let holds = |process: Pid, text: &str| {
        let memory = fs::File::open(format!("/proc/{process}/mem")).unwrap();
        let maps = fs::read_to_string(format!("/proc/{process}/maps")).unwrap();
        maps.lines().filter(|line| line.contains(" rw")).any(|line| {
            let mut ends = line.split([' ', '-']).map(|end| u64::from_str_radix(end, 16).unwrap());
            let (start, end) = (ends.next().unwrap(), ends.next().unwrap());
            let mut bytes = vec![0; (end - start) as usize];
            memory.read_exact_at(&mut bytes, start).is_ok() && String::from_utf8_lossy(&bytes).contains(text)
        })
    };
    on_mock_network(|host, _| {
        Server::saying("api.test:80", None, "hello");
        let host = host.env("UNRELATED", "another-secret").file("work/kept", "");
        let (running, gateway) = after_a_request(&host, "--secret TOKEN=api.test --keep-fd 7 7<kept 8<kept", "true");
        assert!(holds(running.pid(), "another-secret") && holds(gateway, CANARY) && !holds(gateway, "another-secret"));
        for descriptor in fs::read_dir(format!("/proc/{gateway}/fd")).unwrap() {
            // A connection may close meanwhile.
            let target = fs::read_link(descriptor.unwrap().path()).unwrap_or_default();
            assert!(!target.is_absolute(), "{target:?}");
        }
    });
}

#[test]
fn it_ends_with_the_run_and_with_a_runner_that_is_killed() {
    on_mock_network(|host, _| {
        Server::saying("api.test:80", None, "hello");
        let (running, gateway) = after_a_request(&host, "", "true");
        resume(&host);
        running.wait().succeeds().prints_exactly("hello").says_nothing();
        assert_eq!(status(gateway, "State:"), None);

        let (running, gateway) = after_a_request(&host, "", "true");
        // Stopped, it cannot notice by itself.
        kill(gateway, Signal::SIGSTOP).unwrap();
        running.signal(Signal::SIGKILL);
        eventually("it ends", || status(gateway, "State:").is_none_or(|state| state.starts_with('Z')));
    });
}

#[test]
fn if_it_dies_the_run_says_so_and_has_no_network() {
    on_mock_network(|host, _| {
        let server = Server::saying("api.test:80", None, "hello");
        let then = r#"curl -s api.test || curl -s --noproxy "*" api.test || echo " closed""#;
        let (running, gateway) = after_a_request(&host, "--report ../report.json", then);
        kill(gateway, Signal::SIGKILL).unwrap();
        eventually("the runner has noticed", || status(gateway, "State:").is_none());
        resume(&host);
        let run = running.wait();
        run.refuses("the run lost its network")
            .says("SIGKILL")
            .says("goes on without")
            .prints_exactly("hello closed\n");
        let report: serde_json::Value = serde_json::from_str(&host.read("report.json")).unwrap();
        assert_eq!([&report["outcome"], &report["network"][0]["host"]], ["exited", "api.test"]);
        assert_eq!(server.requests().len(), 1);
    });
}

#[test]
fn it_starts_whatever_has_become_of_the_binary_and_the_library_path() {
    on_mock_network(|host, _| {
        Server::saying("api.test:80", None, "hello");
        let script = "rm runner; echo broken > lib/libc.so.6; curl -sS api.test";
        host.shell(&format!(
            "mkdir lib; cp $SR runner; LD_LIBRARY_PATH=$PWD/lib ./runner --allow-host api.test -- sh -c '{script}'"
        ))
        .succeeds()
        .prints_exactly("hello");
    });
}

#[test]
fn it_takes_many_rules_all_its_listeners_and_a_login_at_any_path() {
    on_mock_network(|host, _| {
        Server::saying("api.test:80", None, "hello");
        let home = host.path(OsStr::from_bytes(b"home\xff"));
        let login = r#"{"claudeAiOauth": {"accessToken": "real-access-0", "refreshToken": "real-refresh-0"}}"#;
        let names: Vec<_> = (0..5000).map(|number| format!("name-{number}.test")).collect();
        let policy = serde_json::json!({"network": {"allow": names, "hostPorts": Vec::from_iter(2001..2250)}});
        let host = host.file(home.join(".claude/.credentials.json"), login).env("HOME", home);
        host.file("policy.json", policy.to_string())
            .run("--policy ../policy.json --agent claude --ephemeral --allow-host api.test -- curl -sS api.test")
            .prints_exactly("hello");
    });
}
