//! The layer that takes the writes.

use nix::sys::signal::Signal;

use super::{AS_ROOT, IMAGE, LAYERS, fingerprint, host, layers, sh};
use crate::support::{Host, Running, eventually};

#[test]
fn writes_go_to_the_disk_and_never_to_the_image() {
    let host = host().file("image/tmp/shipped", "shipped\n");
    let before = fingerprint(&host, "../image");
    let script = "echo new > /etc/release; rm /usr/bin/id; mkdir -m 0 /closed; echo a > /tmp/a; cat /etc/release /tmp/a /tmp/shipped";
    for flags in [IMAGE, AS_ROOT, "--rootfs ../image --engine mounts", "--rootfs ../image --nested --uid 7"] {
        sh(&host, flags, script).succeeds().prints_exactly("new\na\nshipped\n");
        assert_eq!((fingerprint(&host, "../image"), layers(&host)), (before.clone(), 0));
    }
}

fn waiting(host: &Host, name: &str) -> Running {
    let script =
        format!("echo {name} > /etc/release; : > {name}; until [ -e go ]; do sleep 0.05; done; cat /etc/release");
    let running = host.spawn(&format!("{IMAGE} -- sh -c '{script}'"));
    host.wait_for(&format!("work/{name}"));
    running
}

#[test]
fn a_killed_runs_layer_is_removed_and_a_living_ones_is_not() {
    let host = host();
    let living = waiting(&host, "living");
    for remover in ["prune", &format!("{IMAGE} -- sh -c :")] {
        let killed = waiting(&host, &format!("killed{}", remover.len()));
        host.shell(&format!("cat ../{LAYERS}/*/upper/etc/release")).prints("killed").prints("living");
        killed.signal(Signal::SIGKILL);
        killed.wait();
        eventually("the lock is gone", || host.run("prune --dry-run").stdout.contains("layer"));
        assert_eq!(layers(&host), 2);
        host.run(remover).succeeds();
        assert_eq!(layers(&host), 1);
    }
    host.write("work/go", "");
    living.wait().succeeds().prints_exactly("living\n");
}

#[test]
fn what_is_no_image_is_refused() {
    let host = host().file("file", "").dir("empty").dir("bundle/rootfs/etc");
    for (flags, why) in [
        ("--rootfs ../missing", "it does not exist"),
        ("--rootfs ../file", "it is not a directory"),
        ("--rootfs ../empty", "it has no bin, usr or etc"),
        ("--rootfs ../bundle", "bundle/rootfs"),
        ("--rootfs /", "which no sandbox may see"),
        ("--rootfs ../image --state-dir ../image/state", "which no sandbox may see"),
        ("--rootfs ../image --base host", "asks for the whole host"),
        ("--rootfs ../image --engine landlock", "cannot run on an image"),
    ] {
        host.run(&format!("{flags} -- true")).refuses(why);
    }
    host.run(&format!("{IMAGE} -- git")).exits(127);
    assert_eq!(layers(&host), 0);
}
