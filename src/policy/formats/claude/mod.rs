//! Claude Code's settings files: the `sandbox` block, and the permission rules that feed it.

mod permissions;

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::keys::Treatment::{Closed, Enforced, Irrelevant};
use super::keys::{Keys, Table, Unknown};
use super::runtime::{self, Rules, Written, check_host};
use super::{Format, Translation};
use crate::error::Result;
use crate::policy::At;
use crate::policy::forms::{Either, OneOrMore};
use crate::policy::tree::{Node, Syntax};

pub const KEYS: Table = &[
    ("sandbox", Enforced("see its keys")),
    ("permissions.allow", Enforced("its Edit and WebFetch rules grant")),
    ("permissions.deny", Enforced("its Read(PATH), Edit(PATH) and WebFetch(domain:HOST) rules deny, and no others")),
    ("permissions.additionalDirectories", Enforced("writable")),
];

pub const BLOCK: Table = &[
    ("enabled failIfUnavailable limits", Enforced("the command is confined, or does not start")),
    ("allowUnsandboxedCommands excludedCommands", Closed("no command leaves the sandbox")),
    ("autoAllowBashIfSandboxed allowManagedExcludedCommandsOnly", Irrelevant("it is about the agent's own approvals")),
    ("filesystem.allow", Enforced("writable")),
    ("filesystem.deny", Enforced("hidden, or read-only")),
    ("filesystem.ask", Enforced("as deny, since nobody can be asked")),
    ("filesystem.allowManagedReadPathsOnly network.allowManagedDomainsOnly", Enforced("only this file's grants count")),
    ("network.deny", Enforced("whole domains are refused; on Linux no other entry counts")),
    ("network.allow", Closed("list whole hosts in allowedDomains")),
    ("credentials.preset", Enforced("the credential stores are always hidden")),
    (
        "allowNewRepositories network.ask network.covers network.trustGitOverSsh",
        Irrelevant("it has no effect on Linux"),
    ),
];

const DIRECTORY: &str = ".claude";

/// Read-only in that directory, besides what the runtime guards.
const GUARDED: [&str; 7] =
    ["settings.json", "settings.local.json", "hooks", "skills", "workflows", "launch.json", "loop.md"];

#[derive(Deserialize)]
struct PathRule {
    path: OneOrMore,
    access: Option<String>,
}

#[derive(Deserialize)]
struct DomainRule {
    domain: OneOrMore,
    access: Option<IgnoredAny>,
    path: Option<IgnoredAny>,
    when: Option<IgnoredAny>,
}

pub fn translate(files: &[PathBuf], to: &mut Translation) -> Result<()> {
    let (mut rules, mut first) = (Rules::default(), None);
    let (mut managed_reads, mut managed_hosts) = (false, None::<Vec<_>>);
    for file in files {
        let tree = open(file, to)?;
        let (start, hosts) = (start(file, to), rules.allowed_hosts.len());
        let earlier = rules.files.lists().map(|(_, list)| list.len());
        permissions::read(&tree, &start, &mut rules, to)?;
        if let Some(block) = tree.get("sandbox") {
            read_block(block, &start, &mut rules, to)?;
        }
        if tree.is_on("sandbox.filesystem.allowManagedReadPathsOnly")?.is_some() {
            managed_reads = true;
            let own = rules.files.lists().into_iter().zip(earlier).flat_map(|((_, list), from)| &mut list[from..]);
            own.for_each(|entry| entry.value.managed = true);
        }
        if tree.is_on("sandbox.network.allowManagedDomainsOnly")?.is_some() {
            managed_hosts.get_or_insert_default().extend_from_slice(&rules.allowed_hosts[hosts..]);
        }
        first.get_or_insert(tree.place);
    }
    rules.files.allow_read.retain(|entry| entry.managed || !managed_reads);
    rules.allowed_hosts = managed_hosts.unwrap_or(rules.allowed_hosts);
    let Some(place) = first.map(|place| place.under("the format's defaults")) else { return Ok(()) };
    // No project's file asks for this grant, so it holds below what a managed file hides.
    rules.files.allow_write.push(place.holding(Written { managed: true, ..Written::path(".") }));
    rules.files.deny_write.extend(GUARDED.map(|name| place.holding(Written::path(Path::new(DIRECTORY).join(name)))));
    rules.translate(&place, to)
}

