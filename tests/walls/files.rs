//! The view, and the precedence of grants and denies.

use super::{assert_hidden, assert_stopped, outside_tmp};
use crate::support::{CANARY, Host};

#[test]
fn only_the_workspace_is_in_view() {
    let host = Host::new().file("data/key", CANARY).file("home/notes", CANARY);
    assert_hidden(&host, "--allow-read ../data", "", "cat ../data/key");
    assert_hidden(&host, "--allow-read ~/notes", "", "cat ~/notes");
    host.run("-- sh -c 'echo done > result; find ~ -type f ! -path \"*/.config/git/*\"; stat -c %a ~'")
        .prints_exactly("700\n");
    assert_eq!(host.read("work/result"), "done\n");
}

#[test]
fn the_system_and_a_read_grant_are_read_only() {
    let host = Host::new().file("data/file", "old");
    for change in ["touch ../data/new", "rm ../data/file", "chmod 777 ../data", "touch -d 2001-01-01 ../data"] {
        assert_stopped(&host, "--allow-write ../data", "--allow-read ../data", change);
    }
    host.run("-- sh -c 'for d in / /usr /etc /dev ..; do test -w $d && echo $d; done'").prints_exactly("");
}

#[test]
fn private_directories_take_writes_and_keep_none() {
    let host = Host::new().env("TMPDIR", "/nope");
    let script = "for d in /tmp /var/tmp /run /dev/shm $XDG_RUNTIME_DIR ~; do ! test -e $d/sr-mark && : > $d/sr-mark || exit 1; done";
    for _ in 0..2 {
        host.run(&format!("-- sh -c '{script}; mktemp && mkdir -p ~/.cache/x'")).succeeds().prints("/tmp/");
    }
    host.shell("ls -A ~").prints_exactly("");
}

#[test]
fn a_deny_wins_a_tie_in_either_order() {
    let host = Host::new().file("work/k", CANARY).file("work/d/k", CANARY);
    assert_hidden(&host, "--allow-read .", "--allow-read . --deny-read k", "cat k");
    assert_hidden(&host, "--allow-read k", "--deny-read k --allow-read k", "cat k");
    assert_hidden(&host, "--allow-write k", "--allow-write k --deny-read k", "cat k");
    assert_hidden(&host, "--deny-write d", "--deny-write d --deny-read d/k", "cat d/k");
}

#[test]
fn a_deeper_grant_opens_a_part_of_a_denied_directory() {
    let host = Host::new().file("work/d/open/a", "A").file("work/d/k", CANARY);
    let flags = "--deny-read d --allow-write d/open";
    host.run(&format!("{flags} -- sh -c 'cat d/open/a; : > d/open/b'")).succeeds().prints_exactly("A");
    assert!(host.has("work/d/open/b"));
    assert_hidden(&host, "", flags, "cat d/k");
    assert_stopped(&host, "", flags, "ls d");
}

#[test]
fn a_write_to_a_hidden_path_fails_and_does_not_vanish() {
    let host = Host::new().dir("work/d").file("work/k", "old").dir("home/d");
    assert_stopped(&host, "", "--deny-read d", "touch d/x");
    assert_stopped(&host, "", "--deny-read k", "sh -c 'echo new > k'");
    assert_stopped(&host, "", "--deny-read ~/d", "mkdir -p ~/d/x");
    assert_stopped(&host, "--allow-write ..", "", "touch ../x");
}

#[test]
fn a_denied_path_cannot_be_moved_linked_or_uncovered() {
    for deny in ["--deny-read", "--deny-write"] {
        for change in ["mv a/b/k k", "ln a/b/k k", "mv a/b a/c", "mv a c", "rm a/b/k", "chmod 666 a/b/k"] {
            assert_stopped(&Host::new().file("work/a/b/k", CANARY), "", &format!("{deny} a/b/k"), change);
        }
    }
}

#[test]
fn files_move_freely_around_a_denied_one() {
    let host = Host::new().file("work/a/b/k", CANARY).file("work/x", "");
    let script = "import os; os.rename('x', 'a/b/x'); os.link('a/b/x', 'a/y'); os.rename('a/y', 'z')";
    host.run(&format!("--deny-read a/b/k -- python3 -c \"{script}\"")).succeeds();
}

#[test]
fn the_workspace_survives_a_deny_above_it() {
    let host = Host::new();
    host.run("--deny-read .. -- sh -c 'pwd; touch x'").succeeds().prints(host.path("work").to_str().unwrap());
    assert!(host.has("work/x"));
}

#[test]
fn the_workspace_is_the_repository_and_the_command_starts_where_the_caller_stood() {
    let host = Host::new().file("work/top", "T").repository().cwd("work/sub");
    host.run("-- sh -c 'pwd; cat ../top'").succeeds().prints("work/sub\nT").says("the workspace is the repository");
    host.run("--workspace . -- cat ../top").fails();
}

#[test]
fn a_read_only_workspace() {
    let host = Host::new().file("work/a", "A");
    host.run("--workspace-mode read -- cat a").prints_exactly("A");
    assert_stopped(&host, "", "--workspace-mode read", "touch b");
}

