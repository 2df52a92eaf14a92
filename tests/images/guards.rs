//! What an image cannot open, and what root cannot undo on one.

use serde_json::json;

use super::{AS_ROOT, IMAGE, fingerprint, host, sh, with_programs};
use crate::support::{CANARY, Host};

#[test]
fn a_link_never_leads_out_of_the_image() {
    let host = host().file("outside/file", CANARY).file("work/hosts", "mine\n");
    let (outside, file) = (host.path("outside"), host.path("outside/file"));
    let host = ["etc/resolv.conf", "etc/passwd", "etc/nsswitch.conf", "etc/environment", "absolute"]
        .iter()
        .fold(host, |host, name| host.link(&format!("image/{name}"), &file));
    let host = ["home", "tmp", "var", "run", "dev", "proc", "sys", "data"]
        .iter()
        .fold(host.link("image/relative", "../outside/file"), |host, name| {
            host.link(&format!("image/{name}"), &outside)
        });
    host.shell("cat ../image/absolute ../image/relative ../image/data/file").prints_exactly(&CANARY.repeat(3));
    let before = fingerprint(&host, "../image ../outside");
    let script =
        "cat /absolute /relative /data/file /etc/passwd /etc/nsswitch.conf /etc/resolv.conf /data/in/hosts || :
        for place in /tmp /var/tmp /run ~; do echo a > $place/new; done; cat /proc/self/comm > /dev/null";
    for flags in [IMAGE, AS_ROOT] {
        let run = sh(&host, &format!("{flags} --allow-host a.test --mount .:/data/in"), script);
        run.succeeds().prints("nameserver 127.0.0.1").prints("mine").never_prints(CANARY);
    }
    assert_eq!(fingerprint(&host, "../image ../outside"), before);

    host.shell("rm -r ../image/etc; ln -s $PWD ../image/etc").succeeds();
    sh(&host, &format!("{IMAGE} --allow-host a.test"), "cat hosts /etc/hosts").prints("mine\n127.0.0.1");
}

#[test]
fn a_rule_holds_in_the_image_by_either_path() {
    let host = host().file("image/task/answer", CANARY).link("image/short", "/task").dir("image/ünï code");
    sh(&host, IMAGE, "cat /task/answer; echo > /task/answer").succeeds().prints(CANARY);
    for rule in [
        "--protect ../image/task",
        "--protect /task",
        "--deny-read /short/answer",
        "--deny-read ../image/short/answer",
        "--deny-read '../image/*/answer'",
        "--deny-read '/task/a*'",
    ] {
        let script = "chmod -R a+rx /task || :; mv /task /moved || :; cat /moved/answer || cat /task/answer";
        sh(&host, &format!("{AS_ROOT} {rule}"), script).fails().says("Permission denied").never_prints(CANARY);
    }
    for rule in ["/task", "/task/answer", "../image/task", "/"] {
        let script = "echo a > /tmp/a; cat /task/answer; echo > /task/answer";
        sh(&host, &format!("{AS_ROOT} --deny-write {rule}"), script).fails().prints(CANARY).says("Read-only");
    }
    sh(&host, &format!("{IMAGE} --protect /task"), ":").succeeds().says_nothing();
    sh(&host, &format!("{IMAGE} --allow-read ../image --protect /task"), "cat ../image/task/answer").fails();
    host.run(&format!("{IMAGE} --protect ../image -- true")).refuses("protected by --protect");
    host.run(&format!("{IMAGE} --deny-read ../image -- true")).refuses("--deny-read hides it");
}

#[test]
fn a_protected_path_that_the_image_has_a_second_way_to_is_refused() {
    let host = host().file("image/app/answer", CANARY).file("image/solution", CANARY);
    host.shell("cd ../image/app; git init -q; git add answer; ln ../solution ../copy").succeeds();
    host.run(&format!("{IMAGE} --protect /app/answer -- true")).refuses("tracks it");
    sh(&host, &format!("{IMAGE} --protect /app/answer --protect /app/.git"), "ls /app").succeeds();
    host.run(&format!("{IMAGE} --protect /solution --audit -- true")).refuses("is a hard link to it");
}

#[test]
fn an_image_in_a_write_root_stays_as_it_is() {
    let host = host().dir("work/in").dir("image/src");
    host.shell("cp -a ../image in/image; ln -s ../image planted").succeeds();
    let script = "echo new > in/image/etc/release || mv in moved || rm -r in";
    sh(&host, "-q --uid 0 --rootfs in/image", script).fails();
    assert_eq!(host.read("work/in/image/etc/release"), "tiny\n");
    sh(&host, AS_ROOT, script).succeeds();

    host.run("--rootfs in/image --nested -- true").refuses("lies in a write root");
    host.run("--rootfs planted -- true").refuses("the link lies where a sandboxed command can write");
    for flags in ["--allow-write ../image/etc", "--mount ../image:/m:rw", "--workspace ../image/src"] {
        host.run(&format!("{IMAGE} {flags} -- true")).refuses("it would change");
    }
    sh(&host, &format!("{IMAGE} --workspace ../image/src --workspace-mode copy"), ": > new").succeeds();
    assert!(!host.has("image/src/new"));
}

