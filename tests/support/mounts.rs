//! Scripts in a mount namespace of their own.

use super::{Host, Run, Running, is_root, watched};

pub const OWN_USER_NAMESPACE: &str = "--user --map-current-user --keep-caps";

impl Host {
    /// Runs `script` as the caller, after `setup` has changed the mounts and the other `namespaces`.
    pub fn spawn_unshared(&self, namespaces: &str, setup: &str, script: &str) -> Running {
        let both = format!("set -e; {setup}\nexec setpriv --ambient-caps -all --inh-caps -all {}", watched(script));
        self.spawn_shell(&format!("exec unshare {namespaces} --mount {}", watched(&both)))
    }

    pub fn spawn_with_mounts(&self, setup: &str, script: &str) -> Running {
        self.spawn_unshared(if is_root() { "" } else { OWN_USER_NAMESPACE }, setup, script)
    }

    /// The set-up that gives the caller a line in `/etc/passwd`, with this home.
    pub fn passwd_home(&self, home: &str) -> String {
        self.write("passwd", format!("user:x:{}:0::{}:/bin/sh\n", nix::unistd::geteuid(), self.path(home).display()));
        "mount --bind $ROOT/passwd /etc/passwd".into()
    }

    /// The script stops at its first failure.
    pub fn with_mounts(&self, setup: &str, script: &str) -> Run {
        self.spawn_with_mounts(setup, &format!("set -e; {script}")).wait()
    }
}
