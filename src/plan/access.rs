//! The access tree: which rule decides a resolved path on the host.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use serde::{Serialize, Serializer};

use super::any_path;
use super::view::lineage;
use crate::origin::Origin;
use crate::text::{quoted, shown};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Effect {
    AllowWrite,
    AllowRead,
    /// Readable unless any deny covers it, however shallow.
    Automatic,
    DenyRead,
    DenyWrite,
    /// A file that the host runs later. It is a `DenyWrite` that an `AllowWrite` of the same path lifts.
    Guard,
    Protected,
    Store,
    /// A directory of the sandbox's own stands here, so grants from above do not reach the host's.
    Private,
}

impl Effect {
    /// Whether the rule beats every ordinary grant, however deep.
    pub fn seals(self) -> bool {
        matches!(self, Self::Protected | Self::Store)
    }

    pub fn grants(self) -> bool {
        matches!(self, Self::AllowWrite | Self::AllowRead | Self::Automatic)
    }

    pub fn restricts(self) -> bool {
        !self.grants() && self != Self::Private
    }

    pub fn hides(self) -> bool {
        self.seals() || self == Self::DenyRead
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Rule {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub effect: Effect,
    /// For a grant: the kind of seal above it, or on it, that does not apply below it.
    pub opens: OpensSeals,
    pub authority: Authority,
    pub origin: Origin,
}

/// On whose word a rule, a mount or a variable stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Authority {
    /// A flag or a policy asks for it. It holds, or the run is refused.
    User,
    /// Every sandbox has it.
    System,
    /// We derived it from the host. It gives way, unsaid, where it would cross a rule.
    Automatic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum OpensSeals {
    Nothing,
    Stores,
    /// Protected roots too, if they lie strictly above.
    Everything,
}

impl Rule {
    pub fn user(path: impl Into<PathBuf>, effect: Effect, origin: &Origin) -> Self {
        Self { authority: Authority::User, ..Self::automatic(path, effect, origin) }
    }

    pub fn system(path: impl Into<PathBuf>, effect: Effect, origin: &Origin) -> Self {
        Self { authority: Authority::System, ..Self::automatic(path, effect, origin) }
    }

    pub fn automatic(path: impl Into<PathBuf>, effect: Effect, origin: &Origin) -> Self {
        Self {
            path: path.into(),
            effect,
            opens: OpensSeals::Nothing,
            authority: Authority::Automatic,
            origin: origin.clone(),
        }
    }

    pub fn is_explicit(&self) -> bool {
        self.authority == Authority::User
    }

    /// The same rule on another path.
    pub fn on(&self, path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), origin: self.origin.clone(), ..*self }
    }

