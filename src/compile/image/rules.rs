//! What an image means for the rules on the host's files.

use std::path::{Path, PathBuf};

use super::{IN_LAYER, Image, refusal};
use crate::compile::expand::PathRequest;
use crate::compile::inputs::Inputs;
use crate::compile::rules::Rules;
use crate::compile::{grants, links};
use crate::error::Result;
use crate::origin::Origin;
use crate::plan::access::{Authority, Effect, Right, Rule};
use crate::plan::view::{GENERATED_DIR, below, moved};
use crate::policy::{Base, PathRule};
use crate::text::shown;

/// Shows what stays the host's.
pub fn grant_system(image: &Image, rules: &mut Rules, is_agent: bool) {
    let origin = Origin::BuiltIn("the system");
    for named in image.facts.kept.iter().chain(image.facts.agent_rules.iter().filter(|_| is_agent)) {
        let resolved = rules.inputs.paths.resolve(named);
        if resolved.kind.exists() {
            rules.access.add(Rule::system(&resolved.path, Effect::AllowRead, &origin));
            rules.mirror(named, &resolved, Authority::System, &origin);
        }
    }
}

/// Refuses an image that would undo a rule, and keeps the command from changing it. Runs once every seal is known.
pub fn guard(image: &Image, rules: &mut Rules) -> Result<()> {
    let (inputs, source, origin) = (rules.inputs, image.source(), &image.named.origin);
    if let Some(base) = inputs.policy.filesystem.base.as_ref().filter(|base| base.value == Base::Host) {
        return Err(
            refusal(&image.named, &format!("{} asks for the whole host", base.origin)).help("add --base system")
        );
    }
    grants::refuse_kernel_tree(source, origin)?;
    links::refuse_planted(&rules.write_roots, &rules.access, &image.place, Right::Read, origin)?;
    let places = inputs.mounts.all_paths(source);
    let is_inside = |path: &&PathBuf| links::within(&places, path);
    if let Some(private) = inputs.homes.iter().chain([&image.state_dir]).find(is_inside) {
        let why = format!("it holds {}, which no sandbox may see", shown(private));
        return Err(refusal(&image.named, &why).help("unpack the image in a directory of its own"));
    }
    for place in &places {
        rules.refuse_sealed(place, place, PathRequest::Rule(Effect::AllowRead), origin)?;
        if let Some(deny) = rules.access.at(place).iter().find(|rule| rule.effect.hides()) {
            return Err(refusal(&image.named, &format!("{} hides it", deny.origin)).help("drop one of the two rules"));
        }
    }
    let grants = rules.access.rules().chain(inputs.aliases.iter().map(|alias| &alias.grant));
    let is_copied = |rule: &Rule| inputs.is_copy() && rule.path.starts_with(&inputs.workspace);
    let written = grants.filter(|rule| rule.effect == Effect::AllowWrite && !is_copied(rule));
    if let Some(rule) = written.filter(|rule| is_inside(&&rule.path)).min() {
        let why = format!("it would change, since {} lets {} be written", rule.origin, shown(&rule.path));
        return Err(refusal(&image.named, &why).help("keep that outside the image, or use --workspace-mode copy"));
    }
    rules.restrict(Rule::user(source, Effect::DenyWrite, origin), &image.place);
    Ok(())
}

/// The restriction on the host's files that `rule` stands for, if it names something in the image.
pub fn at_source(inputs: &Inputs, rule: &PathRule) -> Option<PathRule> {
    let (image, named) = (inputs.image.as_ref()?, inputs.workspace.join(&rule.path));
    let on_host = inputs.paths.resolve(&named);
    // Past the image's top, the host would follow an absolute link out of it.
    let found = match named.ancestors().filter(|above| inputs.paths.resolve(above).path == image.source()).last() {
        Some(top) => image.paths.resolve(&moved(&named, top, Path::new("/"))),
        None if on_host.path.starts_with(&inputs.workspace) => return None,
        None => image.paths.resolve(&named),
    };
    let path = image.on_host(&found.path);
    let is_new = found.kind.exists() && path != on_host.path && (path != image.source() || rule.glob.is_some());
    let optional = rule.optional || rule.glob.is_none() && on_host.kind.exists();
    is_new.then(|| PathRule { path, optional, ..rule.clone() })
}

/// Whether the command finds the image's file at `path`, and nothing of the host's or of ours.
fn is_in_view(rules: &Rules, path: &Path) -> bool {
    let is_ours = |rule: &&Rule| rule.effect == Effect::Private && !IN_LAYER.map(Path::new).contains(&&*rule.path);
    !rules.access.covering(None, path).iter().any(|rule| rule.effect.grants() || is_ours(rule))
        && !rules.inputs.aliases.iter().any(|alias| path.starts_with(&alias.target))
        && below(path, GENERATED_DIR.as_ref()).is_none()
}

/// Where something goes that is placed at the image's `path`. A link there gives way if a grant needs its name, or if it
/// leads to what is not the image's.
pub fn follow(image: &Image, rules: &Rules, path: PathBuf) -> PathBuf {
    let end = image.paths.resolve(&path);
    let needs_name = |rule: &Rule| !rule.effect.restricts() && rule.path.starts_with(&path);
    let is_followed = end.links.first().is_some_and(|link| link.path == path)
        && end.kind.exists()
        && is_in_view(rules, &path)
        && is_in_view(rules, &end.path)
        && !rules.access.rules().any(needs_name);
    if is_followed { end.path } else { path }
}
