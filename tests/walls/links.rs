//! Links do not stop a launch, and a planted one does not widen the next.

use super::{assert_hidden, assert_stopped};
use crate::support::{CANARY, Host};

#[test]
fn a_rule_holds_on_a_link_and_on_its_target() {
    let host = Host::new().file("work/real/k", CANARY).link("work/alias", "real");
    for (deny, probe) in [("alias", "real"), ("real", "alias"), ("alias", "alias")] {
        assert_hidden(&host, "", &format!("--deny-read {deny}"), &format!("cat {probe}/k"));
    }
    assert_stopped(&host, "", "--deny-read alias", "rm alias");
}

#[test]
fn dotfiles_kept_by_a_link_manager() {
    let host = Host::new()
        .file("home/dotfiles/ssh/id", CANARY)
        .file("home/dotfiles/vimrc", "V")
        .file("home/dotfiles/claude/x", CANARY);
    let host = host
        .link("home/.ssh", "dotfiles/ssh")
        .link("home/.vimrc", "dotfiles/vimrc")
        .link("home/.claude", "dotfiles/claude");
    let host = host.link("home/.aws", "nowhere").link("home/.kube", ".kube").link("home/.bash_history", "/dev/null");
    host.run("--allow-read ~/.vimrc -- cat ~/.vimrc").prints_exactly("V");
    host.shell("grep -R canary ~/.ssh ~/.claude").prints(CANARY);
    for flags in ["--allow-read ~", "--allow-write ~", "--workspace ~/dotfiles"] {
        host.run(&format!("{flags} -- grep -Rs -e canary -e V ~")).prints(":V").never_prints(CANARY);
    }
}

#[test]
fn a_grant_is_reached_by_the_name_that_was_given() {
    let host = Host::new().file("disk/data/a", "A").link("hop", "disk").link("data", "hop/data");
    host.run("--allow-read ../data -- cat ../data/a ../disk/data/a").prints_exactly("AA");
}

#[test]
fn a_linked_home_and_workspace() {
    let host = Host::new().link("me", "home").link("project", "work").file("home/.ssh/id", CANARY);
    let script = "cd ../project; HOME=$ROOT/me; $SR --workspace $ROOT/project -- sh -c 'touch ~/x $0/project/y; ls ~/.ssh' $ROOT";
    host.shell(script).fails().says(".ssh");
    assert!(host.has("work/y") && !host.has("home/x"));
}

#[test]
fn a_two_hop_resolv_conf_is_followed() {
    let host = Host::new().file("net/real", "nameserver 192.0.2.1\n").link("net/hop", "real");
    // A copy of /etc's few needed files stands in for it, in namespaces of the test's own.
    let setup = "mkdir $ROOT/etc; ln -s $ROOT/net/hop $ROOT/etc/resolv.conf; mount --bind $ROOT/etc /etc";
    let script = format!("unshare -rm sh -ec '{setup}; exec $SR -- cat /etc/resolv.conf'");
    host.shell(&script).prints_exactly("nameserver 192.0.2.1\n");
}

#[test]
fn a_link_that_one_run_plants_does_not_widen_the_next() {
    let host = Host::new().file("private/k", CANARY).dir("work/data");
    host.run("-- sh -c 'rmdir data; ln -s ../private data'").succeeds();
    for flags in [
        "--allow-read data",
        "--allow-write data",
        "--mount data:/in",
        "--seed data:/in",
        "--home-file data/k:k",
        "--allow-read 'da*'",
        "--allow-read 'data/*'",
    ] {
        host.run(&format!("{flags} -- true")).refuses("where a sandboxed command can write");
    }
    host.run("--allow-read data --allow-read ../private -- cat data/k").prints(CANARY);
    host.run("--allow-write data --allow-read ../private -- true").refuses("where a sandboxed command can write");
    host.run("-- cat data/k").fails();
}
