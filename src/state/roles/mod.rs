//! A role's persistent home and harness runtime dirs, and the agent's files of one run.

mod borrowed;
mod plugins;
mod store;
mod untrusted;

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;

use serde_json::{Value, json};
pub use store::{Listed, list, remove};

use crate::error::{Context, Result};
use crate::events::{self, Event, Sink};
use crate::plan::agent::{AgentPlan, Kept, Role, SettingsFile};
use crate::plan::view::View;
use crate::plan::{Plan, Staged};
use crate::sys::files::Dir;
use crate::sys::settings::{self, Key};
use crate::text::shown;

/// Marks the role as in use until it is dropped.
pub struct Lease {
    role: Option<store::Held>,
    /// What each settings file and each copy of a login held at launch.
    settings: Vec<Value>,
    logins: Vec<Vec<u8>>,
}

/// Runs in the supervisor before the sandbox is cloned: makes the role's directories and stages the agent's files.
pub fn prepare(plan: &Plan, staged: &mut Staged, events: &mut dyn Sink) -> Result<Lease> {
    let agent = &plan.agent;
    let held = agent.role.as_ref().map(|role| open(role, agent)).transpose()?;
    let mut settings = Vec::new();
    for file in &agent.settings {
        let document = stage_settings(agent.role.as_ref(), file, staged, events);
        settings.push(document.with_context(|| format!("cannot prepare {}", shown(&file.inside)))?);
    }
    Ok(Lease { role: held, settings, logins: stage_logins(plan, staged)? })
}

/// Stages the logins and keys that enter as they are. Gives what each copy holds.
pub fn stage_logins(plan: &Plan, staged: &mut Staged) -> Result<Vec<Vec<u8>>> {
    let (agent, mut logins) = (&plan.agent, Vec::new());
    for copy in &agent.login_copies {
        let bytes =
            settings::bytes(&copy.source).with_context(|| format!("cannot copy the login {}", shown(&copy.source)))?;
        staged.files.push((copy.inside.clone(), bytes.clone()));
        logins.push(bytes);
    }
    for stored in agent.stored_keys.iter().filter(|stored| stored.brokered_for.is_none()) {
        staged.env.push(((&stored.variable).into(), settings::secret(&stored.file, &stored.name, &stored.key)?.into()));
    }
    Ok(logins)
}

fn open(role: &Role, agent: &AgentPlan) -> Result<store::Held> {
    let held = store::hold(role, || {
        untrusted::remove_mount_points(role);
        borrowed::give_back(role, &agent.borrowed);
    })?;
    for path in role.directories.iter().map(|(base, path)| base.join(path)) {
        untrusted::directory(role, &path).with_context(|| format!("cannot make {}", shown(&path)))?;
    }
    untrusted::rescue_logins(role).with_context(|| format!("cannot keep the login of the role {}", role.name))?;
    borrowed::copy(role, &agent.borrowed)?;
    Ok(held)
}

fn stage_settings(
    role: Option<&Role>,
    file: &SettingsFile,
    staged: &mut Staged,
    events: &mut dyn Sink,
) -> io::Result<Value> {
    let kept = match &file.kept {
        Kept::Nothing => None,
        Kept::Whole(_, path) | Kept::Keys(_, path) => {
            let unread =
                |cause: &io::Error| events::Role::SettingsUnread { path: shown(path), cause: cause.to_string() };
            untrusted::read(path).inspect_err(|cause| events.emit(Event::Role(unread(cause)))).ok()
        }
    };
    let mut document = kept.clone().unwrap_or_else(settings::empty);
    file.forgotten.iter().for_each(|key| key.remove(&mut document));
    settings::merge(&mut document, &file.document);
    if let (Kept::Whole(answers, _), Some(kept)) = (&file.kept, &kept) {
        let is_unanswered =
            |key: &Key| key.get(&file.document).is_some_and(|value| *value == false || *value == json!([]));
        answers
            .iter()
            .flat_map(|key| key.matches(kept))
            .filter(is_unanswered)
            .for_each(|key| key.copy(kept, &mut document));
    }
    match (&file.kept, role) {
        // A file that cannot be read is the agent's to repair, and one that needs no change may be in use.
        (Kept::Whole(..), _) if kept.is_none_or(|kept| kept == document) => {}
        (Kept::Whole(_, path), Some(role)) => untrusted::write(role, path, &document)?,
        _ => staged.files.push((file.inside.clone(), settings::print(&file.inside, &document)?)),
    }
    Ok(document)
}

impl Lease {
    /// Runs once the tree is gone. `root` is the sandbox's `/`, if the plan has an agent.
    pub fn finish(&self, plan: &Plan, root: Option<BorrowedFd>, events: &mut dyn Sink) {
        let Some(root) = root.and_then(|root| Dir::reopen(root).ok()) else { return };
        let left = |path: &Path| settings::bytes_in(&root, path.strip_prefix("/").ok()?).ok();
        for (file, before) in plan.agent.settings.iter().zip(&self.settings) {
            if let (Kept::Keys(keys, path), Some(role)) = (&file.kept, &plan.agent.role)
                && let Some(bytes) = left(&file.inside)
                && let Err(cause) =
                    settings::parse(path, &bytes).and_then(|after| remember(role, keys, path, before, &after))
            {
                events.emit(Event::Role(events::Role::AnswersLost { path: shown(path), cause: cause.to_string() }));
            }
        }
        for (role, cache) in plan.agent.role.iter().flat_map(|role| role.plugin_caches.iter().map(move |it| (role, it)))
        {
            if let Err(cause) = plugins::keep(role, cache, None, &plan.view, &root) {
                let (path, cause) = (shown(&cache.kept), cause.to_string());
                events.emit(Event::Role(events::Role::PluginsLost { path, cause }));
            }
        }
        for (copy, before) in plan.agent.login_copies.iter().zip(&self.logins) {
            let meaning = |bytes: &[u8]| settings::parse(&copy.source, bytes).map_err(|_| bytes.to_vec());
            if left(&copy.inside).is_some_and(|after| meaning(&after) != meaning(before)) {
                events.emit(Event::Role(events::Role::LoginRefreshed { path: shown(&copy.source) }));
            }
        }
    }

    /// The next run may not show these files, and a program would take an empty mount point for its settings.
    pub fn release(self, view: &View) {
        self.role.into_iter().for_each(|held| held.release(|| untrusted::remove_empty_files(&view.files_over_role())));
    }
}

fn remember(role: &Role, keys: &[Key], path: &Path, before: &Value, after: &Value) -> io::Result<()> {
    let found =
        keys.iter().filter(|_| before != after).flat_map(|key| [key.matches(before), key.matches(after)].concat());
    let changed: Vec<_> = found.filter(|key| key.get(before) != key.get(after)).collect();
    if changed.is_empty() {
        return Ok(());
    }
    let mut answers = untrusted::read(path).unwrap_or_else(|_| settings::empty());
    for key in changed {
        match key.get(after) {
            Some(value) => key.set(&mut answers, value.clone()),
            None => key.remove(&mut answers),
        }
    }
    untrusted::write(role, path, &answers)
}
