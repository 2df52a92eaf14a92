//! A rule is about the file, by whichever route the command comes to it.

use crate::support::{CANARY, Host, Run, Scripts, is_root, word};

/// Runs `script` on a host that shows `source` at `second/` too.
fn with_second_mount(host: &Host, source: &str, script: &str) -> Run {
    host.with_mounts(&format!("mkdir -p $ROOT/second; mount --bind $ROOT/{source} $ROOT/second"), script)
}

/// Runs `script` as a user whom `/etc/passwd` does not know.
fn without_passwd_line(host: &Host, script: &str) -> Run {
    host.write("passwd", "");
    host.with_mounts("mount --bind $ROOT/passwd /etc/passwd", script)
}

#[test]
fn the_home_of_a_user_with_no_passwd_line_is_no_workspace() {
    let host = Host::new().file("home/.bashrc", "").file("home/.ssh/id", CANARY).dir("home/project");
    for place in ["~", "$ROOT"] {
        let run = without_passwd_line(&host, &format!("cd {place}; $SR -- sh -c 'echo x >> ~/.bashrc'"));
        run.refuses("your whole home").says("unset it");
    }
    assert_eq!(host.read("home/.bashrc"), "");
    without_passwd_line(&host, "cd ~/project; $SR -- touch made").succeeds();
    without_passwd_line(&host, "unset HOME; $SR -- true").succeeds();
    without_passwd_line(&host, "unset HOME; $SR --base host -- true").refuses("set HOME");
}

#[test]
fn a_second_mount_of_the_home_is_no_workspace() {
    let host = Host::new().dir("home/project");
    let setup = &(host.passwd_home("home") + "; mkdir -p ../second; mount --bind ~ ../second");
    host.with_mounts(setup, "cd ../second/project; $SR -- true").succeeds();
    host.with_mounts(setup, "cd ../second; $SR -- true").refuses("your whole home");
}

#[test]
fn every_kind_of_deny_holds_on_a_second_mount() {
    let host = Host::new()
        .file("home/plain", CANARY)
        .file("home/.ssh/id", CANARY)
        .file("home/.claude/.credentials.json", CANARY)
        .file("home/.local/state/sandbox-run/roles/other/home/key", CANARY);
    for engine in ["namespaces", "mounts", "landlock"] {
        let read = |flags: &str, file: &str| {
            let flags = format!("--engine {engine} --allow-read ../second {flags}");
            let why = with_second_mount(&host, "home", &format!("$SR why {flags} ../second/{file}"));
            let run = with_second_mount(&host, "home", &format!("$SR {flags} -- cat ../second/{file}"));
            run.exits(why.code);
            run
        };
        read("", "plain").prints(CANARY);
        for deny in ["--deny-read ~/plain", "--deny-read '~/pl*'", "--protect ~/plain"] {
            read(deny, "plain").fails().never_prints(CANARY);
        }
        for store in [".ssh/id", ".claude/.credentials.json", ".local/state/sandbox-run/roles/other/home/key"] {
            read("", store).fails().never_prints(CANARY);
        }
    }
    with_second_mount(&host, "home", "$SR --allow-read ../second/.ssh -- true").refuses("credential store");
    with_second_mount(&host, "home/.ssh", "$SR --mount ../second:/m -- true").refuses("credential store");
    with_second_mount(&host, "home/.ssh", "cd ../second; $SR -- true").refuses("credential store");
}

#[test]
fn the_whole_host_hides_a_store_on_every_mount() {
    let host = Host::new().file("home/.ssh/id", CANARY).file("home/plain", "plain");
    let run = host.with_mounts("mount --bind ~ /mnt", "$SR --base host -- cat /mnt/plain /mnt/.ssh/id");
    run.fails().prints("plain").never_prints(CANARY);
}

