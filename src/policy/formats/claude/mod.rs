//! Claude Code's settings files: the `sandbox` block, and the permission rules that feed it.

mod permissions;

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::keys::Treatment::{Closed, Enforced, Irrelevant};
use super::keys::{Keys, Table, Unknown};
use super::runtime::{self, PathPattern, Rules, check_host};
use super::{Format, Translation};
use crate::error::Result;
use crate::policy::At;
use crate::policy::forms::{Either, OneOrMore};
use crate::policy::tree::{Node, Syntax};
use crate::text::shown;

pub const KEYS: Table = &[
    ("sandbox", Enforced("see its keys")),
    ("permissions.allow", Enforced("its Edit and WebFetch rules grant")),
    ("permissions.deny", Enforced("its Read(PATH), Edit(PATH) and WebFetch(domain:HOST) rules deny, and no others")),
    ("permissions.additionalDirectories", Enforced("writable")),
    (BLOCKS_READS, Enforced("the host is hidden, but for the system, the tools on PATH and what is granted")),
    (MANAGED_RULES, Enforced("only this file's permissions.allow counts")),
    (
        "permissions.ask permissions.defaultMode permissions.disableBypassPermissionsMode permissions.disableAutoMode
         permissions.denyInsteadOfPrompting",
        Irrelevant("it is about the agent's own approvals"),
    ),
    (
        "permissions.blockWritesOutsideWorkingDirectories permissions.blockFileToolReadsOutsideWorkingDirectories",
        Irrelevant("it binds the agent's own file tools, and no command"),
    ),
];

const BLOCKS_READS: &str = "permissions.blockReadsOutsideWorkingDirectories";
const MANAGED_RULES: &str = "allowManagedPermissionRulesOnly";

/// A key that narrows a grant must not be passed over.
const GRANT: Table = &[("path access", Enforced("what is granted"))];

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
    let trees = files.iter().map(|file| open(file, to)).collect::<Result<Vec<_>>>()?;
    let anywhere = |key| trees.iter().try_fold(None, |found, tree| tree.is_on(key).map(|place| found.or(place)));
    let has_managed_rules = anywhere(MANAGED_RULES)?.is_some();
    rules.files.hides_host = anywhere(BLOCKS_READS)?;
    for (file, tree) in files.iter().zip(trees) {
        let (start, hosts) = (start(file, to), rules.allowed_hosts.len());
        let earlier = rules.files.lists().map(|(_, list)| list.len());
        let from = (&*start, is_projects(file, to));
        permissions::read(&tree, "permissions.deny", from, &mut rules, to)?;
        permissions::note_questions(&tree, to)?;
        if !has_managed_rules || tree.is_on(MANAGED_RULES)?.is_some() {
            permissions::read(&tree, "permissions.allow", from, &mut rules, to)?;
        }
        if let Some(block) = tree.get("sandbox") {
            read_block(block, &start, &mut rules, to)?;
        }
        if rules.files.hides_host.is_some() && is_projects(file, to) {
            let grants = rules.files.lists().into_iter().zip(earlier).filter(|((key, _), _)| key.contains("allow"));
            for entry in grants.flat_map(|((_, list), from)| list.split_off(from)) {
                to.note(&entry.place, format!("a project's grant does not count under {BLOCKS_READS}"));
            }
        }
        for directory in tree.list("permissions.additionalDirectories")? {
            rules.files.allow_write.push(PathPattern::at(&directory, true, Path::new(""))?);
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
    rules.files.allow_write.push(place.holding(PathPattern { managed: true, ..PathPattern::path(".") }));
    rules
        .files
        .deny_write
        .extend(GUARDED.map(|name| place.holding(PathPattern::path(Path::new(DIRECTORY).join(name)))));
    rules.translate(&place, to)
}

fn open(file: &Path, to: &mut Translation) -> Result<Node> {
    let tree = to.open(file, Syntax::Json)?;
    // Unknown keys are tolerated, so a file of another kind would pass for one with no rules.
    if let Some(stray) = ["filesystem", "network", "extends"].iter().find_map(|key| tree.get(key)) {
        let help = format!("put it under \"sandbox\", or for a native policy drop --format {}", Format::Claude);
        return Err(stray.place.error("this has no effect at the top of a settings file").help(help));
    }
    let unknown = |parent: &str| if parent.is_empty() { Unknown::Common } else { Unknown::Dropped };
    Keys { tables: &[KEYS], unknown, prefix: "" }.treat(&tree, to)?;
    Ok(tree)
}

/// Where relative paths start: the project for its settings, else the directory of the file. Empty means here.
fn start(file: &Path, to: &Translation) -> PathBuf {
    let mut directory = to.directory_of(file);
    if is_projects(file, to) {
        directory.pop();
    }
    if directory == to.around.cwd { PathBuf::new() } else { directory }
}

fn is_projects(file: &Path, to: &Translation) -> bool {
    let directory = to.directory_of(file);
    directory.ends_with(DIRECTORY) && directory != to.real(&Path::new("~").join(DIRECTORY))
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
    rules.credentials.read(block, start, &mut rules.files, to)?;
    Keys { tables: &[GRANT], unknown: |_| Unknown::Fails, prefix: "sandbox." }.treat_items(
        block,
        "filesystem.allow",
        to,
    )?;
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
            list.push(PathPattern::at(&path, false, start)?);
        }
    }
    for key in ["filesystem.allow", "filesystem.deny", "filesystem.ask"] {
        for At { value, place } in block.list::<Either<PathRule>>(key)? {
            let (paths, access) = match value {
                Either::Short(path) => (vec![place.holding(path)], None),
                Either::Long(PathRule { path, access }) => (path.0, access),
            };
            for path in paths {
                let entry = PathPattern::at(&path, false, start)?;
                match (key, access.as_deref()) {
                    ("filesystem.allow", Some("read")) => files.allow_read.push(entry),
                    ("filesystem.allow", None | Some("write")) => files.allow_write.push(entry),
                    ("filesystem.allow", Some(other)) => {
                        return Err(place
                            .error(format!("unknown access `{}`", shown(other)))
                            .help("write read or write"));
                    }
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
