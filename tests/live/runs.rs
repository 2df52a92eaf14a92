//! `--name`, `--detach`, `ps` and `stop`.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::{Live, listed, until};
use crate::support::{Host, Scripts, eventually};

#[test]
fn a_plain_run_is_listed_while_it_runs_and_leaves_nothing_in_the_home() {
    let host = Host::new();
    let running = host.spawn("--report ../report.json -- sh -c 'touch up; exec sleep 600'");
    host.wait_for("work/up");
    let [run] = &listed(&host)[..] else { panic!("one run") };
    assert_eq!((&run["pid"], &run["name"], &run["refused"]), (&json!(running.pid().as_raw()), &Value::Null, &json!(0)));
    assert_eq!((&run["workspace"], &run["command"][0]), (&json!(host.path("work")), &json!("sh")));
    host.run("logs").prints("started  sh in ");
    assert!(listed(&Host::new()).is_empty());

    host.run("stop").succeeds().says_nothing();
    let report: Value = serde_json::from_str(&host.read("report.json")).unwrap();
    assert_eq!(["id", "started", "command"].map(|key| &report[key]), ["id", "started", "command"].map(|key| &run[key]));
    running.wait().exits(143);
    assert!(listed(&host).is_empty());
    host.outside("ls -A ~").prints_exactly("");
}

#[test]
fn a_run_is_found_by_its_name_its_id_or_its_workspace() {
    let host = Host::new().dir("work/deep").dir("other");
    let first = Live::start(&host, "--name first --env WHO=first");
    let _other = Live::start(&host, "--name other --env WHO=other --workspace ../other");
    for named in ["first", &first.id[..8], ""] {
        host.outside(&format!("cd deep; $SR exec {named} -- printenv WHO")).prints_exactly("first\n");
    }
    host.run("--name first -- true").refuses("has the name first already");
    host.run("--name ../x -- true").refuses("use up to 128 letters");
    host.run("exec third -- true").refuses("no running sandbox has the name or ID third");
    let _second = Live::start(&host, "--name second");
    host.run("exec -- true").refuses("2 runs fit: first, second");
    let table = host.run("ps").succeeds().stdout.clone();
    let columns: Vec<_> = table.lines().map(|line| line.find("WORKSPACE").or(line.find('/'))).collect();
    assert_eq!(columns, [columns[0]; 4], "{table}");
}

#[test]
fn a_detached_run_lets_go_of_its_caller_and_keeps_its_output_and_its_summary() {
    let host = Host::new().file("work/.envrc", "").repository();
    let command = "sh -c 'echo out; echo err >&2; echo x >> .envrc; touch up; exec sleep 600'";
    host.outside(&format!("id=$($SR --detach --name bg --timeout 10m -- {command} 2>&1 5>&1); echo ${{#id}}"))
        .prints_exactly("12\n");
    host.wait_for("work/up");
    host.run("logs bg --output").prints_exactly("out\nerr\n");
    host.run("stop bg").succeeds().says("held the changes to");
    host.run("logs bg").prints("ended    with status 143");
    host.run("--detach -- no-such-command").exits(127).says("command not found").prints_exactly("");
    host.run("--detach --allow-read ../missing").refuses("missing").prints_exactly("");
    assert!(listed(&host).is_empty());
}

#[test]
fn a_detached_run_lets_go_of_a_descriptor_past_its_limit() {
    let script = "id=$(exec 900>&1; ulimit -n 512; $SR --detach -- sleep 600); $SR exec $id -- echo up; $SR stop $id";
    Host::new().outside(&format!("bash -ec '{script}'")).prints_exactly("up\n");
}

#[test]
fn stop_gives_a_grace_period_and_returns_when_all_is_gone() {
    let host = Host::new();
    let polite =
        Live::with(&host, "", "sh -c 'trap \"sleep 0.3; touch saved; exit\" TERM; touch one; sleep 600 & wait'");
    let deaf = Live::with(&host, "", "flock lock sh -c 'trap \"\" TERM; touch two; sleep 600'");
    ["work/one", "work/two"].iter().for_each(|file| host.wait_for(file));
    host.run(&format!("stop {} {}", polite.id, deaf.id)).succeeds();
    host.outside("test -e saved; flock -n lock true");
}

#[test]
fn a_suspended_run_is_not_waited_for_and_can_be_stopped() {
    let host = Host::new();
    let running = host.start_inside("", "touch up; exec sleep 600");
    host.wait_for("work/up");
    running.signal(Signal::SIGSTOP);
    host.outside(&until(&format!("grep -q stopped /proc/{}/status", running.pid())));
    host.run("exec -- true").refuses("is suspended");
    host.run("stop").succeeds();
    running.wait().exits(143);
}

#[test]
fn two_hundred_detached_runs_are_listed_and_stopped_and_a_killed_one_is_not() {
    let host = Host::new();
    host.outside("for n in $(seq 200); do $SR --detach --timeout 10m >> ../ids; done");
    let runs = listed(&host);
    assert_eq!(runs.len(), 200);
    runs[..10]
        .iter()
        .for_each(|run| kill(Pid::from_raw(run["pid"].as_i64().unwrap() as i32), Signal::SIGKILL).unwrap());
    eventually("the killed ones are not listed", || listed(&host).len() == 190);
    host.run(&format!("logs {}", runs[0]["id"])).succeeds().prints("started").says("was killed");
    host.run("stop $(cat ../ids)").refuses("no running sandbox");
    assert!(listed(&host).is_empty());
    host.outside("ls -A ~/.local/state/sandbox-run/runs").prints_exactly("");
}

#[test]
fn roles_are_listed_as_json() {
    let host = Host::new();
    let _live = Live::start(&host, "--role builder");
    let roles = host.run("roles list --json").json();
    assert_eq!(
        (&roles["version"], &roles["roles"][0]["name"], &roles["roles"][0]["inUse"]),
        (&json!(1), &json!("builder"), &json!(true))
    );
}