#[test]
fn guards_hold_on_a_second_mount() {
    let host = Host::new().file("work/.envrc", "").file("work/p.yaml", "{}").file("work/kept", "").repository();
    let flags = "--allow-write ../second --policy p.yaml --deny-write kept";
    for mode in ["write", "read", "copy"] {
        let append = |file| {
            let script = format!("$SR --workspace-mode {mode} {flags} -- sh -c 'echo {mode} >> ../second/{file}'");
            with_second_mount(&host, "work", &script)
        };
        append("plain").succeeds();
        for file in [".envrc", ".git/config", "p.yaml", "kept"] {
            // One route to a guarded file has its shadow, and the others are read-only.
            let (before, run) = (host.read(&format!("work/{file}")), append(file));
            if !run.stderr.contains("held the changes") {
                run.fails();
            }
            assert_eq!(host.read(&format!("work/{file}")), before, "{mode}");
        }
    }
    assert_eq!(host.read("work/plain"), "write\nread\ncopy\n");
}

#[test]
fn a_link_that_was_planted_through_a_second_mount_grants_nothing() {
    let host = Host::new().file("private/key", CANARY).link("data/out", "../private");
    let read = |flags| with_second_mount(&host, "data", &format!("$SR {flags} --allow-read ../data/out -- true"));
    read("").succeeds();
    read("--allow-write ../second").refuses("where a sandboxed command can write");
}

#[test]
fn a_deny_spares_the_mounts_that_the_work_needs() {
    let host = Host::new().file("data/project/file", "work").dir("data/chroot/usr").dir("data/chroot/all");
    // The workspace is mounted from inside the denied tree, and so is a deeper grant.
    for deny in ["--deny-read", "--deny-write", "--protect"] {
        let script = format!("cd ../second; $SR {deny} ../data -- sh -c 'cat file; touch new'");
        with_second_mount(&host, "data/project", &script).succeeds().prints_exactly("work");
    }
    let chroot = "mount --rbind /usr ../data/chroot/usr; mount --bind $ROOT ../data/chroot/all";
    host.with_mounts(chroot, "$SR --deny-read ../data -- touch new").succeeds();
}

#[test]
fn a_mount_that_leads_past_the_copy_is_guarded_as_in_place() {
    let host = Host::new().file("work/out/.envrc", "").file("work/plain", "").repository();
    host.outside("git init -q out");
    let flags = "--workspace-mode copy --mount out:/out:rw";
    host.inside(flags, "echo host > /out/plain; echo copy > plain").succeeds();
    assert_eq!((host.read("work/out/plain"), host.read("work/plain")), ("host\n".into(), String::new()));
    for file in [".envrc", ".git/hooks/pre-commit", ".git/config"] {
        let on_host = || std::fs::read(host.path("work/out").join(file)).ok();
        let before = on_host();
        host.inside(flags, &format!("echo '[a]b' >> /out/{file}")).succeeds().says("held the changes");
        assert_eq!(on_host(), before);
    }
    host.inside(flags, "echo x > /out/.mcp.json").succeeds().says("quarantined");
    assert!(!host.has("work/out/.mcp.json"));
    host.inside(&format!("{flags} --report out/report.json"), "echo forged > /out/report.json").fails();
    host.inside(&format!("{flags} --nested --deny-write out/plain"), "true").refuses("cannot hold");
}

#[test]
fn a_workspace_for_reading_is_guarded_where_a_grant_above_it_can_write() {
    let host = Host::new().file("all/project/.envrc", "").cwd("all/project");
    host.inside("--workspace-mode read --allow-write ..", "touch plain").succeeds().says("is not read-only");
    host.inside("--workspace-mode read --allow-write .. --deny-write .", "! touch plain 2>&-")
        .succeeds()
        .says_nothing();
    host.inside("--workspace-mode read --allow-write ..", "echo x >> .envrc").says("held the changes");
    assert_eq!(host.read("all/project/.envrc"), "");
}

