//! `home.collect`.

use serde_json::json;

use super::*;
use crate::support::CANARY;

#[test]
fn files_and_directories_come_out_also_after_a_failure() {
    let host = Host::new().dir("logs");
    let flags = "--collect '~/out:../new/out' --collect log:../logs --collect log:../named --report ../report.json";
    host.inside(flags, "cd; mkdir -p out/deep; echo a >out/deep/a; echo b >log; chmod 4755 log; exit 3").exits(3);
    let written = ["new/out/deep/a", "logs/log", "named"];
    assert_eq!(written.map(|path| host.read(path)), ["a\n", "b\n", "b\n"]);
    assert_eq!(report(&host)["collected"], json!(written.map(|path| host.path(path))));
    host.outside("stat -c %a ../named").prints_exactly("644\n");
}

#[test]
fn it_works_for_each_kind_of_home() {
    for flags in ["--role solver", "--engine landlock", "--engine mounts", "--policy eval", "--timeout 5s"] {
        let host = Host::new();
        let wait = if flags.contains("timeout") { "sleep 600" } else { "" };
        host.inside(&format!("{flags} --collect log:../log"), &format!("echo done >~/log; {wait}"));
        assert_eq!(host.read("log"), "done\n", "{flags}");
    }
}

#[test]
fn destination_may_lie_in_a_protected_root() {
    let host = Host::new().file("logs/all/peer/log", CANARY);
    host.inside(
        "--allow-read ../logs --protect ../logs/all --collect log:../logs/all/mine/log",
        "echo done >~/log; cat ../logs/all/peer/log",
    )
    .fails();
    assert_eq!(host.read("logs/all/mine/log"), "done\n");
}

#[test]
fn only_regular_files_are_taken_and_no_link_is_followed() {
    let host = Host::new().file("secret/key", CANARY);
    let secret = host.path("secret");
    let script =
        format!("cd; mkdir out; touch out/plain; mkfifo out/pipe; ln -s {secret:?}/key out/file; ln -s {secret:?} dir");
    host.inside("--collect out:../out --collect dir:../out --collect dir/key:../out", &script)
        .succeeds()
        .says("only readable regular files are: ~/out/file, ~/out/pipe");
    host.outside("ls ../out").prints_exactly("plain\n");
}

#[test]
fn link_that_the_command_puts_at_the_destination_is_not_followed() {
    let host = Host::new().file("victim/log", "kept");
    let fill = "mkdir ~/out; echo x >~/out/log";
    host.inside("--collect out:first", &format!("{fill}; mkdir first; ln -s ../../victim/log first/log")).succeeds();
    assert_eq!(host.read("work/first/log"), "x\n");
    host.inside("--collect out:second", &format!("{fill}; ln -s ../victim second")).refuses("link is in the way");
    host.inside("--collect out:second", fill).refuses("cannot follow");
    assert_eq!(host.read("victim/log"), "kept");
}

#[test]
fn it_writes_no_file_that_the_host_runs_later() {
    let host = Host::new().repository();
    host.inside("--collect out:.", "cd; mkdir -p out/.git/hooks; touch out/plain out/.envrc out/.git/hooks/pre-commit")
        .succeeds()
        .says("the host would run or trust it");
    assert!(host.has("work/plain") && !host.has("work/.envrc") && !host.has("work/.git/hooks/pre-commit"));
}

#[test]
fn a_destination_that_is_no_write_root_gets_no_such_file_either() {
    for destination in ["work", "results"] {
        let host = Host::new().file(format!("{destination}/.envrc"), "mine");
        let flags = format!("--workspace-mode read --collect out:../{destination}");
        host.inside(&flags, "cd; mkdir -p out/.claude/hooks; touch out/plain out/.envrc out/.claude/hooks/h")
            .succeeds()
            .says("the host would run or trust it");
        host.outside(&format!("cd ../{destination}; ls -A; cat .envrc")).prints_exactly(".envrc\nplain\nmine");
    }
}

#[test]
fn over_a_limit_nothing_is_written_and_the_run_exits_125() {
    let raised =
        r#"{"home": {"collect": [{"source": "out", "destination": "../out", "maxFiles": 501, "maxBytes": "33M"}]}}"#;
    let limits = [
        ("touch $(seq 500)", "touch $(seq 501)", "maxFiles"),
        ("truncate -s 32M large", "truncate -s 32M large; echo >small", "maxBytes"),
    ];
    for (at_limit, over, key) in limits {
        let host = Host::new().file("raised.json", raised);
        let fill = |how| format!("mkdir ~/out; cd ~/out; {how}");
        host.inside("--collect out:../full", &fill(at_limit)).succeeds();
        host.inside("--collect out:../out --report ../report.json", &fill(over)).refuses(key);
        assert!(host.has("full") && !host.has("out"));
        assert_eq!((&report(&host)["outcome"], &report(&host)["exitCode"]), (&json!("exited"), &json!(125)));
        host.inside("--policy ../raised.json", &fill(over)).succeeds();
        assert!(host.has("out"));
    }
}

#[test]
fn mistakes_are_refused_before_the_run_and_a_missing_source_is_noted() {
    let host = Host::new().file("file", "");
    for (flag, why) in
        [("../x:../out", "home"), ("x:../file/below", "not a directory"), ("x:$HOME/.ssh/x", "credential store")]
    {
        host.inside(&format!("--collect {flag}"), "echo ran").refuses(why).prints_exactly("");
    }
    host.inside("--collect x:../out", "true").succeeds().says("nothing to collect at ~/x");
}

#[test]
fn a_closing_slash_names_a_directory() {
    let host = Host::new().file("work/a", "a\n");
    let flags = "--home-file a:in/ --collect in/a:../out/ --collect b:../out/";
    host.inside(flags, "echo b >~/b").succeeds();
    assert_eq!(["out/a", "out/b"].map(|path| host.read(path)), ["a\n", "b\n"]);
    host.run("--collect b:a/ -- true").exits(125).says("is not a directory");
}
