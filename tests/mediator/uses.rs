//! What the mediator makes possible without namespaces, and what is left where there can be none.

use super::ENGINE;
use crate::network::{CURLS, https, on_mock_network};
use crate::support::{CANARY, Host, eventually, failing_when};

#[test]
fn a_host_is_asked_for_and_granted_while_it_runs() {
    on_mock_network(|host, authority| {
        let _server = https(authority, "api.test");
        for start in ["", "--allow-host other.test"] {
            let fetch = format!("{} https://api.test", CURLS[1]);
            let script = format!("! {fetch}; touch began; sandbox-run ask --allow-host api.test --why docs; {fetch}");
            let run = host.spawn(&format!("{ENGINE} {start} --name job -- sh -ec \"{script}\""));
            host.wait_for("work/began");
            host.shell("rm began").succeeds();
            eventually("the request", || host.run("approve").stdout.contains("docs"));
            host.run("approve --yes").succeeds();
            run.wait().succeeds().prints_exactly("hello");
        }
    });
}

#[test]
fn an_eval_works_on_a_copy_at_another_path() {
    let host = Host::new().file("work/a", "old\n").repository().file("work/answers/key", CANARY);
    let work = host.path("work").display().to_string();
    let script =
        format!("echo new > a; git commit -qam second; cat answers/key {work}/answers/key {work}/a; ls {work}");
    host.shell(&format!("cat {work}/answers/key")).prints(CANARY);
    // The second grant holds the original.
    for flags in ["", "--allow-read .."] {
        let run = host.run(&format!("--engine landlock {flags} --policy eval --protect answers -- sh -c '{script}'"));
        run.fails().prints_exactly("").says("the copy is at");
    }
    assert_eq!(host.read("work/a"), "old\n");
    let id = host.run("changes list --json").json()["copies"][0]["id"].as_str().unwrap().to_owned();
    host.run(&format!("changes apply {id}")).succeeds().says("commits are at");
    assert_eq!(host.read("work/a"), "new\n");
}

#[test]
fn exec_enters_the_copy_where_the_caller_stands() {
    let host = Host::new().file("work/sub/a", "A").repository().cwd("work/sub");
    let script = format!(
        "$SR {ENGINE} --workspace-mode copy --detach --name job >&2; trap '$SR stop job' EXIT; $SR exec job -- cat a"
    );
    host.shell(&script).succeeds().prints("A");
}

#[test]
fn the_policy_for_development_runs() {
    on_mock_network(|host, authority| {
        let _server = https(authority, "api.test");
        let host = host.dir("home/.cache/pip");
        host.run(&format!("{ENGINE} --policy dev -- curl -sS https://api.test")).succeeds().prints_exactly("hello");
    });
}

#[test]
fn where_no_listener_can_be_had_the_network_is_refused_and_the_rest_is_named() {
    use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};
    let flag = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    let asks = SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(flag), flag).unwrap();
    let host = Host::new();
    let run = |flags: &str| host.run(&format!("--engine landlock {flags} -- true"));
    assert!(!run("--allow-host a.test").succeeds().stderr.contains("mode and times"));
    failing_when([(libc::SYS_seccomp, vec![SeccompRule::new(vec![asks]).unwrap()])].into(), libc::EBUSY, || {
        run("--allow-host a.test").refuses("cannot filter the network: an outer sandbox or container");
        run("").succeeds().says("mode and times").says("no loopback");
    });
}

#[test]
fn the_note_says_when_the_agent_has_its_real_key() {
    let run = |flags: &str| Host::new().run(&format!("explain --engine landlock --agent claude {flags}"));
    run("--network host").succeeds().prints("real key");
    run("").succeeds().prints("is weaker").never_prints("real key");
}

#[test]
fn a_new_terminal_works_and_the_hosts_stay_closed() {
    let program = "import os, sys
master, slave = os.openpty()
os.write(slave, b'own'); print(os.read(master, 9), os.isatty(slave))
try: os.open(sys.argv[1], os.O_RDWR | os.O_NOCTTY); print('other')
except OSError: pass";
    let (host, other) = (Host::new().file("work/probe.py", program), nix::pty::openpty(None, None).unwrap());
    let probe = format!("python3 -S probe.py {}", nix::unistd::ttyname(&other.slave).unwrap().display());
    host.shell(&probe).prints_exactly("b'own' True\nother\n");
    host.run(&format!("{ENGINE} -- {probe}")).prints_exactly("b'own' True\n");
}

