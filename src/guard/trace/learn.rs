//! The smallest policy that would have allowed what was denied.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::judge::Denied;
use crate::plan::Plan;
use crate::plan::network::{Host, Scope, Target};
use crate::report::HostUse;
use crate::text::{quoted, shown};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum GrantKind {
    Read,
    Write,
    Socket,
    Device,
}

/// A rule that would lift a denial.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    pub kind: GrantKind,
    pub path: PathBuf,
    pub resolved: PathBuf,
    /// It has to beat a deny, which a grant further up might not.
    pub overrules: bool,
}

impl Grant {
    /// Unset for a name that a flag cannot spell exactly.
    pub fn flag(&self) -> Option<String> {
        let flag = ["--allow-read", "--allow-write", "--allow-socket", "--device"][self.kind as usize];
        self.text().filter(|text| !looks_like_a_glob(text)).map(|text| format!("{flag} {}", quoted(text)))
    }

    /// Its path, and whether that is for writing, if an update could grant it.
    pub fn live(&self) -> Option<(String, bool)> {
        let path =
            self.text().filter(|text| !looks_like_a_glob(text) && !self.overrules && self.kind <= GrantKind::Write)?;
        Some((path.into(), self.kind == GrantKind::Write))
    }

    fn key(&self) -> &'static str {
        ["allowRead", "allowWrite", "sockets", "devices"][self.kind as usize]
    }

    fn entry(&self) -> Option<Value> {
        let path = self.text()?.replace("${", "$${");
        Some(if looks_like_a_glob(&path) && self.kind != GrantKind::Device {
            json!({ "path": path, "literal": true })
        } else {
            path.into()
        })
    }

    /// Unset for a name that is not safe to print as it is. Its denial is still listed, with no fix.
    fn text(&self) -> Option<&str> {
        self.path.to_str().filter(|text| *text == shown(text))
    }
}

fn looks_like_a_glob(text: &str) -> bool {
    text.contains(['*', '?', '[', '{'])
}

pub fn policy(plan: &Plan, denied: &[Denied], hosts: &[HostUse]) -> Value {
    let mut policy = json!({ "version": 1 });
    let mut add = |section: &str, key: &str, entry: Value| match &mut policy[section][key] {
        Value::Array(entries) => entries.push(entry),
        missing => *missing = json!([entry]),
    };
    for grant in fewest(plan, denied) {
        grant.entry().into_iter().for_each(|entry| add("filesystem", grant.key(), entry));
    }
    let targets: BTreeSet<_> = hosts.iter().filter_map(|used| refused(plan, used)).collect();
    let mut listed = BTreeSet::new();
    for target in targets {
        let (key, entry) = match target.is_web() {
            _ if target.host.is_localhost() => ("hostPorts", json!(target.port)),
            true => ("allow", json!(target.host.to_string())),
            false => ("allow", json!(target.to_string())),
        };
        if listed.insert(entry.to_string()) {
            add("network", key, entry);
        }
    }
    policy
}

fn fewest<'a>(plan: &Plan, denied: &'a [Denied]) -> BTreeSet<&'a Grant> {
    // The policy may be used without the rule that sealed a path, so it opens no directory above one either.
    let seals = plan.access.rules().filter(|rule| rule.effect.seals());
    let above_seals: BTreeSet<&Path> = seals.flat_map(|seal| seal.path.ancestors()).collect();
    let wanted = denied.iter().filter_map(|denied| Some((denied.grant.as_ref()?, denied.only_looked)));
    let wanted: Vec<_> = wanted.filter(|(grant, _)| !above_seals.contains(grant.resolved.as_path())).collect();
    // A directory that was only looked at appears with anything that is granted in it.
    let on_the_way: BTreeSet<&Path> = wanted.iter().flat_map(|(grant, _)| grant.path.ancestors().skip(1)).collect();
    let needed = wanted.iter().filter(|(grant, only_looked)| !(*only_looked && on_the_way.contains(&*grant.path)));
    let needed: BTreeSet<&Grant> = needed.map(|(grant, _)| *grant).collect();

    let granted: BTreeSet<_> = needed.iter().map(|grant| (grant.kind, grant.path.as_path())).collect();
    let covered = |grant: &Grant| {
        let by = |kind| grant.path.ancestors().skip(1).any(|above| granted.contains(&(kind, above)));
        let from_above = !grant.overrules && grant.path == grant.resolved;
        match grant.kind {
            GrantKind::Read if granted.contains(&(GrantKind::Write, grant.path.as_path())) => true,
            GrantKind::Read => from_above && (by(GrantKind::Read) || by(GrantKind::Write)),
            GrantKind::Write => from_above && by(GrantKind::Write),
            GrantKind::Socket | GrantKind::Device => false,
        }
    };
    needed.into_iter().filter(|grant| !covered(grant)).collect()
}

/// A refused host that an entry would allow, unless it is telemetry or a cloud's metadata service.
fn refused(plan: &Plan, used: &HostUse) -> Option<Target> {
    let host = Host::parse(&used.host).filter(|host| !used.allowed && !plan.network.is_telemetry(host))?;
    let link_local = matches!(host, Host::Ip(address) if Scope::of(address) == Scope::LinkLocal);
    // A name that was only looked up gets the usual ports.
    let target = Target { host, port: if used.port == 0 { 443 } else { used.port } };
    let liftable = plan.network.admit(&target).is_err_and(|refusal| refusal.fix.is_some());
    (liftable && !link_local).then_some(target)
}
