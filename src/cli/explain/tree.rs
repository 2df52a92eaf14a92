//! The plan for a person to read. What every sandbox has is folded.

use std::collections::BTreeMap;
use std::fmt::Write;

use bytesize::ByteSize;

use super::files::{self, Line};
use super::{all_shown, login, public_value};
use crate::cli::output::Colour;
use crate::origin::Origin;
use crate::plan::Plan;
use crate::plan::access::Authority;
use crate::plan::quarantine::AtLaunch;
use crate::plan::view::{EntryKind, HostTree, ViewEntry, below};
use crate::text::{command_line, counted, quoted, shown};

/// A longer name pushes its own line's columns to the right, and no other's.
const WIDEST_NAME: usize = 56;

pub fn render(plan: &Plan) -> String {
    let mut lines = Vec::new();
    branch(plan, 0, "/".into(), "", &mut lines);
    let out_of_view = files::out_of_view(plan).into_iter().map(|line| (line.path.clone(), line)).collect();
    let notes = plan.notes.iter().map(|note| format!("{note}\n")).collect();
    let sections = [
        ("Run", columns(overview(plan))),
        ("Files", table(lines)),
        ("Out of view", table(out_of_view)),
        ("Environment", columns(environment(plan))),
        ("Network", columns(plan.network.describe())),
        ("Git", columns(plan.bridge.iter().flat_map(|bridge| bridge.describe()).collect())),
        ("Notes", notes),
    ];
    let section = |(title, body): (&str, String)| {
        body.lines().fold(Colour::Bold.paint(title) + "\n", |text, line| format!("{text}  {}\n", line.trim_end()))
    };
    sections.into_iter().filter(|(_, body)| !body.is_empty()).map(section).collect::<Vec<_>>().join("\n")
}

fn overview(plan: &Plan) -> Vec<(String, String)> {
    let namespaces = Some(plan.walls.namespace_names())
        .filter(|all| !all.is_empty())
        .map(|all| format!("namespaces ({})", all.join(", ")));
    let walls =
        [namespaces, plan.walls.landlock_abi().map(|abi| format!("Landlock ABI {abi}")), Some("seccomp".into())];
    let copied = match &plan.eval.copy {
        Some(copy) if copy.is_kept => &format!(", as the kept copy {}", copy.id),
        Some(copy) if copy.head_only => ", as a private copy with HEAD's history alone",
        Some(_) => ", as a private copy",
        None if plan.snapshots.as_ref().is_some_and(|it| it.new.is_some()) => ", after a snapshot",
        None => "",
    };
    let trusted = if plan.agent.trusts_workspace { ", which trusts the workspace" } else { "" };
    let list = |names: Vec<String>| (!names.is_empty()).then(|| names.join(", "));
    let collections = plan.eval.collect.iter().map(|it| {
        let (source, destination, bytes) = (shown(&it.source), shown(&it.grant.path), ByteSize(it.max_bytes));
        format!("~/{source} into {destination} (up to {} files and {bytes})", it.max_files)
    });
    let missing = plan.quarantine.files.iter().filter(|file| file.at_launch == AtLaunch::Missing).count();
    let watched = format!("{} that the host would run later, quarantined if they appear", counted(missing, "path"));
    let rows = [
        ("command", (!plan.command.is_empty()).then(|| command_line(&plan.command))),
        ("workspace", Some(format!("{}{copied}", shown(&plan.workspace)))),
        ("image", plan.image.as_ref().map(|image| shown(&image.source))),
        ("agent", plan.agent.name.as_ref().map(|name| format!("{name}{trusted}"))),
        ("login", login(&plan.agent).map(String::from)),
        ("mcp", list(all_shown(&plan.agent.mcp))),
        (
            "history",
            plan.agent.shares_history.then(|| format!("{} from the host", counted(plan.agent.borrowed.len(), "file"))),
        ),
        ("briefing", plan.agent.is_briefed.then(|| "after your instructions".into())),
        ("role", plan.agent.role.as_ref().map(|role| role.name.clone())),
        ("walls", Some(walls.into_iter().flatten().collect::<Vec<_>>().join(", "))),
        ("shadowed", list(all_shown(&plan.quarantine.shadows))),
        ("watched", (missing > 0).then_some(watched)),
        ("nested", plan.nested.then(|| "inner sandboxes can start".into())),
        ("sockets", list(all_shown(&plan.view.sockets))),
        ("collected", list(collections.collect())),
        ("dropped", list(all_shown(&plan.dropped_env))),
        ("uid", (plan.uid != plan.caller.uid).then(|| plan.uid.to_string())),
        ("memory", plan.limits.memory.map(|bytes| ByteSize(bytes).to_string())),
        ("cpus", plan.limits.cpus.map(|cpus| cpus.to_string())),
        ("pids", plan.limits.pids.map(|pids| pids.to_string())),
        ("requests", plan.network.max_requests.map(|count| count.to_string())),
        ("cgroup", plan.limits.require_cgroup.then(|| "required".into())),
        ("timeout", plan.limits.timeout.map(|timeout| humantime::format_duration(timeout).to_string())),
    ];
    rows.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}

