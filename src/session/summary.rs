//! The words for events, and the closing summary that they add up to.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use bytesize::ByteSize;

use crate::events::{
    Collection, Ending, Event, GitUse, Guarded, Limit, Mask, Replacement, Role, Untraced, WorkspaceCopy,
};
use crate::report::Denial;
use crate::text::{counted, listed};

/// The parts of the summary, in their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Guarded,
    Timeout,
    Network,
    Git,
    Denials,
    Results,
}

impl Topic {
    fn of(event: &Event) -> Self {
        match event {
            Event::Guarded(_) | Event::Mask(_) => Self::Guarded,
            Event::Ended { .. } => Self::Timeout,
            Event::Git(_) => Self::Git,
            Event::Denied { .. } => Self::Denials,
            _ => Self::Results,
        }
    }

    fn most_lines(self) -> usize {
        if matches!(self, Self::Denials | Self::Git) { 8 } else { super::record::MOST_LISTED }
    }

    fn more(self, count: usize) -> String {
        match self {
            Self::Denials => format!("and {count} more denials, which --report FILE lists"),
            _ => format!("and {count} more"),
        }
    }
}

/// The first lines on each topic, and how many more there were.
#[derive(Default)]
pub struct Summary {
    topics: BTreeMap<Topic, (Vec<String>, usize)>,
    /// They share one line.
    held: Vec<String>,
    state_dir: Option<String>,
}

impl Summary {
    pub fn add(&mut self, event: &Event) {
        if let Event::Guarded(Guarded::Held { path, state_dir }) = event {
            self.held.extend((self.held.len() < super::record::MOST_LISTED).then(|| path.clone()));
            return self.state_dir.clone_from(state_dir);
        }
        line(event).into_iter().for_each(|line| self.add_line(Topic::of(event), line));
    }

    pub fn add_line(&mut self, topic: Topic, line: String) {
        let (lines, more) = self.topics.entry(topic).or_default();
        if lines.len() < topic.most_lines() { lines.push(line) } else { *more += 1 }
    }

    pub fn lines(mut self) -> impl Iterator<Item = String> {
        if !self.held.is_empty() {
            self.topics.entry(Topic::Guarded).or_default().0.push(held(&self.held, &self.state_dir));
        }
        self.topics
            .into_iter()
            .flat_map(|(topic, (lines, more))| lines.into_iter().chain((more > 0).then(|| topic.more(more))))
    }
}

/// Unset for an event that only the report has.
pub fn line(event: &Event) -> Option<String> {
    Some(match event {
        Event::Guarded(file) => guarded(file),
        Event::Git(GitUse { action, refusal, .. }) => format!("refused git's {action}: {}", refusal.as_ref()?),
        Event::Mask(Mask::Appeared { path }) => {
            format!("hid {path}, which appeared during the run: a rule denies reading it")
        }
        Event::Mask(Mask::Delayed { path, cause }) => {
            format!("{path} changed, and was exposed until the next periodic check: {cause}")
        }
        Event::Denied { denial: Denial { path, access, fix, .. }, reason } => {
            let fix = fix.as_ref().map(|fix| format!("; to allow it, use {fix}")).unwrap_or_default();
            format!("denied: {access} {path}: {reason}{fix}")
        }
        Event::Untraced(Untraced::Stopped { cause }) => {
            format!("the tracer stopped, so every later file access failed: {cause}")
        }
        Event::Untraced(Untraced::Overflow { recorded }) => {
            format!("denials after the first {recorded} were not recorded")
        }
        Event::Untraced(Untraced::UnreadableMemory { calls }) => {
            format!("{calls} calls were not traced, because their process's memory could not be read")
        }
        Event::Limit(event) => limit(event)?,
        Event::Ended { ending: Ending::TimedOut(timeout), .. } => {
            format!("timed out after {}; raise it with --timeout", humantime::format_duration(*timeout))
        }
        Event::Role(Role::SettingsUnread { path, cause }) => {
            format!("cannot read the role's settings in {path}: {cause}; correct or remove the file")
        }
        Event::Role(Role::AnswersLost { path, cause }) => format!("cannot keep the agent's answers in {path}: {cause}"),
        Event::Role(Role::PluginsLost { path, cause }) => format!("cannot keep a new plugin in {path}: {cause}"),
        Event::Role(Role::LoginRefreshed { path }) => format!(
            "the agent refreshed its copy of {path}, which is not written back, so you may have to log in again; \
             --login own gives a role a login of its own"
        ),
        Event::GatewayLost { cause } => format!("{cause}; the command goes on without a network"),
        Event::SecretMissing { message } => message.clone(),
        Event::Copy(event) => copy(event)?,
        Event::Collection(Collection::Empty { source }) => format!("nothing to collect at {source}"),
        Event::Collection(Collection::NotRegular { paths }) => {
            format!("not collected, since only readable regular files are: {}", listed(paths))
        }
        Event::Collection(Collection::Denied { paths }) => {
            format!("not collected, since a rule denies writing there: {}", listed(paths))
        }
        Event::Collection(Collection::Guarded { paths }) => {
            format!("not collected, since the host would run or trust it: {}", listed(paths))
        }
        Event::Collection(Collection::Collected { .. })
        | Event::Network(_)
        | Event::JustDenied { .. }
        | Event::Asked { .. }
        | Event::Updated { .. }
        | Event::Exec { .. }
        | Event::Planned { .. }
        | Event::Exposed { .. }
        | Event::Started { .. }
        | Event::Ended { .. }
        | Event::Failed { .. } => return None,
    })
}