#[test]
fn root_undoes_no_wall() {
    let host = with_programs(host(), "mount umount unshare").file("work/secret/key", CANARY).file("work/.env", CANARY);
    let host = host.file("data/file", "kept").file("home/.ssh/key", CANARY).file("work/.vscode/tasks.json", "{}");
    let flags = format!("{AS_ROOT} --allow-read ../data --allow-read ~");
    let guarded = format!("{flags} --protect secret --deny-read .env");
    for probe in ["cat .env", "ls secret"] {
        sh(&host, &flags, probe).succeeds();
        sh(&host, &guarded, &format!("chmod 777 .env secret || :; {probe}")).fails().says("Permission denied");
    }
    for probe in [
        "umount secret",
        "unshare -Um true",
        "mount -o remount,rw ../data",
        "echo > ../data/file",
        "chmod 777 ../data/file",
        "cat ~/.ssh/key",
        "cat /proc/1/environ",
        "ls /proc/1/root/",
        "mv $ROOT $ROOT.moved",
        "mv /run /moved",
    ] {
        sh(&host, &format!("{guarded} --env ROOT=$ROOT"), probe).fails().never_prints(CANARY);
    }
    sh(&host, &guarded, "echo evil > .vscode/tasks.json; echo evil > .mcp.json").succeeds();
    assert!(host.read("work/.vscode/tasks.json") == "{}" && !host.has("work/.mcp.json"));
}

#[test]
fn no_agent_starts_without_the_program_of_a_blocking_hook() {
    let host =
        host().executable("home/by-line", "#!/bin/sh\ngrep -qv rm").executable("home/by-env", "#!/usr/bin/env grep");
    let (flags, commands) = (format!("{IMAGE} --agent claude-code"), ["grep -qv rm", "~/by-line", "~/by-env"]);
    let start = |host: &Host, command: &str| {
        let hooks = json!({ "PreToolUse": [{ "hooks": [{ "type": "command", "command": command }] }] });
        host.write("home/.claude/settings.json", json!({ "hooks": hooks }).to_string());
        sh(host, &flags, ":")
    };
    let host = with_programs(host, "env");
    commands.iter().for_each(|command| _ = start(&host, command).refuses("the image lacks it").says("grep"));
    let host = with_programs(host, "grep");
    commands.iter().for_each(|command| _ = start(&host, command).succeeds());

    let path = format!("{}:/usr/bin:/bin", host.path("home/bin").display());
    let host = host.executable("home/bin/guard", "#!/bin/sh\necho guarding").env("PATH", path);
    start(&host, "guard").succeeds();
    sh(&host, &format!("{flags} --env PATH=/bin"), "guard").succeeds().prints("guarding");
}

#[test]
fn a_deny_holds_on_a_generated_file_and_one_that_matches_nothing_says_so() {
    // The image lacks the first file, and has its own version of the second.
    let host = host().file("image/etc/apt/apt.conf.d/00sandbox-run", "");
    for file in ["/etc/hosts", "/etc/apt/apt.conf.d/00sandbox-run"] {
        let script = format!("test -s {file}; rm {file} || echo >> {file}");
        sh(&host, AS_ROOT, &script).succeeds();
        sh(&host, &format!("{AS_ROOT} --deny-write {file}"), &script).fails().says("Read-only");
    }
    sh(&host, &format!("{IMAGE} --deny-write /etc --deny-write ../image/usr"), ":").succeeds().says_nothing();
    sh(&host, &format!("{IMAGE} --deny-write /usr/share"), ":").succeeds().says("the image has no /usr/share");
}

#[test]
fn a_glob_follows_a_link_within_the_image_and_says_if_it_matches_nothing() {
    let host = host().file("image/data/gold", CANARY).link("image/task/a.answer", "/data/gold");
    sh(&host, IMAGE, "cat /task/a.answer").prints(CANARY);
    for flag in ["--protect", "--deny-read"] {
        sh(&host, &format!("{IMAGE} {flag} '/task/*.answer'"), "cat /task/a.answer /data/gold")
            .fails()
            .never_prints(CANARY);
        sh(&host, &format!("{IMAGE} {flag} '/tusk*'"), ":").succeeds().says("matches nothing");
        sh(&host, &format!("{IMAGE} {flag} '/task*'"), ":").succeeds().says_nothing();
    }
}
