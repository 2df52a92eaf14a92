//! Root is an ordinary caller.

use crate::support::Host;

const OTHER: &str = "4242:4243";

/// `test -w` asks the kernel, and changes nothing.
#[test]
#[ignore = "second tier: needs root"]
fn nothing_of_the_hosts_in_proc_or_sys_is_writable() {
    let probe = "sh -c 'for f in /proc/sys/kernel/core_pattern /proc/sys/vm/swappiness /proc/irq/default_smp_affinity /sys/power/state /sys/kernel/mm/transparent_hugepage/enabled; do test -w $f && echo $f; done'";
    let host = Host::new();
    host.shell(probe).prints("core_pattern");
    for flags in super::MOUNTING.into_iter().chain(["--base host", "--uid 1000"]) {
        host.run(&format!("{flags} -- {probe}")).prints_exactly("");
    }
    // AppArmor keeps a `/dev/null` of its own there.
    let writable = "find /proc /sys -path '/proc/[0-9]*' -prune -o ! -type l ! -name .null -writable -print";
    host.run(&format!("--engine mounts -- {writable}")).prints_exactly("");
    host.run("-- sh -c 'echo name > /proc/self/comm'").succeeds();
}

#[test]
#[ignore = "second tier: needs root"]
fn a_nested_child_gets_no_writable_proc_of_its_own() {
    let probe = "unshare -rmpf sh -c 'mount -t proc -o ro proc /proc; mount -o remount,rw /proc; mount -t proc proc /proc; \
                 test -w /proc/sys/kernel/core_pattern'";
    let host = Host::new();
    host.shell(probe).succeeds();
    host.run(&format!("--nested --uid 1000 -- {probe}")).fails();
}

#[test]
#[ignore = "second tier: needs root"]
fn the_shadow_file_is_hidden() {
    let host = Host::new();
    host.shell("test -r /etc/shadow").succeeds();
    host.run("-- test -r /etc/shadow").fails();
    host.run("--engine landlock -- head -c 0 /etc/shadow").fails();
    host.run("-- grep -c ^root: /etc/passwd").prints_exactly("1\n");
}

#[test]
#[ignore = "second tier: needs root"]
fn another_users_checkout_is_written_and_committed_as_theirs() {
    let host = Host::new().file("work/a", "A").repository();
    host.shell(&format!("chown -R {OTHER} . && chmod 700 .")).succeeds();
    host.run("-- sh -ec 'echo B >> a; mkdir d; : > d/b; git add -A; git commit -qm second'").succeeds();
    host.shell("find . -printf '%U:%G\\n' | sort -u").prints_exactly(&format!("{OTHER}\n"));
    host.run("--engine landlock -- true").refuses("user 4242 owns");
}

#[test]
#[ignore = "second tier: needs root"]
fn a_write_root_that_cannot_be_written_is_refused() {
    let host = Host::new().dir("data");
    let setup = "mount --bind -o ro ../data ../data";
    host.shell(&format!("unshare -m sh -ec '{setup}; $SR --allow-write ../data -- true'")).refuses("Read-only");
}

#[test]
#[ignore = "second tier: needs root"]
fn a_device_node_in_a_granted_tree_is_dead() {
    let host = Host::new();
    host.shell("mknod zero c 1 5 && head -c 1 zero").succeeds();
    host.run("-- head -c 1 zero").fails();
}