#[test]
fn a_workspace_that_would_open_too_much_is_refused() {
    let host = Host::new().file("work/file", "");
    host.run("--workspace / -- true").refuses("whole home").says("--workspace");
    host.run("--workspace file -- true").refuses("not a directory");
    host.run("--workspace missing -- true").refuses("does not exist");
    host.run("--allow-write /sys -- true").refuses("cannot write to /sys");
    host.run("--allow-read /proc/1 -- true").refuses("/proc of its own");
}

#[test]
fn a_home_that_cannot_be_used_becomes_a_spare_one() {
    let host = Host::new();
    for setting in ["unset HOME", "HOME=/", "HOME=$PWD/inner", "HOME=relative"] {
        outside_tmp(&host, &format!("{setting}; $SR -- sh -c 'touch ~/x && echo $HOME'"))
            .prints_exactly("/home/sandbox\n");
    }
}

#[test]
fn a_missing_grant_is_an_error_unless_it_is_optional() {
    let host = Host::new().file("p.yaml", "filesystem: { allowRead: [{ path: ../absent, optional: true }] }");
    host.run("--allow-read ../absent -- touch ran").refuses("does not exist").says("optional: true");
    host.run("--deny-write absent -- touch ran").refuses("could create it");
    host.run("--protect absent -- touch ran").refuses("could create it");
    assert!(!host.has("work/ran"));
    host.run("--policy ../p.yaml -- true").succeeds().says_nothing();
    host.run("--deny-read /usr/absent --deny-write /usr/absent --protect ../absent -- true").succeeds();
}

#[test]
fn globs_cover_what_exists_at_launch() {
    let host = Host::new().file("work/a/b/.env", CANARY).file("work/x.pem", CANARY).file("work/a/y.pem", CANARY);
    let host =
        host.file("work/[id]/k", CANARY).file("data/1.txt", CANARY).file("data/2.bin", CANARY).link("work/loop", ".");
    assert_hidden(&host, "", "--deny-read '**/.env'", "cat a/b/.env");
    assert_hidden(&host, "--deny-read './*.pem'", "--deny-read '*.pem'", "cat a/y.pem");
    assert_hidden(&host, "", "--deny-read '[id]'", "cat '[id]/k'");
    assert_hidden(&host, "--allow-read '../data/*.bin'", "--allow-read '../data/*.txt'", "cat ../data/2.bin");
    host.run("--deny-read '*.pem' -- sh -c 'echo new > z.pem; cat z.pem'").prints_exactly("new\n");
    host.run("--deny-read '*.typo' -- true").succeeds().says("matches nothing");
}

#[test]
fn names_need_not_be_text() {
    let host = Host::new();
    let script = format!(
        r#"n=$(printf 'a\377 ,:\nb'); mkdir "$n"; cd "$n"; printf {CANARY} > "$n"; $SR $DENY ${{DENY:+"$n"}} -- cat "$n""#
    );
    host.shell(&script).succeeds().prints(CANARY);
    host.shell(&format!("DENY=--deny-read; {script}")).fails().never_prints(CANARY);
}

#[test]
fn a_mount_shows_a_tree_at_another_path_with_its_denies() {
    let host = Host::new().file("data/a", "A").file("data/k", CANARY);
    host.run("--mount ../data:/mnt/in -- cat /mnt/in/a").prints_exactly("A");
    host.run("--mount ../data:/mnt/in -- cat ../data/a").fails();
    assert_stopped(&host, "--mount ../data:/mnt/in:rw", "--mount ../data:/mnt/in", "touch /mnt/in/new");
    assert!(host.has("data/new"));
    for deny in ["--deny-read ../data/k", "--deny-read /mnt/in/k", "--protect ../data/k"] {
        assert_hidden(&host, "--mount ../data:/mnt/in", &format!("--mount ../data:/mnt/in {deny}"), "cat /mnt/in/k");
    }
    host.run("--mount ../data:/usr/share/sr-data -- cat /usr/share/sr-data/a").prints_exactly("A");
    host.run("--mount ../data:$PWD/in -- true").refuses("nothing is ever created in your tree");
}

#[test]
fn the_host_base_shows_everything_read_only_but_the_stores() {
    let host = Host::new().file("home/notes", CANARY).file("home/.ssh/id", CANARY);
    let run = |flags: &str, probe: &str| outside_tmp(&host, &format!("$SR {flags} -- sh -c '{probe}'"));
    run("--base host", "cat ~/notes && ! touch ~/notes ~/new && touch /tmp/x made").succeeds().prints(CANARY);
    run("--base host --allow-credential ~/.ssh", "cat ~/.ssh/id").prints(CANARY);
    for (flags, file) in [("", "~/notes"), ("--base host --deny-read ~/notes", "~/notes"), ("--base host", "~/.ssh/id")]
    {
        run(flags, &format!("cat {file}")).fails().never_prints(CANARY);
    }
    run("--base host", "cat /tmp/*/home/notes").fails().never_prints(CANARY);
    assert_stopped(&host, "--base host", "--base host --deny-read /var/lib", "ls /var/lib");
}

