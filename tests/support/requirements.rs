//! What the first tier needs of this machine. Without it each test fails at once, and says what to do.

use std::process::{Command, Stdio};
use std::sync::LazyLock;

use super::{OWN_USER_NAMESPACE, PATH};

const TOOLS: &str = "bash git curl python3 unshare setpriv mount flock";

const ALLOW_USER_NAMESPACES: &str = "\
The tests make user namespaces of their own, so an AppArmor profile for sandbox-run alone is not enough.
  Ubuntu 24.04 and later, until the next boot: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
  anywhere else, this names the cause and its fix: cargo run -- doctor";

static UNMET: LazyLock<Option<String>> = LazyLock::new(|| {
    // The test that started this process again has checked already.
    if super::netns::is_inside() {
        return None;
    }
    if let Some(missing) = complaint(&format!("for tool in {TOOLS}; do command -v $tool || echo $tool >&2; done")) {
        return Some(format!("the tests need these programs in {PATH}; install them:\n{missing}"));
    }
    let refusal = complaint(&format!("unshare {OWN_USER_NAMESPACE} --mount --net true"))?;
    Some(format!("this machine cannot make a sandbox: {refusal}{ALLOW_USER_NAMESPACES}"))
});

pub fn check() {
    if let Some(unmet) = &*UNMET {
        panic!("{unmet}");
    }
}

/// What `script` wrote to stderr, if anything.
fn complaint(script: &str) -> Option<String> {
    let mut shell = Command::new("/bin/sh");
    let output = shell.args(["-c", script]).env_clear().env("PATH", PATH).stdin(Stdio::null()).output().unwrap();
    Some(String::from_utf8_lossy(&output.stderr).into_owned()).filter(|text| !text.is_empty())
}