fn environment(plan: &Plan) -> Vec<(String, String)> {
    let mut by_origin = BTreeMap::<&Origin, Vec<String>>::new();
    for variable in &plan.env {
        let name = shown(&variable.name);
        let word = public_value(variable).map_or(name.clone(), |value| format!("{name}={}", quoted(value)));
        by_origin.entry(&variable.origin).or_default().push(word);
    }
    let rows = by_origin.into_iter().map(|(origin, words)| {
        let lines = words.into_iter().fold(Vec::<String>::new(), |mut lines, word| {
            match lines.last_mut().filter(|line| line.len() + word.len() < WIDEST_NAME) {
                Some(line) => *line = format!("{line} {word}"),
                None => lines.push(word),
            }
            lines
        });
        lines.into_iter().map(|line| (line, origin.to_string()))
    });
    rows.flatten().collect()
}

/// Adds the entry at `index` and those below it.
fn branch<'a>(plan: &'a Plan, index: usize, label: String, indent: &str, lines: &mut Vec<(String, Line<'a>)>) {
    let entries = &plan.view.entries;
    let entry = &entries[index];
    let inside = (index + 1..entries.len()).take_while(|&next| below(&entries[next].path, &entry.path).is_some());
    let is_child = |&next: &usize| {
        let mut above = plan.view.above(next).filter(|holder| !is_scaffolding(holder));
        !is_scaffolding(&entries[next]) && above.next().is_some_and(|holder| holder.path == entry.path)
    };
    let (folded, children): (Vec<_>, Vec<_>) = inside.filter(is_child).partition(|&child| is_routine(plan, child));
    let mut line = files::in_view(plan, index);
    if folded.iter().any(|&child| is_listed_as_seen(plan, child)) {
        line.access = "read";
    }
    lines.push((label, line));
    for (position, &child) in children.iter().enumerate() {
        let (fork, stem) = if position + 1 == children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let name = shown(below(&entries[child].path, &entry.path).unwrap_or(&entries[child].path));
        branch(plan, child, format!("{indent}{fork}{name}"), &format!("{indent}{stem}"), lines);
    }
}

fn is_scaffolding(entry: &ViewEntry) -> bool {
    matches!(entry.what, EntryKind::Fixed)
        || matches!(entry.what, EntryKind::Image { .. }) && entry.authority == Authority::System
}

/// Whether an entry says nothing that a reader would not assume.
fn is_routine(plan: &Plan, index: usize) -> bool {
    let entry = &plan.view.entries[index];
    let is_leaf = plan.view.entries.get(index + 1).is_none_or(|next| next.parent != index);
    let is_plumbing = entry.path.parent().is_some_and(|dir| dir.as_os_str() == "/dev")
        || matches!(entry.what, EntryKind::Link { .. });
    is_leaf && ((is_plumbing && entry.authority != Authority::User) || is_listed_as_seen(plan, index))
}

/// Whether an entry is one of a directory that is rebuilt from what it held at launch.
fn is_listed_as_seen(plan: &Plan, index: usize) -> bool {
    let entry = &plan.view.entries[index];
    let holder = &plan.view.entries[entry.parent];
    let is_plain =
        matches!(entry.what, EntryKind::Host(HostTree { optional: true, write: false, .. }) | EntryKind::Link { .. });
    is_plain
        && matches!(holder.what, EntryKind::Frame)
        && holder.origin == entry.origin
        && !entry.path.starts_with("/dev")
}

fn table(lines: Vec<(String, Line)>) -> String {
    let width =
        lines.iter().map(|(label, _)| label.chars().count()).filter(|width| *width <= WIDEST_NAME).max().unwrap_or(0);
    let mut text = String::new();
    for (label, Line { access, source, layers, from, .. }) in lines {
        let colour = match access {
            "write" | "role" => Colour::Yellow,
            "hidden" => Colour::Red,
            "read" | "seed" => Colour::Green,
            _ => Colour::Cyan,
        };
        let (access, layers) =
            (colour.paint(format!("{access:9}")), Colour::Dim.paint(format!("{:15}", layers.join("+"))));
        let source = source.map(|source| format!(" ({source})")).unwrap_or_default();
        let _ = writeln!(text, "{label:width$}  {access}  {layers}  {from}{source}");
    }
    text
}

fn columns(rows: Vec<(String, String)>) -> String {
    let width =
        rows.iter().map(|(left, _)| left.chars().count()).filter(|width| *width <= WIDEST_NAME).max().unwrap_or(0);
    rows.into_iter().map(|(left, right)| format!("{left:width$}  {right}\n")).collect()
}
