//! The note that names what is weaker in this run than under the default engine.

use std::path::Path;

use super::rules::Rules;
use crate::plan::access::Right;
use crate::plan::agent::AgentPlan;
use crate::plan::quarantine::Quarantine;
use crate::plan::view::{EntryKind, View};
use crate::plan::walls::{Namespace, Walls};
use crate::text::shown;

pub fn note(rules: &Rules, walls: &Walls, view: &View, quarantine: &Quarantine, agent: &AgentPlan) -> Option<String> {
    let Rules { inputs, access, .. } = rules;
    let (engine, has_mounts) = (&inputs.engine, walls.has_mounts());
    let lacks_landlock = engine.is_automatic && walls.landlock.is_none() && !engine.is_nested;
    if walls.has(Namespace::Pid) && !lacks_landlock {
        return None;
    }
    let is_unfiltered = !walls.can_filter_network() && !walls.seccomp.denies_ip_sockets && !has_mounts;
    let copy = format!("the copy is at {}, not in the workspace's place", shown(inputs.inside(&inputs.workspace)));
    let is_closed = |path: &&str| !access.allows(&inputs.paths.resolve(Path::new(path)).path, Right::Write);
    let closed = match Vec::from_iter(["/tmp", "/dev/shm"].into_iter().filter(is_closed)).join(", ") {
        paths if paths.is_empty() => "System V IPC is closed".into(),
        paths => format!("{paths} and System V IPC are closed"),
    };
    let has_linked_home = view.holder(&inputs.home).is_some_and(|home| matches!(home.what, EntryKind::Role { .. }));
    let points = [
        (has_mounts && !walls.has(Namespace::Pid), "/proc is masked here, so the command sees the host's processes"),
        (!has_mounts, "the command sees the host's processes and file names"),
        (!engine.keeps_signals_inside(), "it can signal your other processes"),
        (lacks_landlock, "no Landlock stands behind the mounts"),
        (is_unfiltered && agent.name.is_some(), "the agent has its real key and the host's whole network"),
        (!has_mounts && walls.mediation.is_none(), "it can change the mode and times of files that you own"),
        (walls.mediates_sockets(), "other users here can reach its servers, and UDP carries only name lookups"),
        (!has_mounts, &closed),
        (!has_mounts && has_linked_home, "HOME is new in each run, and holds only links to the role's files"),
        (walls.seccomp.denies_ip_sockets, "it has no loopback"),
        (walls.seccomp.denies_unix_sockets, "it can make no Unix socket"),
        (walls.seccomp.denies_truncation, "it cannot call truncate(2)"),
        (!has_mounts && !inputs.is_copy() && !quarantine.roots.is_empty(), "guarded files have no shadows"),
        (inputs.copy_is_moved(), &copy),
    ];
    let points = Vec::from_iter(points.into_iter().filter_map(|(holds, point)| holds.then_some(point))).join("; ");
    let name = engine.capabilities.name.name();
    Some(match engine.is_automatic {
        true => format!("this host allows only the {name} engine, which is weaker here: {points}"),
        false => format!("the {name} engine is weaker: {points}"),
    })
}
