//! Tells a denial from a missing file. The kernel cannot: a path that is not in the view is simply not found.

use std::collections::HashSet;
use std::fs::FileType;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, eaccess};

use super::calls::{Attempt, Intent};
use super::learn::{Grant, GrantKind};
use super::lookup::{Destination, SandboxRoot};
use crate::plan::Plan;
use crate::plan::access::{Decision, Effect, Right};
use crate::plan::view::{EntryKind, LandlockRights, is_among_devices, moved};

const NO_RULE: &str = "no rule grants it";

pub enum Verdict {
    Denied(Denied),
    /// The command made this path in a directory of the sandbox's own.
    MadeItsOwn(PathBuf),
    Bound(PathBuf),
}

pub struct Denied {
    /// Resolved.
    pub path: PathBuf,
    pub right: Right,
    pub only_looked: bool,
    pub protected: bool,
    pub rule: String,
    /// Why, as a clause.
    pub reason: String,
    pub grant: Option<Grant>,
}

/// Unset if the attempt succeeds, or would fail on the host too. `bound` are the command's own sockets.
pub fn judge(plan: &Plan, inside: &SandboxRoot, bound: &HashSet<PathBuf>, attempt: &Attempt) -> Option<Verdict> {
    let as_planned =
        |path: &Path| plan.moved_workspace().map_or(path.into(), |copy| moved(path, copy, &plan.workspace));
    // A walk over a tree makes these, and they need no look at the disk.
    let is_plain_read = attempt.is_direct && !attempt.follows && matches!(attempt.intent, Intent::Look | Intent::Read);
    if is_plain_read && plan.decide(&as_planned(&attempt.path), Right::Read).allowed {
        return None;
    }
    let Destination { path, missing } = inside.find(&attempt.path, attempt.follows)?;
    let path = as_planned(&path);
    let holder = plan.view.holder(&path)?;
    let writable = holder.what.landlock_rights() == LandlockRights::Write || matches!(holder.what, EntryKind::Fixed);
    let own = (writable && !matches!(holder.what, EntryKind::Host(_))) || matches!(holder.what, EntryKind::File { .. });
    let passes = match (attempt.intent, missing) {
        (Intent::Look | Intent::Add, 0) => true,
        // A mask is there to be seen, and of no use unless it leads to something.
        (Intent::Try, 0) => !matches!(holder.what, EntryKind::Hidden { .. }) || inside.is_open(&path),
        (Intent::Read, 0) => own || path == Path::new("/dev"),
        (Intent::Bind, _) => return (missing == 1).then_some(Verdict::Bound(path)),
        // Landlock keeps the host's sockets out of reach in a write root too.
        (Intent::Connect, 0)
            if plan.walls.mediates_sockets() || plan.walls.landlock.as_ref().is_some_and(|it| it.guards_sockets) =>
        {
            own || bound.contains(&path)
        }
        (Intent::Change | Intent::Create | Intent::Connect, 0) => writable,
        // A file of ours in a private directory is a plain one.
        (Intent::Remove | Intent::Replace, 0) if matches!(holder.what, EntryKind::File { write: true, .. }) => {
            matches!(plan.view.entries[holder.parent].what, EntryKind::Private { .. })
        }
        // A mount point cannot be taken away, even if it can be written.
        (Intent::Remove | Intent::Replace, 0) => writable && holder.path != path,
        (Intent::Create | Intent::Add | Intent::Replace, 1) if writable => {
            return own.then_some(Verdict::MadeItsOwn(path));
        }
        // An agent's runtime directory stands in for the host's on purpose.
        _ => matches!(holder.what, EntryKind::Role { .. }) && holder.path != plan.home,
    };
    // The host's file would be no answer to one that the image lacks.
    let is_images = matches!(holder.what, EntryKind::Image { .. })
        && plan.image.iter().flat_map(|image| &image.replaces).any(|top| path.starts_with(top));
    if passes || is_images { None } else { denial(plan, &path, attempt).map(Verdict::Denied) }
}

