//! `app/[id]/*.pem` is a glob, and also a glob below the directory `app/[id]`, if there is one.

use std::borrow::Cow;
use std::path::Path;

use super::inputs::Inputs;
use crate::host::globs::remainders;
use crate::policy::PathRule;
use crate::text::plain_glob;

/// The rules that `rule` stands for. The walk matches such names too, but only a rule of its own treats one as any
/// plain name is treated: links are followed, exceptions start below it, and what is missing in it is missed.
pub fn of<'a>(inputs: &Inputs, rule: &'a PathRule, grants: bool) -> Vec<Cow<'a, PathRule>> {
    let (mut readings, mut rule) = (Vec::new(), Cow::Borrowed(rule));
    while let Some(name) = rule.glob.as_ref().and_then(|glob| glob.literal.iter().next()?.to_str()) {
        let named = inputs.workspace.join(&rule.path).join(name);
        // As `"$PWD/out"` spells it.
        let is_own = name != "**" && (inputs.workspace.starts_with(&named) || inputs.home.starts_with(&named));
        let is_name = is_own || !name.contains('*') && named.symlink_metadata().is_ok();
        let Some(mut plain) = is_name.then(|| rule.past_first_wildcard()).flatten() else { break };
        let way = plain.path.strip_prefix(&rule.path).unwrap_or(Path::new(name));
        if let Some(glob) = &mut plain.glob {
            // An exception may spell the name too. One that covers the name itself covers all below it.
            let left =
                |pattern: &String| way.ancestors().flat_map(|way| remainders(pattern, way)).any(|it| it.is_empty());
            if glob.except.iter().any(left) {
                break;
            }
            let below: Vec<_> = glob.except.iter().flat_map(|pattern| remainders(pattern, way)).collect();
            glob.except.extend(below);
        } else if rule.glob.as_ref().is_some_and(|glob| !glob.except.is_empty()) {
            break;
        }
        if !(grants && is_own) {
            let mut others = PathRule { optional: true, ..PathRule::clone(&rule) };
            others.glob.iter_mut().for_each(|glob| glob.except.push(plain_glob(name)));
            readings.push(Cow::Owned(others));
        }
        rule = Cow::Owned(plain);
    }
    readings.push(rule);
    readings
}