#[test]
fn paths_into_the_workspace_follow_its_copy_there_and_back() {
    let host = Host::new().executable("work/bin/tool", "#!/bin/sh\nln -s $PWD/a sub/link; cat $1").file("work/a", "A");
    let host = host.dir("work/sub");
    host.shell(&format!("PATH=$PWD/bin:$PATH $SR {ENGINE} --workspace-mode copy -- tool $PWD/a")).prints_exactly("A");
    host.run(&format!("{ENGINE} --copy last --workspace-mode read -- sh -c 'cat sub/link; ! touch a'"))
        .succeeds()
        .prints("A");
    host.run("changes apply").succeeds();
    assert_eq!(host.read("work/sub/link"), "A");
}

#[test]
fn a_grant_of_tmp_shows_no_other_runs_home_and_one_of_var_tmp_says_what_it_shows() {
    let wait = |name| format!("until [ -s {name} ]; do sleep 0.02; done");
    let (up, done) = (wait("up"), wait("done"));
    let runs = format!(
        "for engine in namespaces landlock; do
            $SR --engine $engine --allow-write /tmp -- sh -c 'echo > $0; {up}; cat $(cat up)/key; echo > $0.end' $engine >&2 &
        done; {}; {}
        $SR {ENGINE} -- sh -c 'echo {CANARY} > ~/key; echo ~ > up; {done}' & {}; {}; cat $(cat up)/key
        for engine in namespaces landlock; do $SR --engine $engine --allow-read /var/tmp -- cat $(cat up)/key || :; done >&2
        $SR --engine landlock --allow-write /var/tmp -- sh -c 'echo > done'; wait",
        wait("namespaces"),
        wait("landlock"),
        wait("namespaces.end"),
        wait("landlock.end"),
    );
    // In temporary directories of their own, which other tests' runs leave alone.
    let set_up = "mount --bind $ROOT /mnt; cp $SR /mnt/runner; mount -t tmpfs none /tmp; mount -t tmpfs none /var/tmp";
    let host = Host::new();
    let run = host.spawn_with_mounts(set_up, &format!("cd /mnt/work; HOME=/mnt/home SR=/mnt/runner; {runs}")).wait();
    run.succeeds().prints(CANARY).says("sees those that start later").says("can change them");
    assert!(!run.stderr.contains(CANARY));
}

#[test]
fn the_note_calls_closed_only_what_is_not_granted() {
    let explain = |flags: &str| Host::new().run(&format!("explain --engine landlock {flags}"));
    explain("").prints("; /tmp, /dev/shm and System V IPC are closed");
    explain("--allow-write /dev/shm").prints("; /tmp and System V IPC are closed");
}

#[test]
fn a_roles_home_keeps_its_path_and_its_files_are_ordinary_ones() {
    let steps = [
        r##"mkdir ~/env ~/old; echo 1 > ~/log; cp /bin/echo ~/env; echo "#!$HOME/env/echo ran" > ~/tool; chmod +x ~/tool"##,
        "cd; mv log log.1; echo 2 > log; rmdir old; cp -r env copy; touch copy/new",
        r#"cd; ./tool | cut -d" " -f1; cat log.1 log; ls . env; git config user.name"#,
    ];
    let host = Host::new().file("home/.gitconfig", "[user]\nname = Ada\n");
    let all = |start: &str| {
        String::from_iter(steps.map(|step| host.shell(&format!("{start} sh -ec '{step}'")).succeeds().stdout.clone()))
    };
    let inside = all(&format!("$SR {ENGINE} --role r --"));
    assert_eq!(inside, all(""));
    let rotate = "sh -ec 'cd; mv log.1 log.2; mv log log.1; echo 3 > log'";
    host.run(&format!("--engine landlock --role r --home-file ~/log:given -- {rotate}")).says("holds only links");
    host.run("--role r -- sh -c 'cd; cat log.2 log.1 log'").prints_exactly("1\n2\n3\n");
}

#[test]
fn a_home_of_links_loses_nothing_that_is_moved_or_replaced() {
    let steps = [
        "cd; mkdir v1 v2 out old; echo 1 >v2/a; ln -s v1 current; for f in notes log cfg x y; do echo $f >$f; done",
        "cd; mkdir new; mv notes new/; mv log old/; echo 2 >notes; echo 3 >log; ln -sfn v2 current; ln -s ~/cfg link",
        "cd; rm -r out; echo 4 >out; mv x z; mv y x; mv z y; mv v1 z; mkdir v1; mv z v1/inner; echo 5 >z; mv z cfg",
        "cd; cat new/notes old/log notes log current/a link out x y; ls v1/",
    ];
    let host = Host::new().file("work/given", "");
    let all = |start: &str| {
        String::from_iter(steps.map(|step| host.shell(&format!("{start} sh -ec '{step}'")).succeeds().stdout.clone()))
    };
    let flags = "--engine landlock --role r --home-file given:given";
    assert_eq!(all(&format!("$SR {flags} --")), all(""));
    host.run(&format!("{flags} --collect old:../got -- true")).succeeds().says("holds only links");
    assert_eq!(host.read("got/log"), "log\n");
}

