//! `--copy`: a kept workspace copy says where the workspace is, and how it is shown.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use super::PolicyOptions;
use crate::error::{Error, Result};
use crate::host::caller::Caller;
use crate::host::paths::Resolver;
use crate::policy::{History, PathRule, Policy, WorkspaceMode};
use crate::state::eval::select;
use crate::state::eval::store::Store;
use crate::text::shown;

const COMMAND_WIDTH: usize = 60;

impl PolicyOptions {
    /// The policy for a run on the copy `named`. `policy` is what the flags give without it.
    pub(super) fn on_kept_copy(&self, named: &str, policy: &Policy, caller: &Caller) -> Result<Policy> {
        let paths = Resolver::default();
        let state_dir = caller.state_dir(self.state_dir.as_deref()).map(|dir| paths.resolve(&dir).path);
        let store = state_dir.map(|dir| Store::open(&dir)).transpose()?.flatten();
        let place = paths.resolve(policy.workspace.path.as_ref().map_or(&caller.cwd, |path| &path.value)).path;
        let slot = match named {
            "last" => select::newest(store.as_ref(), &place),
            start => select::by_id(store.as_ref(), start),
        };
        let stored = slot.and_then(select::load).map_err(|error| error.origin("--copy"))?;
        let workspace: &Path = stored.workspace_path();
        if self.workspace.is_some() && place != workspace {
            let error = Error::new(format!("copy {} is one of {}", stored.slot.id, shown(workspace)));
            return Err(error.origin("--workspace").help("leave that flag out"));
        }
        self.kept_copy.get_or_init(|| stored.slot.id.clone());
        let mut options = Self { workspace: Some(workspace.into()), ..self.clone() };
        options.workspace_mode = Some(WorkspaceMode::Copy);
        if stored.record.withheld.head_only && policy.workspace.history.is_none() {
            options.git_history = Some(History::Head);
        }
        let mut on_copy = options.load_layers(caller)?;
        if let Some(mode) = policy.workspace.mode.as_ref().filter(|mode| mode.value == WorkspaceMode::Read) {
            let (path, origin) = (workspace.into(), mode.origin.clone());
            on_copy.filesystem.deny_write.push(PathRule {
                path,
                glob: None,
                optional: false,
                best_effort: false,
                origin,
            });
        }
        if named == "last" {
            let made = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(stored.record.created_ms));
            let command: String = stored.record.command.chars().take(COMMAND_WIDTH).collect();
            on_copy
                .notes
                .push(format!("the last copy that was kept is {}, made at {made} for {command}", stored.slot.id));
        }
        Ok(on_copy)
    }
}