#[test]
fn collection_leaves_what_a_rule_below_its_destination_denies() {
    let names = ["keep", "answers/1", "hidden", "plain"];
    let make = format!("mkdir -p ~/res/answers; cd ~/res; echo new | tee {}", names.join(" "));
    let denies = "--deny-write out/keep --protect out/answers --deny-read out/hidden";
    for (flags, kept) in [("", 0), ("--protect out", 0), (denies, 3), (&format!("--protect out {denies}"), 3)] {
        let host = names.iter().fold(Host::new(), |host, name| host.file(format!("work/out/{name}"), "old\n"));
        let flags = format!("{flags} --collect res:out");
        let run = host.inside(&flags, &make);
        assert_eq!(run.succeeds().stderr.contains("a rule denies writing there"), kept > 0, "{}", run.stderr);
        for (index, name) in names.iter().enumerate() {
            assert_eq!(host.read(&format!("work/out/{name}")), if index < kept { "old\n" } else { "new\n" }, "{name}");
            host.run(&format!("why --write {flags} out/{name}")).exits(i32::from(index < kept));
        }
    }
}

#[test]
fn what_the_compiler_passes_over_is_told() {
    let host = Host::new().dir("home/.cargo/registry");
    host.inside("--policy dev", "true").succeeds().never_prints("left out");
    host.inside("--policy dev --protect ~/.cargo", "true").succeeds().says("a seed is left out");

    let host = Host::new().file("answers/1", CANARY).dir("work/closed");
    host.outside("ln ../answers/1 closed/link; chmod 300 closed");
    let run = host.inside("--audit --protect ../answers", "true");
    // Root can list it all the same.
    if is_root() {
        run.refuses("hard link to it")
    } else {
        run.succeeds().says("cannot look for hard links in")
    };
    host.outside("chmod 700 closed");
}

#[test]
fn why_tells_of_the_route() {
    let host = Host::new().file("data/f", "");
    host.run("why --write ../data/f").exits(1);
    host.run("why --mount ../data:/m:rw --write ../data/f").succeeds().prints("inside, it is at /m/f");
    host.run("why --mount ../data:/m --write ../data/f").exits(1);
    host.run("why --seed ../data:cache ../data/f").succeeds().prints("cache/f");
    host.run("why --collect res:../data --write ../data/f").succeeds().prints("collected from ~/res/f");
    let denied = with_second_mount(&host, "data", "$SR why --deny-read ../data/f ../second/f");
    denied.exits(1).prints("--deny-read, on another mount of");
}

#[test]
fn a_wildcard_leaves_gits_bookkeeping_alone() {
    let host = Host::new().file("work/file", "").repository().file("work/api-token", CANARY);
    host.write("work/.git/my-token", CANARY);
    host.outside("git checkout -qb fix-token; git worktree add -q ../token-work; git init -q --bare ../origin.git");
    host.outside("git remote add origin $ROOT/origin.git; git push -q origin fix-token");
    let work =
        "date +%N > file; git commit -qam change; git push -q origin fix-token; git gc -q; git log -1 --format=%s";
    for deny in ["--deny-read '**/*token*'", "--deny-write '**/*token*'", "--protect '**/logs' --deny-read '**/index'"]
    {
        let flags = format!("--allow-write ../origin.git --deny-read \"$ROOT/**/*-token\" {deny}");
        host.inside(&flags, work).succeeds().prints_exactly("change\n");
    }
    host.shell(&format!(
        "cd ../token-work; $SR --deny-read \"$ROOT/work/**/*token*\" -- sh -ec {}",
        word("git status")
    ))
    .succeeds();
    for file in ["api-token", ".git/my-token"] {
        host.inside("", &format!("cat {file}")).prints(CANARY);
        host.inside("--deny-read '**/*token*'", &format!("cat {file}")).fails();
    }
    host.inside("", "ls .git/logs").succeeds();
    host.inside("--deny-read '**/.git/log*'", "ls .git/logs").fails();
}

#[test]
fn a_directory_that_is_dressed_as_gits_is_not_spared() {
    let host = Host::new().file("work/app/logs/token", CANARY).file("work/app/HEAD", "").dir("work/app/objects");
    host.inside("", "cat app/logs/token").prints(CANARY);
    host.inside("--deny-read '**/token'", "cat app/logs/token").fails();
}
