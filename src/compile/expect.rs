//! `expect`: what the work needs, and what must be out of its reach.

use std::path::Path;

use super::image::questions;
use super::inputs::Inputs;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::plan::access::{Decision, Right};
use crate::text::shown;

pub fn check(inputs: &Inputs, plan: &Plan) -> Result<()> {
    let expect = &inputs.policy.expect;
    for (paths, right, verb) in [(&expect.read, Right::Read, "read"), (&expect.write, Right::Write, "write")] {
        for expected in paths {
            let resolved = inputs.resolve(&expected.value);
            let decision = plan.decide(&resolved.path, right);
            let unmet = |why: String| {
                Error::new(format!("expected to {verb} {}, but {why}", shown(&resolved.path))).origin(&expected.origin)
            };
            match questions::about(plan, &inputs.workspace.join(&expected.value), right) {
                Some(answer) if answer.allowed => continue,
                Some(answer) => return Err(unmet(answer.reason)),
                None => {}
            }
            if !decision.allowed {
                let help = decision
                    .fix(&resolved.path, right)
                    .map_or_else(|| "drop one of the two rules".into(), |fix| format!("add {fix}"));
                return Err(unmet(decision.reason()).help(help));
            }
            let elsewhere = plan.view.aliases.iter().any(|alias| resolved.path.starts_with(&alias.target));
            if right == Right::Read && !resolved.kind.exists() && !elsewhere {
                return Err(unmet("it does not exist".into()).help("create it, or correct the path"));
            }
        }
    }
    for expected in &expect.denied {
        let path = inputs.resolve(&expected.value).path;
        let is_on_host = inputs.paths.kind(&path).exists();
        if !is_on_host && expected.value.to_string_lossy().contains(['*', '?', '{']) {
            let error = Error::new(format!("cannot check {}: an expectation takes no glob", shown(&path)));
            return Err(error.origin(&expected.origin).help("name a file or a directory"));
        }
        // A path that the host lacks can only mean what is shown there.
        let means_view = !is_on_host || path.starts_with("/proc");
        let way = way_in(inputs, plan, &path).or_else(|| shown_at(plan, &path).filter(|_| means_view));
        let in_image =
            questions::about(plan, &inputs.workspace.join(&expected.value), Right::Read).filter(|it| it.allowed);
        if let Some(reason) = way.map(|decision| decision.reason()).or(in_image.map(|answer| answer.reason)) {
            let error = Error::new(format!("expected {} to be denied, but {reason}", shown(&path)));
            return Err(error.origin(&expected.origin).help("deny it with --deny-read, or narrow that grant"));
        }
    }
    for host in &expect.hosts {
        if let (false, why) = plan.network.why(&host.value).map_err(|error| error.origin(&host.origin))? {
            return Err(Error::new(format!("expected to reach {}, but it is refused: {why}", shown(&host.value)))
                .origin(&host.origin));
        }
    }
    Ok(())
}

/// How the command could read `path` or something in it, by any route.
fn way_in<'a>(inputs: &Inputs, plan: &'a Plan, path: &Path) -> Option<Decision<'a>> {
    let mounted = || plan.view.aliases.iter().map(|alias| &alias.grant);
    let inner = plan.access.rules().chain(mounted()).filter(|rule| rule.effect.grants()).map(|rule| &*rule.path);
    // One run's slot among its peers does not put the peers in reach.
    let is_own_slot = |place: &Path| place.starts_with(&plan.workspace) && plan.workspace.starts_with(path);
    let inner = inner.filter(|place| place.starts_with(path) && !is_own_slot(place));
    let route = |place| plan.open_route(&inputs.mounts.all_paths(place), Right::Read);
    [path].into_iter().chain(inner).find_map(route).map(|route| route.decision)
}

fn shown_at<'a>(plan: &'a Plan, path: &Path) -> Option<Decision<'a>> {
    let targets = plan.view.aliases.iter().map(|alias| &*alias.target).filter(|target| target.starts_with(path));
    targets.chain([path]).map(|place| plan.decide(place, Right::Read)).find(|decision| decision.allowed)
}