#[test]
fn a_grant_below_the_home_is_found_there() {
    let host = Host::new().dir("home/.m2").file("home/data/in", "text").file("home/other", CANARY);
    let flags = "--engine landlock --allow-read ~/data --allow-write ~/.m2";
    host.run(&format!("{flags} -- sh -c 'cp ~/data/in ~/.m2/; cat ~/data/../other'")).fails().never_prints(CANARY);
    assert_eq!(host.read("home/.m2/in"), "text");
    host.run(&format!("{flags} --role r -- true")).succeeds().says("`~` does not lead to");
    host.run("--engine landlock --allow-read ~ -- true").succeeds().says("`~` does not lead to");
}

#[test]
fn no_write_to_a_grant_by_way_of_the_home_is_lost() {
    let host = Host::new().dir("home/app").dir("home/lib").dir("home/out1").dir("home/gone").cwd("home/app");
    host.shell("ln -s home ../../linked").succeeds();
    let start = "$SR --engine landlock --allow-write ../lib --allow-write '~/out*' --allow-write ~/gone --";
    let write = "for dir in app lib out1; do mkdir -p ~/$dir && echo lost >~/$dir/file && echo written; done";
    for home in ["$HOME", "${HOME%/*}/linked"] {
        host.shell(&format!("HOME={home}; {start} sh -c '{write}'")).says("use the full path").prints_exactly("");
    }
    let run = host.shell(&format!("{start} sh -ec 'rm -r ~/gone; mkdir ~/gone; echo kept >~/gone/file'"));
    let kept = run.succeeds().says("replaced a link").stderr.split_whitespace().last().unwrap().to_owned();
    host.shell(&format!("cat {kept}/file; rm -r $(dirname $(dirname {kept}))")).prints_exactly("kept\n");
}

#[test]
fn a_copy_made_by_way_of_the_home_is_not_the_original() {
    let host = Host::new().file("home/app/file", "app\n").file("home/lib/file", "lib\n").cwd("home/app");
    let work = "for dir in app lib; do cp -r ~/$dir $TMPDIR/; echo changed >$TMPDIR/$dir/file; done";
    host.run(&format!("{ENGINE} --allow-write ../lib -- sh -c '{work}'")).fails();
    host.shell("cat ~/app/file ~/lib/file").prints_exactly("app\nlib\n");

    host.write("home/lib/out/file", "");
    let work = "cp -r ~/lib $TMPDIR/; rm $TMPDIR/lib/out/file";
    host.run(&format!("{ENGINE} --allow-read ../lib --allow-write ../lib/out -- sh -c '{work}'")).fails();
    host.shell("ls ~/lib/out").prints("file");
}

#[test]
fn what_an_agents_role_had_before_is_collected() {
    let host = Host::new();
    for name in ["a", "b"] {
        let work = format!("mkdir -p ~/.claude/projects/p; touch ~/.claude/projects/p/{name}");
        host.run(&format!("{ENGINE} --agent claude --collect .claude/projects:../{name} -- sh -ec '{work}'"))
            .succeeds();
    }
    host.shell("ls ../b/p").prints_exactly("a\nb\n");
}

#[test]
#[ignore = "second tier: needs wget"]
fn wget_trusts_a_brokered_host() {
    on_mock_network(|host, authority| {
        let _server = https(authority, "api.test");
        let fetch = "env -u SSL_CERT_FILE wget -qO- https://api.test/";
        host.run(&format!("{ENGINE} --secret TOKEN=api.test -- {fetch}")).prints_exactly("hello");
    });
}

#[test]
#[ignore = "second tier: needs Java and tmux"]
fn programs_that_ignore_tmpdir_find_the_private_one() {
    let source = r#"class T { public static void main(String[] a) throws Exception { java.io.File.createTempFile("abc", ""); } }"#;
    let host = Host::new().file("work/T.java", source);
    let script = "java T.java; tmux new -d 'echo inside > seen; tmux wait -S done' \\; wait done; cat seen";
    host.run(&format!("{ENGINE} --env SHELL=/bin/sh -- sh -ec \"{script}\"")).succeeds().prints_exactly("inside\n");
}
