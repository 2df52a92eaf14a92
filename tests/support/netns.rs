//! Runs a test in a network namespace of its own that has only loopback.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Once;

use caps::CapSet;

use super::{Running, binary, is_root, loopback, tools_dir};

const HOSTS_VARIABLE: &str = "SANDBOX_RUN_TEST_HOSTS";

// The port setting belongs to the new network namespace, and the mounts to the new mount namespace. With the last, no
// run finds one of the machine's cgroups.
const SETUP: &str = r#"set -e
echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start
mount --bind "$SANDBOX_RUN_TEST_HOSTS" /etc/hosts
mount --bind "$RESOLV_CONF" /etc/resolv.conf
if [ -e /etc/nsswitch.conf ]; then mount --bind "$NSSWITCH_CONF" /etc/nsswitch.conf; fi
mount -t tmpfs none /sys/fs/cgroup
exec "$@""#;

/// The machine's own may ask a daemon, such as systemd-resolved, that lives outside the namespace.
const NSSWITCH: &str = "passwd: files\ngroup: files\nhosts: files dns\n";

/// Starts the calling test again in the namespace, with a cleared environment, and runs `test` there.
///
/// Any port can be bound, `addresses` are added to `lo`, and DNS queries go to 127.0.0.1. A server can also listen
/// anywhere in 203.0.113.0/24, which no interface has, so it passes for a public host somewhere else.
pub fn in_private_network(addresses: &[&str], test: impl FnOnce()) {
    enter_private_network(addresses, test, |again| {
        again.args(["--exact", "--include-ignored", "--nocapture", std::thread::current().name().unwrap()]);
        Running::start(again).wait().succeeds().prints("1 passed");
    });
}

/// Calls `work` in the namespace. Outside, it calls `restart` with the command that starts this program in there.
pub fn enter_private_network(addresses: &[&str], work: impl FnOnce(), restart: impl FnOnce(&mut Command)) {
    if is_inside() {
        static SET_UP: Once = Once::new();
        SET_UP.call_once(|| {
            // Without a network namespace of its own, a resolver inside needs the host to have an address.
            let own = super::other_engine().map(|_| "192.0.2.250");
            loopback::configure(&[addresses, own.as_slice()].concat());
            drop_lent_capabilities();
        });
        return work();
    }
    let files = super::Host::new().file("hosts", "127.0.0.1 localhost\n").file("resolv.conf", "nameserver 127.0.0.1\n");
    files.write("nsswitch.conf", NSSWITCH);
    let mut command = Command::new("unshare");
    command.env_clear().stdin(Stdio::null()).env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin");
    command
        .env("SANDBOX_RUN_BINARY", binary())
        .env("SANDBOX_RUN_TOOLS", tools_dir())
        .env("NSSWITCH_CONF", files.path("nsswitch.conf"));
    command.envs(super::baseline().map(|binary| (super::BASELINE_VARIABLE, binary)));
    command.envs(super::other_engine().map(|engine| (super::ENGINE_VARIABLE, engine)));
    command.env(HOSTS_VARIABLE, files.path("hosts")).env("RESOLV_CONF", files.path("resolv.conf"));
    if !is_root() {
        command.args(["--user", "--map-current-user", "--keep-caps"]);
    }
    restart(command.args(["--net", "--mount", "sh", "-c", SETUP, "sh"]).arg(std::env::current_exe().unwrap()));
}

pub(super) fn is_inside() -> bool {
    std::env::var_os(HOSTS_VARIABLE).is_some()
}

/// This thread, and all that it starts, keep only what the caller had outside.
fn drop_lent_capabilities() {
    let lent = [CapSet::Ambient, CapSet::Inheritable, CapSet::Effective, CapSet::Permitted];
    for &set in if is_root() { &lent[..2] } else { &lent } {
        caps::clear(None, set).unwrap();
    }
}

/// Adds lines to the namespace's `/etc/hosts`.
pub fn add_hosts(lines: &str) {
    let hosts = std::env::var_os(HOSTS_VARIABLE).expect("only inside in_private_network");
    writeln!(std::fs::OpenOptions::new().append(true).open(hosts).unwrap(), "{lines}").unwrap();
}
