//! `ask` and `approve`.

use super::Live;
use crate::support::{CANARY, Host, Scripts, in_private_network};

#[test]
fn a_request_grants_nothing_until_it_is_approved() {
    let host = Host::new().file("data/key", CANARY);
    let live = Live::start(&host, "");
    let asking = live.spawn("sandbox-run ask --allow-read ../data --why 'the key'; cat ../data/key");
    live.wait_for_events("asked", 1);
    live.sh("cat ../data/key").fails();
    host.run("approve").succeeds().prints("the key").says("left open");
    host.run("approve --yes").succeeds().prints(&format!("asks for --allow-read {}", host.path("data").display()));
    asking.wait().succeeds().prints_exactly(CANARY);
    live.sh("sandbox-run ask --allow-read ../data/key --why again").succeeds();
    host.run("-- cat ../data/key").fails();
}

#[test]
fn the_answers_are_once_always_and_no() {
    in_private_network(&[], || {
        let host = Host::new();
        let live = Live::start(&host, "--allow-host z.test");
        let ask = |(index, name)| {
            let asking = live.spawn(&format!("sandbox-run ask --allow-host {name}.test --why x"));
            live.wait_for_events("asked", index + 1);
            asking
        };
        let asking: Vec<_> = ["once", "always", "never", "direct"].into_iter().enumerate().map(ask).collect();
        live.sh("curl -s http://refused.test; sandbox-run ask --allow-host late.test --why x --wait 0.1")
            .exits(1)
            .says("nobody has answered");
        live.update("--allow-host direct.test").succeeds();
        host.outside("printf 'what\\no\\na\\nn\\nn\\nn\\n' | $SR approve")
            .prints("was refused --allow-host refused.test")
            .prints("late.test");
        assert_eq!(asking.into_iter().map(|it| it.wait().code).collect::<Vec<_>>(), [0, 0, 1, 0]);
        host.run("approve").says("no open request or refusal");
        host.run("why --host always.test").succeeds();
        host.run("why --host once.test").exits(1);
    });
}

#[test]
fn yes_leaves_refusals_alone() {
    in_private_network(&[], || {
        let host = Host::new();
        let live = Live::start(&host, "--allow-host z.test");
        live.sh("curl -s http://refused.test").prints("refused");
        host.run("approve --yes").succeeds().says("no open request");
        assert!(live.events("updated").is_empty());
    });
}

#[test]
fn the_command_learns_nothing_of_the_hosts_files_and_its_words_stay_text() {
    let host = Host::new().file("home/.ssh/id", CANARY);
    let live = Live::start(&host, "");
    let mut answers = Vec::new();
    for (index, path) in ["~/.ssh/id", "~/.ssh/no"].iter().enumerate() {
        let asking = live.spawn(&format!(r#"sandbox-run ask --allow-read {path} --why "$(printf 'a\033[2J\nb')""#));
        live.wait_for_events("asked", index + 1);
        let approval = host.run("approve --yes");
        approval.refuses("cannot grant").prints(r"a\u{1b}[2J\nb").never_prints("\x1b");
        answers.push(asking.wait().exits(1).stderr.replace("/id", "/no"));
    }
    assert_eq!(answers[0], answers[1]);
    live.run("logs", "").never_prints("\x1b");
    live.sh("sandbox-run ask --allow-read '${TOKEN}' --why x").refuses("no .. or variable");
    host.run("ask --allow-host a.test --why x").refuses("no sandbox around");
}

#[test]
fn a_request_does_not_keep_the_runner_waiting_for_a_full_pipe() {
    let host = Host::new();
    let script = "yes >&2 & sleep 0.3; sandbox-run ask --allow-host a.test --why x";
    let wait = super::until("$SR logs 2>/dev/null | grep -q asked");
    let line = format!(
        "$SR --name full -- sh -c '{script}' 2>&1 | {{ {wait}; timeout 60 $SR exec -- echo alive; $SR approve -y; }}"
    );
    host.shell(&line).prints("alive");
}

const FLOOD: &str = r#"
import json, socket, sys
held = []
for n in range(int(sys.argv[1])):
    asker = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    asker.connect("/run/sandbox-run/ask")
    request = json.dumps({"change": {"allowHost": [f"h{n}.test"]}, "why": "w" * 500}).encode()
    try:
        socket.send_fds(asker, [[request, b"{" * 60000, b"\xff"][n % 3]], [0, 1, 2])
    except OSError:
        pass
    held = held[-7:] + [asker]
    client = socket.create_connection(("127.0.0.1", 61080))
    client.sendall(f"CONNECT {'r' * 60}.{'r' * 60}.h{n}.test:443 HTTP/1.1\r\n\r\n".encode())
    client.recv(1000)
"#;

#[test]
fn a_flood_of_requests_and_refusals_neither_grows_the_runner_nor_fills_the_disk() {
    in_private_network(&[], || {
        let host = Host::new().file("work/flood.py", FLOOD);
        let live = Live::start(&host, "-q --allow-host z.test");
        let pid = live.row()["pid"].clone();
        let sizes = || -> Vec<u64> {
            live.sh("python3 flood.py 5000").succeeds();
            let sizes = format!(
                "awk '/RssAnon/ {{ print $2 }}' /proc/{pid}/status; ls /proc/{pid}/fd | wc -l; du -sk ~ | cut -f 1"
            );
            host.outside(&sizes).stdout.lines().map(|size| size.parse().unwrap()).collect()
        };
        let (first, second) = (sizes(), sizes());
        assert!(second[0] < first[0] + 512 && second[1] < 64 && second[2] < 4500, "{first:?} {second:?}");
        live.update("--allow-host y.test").succeeds();
        assert!(live.events("limit").iter().any(|it| it["message"].as_str().unwrap().contains("the rest is left out")));
        assert_eq!(live.events("updated").len(), 1);
        assert!(host.outside("yes n | $SR approve").stdout.matches("Grant it").count() <= 32);
    });
}
