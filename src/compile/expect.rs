//! `expect`: what the work needs, and what must be out of its reach.

use super::draft::Inputs;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::plan::access::Right;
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
        let routes = plan.view.aliases.iter().map(|alias| Some(&alias.grant)).chain([None]);
        let inner = plan.access.rules().chain(plan.view.aliases.iter().map(|alias| &alias.grant));
        let inner: Vec<_> =
            inner.filter(|rule| rule.effect.grants() && rule.path.starts_with(&path)).map(|rule| &rule.path).collect();
        for (route, place) in
            routes.flat_map(|route| [&path].into_iter().chain(inner.iter().copied()).map(move |place| (route, place)))
        {
            let decision = plan.own_proc(place).unwrap_or_else(|| plan.access.decide_with(route, place, Right::Read));
            // One run's slot among its peers does not put the peers in reach.
            if decision.allowed && (*place == path || !place.starts_with(&plan.workspace)) {
                let message = format!("expected {} to be denied, but {}", shown(&path), decision.reason());
                return Err(Error::new(message)
                    .origin(&expected.origin)
                    .help("deny it with --deny-read, or narrow that grant"));
            }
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
