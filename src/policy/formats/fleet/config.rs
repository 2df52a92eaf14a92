//! The files of a fleet: its roles, their defaults and its variables.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::Path;

use crate::error::Result;
use crate::policy::At;
use crate::policy::formats::Translation;
use crate::policy::formats::keys::Treatment::{Closed, Enforced, Irrelevant};
use crate::policy::formats::keys::{Keys, Table, Unknown};
use crate::policy::tree::{Content, MAX_BYTES, Node, Syntax, files_in};
use crate::text::shown;

const TOP: Table = &[
    ("roles", Enforced("a policy for each role")),
    ("defaults", Enforced("for the roles that leave a key out")),
    ("vars", Enforced("${name} is replaced in a role's strings")),
    ("start_stagger_ms watchdogs", Irrelevant("not a sandbox setting")),
];

/// Where it differs from a role.
const DEFAULTS: Table = &[("cwd", Closed("a role that has none works in its state directory"))];

#[derive(Default)]
pub struct Config {
    pub roles: Vec<(At<String>, Node)>,
    pub defaults: Option<Node>,
    variables: HashMap<String, String>,
}

impl Config {
    pub fn read(base: Option<Node>, home: &Path, to: &mut Translation) -> Result<Self> {
        let (mut config, usual) = (Self::default(), home.join("fleet.yaml"));
        let mut drop_ins = files_in(&home.join("fleet.d"))?;
        // An editor's lock file is a link to nothing.
        drop_ins.retain(|file| Syntax::of(file) == Some(Syntax::Yaml) && file.is_file());
        let is_absent = usual.symlink_metadata().is_err_and(|cause| cause.kind() == ErrorKind::NotFound);
        let base = match base {
            None if !is_absent || drop_ins.is_empty() => Some(to.open(&usual, Syntax::Yaml)?),
            base => base,
        };
        if let Some(base) = &base {
            if let Some(version) = base.setting::<String>("api_version")? {
                let error = version.place.error(format!("fleet's format {} is not supported", shown(&version.value)));
                return Err(
                    error.help("put an agent's `isolation:` mapping in a file of its own, and name that with --policy")
                );
            }
            Keys { tables: &[TOP], unknown: |_| Unknown::Dropped, prefix: "" }.treat(base, to)?;
            config.variables = base.named("vars")?.into_iter().map(|(name, value)| (name.value, value)).collect();
            config.defaults = base.get("defaults").cloned();
            let keys = Keys { tables: &[DEFAULTS, super::ROLE], unknown: |_| Unknown::Dropped, prefix: "defaults." };
            config.defaults.iter().try_for_each(|defaults| keys.treat(defaults, to))?;
            config.add_roles(base)?;
        }
        for file in drop_ins {
            let tree = to.open(&file, Syntax::Yaml)?;
            Keys { tables: &[&TOP[..1]], unknown: |_| Unknown::Fails, prefix: "" }.treat(&tree, to)?;
            config.add_roles(&tree)?;
        }
        let mut seen = HashMap::new();
        for (name, _) in &config.roles {
            if let Some(first) = seen.insert(&name.value, &name.place) {
                let error = name.place.error(format!("the role {} is declared twice", name.value));
                return Err(error.help(format!("it is also at {first}")));
            }
        }
        Ok(config)
    }

    fn add_roles(&mut self, tree: &Node) -> Result<()> {
        tree.named::<serde::de::IgnoredAny>("roles")?;
        for (name, place, role) in tree.get("roles").into_iter().flat_map(Node::entries) {
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-') {
                let error = place.error(format!("`{}` is not a valid role name", shown(name)));
                return Err(error.help("use letters, digits, _ and -"));
            }
            self.roles.push((place.holding(name), role.clone()));
        }
        Ok(())
    }

    /// `node` with each `${name}` replaced. An unknown name stays.
    pub fn substituted(&self, node: &Node) -> Result<Node> {
        self.substituted_within(node, &mut { MAX_BYTES })
    }

    /// `room` is what the values may still add.
    fn substituted_within(&self, node: &Node, room: &mut usize) -> Result<Node> {
        let mut inner = |node: &Node| self.substituted_within(node, room);
        let kind = match &node.content {
            Content::List(items) => Content::List(items.iter().map(inner).collect::<Result<_>>()?),
            Content::Map(entries) => Content::Map(
                entries.iter().map(|(key, value)| Ok((key.clone(), inner(value)?))).collect::<Result<_>>()?,
            ),
            Content::Text(text) | Content::Plain(text) if text.contains("${") => {
                let mut pieces = text.split("${");
                let mut text = pieces.next().unwrap_or_default().to_owned();
                for piece in pieces {
                    let known =
                        piece.split_once('}').and_then(|(name, rest)| Some((self.variables.get(name)?.as_str(), rest)));
                    let (value, rest) = known.unwrap_or(("${", piece));
                    let too_large =
                        || node.place.error("the role is larger than 8 MiB once its variables are expanded");
                    *room = room.checked_sub(value.len()).ok_or_else(too_large)?;
                    text.extend([value, rest]);
                }
                Content::Plain(text.into())
            }
            _ => return Ok(node.clone()),
        };
        Node::new(kind, node.place.clone())
    }
}
