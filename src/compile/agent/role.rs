//! Which role a run has.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::compile::inputs::Inputs;
use crate::error::{Error, Result};
use crate::plan::agent::Role;
use crate::policy::or_default;
use crate::sys::sha256::Sha256;
use crate::text::hexadecimal;

pub fn choose(inputs: &Inputs, agent: Option<&str>, notes: &mut Vec<String>) -> Result<Option<Role>> {
    let (name, workspace) = match (&inputs.policy.role, agent) {
        _ if or_default(&inputs.policy.home.ephemeral) => return Ok(None),
        (None, None) => return Ok(None),
        (Some(name), _) => (name.clone(), None),
        (None, Some(agent)) => (automatic_name(agent, &inputs.workspace), Some(inputs.workspace.clone())),
    };
    let Some(state_dir) = &inputs.state_dir else {
        if workspace.is_none() {
            return Err(Error::new(format!("there is no place to keep the role {name}"))
                .help("set HOME, or add --state-dir DIR"));
        }
        notes.push("the agent's sessions will not be kept: set HOME, or add --state-dir DIR".into());
        return Ok(None);
    };
    if workspace.as_ref().is_some_and(|workspace| state_dir.starts_with(workspace)) && !inputs.state_is_moved() {
        notes.push(
            "the agent's sessions will not be kept, since they would lie in the workspace: add --state-dir DIR".into(),
        );
        return Ok(None);
    }
    let directory = state_dir.join("roles").join(&name);
    Ok(Some(Role { name, directory, workspace, ..Role::default() }))
}

/// Readable in a list, and different for two workspaces of one name.
fn automatic_name(agent: &str, workspace: &Path) -> String {
    let label = workspace.file_name().unwrap_or_default().to_string_lossy();
    let label: String = label.chars().take(32).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    let hash = Sha256::digest(workspace.as_os_str().as_bytes());
    format!("{agent}-{label}-{}", hexadecimal(&hash[..8]))
}
