//! Notes for an inner sandbox that is asked for where a profile cannot turn it off.
//!
//! It cannot start inside ours, and agents report that as a problem of the machine, or only to the model.

use super::AgentOnHost;
use crate::sys::settings;
use crate::text::shown;

pub fn note(subject: &AgentOnHost) -> Option<String> {
    let cause = by_argument(subject).or_else(|| by_project(subject)).filter(|_| !subject.is_nested())?;
    Some(format!(
        "{cause} turns on the agent's own sandbox, in which no command can start here; drop it, or add --nested"
    ))
}

fn by_argument(subject: &AgentOnHost) -> Option<String> {
    let mut words = subject.inputs.command.iter().skip(1).filter_map(|word| word.to_str());
    let asks = |word: &&str| {
        let value = word.rsplit('=').next().unwrap_or(word).trim_matches('"');
        subject.profile.sandbox_arguments.iter().any(|argument| argument == value)
    };
    words.find(asks).map(|word| format!("the argument {}", shown(word)))
}

fn by_project(subject: &AgentOnHost) -> Option<String> {
    subject.profile.settings.iter().find_map(|spec| {
        // The last file that has a key decides it.
        let files = spec.overridden_by.iter().rev().map(|file| subject.inputs.workspace.join(file));
        // This only chooses a note, and the agent itself tells of a file that it cannot read.
        let files: Vec<_> = files.filter_map(|file| Some((settings::read(&file).ok()?, file))).collect();
        spec.sandbox_off.iter().find_map(|(key, off)| {
            let (value, file) = files.iter().find_map(|(tree, file)| Some((key.get(tree)?, file)))?;
            (value != off).then(|| format!("{key} in {}", shown(file)))
        })
    })
}