#[test]
fn a_device_is_shown_only_by_name() {
    let host = Host::new();
    host.run("-- sh -c 'head -c 3 /dev/zero /dev/urandom > /dev/null'").succeeds();
    if !crate::support::is_root() {
        host.run("-- touch /dev/null").succeeds();
    }
    assert_stopped(&host, "--device /dev/kmsg", "", "test -c /dev/kmsg");
    host.run("--device /etc/hosts -- true").refuses("not a device");
    host.run("--allow-read /dev/kmsg -- true").refuses("--device");
}

#[test]
fn a_policy_file_in_use_is_never_writable() {
    let host = Host::new().file("work/conf/p.json", r#"{ "extends": "base.json" }"#).file("work/conf/base.json", "{}");
    for change in ["touch conf/p.json", "touch conf/base.json", "mv conf moved"] {
        assert_stopped(&host, "", "--policy conf/p.json --allow-write conf/p.json", change);
    }
}

#[test]
fn the_passwd_home_is_no_workspace_and_its_stores_are_hidden_wherever_home_points() {
    let host = Host::new().file("home/.ssh/id", CANARY).dir("other");
    outside_tmp(&host, "cd ~; $SR -- true").refuses("whole home");
    outside_tmp(&host, "HOME=/mnt/other $SR --workspace /mnt -- true").refuses("whole home");
    let probe = |flags| {
        outside_tmp(&host, &format!("HOME=/mnt/other $SR --allow-read /mnt/home {flags} -- cat /mnt/home/.ssh/id"))
    };
    probe("--allow-credential /mnt/home/.ssh").prints(CANARY);
    probe("").fails().never_prints(CANARY);
}

#[test]
fn an_exception_with_a_trailing_slash_spares_only_directories() {
    let policy = |except| format!("filesystem: {{ denyRead: [{{ path: '**/key*', except: [{except}] }}] }}");
    let host =
        Host::new().file("work/keys", CANARY).file("any.yaml", policy("keys")).file("dirs.yaml", policy("keys/"));
    assert_hidden(&host, "--policy ../any.yaml", "--policy ../dirs.yaml", "cat keys");
}

#[test]
fn a_choice_may_be_empty() {
    let host = Host::new().file("work/.env", CANARY).file("work/.env.local", CANARY);
    for name in [".env", ".env.local"] {
        assert_hidden(&host, "", "--deny-read '.env{,.local}'", &format!("cat {name}"));
    }
}

#[test]
fn a_glob_that_starts_in_sys_is_followed_there() {
    super::assert_stopped(
        &Host::new(),
        "",
        "--deny-read '/sys/*/system/cpu/online'",
        "cat /sys/devices/system/cpu/online",
    );
}

#[test]
fn an_exception_to_a_grant_holds_or_is_refused() {
    let host = Host::new().file("data/open/k.pem", "open").file("data/private/k", CANARY);
    let run = |path: &str, except: &str| {
        host.write("p.yaml", format!("filesystem: {{ allowRead: [{{ path: '{path}', except: ['{except}'] }}] }}"));
        host.run("--policy ../p.yaml -- sh -c 'cat ../data/*/*'")
    };
    run("../data/*", "other").prints(CANARY);
    run("../data/*", "./private").prints_exactly("open");
    run("../data/**", "*.pem").refuses("grants a directory above it");
    host.shell("mkdir ../far ../data/locked; : >../far/k.key; ln -s ../far ../data/link; chmod 0 ../data/locked")
        .succeeds();
    run("../data/*", "*.key").refuses("far/k.key");
    run("../data/*", "private").prints_exactly("open");
    host.shell("rmdir ../data/locked").succeeds();
    for except in ["../data/private", "~/../data/private", "${NAME}"] {
        run("../data/*", except).refuses("cannot read the exception");
    }
}

#[test]
fn a_home_file_does_not_take_the_place_of_a_mount() {
    let host = Host::new().file("a", "A").file("b", "B");
    host.run("--mount ../a:$HOME/file --home-file ../b:file -- true").refuses("--home-file puts a file there");
}

#[test]
fn a_write_deny_of_all_in_a_directory_holds_for_new_files() {
    let host = Host::new().file("work/src/old", "");
    host.run("-- touch src/first").succeeds();
    for glob in ["src/**", "./**", "**/src/**", "{src,lib}/**"] {
        host.run(&format!("--deny-write '{glob}' -- touch src/second")).fails();
    }
    host.run("--deny-write '**' -- touch beside").fails();
    host.run("--deny-write 'src/**' -- touch beside").succeeds().says_nothing();
}

#[test]
fn a_write_grant_of_all_in_a_directory_says_that_it_leaves_new_files_out() {
    Host::new().dir("home/out/old").run("--allow-write '~/out/**' -- true").succeeds().says("grant it whole");
}

#[test]
fn a_glob_passes_over_a_link_to_the_runners_own_process() {
    Host::new().link("work/etc/mtab", "/proc/mounts").run("--deny-write 'etc/*' -- true").succeeds();
}
