//! One driver reference of lux: `{name, config, execution}`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Translation;
use super::keys::Treatment::{Closed, Enforced, Irrelevant};
use super::keys::{Keys, Table, Unknown};
use super::translation::{
    Harness, SandboxMode, exactly, not_empty, overlap, rule, set_variables, unexpanded, variable_name,
};
use crate::error::Result;
use crate::policy::document::{HomeFile, List, Mount, PathEntry};
use crate::policy::tree::{Node, Syntax, nearest, suggestion};
use crate::policy::{At, Base, NetworkMode, Place, WorkspaceMode};
use crate::text::shown;

pub const KEYS: Table = &[
    ("name", Enforced("the agent's profile")),
    ("config.isolation.allowRead config.pluginDirs config.addDirs", Enforced("readable")),
    ("config.isolation.denyRead", Enforced("a protected root")),
    ("config.cwd", Enforced("the workspace")),
    ("config.env execution.env", Enforced("set")),
    ("config.inheritEnv", Enforced("whether the caller's environment enters")),
    ("config.permissionMode", Enforced("proceed-in-sandbox gives a private home")),
    ("config.sandbox", Enforced("read-only holds for the workspace, and proceed-in-sandbox needs true")),
    ("config.authTokenFile", Enforced("copied into the private home")),
    (
        "config.permissions config.allowedTools config.approvalPolicy",
        Irrelevant("it is about the agent's own approvals"),
    ),
    (
        "config.command config.extraArgs config.config config.profile config.agent config.model config.effort
         config.reasoningEffort config.cwdMode config.interactionMode config.askToolName config.textQuestionFallback
         config.ephemeral config.skipGitRepoCheck config.ignoreUserConfig config.ignoreRules config.strictConfig
         config.idleTimeoutMs config.maxInterrupts config.maxLineBytes",
        Irrelevant("it is about how lux starts the agent, and the command is yours"),
    ),
    ("config.reuseKeychain", Irrelevant("it has no effect on Linux")),
    ("execution.kind", Enforced("a container sees the system's directories and a private home")),
    ("execution.image", Enforced("the unpacked image in that directory is the system")),
    (
        "execution.command execution.worker execution.driverModule execution.startupTimeoutMs",
        Irrelevant("no container is started"),
    ),
    ("execution.user", Enforced("a number, or root, is the uid shown inside")),
    ("execution.mounts", Enforced("shown; writable only with readOnly: false")),
    ("execution.passEnv", Enforced("passed")),
    ("execution.homeFiles", Enforced("private copies")),
    ("execution.network", Enforced("bridge is public addresses, and none is none")),
    ("execution.memory execution.cpus execution.pidsLimit", Enforced("a limit on the whole process tree")),
];