    pub fn opening(self, opens: OpensSeals) -> Self {
        Self { opens, ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Decision<'a> {
    pub allowed: bool,
    /// Unset if no rule covers the path, which leaves it out of the view.
    pub rule: Option<&'a Rule>,
}

impl<'a> Decision<'a> {
    /// What the rules on a path and above it say, deepest first. `extra` is the one among them that is a mount's.
    pub fn among(covering: &[&'a Rule], extra: Option<&'a Rule>, right: Right) -> Self {
        if let Some(seal) = unopened_seal(covering) {
            return Decision { allowed: false, rule: Some(seal) };
        }
        let (mut automatic, mut private) = (None, None);
        for level in covering.chunk_by(|a, b| a.path.as_os_str() == b.path.as_os_str()) {
            let find = |effect| level.iter().copied().find(|rule| rule.effect == effect);
            let (deny, grant) = match right {
                Right::Read => (find(Effect::DenyRead), find(Effect::AllowWrite).or_else(|| find(Effect::AllowRead))),
                Right::Write => (find(Effect::DenyRead).or_else(|| find(Effect::DenyWrite)), find(Effect::AllowWrite)),
            };
            let guard = find(Effect::Guard).filter(|_| right == Right::Write && grant.is_none());
            if let Some(rule) = deny.or(guard) {
                return Decision { allowed: false, rule: Some(rule) };
            }
            match grant {
                Some(rule) if private.is_none() || Some(rule) == extra => {
                    return Decision { allowed: true, rule: grant };
                }
                Some(_) => break,
                None if private.is_none() => automatic = automatic.or_else(|| find(Effect::Automatic)),
                None => {}
            }
            private = private.or_else(|| find(Effect::Private));
        }
        match right {
            Right::Read => Decision { allowed: automatic.is_some(), rule: automatic.or(private) },
            Right::Write => Decision { allowed: false, rule: Self::among(covering, extra, Right::Read).rule },
        }
    }

    /// Why, as a clause.
    pub fn reason(&self) -> String {
        let Some(Rule { path, effect, authority, origin, .. }) = self.rule else { return "no rule grants it".into() };
        let path = shown(path);
        match effect {
            Effect::AllowWrite | Effect::AllowRead | Effect::Automatic if self.allowed => {
                format!("{path} is granted by {origin}")
            }
            Effect::AllowWrite | Effect::AllowRead | Effect::Automatic => {
                format!("{path} is only granted for reading, by {origin}")
            }
            Effect::DenyRead => format!("{path} is hidden by {origin}"),
            Effect::DenyWrite | Effect::Guard => format!("{path} is read-only: {origin}"),
            Effect::Protected => format!("{path} is protected by {origin}"),
            Effect::Store if *authority != Authority::User => format!("{path} is a credential store"),
            Effect::Store => format!("{path} is a credential store by {origin}"),
            Effect::Private if self.allowed => format!("the sandbox has a {path} of its own"),
            Effect::Private => format!("no rule grants it, and the sandbox has a {path} of its own"),
        }
    }

    /// The smallest flag that would allow a denied access. None lifts a seal or a deny on the path itself, and none
    /// reaches into `/proc`.
    pub fn fix(&self, path: &Path, right: Right) -> Option<String> {
        let ties = |rule: &Rule| rule.path == path && matches!(rule.effect, Effect::DenyRead | Effect::DenyWrite);
        if self.allowed || path.starts_with("/proc") || self.rule.is_some_and(|rule| rule.effect.seals() || ties(rule))
        {
            return None;
        }
        Some(format!("{} {}", if right == Right::Read { "--allow-read" } else { "--allow-write" }, quoted(path)))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Access {
    by_path: HashMap<OsString, Vec<Rule>>,
}

impl Serialize for Access {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.rules())
    }
}

impl Access {
    pub fn add(&mut self, rule: Rule) {
        let rules = self.by_path.entry(rule.path.clone().into()).or_insert_with(|| Vec::with_capacity(1));
        // Sorted, so that the order in which rules were written changes no answer.
        if let Err(position) = rules.binary_search(&rule) {
            rules.insert(position, rule);
        }
    }

    /// Every rule, in no order.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.by_path.values().flatten()
    }

    /// The rules on exactly this path.
    pub fn at(&self, path: &Path) -> &[Rule] {
        self.by_path.get(path.as_os_str()).map_or(&[], Vec::as_slice)
    }

    pub fn allows(&self, path: &Path, right: Right) -> bool {
        self.decide(path, right).allowed
    }

    pub fn decide(&self, path: &Path, right: Right) -> Decision<'_> {
        self.decide_with(None, path, right)
    }

    /// Decides as if `extra` were one of the rules: a mount's grant holds at its target only.
    pub fn decide_with<'a>(&'a self, extra: Option<&'a Rule>, path: &Path, right: Right) -> Decision<'a> {
        Decision::among(&self.covering(extra, path), extra, right)
    }

    /// The rule that hides `path`. A path that nothing grants is out of view, but not hidden.
    pub fn hiding(&self, path: &Path) -> Option<&Rule> {
        self.decide(path, Right::Read).rule.filter(|rule| rule.effect.hides())
    }

    /// The protected root or credential store that hides `path`.
    pub fn seal(&self, path: &Path) -> Option<&Rule> {
        unopened_seal(&self.covering(None, path))
    }

    /// The rules on `path` and above it, deepest first.
    pub fn covering<'a>(&'a self, extra: Option<&'a Rule>, path: &Path) -> Vec<&'a Rule> {
        let mut covering = Vec::new();
        for ancestor in lineage(path) {
            covering.extend(extra.filter(|rule| rule.path.as_os_str() == ancestor.as_os_str()));
            covering.extend(self.at(ancestor));
        }
        covering
    }
}

fn unopened_seal<'a>(covering: &[&'a Rule]) -> Option<&'a Rule> {
    let depth = |rule: &Rule| rule.path.as_os_str().len();
    let opened = |seal: &Rule| {
        covering.iter().any(|grant| match seal.effect {
            Effect::Store => grant.opens >= OpensSeals::Stores && depth(grant) >= depth(seal),
            _ => grant.opens == OpensSeals::Everything && depth(grant) > depth(seal),
        })
    };
    covering.iter().copied().find(|rule| rule.effect.seals() && !opened(rule))
}
