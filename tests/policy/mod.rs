//! Policy files and flags, ours and other tools'.

mod built_in;
mod errors;
mod every_key;
mod flags;
mod formats;
mod layers;
mod odd_names;
mod paths;
mod project;
mod saved;
mod schema;

use serde_json::Value;

use crate::support::{CANARY, Host, Run, is_root};

/// A host on which each of `files` holds the canary.
fn host_with(files: &str) -> Host {
    files.split_whitespace().fold(Host::new(), |host, file| host.file(file, CANARY))
}

/// Runs a shell script with the host's directory at `/mnt`, which `base: host` shows, unlike `/tmp`. `$SR` is the
/// binary. It finds no cgroup there, so a limit never touches the machine's.
fn shell_off_tmp(host: &Host, namespaces: &str, setup: &str, script: &str) -> Run {
    let moved = r#"mount -t tmpfs none /sys/fs/cgroup; mount --bind "$ROOT" /mnt; cd "/mnt${PWD#"$ROOT"}""#;
    host.spawn_unshared(namespaces, &format!("{moved}; {setup}\nROOT=/mnt HOME=/mnt/home"), script).wait()
}

const OWN_USERS: &str = "--user --map-current-user --keep-caps";

/// The namespace that a caller needs to mount anything.
fn users() -> &'static str {
    if is_root() { "" } else { OWN_USERS }
}

/// Runs the binary at `/mnt`, with no network but loopback.
fn run(host: &Host, arguments: &str) -> Run {
    shell_off_tmp(host, &format!("{} --net", users()), "", &format!("exec \"$SR\" {arguments}"))
}

/// Tries to read and to write files that hold the canary. `expected` is their paths, each after `rw:`, `r:` or `-:`.
#[track_caller]
fn assert_access(host: &Host, options: &str, expected: &str) {
    const PROBE: &str = r#"for file; do
        access=-; grep -qs canary "$file" && access=r
        [ -s "$file" ] && (: >>"$file") 2>/dev/null && access=${access}w
        echo "$access:$file"
    done"#;
    let paths: Vec<_> = expected.split_whitespace().map(|entry| entry.split_once(':').unwrap().1).collect();
    let paths = paths.join("' '");
    shell_off_tmp(host, users(), "", &format!("cat '{paths}'")).succeeds();
    let lines: String = expected.split_whitespace().map(|entry| format!("{entry}\n")).collect();
    run(host, &format!("{options} -- sh -c '{PROBE}' sh '{paths}'")).succeeds().prints_exactly(&lines);
}

/// What `explain` says, less where each rule came from.
#[track_caller]
fn plan(host: &Host, options: &str) -> Value {
    fn forget_origins(json: &mut Value) {
        match json {
            Value::Array(items) => items.iter_mut().for_each(forget_origins),
            Value::Object(entries) => {
                entries.retain(|key, _| !matches!(key.as_str(), "from" | "origin" | "notes"));
                entries.values_mut().for_each(forget_origins);
            }
            _ => {}
        }
    }
    let mut plan = run(host, &format!("explain --json {options}")).succeeds().json();
    forget_origins(&mut plan);
    plan
}
