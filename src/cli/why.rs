//! `sandbox-run why`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::options::PolicyOptions;
use super::output::{Colour, print, say};
use crate::compile::image::questions;
use crate::error::Result;
use crate::host::caller::Caller;
use crate::host::second_mounts::SecondMounts;
use crate::plan::Plan;
use crate::plan::access::{Decision, Effect, Right};
use crate::plan::quarantine::{AtLaunch, GuardReason, Watched};
use crate::plan::routes::{Route, RouteKind};
use crate::plan::view::{EntryKind, moved};
use crate::text::{quoted, shown};

#[derive(clap::Args)]
pub struct Arguments {
    /// The path to ask about
    #[arg(required_unless_present_any = ["host", "request"], conflicts_with_all = ["host", "request"])]
    path: Option<PathBuf>,
    /// Ask about writing, not reading
    #[arg(long, conflicts_with_all = ["host", "request"])]
    write: bool,
    /// Ask about a host instead
    #[arg(long, value_name = "HOST[:PORT]")]
    host: Option<String>,
    /// Ask about a request instead
    #[arg(long, value_name = "'METHOD URL'", conflicts_with = "host")]
    request: Option<String>,
    /// The command to answer for: it chooses the agent's profile
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    options: PolicyOptions,
}

/// Returns the exit status: 0 for allowed, 1 for denied.
pub fn run(Arguments { path, write, host, request, command, options }: &Arguments) -> Result<u8> {
    let caller = Caller::current()?;
    let policy = options.load(&caller)?;
    policy.unloaded.iter().for_each(say);
    let plan = options.compile(&policy, &caller, command, &[])?;
    let (allowed, answer) = match (host, request) {
        (_, Some(request)) => {
            let (allowed, reason) = plan.network.why_request(request)?;
            (allowed, format!("{}\n  why: {reason}", shown(request)))
        }
        (Some(host), _) => {
            plan.network.why(host).map(|(allowed, reason)| (allowed, format!("{}\n  why: {reason}", shown(host))))?
        }
        (None, None) => {
            let named = caller.locate(path.as_deref().unwrap_or(Path::new("")));
            let (right, verb) = if *write { (Right::Write, "write") } else { (Right::Read, "read") };
            match questions::about(&plan, &named, right) {
                Some(answer) => (answer.allowed, format!("{verb} {}\n  why: {}", shown(&named), answer.reason)),
                None => about_file(&plan, &SecondMounts::paths_of(&named)?, right),
            }
        }
    };
    let verdict = if allowed { Colour::Green.paint("allowed") } else { Colour::Red.paint("denied") };
    print(format!("{verdict}: {answer}\n")).map(|()| u8::from(!allowed))
}

/// `paths` are those of one file, the one that was asked about first.
fn about_file(plan: &Plan, paths: &[PathBuf], right: Right) -> (bool, String) {
    let (path, route) = (&paths[0], plan.best_route(paths, right));
    let verb = if right == Right::Read { "read" } else { "write" };
    let answer = format!("{verb} {}\n  why: {}", shown(path), route.decision.reason());
    let is_shadowed = |file: &Watched| file.at_launch == AtLaunch::Shadowed && route.inside.starts_with(&file.path);
    if let Some(file) =
        plan.quarantine.files.iter().find(|file| !route.decision.allowed && right == Right::Write && is_shadowed(file))
    {
        let why = format!(
            "{} is a file that the host runs later: the command writes to a shadow, and its changes are held",
            shown(plan.host_path(&file.path))
        );
        return (
            false,
            format!("write {}\n  why: {why}\n  help: {}", shown(path), remedy(plan, route.decision, path, right)),
        );
    } else if !route.decision.allowed {
        let is_generated =
            plan.view.holder(path).is_some_and(|it| it.path == *path && matches!(it.what, EntryKind::File { .. }));
        let note = if is_generated { "\n  note: inside, a generated file stands in its place" } else { "" };
        return (false, format!("{answer}{note}\n  help: {}", remedy(plan, route.decision, path, right)));
    }
    let caveat = if right == Right::Read { read_caveat(plan, &route.inside) } else { write_caveat(plan, &route) };
    let place = match route.by {
        RouteKind::Collection(collect) => {
            let source = moved(&route.inside, &collect.grant.path, &Path::new("~").join(&collect.source));
            Some(format!("it is collected from {} when the command ends", shown(source)))
        }
        _ => (route.inside != *path).then(|| format!("inside, it is at {}", shown(&route.inside))),
    };
    (true, place.into_iter().chain(caveat).fold(answer, |answer, note| format!("{answer}\n  note: {note}")))
}

fn remedy(plan: &Plan, decision: Decision, path: &Path, right: Right) -> String {
    let alias = plan.view.alias_at(path);
    if let Some(alias) = alias.filter(|alias| alias.grant.is_explicit() && decision.rule == Some(&alias.grant)) {
        return match plan.view.holder(path).map(|entry| &entry.what) {
            Some(EntryKind::Seed { .. }) => "the command can write there, but only to the seed's private layer".into(),
            _ => format!("use --mount {}:{}:rw instead", quoted(&alias.grant.path), quoted(&alias.target)),
        };
    }
    let path = &alias.map_or_else(|| path.into(), |alias| alias.on_host(path));
    match (decision.fix(path, right), decision.rule) {
        (Some(flag), _) => format!("add {flag}"),
        (None, Some(rule)) if rule.effect == Effect::Store && right == Right::Read => {
            format!("to show it on purpose, add --allow-credential {}", quoted(path))
        }
        (None, Some(rule)) if rule.is_explicit() => format!("no grant beats this rule; drop {}", rule.origin),
        (None, _) => "no grant beats this rule".into(),
    }
}

fn read_caveat(plan: &Plan, path: &Path) -> Option<String> {
    let is_unlisted = !plan.walls.has_mounts() && path.is_dir() && !plan.may_list(path);
    is_unlisted.then(|| {
        format!("the {} engine cannot let it be listed, since something below it is hidden", plan.engine.name())
    })
}

/// Why a write that is allowed may not stay where it was made.
fn write_caveat(plan: &Plan, route: &Route) -> Option<String> {
    if !route.reaches_host() {
        return Some("the write goes to the workspace's private copy".into());
    }
    let watched = plan
        .quarantine
        .files
        .iter()
        .find(|file| file.purpose != GuardReason::DotGit && route.inside.starts_with(&file.path))?;
    Some(format!(
        "the host would run {} later, so what the command writes there is quarantined or held",
        shown(&watched.path)
    ))
}
