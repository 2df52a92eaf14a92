//! The generated git config: who the caller is, and nothing that holds or fetches a secret.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::GitData;
use crate::compile::draft::{Draft, Inputs, Placed};
use crate::host::git::config::{self, Config};
use crate::origin::Origin;
use crate::plan::access::{Access, Effect, Right};
use crate::plan::view::{Content, GENERATED_DIR};
use crate::policy::or_default;

const ORIGIN: Origin = Origin::BuiltIn("the generated git config");

/// Variables that make git look for the user's config somewhere else.
const MOVES_CONFIG: [&str; 2] = ["XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"];

pub fn place(inputs: &Inputs, access: &Access, data: &GitData, user: &Config, excludes: Vec<u8>, draft: &mut Draft) {
    let mut text = Vec::new();
    let common_dir = inputs.repository.as_ref().and_then(|repository| repository.common_dir.as_ref());
    let is_guarded = common_dir.is_some_and(|dir| !access.allows(&dir.join("config"), Right::Write));
    for (key, value) in
        data.generated.iter().chain(data.generated_while_config_is_guarded.iter().filter(|_| is_guarded))
    {
        set(&mut text, key, value.as_bytes());
    }
    for key in &data.carried {
        config::last(&user.entries, key).inspect(|value| set(&mut text, key, value.as_bytes()));
    }
    for name in data.variables.iter().filter(|name| inputs.caller.var(name).is_some()) {
        draft.pass_env(name, ORIGIN);
    }

    let in_home = inputs.home.join(".config/git");
    let is_taken = is_taken(inputs, access, &in_home);
    let directory = if is_taken { Path::new(GENERATED_DIR).join("git") } else { in_home };
    if is_taken || is_moved(inputs) {
        draft.set_env("GIT_CONFIG_GLOBAL", directory.join("config"), ORIGIN);
        set(&mut text, "core.excludesFile", directory.join("ignore").as_os_str().as_bytes());
    }
    // Git renames over its config, which a mount point in a role's home would stop.
    if !is_taken && draft.placements.iter().any(|placement| placement.target == inputs.home) {
        draft.place(&directory, Placed::PrivateDirectory, ORIGIN);
    }
    for (name, bytes) in [("config", text), ("ignore", excludes)].into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
        draft.place(directory.join(name), Placed::File { content: Content::Bytes(bytes), writable: !is_taken }, ORIGIN);
    }
}

/// Whether the policy shows or hides something else at `directory`.
fn is_taken(inputs: &Inputs, access: &Access, directory: &Path) -> bool {
    let config = directory.join("config");
    let covers = |target: &Path| config.starts_with(inputs.home.join(target));
    let policy = inputs.policy;
    access.decide(&config, Right::Read).rule.is_some_and(|rule| rule.effect != Effect::Private)
        || policy.home.files.iter().any(|file| covers(&file.destination))
        || policy.home.seed.iter().any(|seed| covers(seed.target.as_ref().unwrap_or(&seed.source)))
        || policy.filesystem.mounts.iter().any(|mount| covers(&mount.target))
}

fn is_moved(inputs: &Inputs) -> bool {
    let env = &inputs.policy.env;
    let may_pass =
        |name| or_default(&env.inherit) || env.pass.iter().any(|pass| pass.value == name || pass.value.contains('*'));
    MOVES_CONFIG.into_iter().any(|name| {
        env.set.iter().any(|set| set.value.0 == name) || may_pass(name) && inputs.caller.var(name).is_some()
    })
}

fn set(text: &mut Vec<u8>, key: &str, value: &[u8]) {
    let (section, name) = key.split_once('.').unwrap_or_default();
    text.extend(format!("[{section}]\n\t{name} = ").bytes());
    text.extend(config::quote(value));
    text.push(b'\n');
}
