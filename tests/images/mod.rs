//! `--rootfs`. The first tier runs on a tiny image, made of a few of this machine's programs.

mod debian;
mod guards;
mod ids;
mod layers;
mod usual;

use crate::support::{Host, Run, word};

const IMAGE: &str = "--rootfs ../image";
/// Quiet, since it gets a note where it is the only user.
const AS_ROOT: &str = "-q --rootfs ../image --uid 0";
const LAYERS: &str = "home/.local/state/sandbox-run/layers";

/// A host with a tiny image in `image/`.
fn host() -> Host {
    with_programs(Host::new(), "sh cat ls id mkdir mv rm ln chmod chown stat sleep")
}

fn with_programs(host: Host, programs: &str) -> Host {
    let script = format!(
        "set -e; mkdir -p ../image/usr/bin ../image/etc; cd ../image; ln -sfn usr/bin bin; echo tiny > etc/release
        set -- $(for name in {programs}; do ls /usr/bin/$name 2>/dev/null || ls /bin/$name; done)
        cp \"$@\" usr/bin; cp -Ln --parents $(ldd \"$@\" | grep -o '/.* ' | sort -u) . || :"
    );
    host.shell(&script).succeeds();
    host
}

fn sh(host: &Host, flags: &str, script: &str) -> Run {
    host.run(&format!("{flags} -- sh -ec {}", word(script)))
}

/// Differs after any change to the tree.
fn fingerprint(host: &Host, tree: &str) -> String {
    host.shell(&format!("find {tree} -printf '%p %y %m %U %G %s %C@ %l\\n' | sort | cksum")).succeeds().stdout.clone()
}

fn layers(host: &Host) -> usize {
    host.path(LAYERS).read_dir().unwrap().count()
}