/// In the home. lux refuses a grant that holds one, where we would carve it out.
const STORES: [&str; 9] = [
    ".ssh",
    ".aws",
    ".gnupg",
    ".docker/config.json",
    ".kube",
    ".netrc",
    ".npmrc",
    ".git-credentials",
    ".config/gcloud",
];
const MAX_HOME_FILES: usize = 32;
const IN_SANDBOX: &str = "proceed-in-sandbox";
const PERMISSION_MODES: [&str; 2] = ["inherit", IN_SANDBOX];

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum ExecutionKind {
    Host,
    Container,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Network {
    Bridge,
    None,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ContainerMount {
    source: PathBuf,
    target: Option<PathBuf>,
    read_only: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CopiedFile {
    destination: String,
    source: HomeFileSource,
}

#[derive(Deserialize)]
struct HomeFileSource {
    kind: SourceKind,
    path: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum SourceKind {
    File,
    Keychain,
}

pub fn translate(file: &Path, to: &mut Translation) -> Result<()> {
    let tree = to.open(file, Syntax::Json)?;
    let unknown = |parent: &str| if parent == "config" { Unknown::Dropped } else { Unknown::Fails };
    Keys { tables: &[KEYS], unknown, prefix: "" }.treat(&tree, to)?;
    let name: At<String> = tree.require("name")?;
    let harness = Harness::all()?.into_iter().find(|harness| harness.name == name.value);
    if harness.is_none() {
        to.note(
            &name.place,
            format!("the driver `{}` has no profile, and sees only what is granted", shown(&name.value)),
        );
    }
    let in_container = tree.get("execution").is_some()
        && *tree.require::<ExecutionKind>("execution.kind")? == ExecutionKind::Container;
    let has_own_home = private_home(&tree, harness.as_ref(), to)?;
    let sees_host = !in_container && !has_own_home && harness.as_ref().is_some_and(|harness| harness.sees_host);

    let cwd = tree.setting::<PathBuf>("config.cwd")?;
    if let Some(cwd) = cwd.as_ref().filter(|_| tree.get("config.isolation").is_some()) {
        return Err(cwd
            .place
            .error("lux does not take `cwd` together with `isolation`")
            .help("use --workspace instead"));
    }
    let cwd = cwd.unwrap_or_else(|| name.place.holding("."));
    let inherits = tree.setting("config.inheritEnv")?.unwrap_or_else(|| name.place.holding(sees_host));
    let document = &mut to.document;
    document.workspace.path = cwd.place.setting(unexpanded(&cwd));
    document.filesystem.base = name.place.setting(if sees_host { Base::Host } else { Base::System });
    document.env.inherit = inherits.place.setting(*inherits && !in_container);
    document.home.ephemeral = name.place.setting(true);
    document.agent.share_config = name.place.setting(sees_host);
    document.agent.name = harness.as_ref().map(|harness| name.place.holding(&harness.profile));
    for key in ["config.env", "execution.env"] {
        let variables = tree.named(key)?;
        variables.iter().try_for_each(|(name, _)| variable_name(name).map(drop))?;
        set_variables(document, variables);
    }
    isolate(&tree, harness.as_ref(), to)?;
    if harness.is_some_and(|harness| harness.has_sandbox_modes) {
        let At { value: mode, place } =
            tree.setting::<SandboxMode>("config.sandbox")?.unwrap_or(name.place.holding(SandboxMode::WorkspaceWrite));
        to.document.workspace.mode = (mode == SandboxMode::ReadOnly).then(|| place.holding(WorkspaceMode::Read));
        if mode != SandboxMode::DangerFullAccess && !in_container && tree.get("config.isolation").is_none() {
            to.note(
                &place,
                "the agent's own sandbox would keep its commands off the network; for that, add --network allowlist",
            );
        }
    }
    if in_container {
        return container(&tree, to);
    }
    if let Some((key, place, _)) =
        tree.get("execution").into_iter().flat_map(Node::entries).find(|(key, ..)| *key != "kind")
    {
        return Err(place.error(format!("`{key}` needs \"kind\": \"container\"")));
    }
    to.document.network.mode = name.place.setting(NetworkMode::Host);
    Ok(())
}

fn private_home(tree: &Node, harness: Option<&Harness>, to: &mut Translation) -> Result<bool> {
    let mode = permission_mode(tree, harness, to)?.filter(|mode| mode.value == IN_SANDBOX);
    let token = tree.setting::<PathBuf>("config.authTokenFile")?;
    if let Some(mode) = mode.as_ref().filter(|_| !matches!(tree.is_on("config.sandbox"), Ok(Some(_)))) {
        return Err(mode.place.error("proceed-in-sandbox needs \"sandbox\": true"));
    }
    match (token, harness.and_then(|harness| harness.token_file.clone())) {
        (Some(token), Some(destination)) if mode.is_some() => {
            let file = HomeFile { destination, source: Some(unexpanded(&token)), content: None };
            to.document.home.files.push(token.place.holding(file));
        }
        (Some(token), _) => return Err(token.place.error("a token file needs a driver in proceed-in-sandbox mode")),
        (None, _) => {}
    }
    Ok(mode.is_some())
}

/// The modes are those of the driver that has a token file. Another may use the key for its own approvals.
fn permission_mode(tree: &Node, harness: Option<&Harness>, to: &mut Translation) -> Result<Option<At<String>>> {
    let mode = tree.setting::<String>("config.permissionMode")?;
    if let Some(mode) = mode.as_ref().filter(|mode| !PERMISSION_MODES.contains(&mode.as_str())) {
        if harness.is_some_and(|it| it.token_file.is_some()) || nearest(mode, &PERMISSION_MODES).is_some() {
            let error = mode.place.error(format!("unknown value `{}`", shown(&mode.value)));
            return Err(error.help(suggestion(mode, "values", &PERMISSION_MODES)));
        }
        to.treat("config.permissionMode", &mode.place, Irrelevant("it is about the agent's own approvals"))?;
    }
    Ok(mode)
}

fn isolate(tree: &Node, harness: Option<&Harness>, to: &mut Translation) -> Result<()> {
    let in_home =
        STORES.iter().map(Path::new).chain(harness.iter().flat_map(|it| it.private.iter().map(AsRef::as_ref)));
    let mut roots: Vec<_> = in_home.map(|store| to.real(&Path::new("~").join(store))).collect();
    let moved = harness.iter().flat_map(|it| &it.private_variables).filter_map(|name| to.around.var(name));
    roots.extend(moved.map(|path| to.real(Path::new(path))));
    for path in tree.list("config.isolation.denyRead")? {
        roots.push(to.real(not_empty(&path)?));
        to.document.filesystem.protected.push(rule(&path.place, exactly(&path)));
    }
    roots.retain(|root| root.exists());
    let (workspace, isolated) = (to.real(to.purpose.workspace), tree.get("config.isolation").is_some());
    for key in ["config.isolation.allowRead", "config.pluginDirs", "config.addDirs"] {
        for path in tree.list(key)? {
            let real = to.real(not_empty(&path)?);
            let refuse = |why: String| path.place.error(format!("cannot grant {}: {why}", shown(&path.value)));
            if let Some(root) = roots.iter().find(|root| isolated && overlap(root, &real)) {
                return Err(
                    refuse(format!("it overlaps {}, which lux protects", shown(root))).help("name a narrower path")
                );
            } else if isolated && workspace != real && workspace.starts_with(&real) {
                return Err(
                    refuse("it holds the workspace, and so the runs beside it".into()).help("name a narrower path")
                );
            }
            let entry = PathEntry { optional: false, ..exactly(&path) };
            to.document.filesystem.allow_read.push(rule(&path.place, entry));
        }
    }
    Ok(())
}

fn container(tree: &Node, to: &mut Translation) -> Result<()> {
    let At { value: image, place } = tree.require::<String>("execution.image")?;
    // No name of an image starts like this.
    if image.starts_with(['/', '.', '~']) {
        to.document.filesystem.rootfs = place.setting(unexpanded(&to.absolute(image.as_ref())));
    } else {
        let words = "nothing is pulled; unpack the image, and name its directory here or with --rootfs";
        to.treat("execution.image", &place, Closed(words))?;
    }
    if let Some(At { value, place }) = tree.setting::<String>("execution.user")? {
        match value.split(':').next().and_then(|uid| uid.parse::<u32>().ok()) {
            Some(uid) => to.document.uid = place.setting(uid),
            None if value.split(':').next() == Some("root") => to.document.uid = place.setting(0u32),
            None => {
                to.treat("execution.user", &place, Closed("the name is one of the image's; the uid stays yours"))?
            }
        }
    }
    mounts(&tree.list("execution.mounts")?, to);
    let document = &mut to.document;
    document.env.pass = tree.list("execution.passEnv")?.iter().map(variable_name).collect::<Result<_>>()?;
    if let Some(At { value, place }) = tree.setting::<Network>("execution.network")? {
        document.network.mode =
            place.setting(if value == Network::None { NetworkMode::None } else { NetworkMode::Public });
    }
    document.limits.memory = tree.setting("execution.memory")?;
    document.limits.cpus = tree.setting("execution.cpus")?;
    document.limits.pids = tree.setting("execution.pidsLimit")?;
    home_files(tree.list("execution.homeFiles")?, to)
}

fn mounts(mounts: &List<ContainerMount>, to: &mut Translation) {
    let writable = mounts.iter().filter(|mount| mount.read_only == Some(false));
    let written: HashSet<_> = writable.map(|mount| to.real(&mount.source)).collect();
    for At { value: mount, place } in mounts {
        let (source, target) = (unexpanded(&mount.source), unexpanded(mount.target.as_ref().unwrap_or(&mount.source)));
        let (write, is_written) = (mount.read_only == Some(false), written.contains(&to.real(&mount.source)));
        let entry = rule(place, PathEntry { path: source.clone(), literal: true, ..Default::default() });
        let files = &mut to.document.filesystem;
        // Whatever the target, the workspace may show the source at its own path too.
        files.deny_write.extend((!write && (source == target || !is_written)).then(|| entry.clone()));
        match (source == target, write) {
            (false, _) => files.mounts.push(place.holding(Mount { source, target, write })),
            (true, true) => files.allow_write.push(entry),
            (true, false) => files.allow_read.push(entry),
        }
    }
}

fn home_files(files: List<CopiedFile>, to: &mut Translation) -> Result<()> {
    if let Some(extra) = files.get(MAX_HOME_FILES) {
        return Err(extra.place.error(format!("lux takes at most {MAX_HOME_FILES} home files")));
    }
    for At { value: CopiedFile { destination, source }, place } in files {
        check_destination(&destination, &place)?;
        match (source.kind, source.path) {
            (SourceKind::File, Some(path)) => {
                let destination = unexpanded(&Path::new(".").join(destination));
                to.document.home.files.push(place.holding(HomeFile {
                    destination,
                    source: Some(unexpanded(&path)),
                    content: None,
                }));
            }
            (SourceKind::File, None) => return Err(place.error("the key `source.path` is missing")),
            (SourceKind::Keychain, _) => {
                to.treat("execution.homeFiles from a keychain", &place, Closed("copy a file instead"))?
            }
        }
    }
    Ok(())
}

fn check_destination(destination: &str, place: &Place) -> Result<()> {
    if destination.contains('\\') || destination.split('/').any(|part| matches!(part, "" | "." | "..")) {
        let error = place.error(format!("`{}` is not a destination in the home", shown(destination)));
        return Err(error.help("write a relative path with no backslash and no empty, . or .. part"));
    }
    Ok(())
}
