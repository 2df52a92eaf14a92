//! Where git finds the settings that hold in every repository.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Config, ConfigEntry, Loader, Role};
use crate::host::git::shell;
use crate::host::paths::FileKind;

const SYSTEM: &str = "/etc/gitconfig";

impl Loader<'_> {
    /// The system's config, the user's and the environment's. A file that a variable replaces is inactive: a git that
    /// an editor starts may lack the variable.
    pub fn load_shared(&self) -> Config {
        let caller = self.caller;
        let in_xdg = caller.xdg_dir("XDG_CONFIG_HOME", ".config").map(|dir| dir.join("git/config"));
        let users = in_xdg.into_iter().chain(caller.homes().next().map(|home| home.join(".gitconfig")));
        let mut config = Config::default();
        for (variable, usual) in [("GIT_CONFIG_SYSTEM", vec![SYSTEM.into()]), ("GIT_CONFIG_GLOBAL", users.collect())] {
            let named = caller.var(variable).map(|file| caller.cwd.join(file));
            let role = if named.is_some() { Role::Inactive } else { Role::Main };
            usual.iter().for_each(|file| self.add(file, role, &mut config));
            named.iter().for_each(|file| self.add(file, Role::Main, &mut config));
        }
        // Nothing of it is carried inside, since an earlier run may have put that git on `PATH`.
        self.of_installation().iter().for_each(|file| self.add(file, Role::Inactive, &mut config));
        self.add_entries(self.in_environment(), &caller.cwd.join("-"), Role::Inactive, &mut config);
        config
    }

    /// A git that is built for another prefix than `/usr` keeps the system's config below that.
    fn of_installation(&self) -> Vec<PathBuf> {
        let directories = std::env::split_paths(self.caller.var("PATH").unwrap_or_default());
        let mut programs =
            directories.filter(|dir| dir.is_absolute() && dir.ends_with("bin")).map(|dir| dir.join("git"));
        let Some(git) = programs.find(|git| self.paths.kind(git) == FileKind::File) else { return Vec::new() };
        let spellings = [self.paths.resolve(&git).path, git];
        let prefixes = spellings.iter().filter_map(|git| git.ancestors().nth(2));
        let mut files: Vec<_> = prefixes
            .filter(|prefix| !Path::new("/usr").starts_with(prefix))
            .map(|it| it.join("etc/gitconfig"))
            .collect();
        files.dedup();
        files
    }

    /// `GIT_CONFIG_KEY_n` with its value, and what `git -c` hands to its children.
    pub fn in_environment(&self) -> Vec<ConfigEntry> {
        let numbered = (0..).map_while(|number| {
            let key = self.caller.var(&format!("GIT_CONFIG_KEY_{number}"))?;
            let value = self.caller.var(&format!("GIT_CONFIG_VALUE_{number}")).unwrap_or_default();
            Some(entry(&key.to_string_lossy(), value.as_bytes()))
        });
        let words = shell::commands(&self.caller.var("GIT_CONFIG_PARAMETERS").unwrap_or_default().to_string_lossy());
        let handed_on = words.iter().flatten().filter_map(|word| word.split_once('='));
        numbered.chain(handed_on.map(|(key, value)| entry(key, value.as_bytes()))).collect()
    }
}

fn entry(key: &str, value: &[u8]) -> ConfigEntry {
    let (section, rest) = key.split_once('.').unwrap_or((key, ""));
    let (subsection, name) = rest.rsplit_once('.').map_or((None, rest), |(middle, name)| (Some(middle.into()), name));
    ConfigEntry { key: format!("{section}.{name}").to_ascii_lowercase(), subsection, value: value.into() }
}
