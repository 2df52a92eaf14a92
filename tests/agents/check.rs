//! `expect`, and what `check` and `doctor` say of each role.

use crate::hosts::run_sampled;
use crate::support::Host;

#[test]
fn an_unmet_expectation_stops_the_launch_and_names_the_fix() {
    let host = Host::new().file("data/input", "");
    for (expect, unmet, says, met) in [
        ("read: [../data/input]", "", "--allow-read", "--allow-read ../data"),
        ("write: [../data/output]", "--allow-read ../data", "--allow-write", "--allow-write ../data"),
        ("hosts: [api.example.com]", "", "api.example.com", "--allow-host api.example.com"),
        ("denied: [../data]", "--allow-read ../data/input", "to be denied", ""),
        ("denied: [/mnt/data/input]", "--mount ../data:/mnt/data", "to be denied", ""),
        ("denied: [/shown]", "--mount ../data:/shown/data", "to be denied", ""),
        ("denied: [../data]", "--mount ../data:/mnt/data", "to be denied", "--mount /usr/share:../data"),
    ] {
        host.write("p.yaml", format!("expect:\n  {expect}\n"));
        host.run(&format!("--policy ../p.yaml {unmet} -- touch ran")).refuses("p.yaml:2").says(says);
        assert!(!host.has("work/ran"));
        host.run(&format!("--policy ../p.yaml {met} -- true")).succeeds();
    }
    host.write("p.yaml", "expect: {read: [missing]}");
    host.run("--policy ../p.yaml -- true").refuses("does not exist");
    host.write("p.yaml", "expect: {denied: ['../data/*']}");
    host.run("--policy ../p.yaml -- true").refuses("takes no glob");
}

const TEAM: &str = "\
workspace: {mode: read}
roles:
  writer: {filesystem: {allowWrite: [../drafts]}}
  reader: {filesystem: {allowRead: [../drafts]}}
  greedy: {filesystem: {allowRead: [~/.ssh]}}
  needy: {expect: {write: [.]}}
  coder: {agent: {name: codex}}
";

#[test]
fn check_and_doctor_give_each_role_a_row() {
    let host = Host::new().file("team.yaml", TEAM).dir("drafts").dir("home/.ssh");
    for command in ["check", "doctor"] {
        let run = run_sampled(&host, &format!("{command} --policy ../team.yaml"));
        run.exits(if command == "check" { 125 } else { 1 });
        let row = |role: &str| {
            let mut lines = run.stdout.lines().skip_while(|line| !line.ends_with(&format!("role {role}")));
            let first = lines.next().unwrap_or_else(|| panic!("no row for {role} in {}", run.stdout));
            lines.take_while(|line| line.starts_with("    ")).fold(first.trim().to_owned(), |row, line| row + line)
        };
        for (role, mark, words) in [
            ("writer", "ok", "drafts, which 1 other role can read: reader"),
            ("reader", "ok", ""),
            ("greedy", "FAIL", "credential store"),
            ("needy", "FAIL", "expected to write"),
            ("coder", "FAIL", "codex, is not on PATH"),
        ] {
            assert!(row(role).starts_with(mark) && row(role).contains(words), "{}", row(role));
        }
    }
    host.run("check --policy ../team.yaml --role reader").succeeds().prints("role reader").never_prints("greedy");
    host.shell("ls -A ~").prints_exactly(".ssh\n");
}

#[test]
fn check_refuses_what_a_run_refuses_after_compiling() {
    let host = Host::new().dir("home/.claude");
    host.shell("truncate -s 65M ~/.claude/.credentials.json").succeeds();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let publish = format!("--publish {}", taken.local_addr().unwrap().port());
    for (flags, words) in [(&*publish, "cannot listen"), ("--agent claude --login copy", "cannot copy the login")] {
        host.run(&format!("{flags} -- true")).refuses(words);
        host.run(&format!("check {flags}")).refuses(words);
    }
}

#[test]
fn doctor_fails_a_role_that_needs_what_the_machine_lacks() {
    let host = Host::new().file("p.yaml", "roles: { a: {}, b: { limits: { memory: 1G, requireCgroup: true } } }");
    run_sampled(&host, "--policy ../p.yaml --role b -- true").refuses("no cgroup");
    run_sampled(&host, "doctor --policy ../p.yaml").exits(1).prints("ok    role a").prints("FAIL  role b");
}
