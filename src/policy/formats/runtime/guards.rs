//! The names that the runtime keeps read-only in the current directory and below, whatever allows them.

use std::path::Path;

use crate::policy::Place;
use crate::policy::document::{Filesystem, PathEntry};
use crate::policy::formats::translation::{exactly, rule};

const FILES: &str = ".bashrc,.bash_profile,.zshrc,.zprofile,.profile,.gitconfig,.gitmodules,.ripgreprc,.mcp.json";
const DIRECTORIES: [&str; 4] = [".vscode", ".idea", ".claude/commands", ".claude/agents"];
const GIT_HOOKS: &str = ".git/hooks";
pub const GIT_CONFIG: &str = ".git/config";
const DEFAULT_DEPTH: usize = 3;

#[derive(Default)]
pub struct Guards {
    pub allow_git_config: Option<Place>,
    /// How deep the names are sought.
    pub depth: Option<usize>,
}

impl Guards {
    pub(super) fn cover(&self, real: &Path, cwd: &Path) -> bool {
        let git = [GIT_HOOKS].into_iter().chain(self.allow_git_config.is_none().then_some(GIT_CONFIG));
        let names = FILES.split(',').chain(DIRECTORIES).chain(git);
        let below = real.strip_prefix(cwd).unwrap_or(Path::new(""));
        below.ancestors().any(|path| names.clone().any(|name| path.ends_with(name)))
    }

    pub(super) fn add(&self, place: &Place, config_is_in_reach: bool, files: &mut Filesystem) {
        files.deny_write.extend(FILES.split(',').chain(DIRECTORIES).map(|name| rule(place, exactly(Path::new(name)))));
        let depth = self.depth.unwrap_or(DEFAULT_DEPTH);
        // Globs, which cover only what exists: an honest `git init` may make its hooks and config.
        let git = if self.allow_git_config.is_some() { ".git/hook[s]" } else { ".git/{hooks,config}" };
        let sought = [
            (&*format!("{{{FILES}}}"), 1..depth),
            ("{.vscode,.idea}", 1..depth - 1),
            (".claude/{commands,agents}", 1..depth - 1),
            (git, 0..(depth - 1).max(1)),
        ];
        for (names, levels) in sought {
            files.deny_write.extend(levels.map(|level| {
                let (path, except) =
                    (format!("./{}{names}", "*/".repeat(level)).into(), vec!["**/node_modules/*/*".into()]);
                rule(place, PathEntry { path, optional: true, except, ..PathEntry::default() })
            }));
        }
        // It lifts our own guard.
        if let Some(place) = self.allow_git_config.as_ref().filter(|_| config_is_in_reach) {
            files.allow_write.push(rule(place, PathEntry { best_effort: true, ..exactly(Path::new(GIT_CONFIG)) }));
        }
    }
}
