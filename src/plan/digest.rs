//! A hash of what a run may do.

use serde_json::{Value, json};

use super::access::{Authority, Effect, Right, Rule};
use super::network::Trust;
use super::view::{Content, EntryKind, ViewEntry};
use super::{Plan, Variable};
use crate::error::{Context, Result};
use crate::sys::sha256::Sha256;
use crate::text::hexadecimal;

/// What differs between two runs under the same rules: the run's own, and what follows from the rules and the state
/// of the host's files and kernel. All else counts, so a new field counts until it is listed here.
const INCIDENTAL: &str = "/command /cwd /live /notes /probes /late_masks /reserved /quarantine /walls/landlock \
    /bridge/outside /agent/missing /agent/borrowed /agent/settings /eval/copy/id /eval/copy/is_kept \
    /eval/copy/tree /eval/copy/state_is_moved /eval/copy/repositories /image/state_dir";

impl Plan {
    /// Where the rules were written, and in what order, is no part of it.
    pub fn digest(&self) -> Result<String> {
        let mut plan = serde_json::to_value(self).context("cannot serialise the plan")?;
        for pointer in INCIDENTAL.split(' ') {
            plan.pointer_mut(pointer).map(Value::take);
        }
        // Such as the rule on a policy file that is out of reach anyway.
        let is_idle = |rule: &&Rule| {
            let is_writable = rule.path.parent().is_some_and(|parent| self.access.allows(parent, Right::Write));
            rule.effect == Effect::DenyWrite && !rule.is_explicit() && !is_writable
        };
        plan["access"] = json!(Vec::from_iter(self.access.rules().filter(|rule| !is_idle(rule))));
        plan["view"]["entries"] = json!(Vec::from_iter(self.view.entries.iter().filter(|entry| is_given(entry))));
        // Whether the caller has `TERM` or a locale says nothing about the rules.
        // Nor does it matter whether the run has an authority to spare.
        let counts = |it: &&Variable| it.authority != Authority::System && it.origin != Trust::ORIGIN;
        plan["env"] = json!(Vec::from_iter(self.env.iter().filter(counts)));
        plan["snapshots"] = self.snapshots.as_ref().is_some_and(|it| it.new.is_some()).into();
        plan["agent"]["role"] = self.agent.role.is_some().into();
        let random_name = self.view.scratch.as_ref().and_then(|scratch| scratch.file_name()?.to_str());
        normalise(&mut plan, random_name);
        Ok(format!("sha256:{}", hexadecimal(&Sha256::digest(plan.to_string()))))
    }
}

/// Whether the entry brings in something that no rule of the access tree accounts for.
fn is_given(entry: &ViewEntry) -> bool {
    match &entry.what {
        EntryKind::File { content, .. } => {
            entry.authority == Authority::User || matches!(content, Content::HostFile(_))
        }
        _ => false,
    }
}

fn normalise(value: &mut Value, random_name: Option<&str>) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, _| !["origin", "from", "parent"].contains(&key.as_str()));
            fields.values_mut().for_each(|field| normalise(field, random_name));
        }
        Value::Array(items) => {
            items.iter_mut().for_each(|item| normalise(item, random_name));
            if items.iter().all(Value::is_object) {
                items.sort_by_cached_key(Value::to_string);
                items.dedup();
            }
        }
        Value::String(text) => random_name.into_iter().for_each(|name| *text = text.replace(name, "")),
        _ => {}
    }
}