fn open(file: &Path, to: &mut Translation) -> Result<Node> {
    let tree = to.open(file, Syntax::Json)?;
    // Unknown keys are tolerated, so a file of another kind would pass for one with no rules.
    if let Some(stray) = ["filesystem", "network", "extends"].iter().find_map(|key| tree.get(key)) {
        let help = format!("put it under \"sandbox\", or for a native policy drop --format {}", Format::Claude);
        return Err(stray.place.error("this has no effect at the top of a settings file").help(help));
    }
    Keys { tables: &[KEYS], unknown: |_| Unknown::Common, prefix: "" }.treat(&tree, to)?;
    Ok(tree)
}

/// Where relative paths start: the project for its settings, else the directory of the file. Empty means here.
fn start(file: &Path, to: &Translation) -> PathBuf {
    let mut directory = to.directory_of(file);
    if directory.ends_with(DIRECTORY) && directory != to.real(&Path::new("~").join(DIRECTORY)) {
        directory.pop();
    }
    if directory == to.around.cwd { PathBuf::new() } else { directory }
}

fn read_block(block: &Node, start: &Path, rules: &mut Rules, to: &mut Translation) -> Result<()> {
    Keys { tables: &[BLOCK, runtime::KEYS], unknown: runtime::unknown, prefix: "sandbox." }.treat(block, to)?;
    if let Some(off) = block.setting::<bool>("enabled")?.filter(|enabled| !enabled.value) {
        to.treat("sandbox.enabled", &off.place, Closed("the rules hold even if it is false"))?;
    }
    if let Some(none) = block.setting::<String>("credentials.preset")?.filter(|preset| preset.value == "none") {
        to.treat("sandbox.credentials.preset", &none.place, Closed("show a store with --allow-credential"))?;
    }
    rules.read_hosts(block)?;
    rules.credentials.read(block, start, &mut rules.files)?;
    for At { value, place } in block.list::<Either<DomainRule>>("network.deny")? {
        let domains = match value {
            Either::Short(domain) => vec![place.holding(domain)],
            Either::Long(DomainRule { domain, access: None, path: None, when: None }) => domain.0,
            Either::Long(_) => {
                to.note(&place, "on Linux, only a deny of a whole domain has an effect in this format");
                continue;
            }
        };
        for domain in domains {
            rules.denied_hosts.push(check_host(domain.place.holding(domain.to_string_lossy()), true)?);
        }
    }
    read_paths(block, start, &mut rules.files)
}

fn read_paths(block: &Node, start: &Path, files: &mut runtime::Files) -> Result<()> {
    for (key, list) in files.lists() {
        for path in block.list(key)? {
            list.push(Written::at(&path, false, start)?);
        }
    }
    for key in ["filesystem.allow", "filesystem.deny", "filesystem.ask"] {
        for At { value, place } in block.list::<Either<PathRule>>(key)? {
            let (paths, access) = match value {
                Either::Short(path) => (vec![place.holding(path)], None),
                Either::Long(PathRule { path, access }) => (path.0, access),
            };
            for path in paths {
                let entry = Written::at(&path, false, start)?;
                match (key, access.as_deref()) {
                    ("filesystem.allow", Some("read")) => files.allow_read.push(entry),
                    ("filesystem.allow", _) => files.allow_write.push(entry),
                    (_, Some("write")) => files.deny_write.push(entry),
                    _ => {
                        files.deny_write.push(entry.clone());
                        files.deny_read.push(entry);
                    }
                }
            }
        }
    }
    Ok(())
}
