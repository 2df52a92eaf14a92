//! No sandbox reaches a control channel.

use super::Live;
use crate::support::{Host, Scripts, binary, in_private_network};

/// Our own client is the probe. It has the run's home, so it looks in the right place.
fn stop(live: &Live) -> String {
    format!("HOME={} {} stop {}", live.host.path("home").display(), binary().display(), live.id)
}

#[test]
fn no_engine_base_or_network_leads_to_a_channel() {
    in_private_network(&[], || {
        let host = Host::new();
        let (live, shown) = (Live::start(&host, ""), format!("--allow-read {}", binary().display()));
        let plain = host.start_inside("", "touch up; exec sleep 600");
        host.wait_for("work/up");
        let search = "find $ROOT/home /dev/shm/sandbox-run-$(id -u) -type s 2>/dev/null || true"
            .replace("$ROOT", host.path("").to_str().unwrap());
        host.outside(&search).prints(&live.id).prints("/dev/shm/");
        for engine in ["", "--engine mounts", "--nested", "--engine landlock"] {
            for more in ["", "--network host --base host --allow-read ~ --allow-read /dev/shm"] {
                let tried = host.inside(&format!("{engine} {more} {shown}"), &format!("{search}; {}", stop(&live)));
                tried.exits(125).never_prints(".sock");
            }
        }
        assert_eq!(super::listed(&host).len(), 2);
        host.outside(&stop(&live));
        drop(plain);
    });
}

/// Such a run neither knows nor hides the state directory.
#[test]
fn a_run_with_another_home_is_turned_away() {
    let (host, other) = (Host::new(), Host::new());
    let live = Live::start(&host, "");
    let runs = host.path("home/.local/state/sandbox-run/runs");
    let flags = format!("--allow-read {} --allow-write {1} --allow-socket {1}", binary().display(), runs.display());
    for engine in ["", "--engine mounts", "--nested"] {
        other.inside(&format!("{engine} {flags}"), &stop(&live)).refuses("this process is sandboxed");
    }
    live.sh("true").succeeds();
    other.outside(&stop(&live));
}