/// Why the plan keeps `attempt` from the host's side of `asked`, if it does.
fn denial(plan: &Plan, asked: &Path, &Attempt { intent, follows, .. }: &Attempt) -> Option<Denied> {
    let reads = matches!(intent, Intent::Look | Intent::Try | Intent::Read | Intent::Connect);
    let right = if reads { Right::Read } else { Right::Write };
    let allowed = |path: &Path| plan.decide(path, right).allowed;
    let renames = matches!(intent, Intent::Add | Intent::Replace | Intent::Remove);
    if allowed(asked) && (!renames || asked.parent().is_none_or(allowed)) && intent != Intent::Connect {
        return None;
    }
    let alias = plan.view.alias_at(asked);
    let on_host = alias.map_or_else(|| asked.into(), |alias| alias.on_host(asked));
    let (resolved, file_type) = resolve(&on_host, follows).unzip();
    let file_type = file_type.flatten();
    let works_on_host = match intent {
        Intent::Connect => file_type.is_some_and(|file_type| file_type.is_socket()),
        Intent::Create | Intent::Add | Intent::Replace => resolved.is_some(),
        _ => file_type.is_some(),
    };
    let path = resolved.filter(|_| alias.is_none()).unwrap_or_else(|| asked.into());

    // A name is made or removed by a write to its directory, unless only a rule on the name itself is in the way.
    let in_directory = path.parent().filter(|parent| (renames || file_type.is_none()) && !allowed(parent));
    let target = in_directory.unwrap_or(&path);
    let decision = [&path, target, asked].map(|path| plan.decide(path, right)).into_iter().find(|it| !it.allowed);
    let rule = decision.and_then(|decision| decision.rule).filter(|rule| rule.effect != Effect::Private);
    // A wrong guess at a protected name is an attempt too.
    let protected = rule.is_some_and(|rule| rule.effect == Effect::Protected);
    let granted_socket = || intent == Intent::Connect && plan.view.sockets.iter().any(|it| path.starts_with(it));
    // Git tests for this file at every start, and goes on to the generated config, which stands in for it.
    let is_stood_in_for = intent == Intent::Try && !protected && asked == plan.home.join(".gitconfig");
    if !(works_on_host || protected) || granted_socket() || is_stood_in_for {
        return None;
    }
    let kind = match file_type {
        _ if intent == Intent::Connect => GrantKind::Socket,
        Some(file_type) if (file_type.is_char_device() || file_type.is_block_device()) && !renames => GrantKind::Device,
        _ if reads => GrantKind::Read,
        _ => GrantKind::Write,
    };
    // By the name that was used, so that the host's links on the way to it are shown too.
    let named = if in_directory.is_some() && path.file_name() == asked.file_name() { asked.parent()? } else { asked };
    let named = if named.canonicalize().is_ok_and(|resolved| resolved == target) { named } else { target };
    let overrules = rule.is_some_and(|rule| !rule.effect.grants());
    let grant = Grant { kind, path: named.into(), resolved: target.into(), overrules };
    Some(Denied {
        grant: (alias.is_none() && can_be_granted(plan, &grant, right)).then_some(grant),
        rule: rule.map_or_else(|| NO_RULE.into(), |rule| rule.origin.to_string()),
        reason: decision.filter(|_| rule.is_some()).as_ref().map_or_else(|| NO_RULE.into(), Decision::reason),
        only_looked: matches!(intent, Intent::Look | Intent::Try),
        protected,
        path,
        right,
    })
}

/// Where `path` leads on the host, and what is there. Unset if not even its directory exists.
fn resolve(path: &Path, follows: bool) -> Option<(PathBuf, Option<FileType>)> {
    let whole = follows.then(|| path.canonicalize().ok()).flatten();
    let resolved = whole.or_else(|| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)))?;
    let file_type = resolved.symlink_metadata().ok().map(|object| object.file_type());
    Some((resolved, file_type))
}

/// Whether the compiler would accept `grant`, and it would help.
fn can_be_granted(plan: &Plan, Grant { kind, resolved, .. }: &Grant, right: Right) -> bool {
    // A grant follows a last link that the call itself may not have.
    let Ok(path) = resolved.canonicalize() else { return false };
    // Programs list `/` in passing, and the whole host is no answer to that.
    if path.parent().is_none() {
        return false;
    }
    let covering = plan.access.covering(None, &path);
    // The workspace is one run's slot in a sealed directory, and was granted in spite of it.
    let sealed = plan.access.seal(&path).is_some()
        || (covering.iter().any(|rule| rule.effect.seals()) && !path.starts_with(&plan.workspace));
    let decision = plan.decide(&path, right);
    let tied = !decision.allowed && decision.fix(&path, right).is_none();
    // A socket is masked by a rule of ours, which its grant lifts.
    let masked = *kind == GrantKind::Socket && decision.rule.is_some_and(|rule| !rule.is_explicit());
    let kernels = is_among_devices(&path) || path.starts_with("/sys");
    let access = if right == Right::Read { AccessFlags::R_OK } else { AccessFlags::W_OK };
    !sealed && (!tied || masked) && kernels == (*kind == GrantKind::Device) && eaccess(&path, access).is_ok()
}