fn state_dir_flag(state_dir: &Option<String>) -> String {
    state_dir.as_ref().map(|directory| format!(" --state-dir {directory}")).unwrap_or_default()
}

fn held(paths: &[impl AsRef<OsStr>], state_dir: &Option<String>) -> String {
    let flag = state_dir_flag(state_dir);
    format!(
        "held the changes to {}, which the host would run later; next: sandbox-run guarded diff|accept|discard{flag}",
        listed(paths)
    )
}

fn guarded(event: &Guarded) -> String {
    match event {
        Guarded::Held { path, state_dir } => held(&[path], state_dir),
        Guarded::Staged { paths } => format!(
            "git has the new {}, but what is committed or fetched in a sandbox is not known to be yours; `git status` shows a change until you accept it",
            listed(paths)
        ),
        Guarded::NotHeld { path, cause } => format!("cannot keep what the command changed in {path}: {cause}"),
        Guarded::Unrecorded { path, cause } => format!(
            "cannot record which commits the command made in {path}: {cause}; a later run takes their guarded files for yours, so review them first"
        ),
        Guarded::Unshadowed { path, cause } => {
            format!(
                "cannot give {path} a shadow, so what the command writes there is set aside once it is seen: {cause}"
            )
        }
        Guarded::Quarantined { path, new_name, replacement, fix } => {
            let also = match replacement {
                Some(Replacement::Original) => ", and restored it",
                Some(Replacement::HarmlessSettings | Replacement::Commented) => ", and kept its harmless settings",
                None => "",
            };
            let why = match fix {
                Some(flag) => format!("the host would run it later; to allow that, move it back and use {flag}"),
                None => "a denyWrite rule names it".into(),
            };
            format!("quarantined {path} as {new_name}{also}: {why}")
        }
        Guarded::Commented { path } => format!(
            "put a # before new lines of {path}: an agent that loads it would obey them; remove the # from those that you trust"
        ),
        Guarded::NotRestored { path, cause, saved_as } => {
            let saved = saved_as.as_ref().map(|copy| format!("; the original is saved as {copy}")).unwrap_or_default();
            format!("cannot restore {path}: {cause}{saved}")
        }
        Guarded::Unchecked { path, cause } => {
            format!("cannot check {path} for what the host would run later: {cause}; look at it first")
        }
        Guarded::NotQuarantined { path, cause } => {
            format!("cannot quarantine {path}: {cause}; check it before the host runs it")
        }
    }
}

fn limit(event: &Limit) -> Option<String> {
    Some(match event {
        Limit::Sampled { resources, reason } => {
            format!("the limit on {} is sampled, so a short burst can pass it: {reason}", resources.join(", "))
        }
        Limit::ForkRefused { limit } => {
            format!("a fork failed at the limit of {limit} processes and threads; raise it with --pids")
        }
        Limit::KilledOverTasks { limit } => {
            format!("killed: over the limit of {limit} processes and threads; raise it with --pids")
        }
        Limit::KilledOverMemory { limit } => {
            format!("killed: over the memory limit of {}; raise it with --memory", ByteSize(*limit))
        }
        Limit::KilledUnsampled { cause } => format!("killed, because its limits could no longer be sampled: {cause}"),
        Limit::Held { .. } | Limit::Measured { .. } => return None,
    })
}

fn copy(event: &WorkspaceCopy) -> Option<String> {
    Some(match event {
        WorkspaceCopy::Lacks { paths } => format!("the copy lacks what you cannot read: {}", listed(paths)),
        WorkspaceCopy::Changed { id, paths, has_commits, only_git_state, state_dir } => {
            let flag = state_dir_flag(state_dir);
            if *only_git_state {
                return Some(format!(
                    "only git's config, hooks or index changed in the copy, and those do not come back; \
                     next: sandbox-run --copy {id}{flag}, or sandbox-run changes discard {id}{flag}"
                ));
            }
            let what = match (paths.len(), has_commits) {
                (0, false) => "nothing".into(),
                (0, true) => "git's refs".into(),
                (count, true) => format!("{} and git's refs", counted(count, "path")),
                (count, false) => counted(count, "path"),
            };
            format!("{what} changed in the copy; next: sandbox-run changes diff|apply|discard {id}{flag}")
        }
        WorkspaceCopy::Kept { .. } => return None,
    })
}
