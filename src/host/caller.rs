//! Who called us, from where, and with what environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};

const XDG_DIRS: [(&str, &str); 4] = [
    ("XDG_CONFIG_HOME", ".config/"),
    ("XDG_DATA_HOME", ".local/share/"),
    ("XDG_STATE_HOME", ".local/state/"),
    ("XDG_CACHE_HOME", ".cache/"),
];

#[derive(Clone)]
pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    pub cwd: PathBuf,
    pub env: BTreeMap<OsString, OsString>,
    /// `$HOME` as given, if it is an absolute path.
    pub home: Option<PathBuf>,
    /// The account's own home: the one in `/etc/passwd`, or `$HOME` for a user who has no line there, as from LDAP.
    pub account_home: Option<PathBuf>,
    pub has_passwd_line: bool,
    /// Standard input and output are a terminal.
    pub is_interactive: bool,
}

impl Caller {
    pub fn current() -> Result<Self> {
        let uid = nix::unistd::geteuid().as_raw();
        let env: BTreeMap<_, _> = std::env::vars_os().collect();
        let home = env.get(OsStr::new("HOME")).map(PathBuf::from).filter(|home| home.is_absolute());
        let listed = passwd_home(uid);
        Ok(Self {
            uid,
            gid: nix::unistd::getegid().as_raw(),
            cwd: std::env::current_dir().context("cannot find the current directory")?,
            has_passwd_line: listed.is_some(),
            is_interactive: std::io::stdin().is_terminal() && std::io::stdout().is_terminal(),
            account_home: listed.or_else(|| home.clone().filter(|home| home.is_dir())),
            home,
            env,
        })
    }

    /// A variable that is set and not empty.
    pub fn var(&self, name: &str) -> Option<&OsStr> {
        self.env.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// `$HOME` and the account's home, each once.
    pub fn homes(&self) -> impl Iterator<Item = &PathBuf> {
        let account = self.account_home.as_ref();
        self.home.iter().chain(account.filter(|home| self.home.as_ref() != Some(home)))
    }

    /// An XDG base directory: `variable` if it is absolute, else `fallback` under the home.
    pub fn xdg_dir(&self, variable: &str, fallback: &str) -> Option<PathBuf> {
        let given = self.var(variable).map(PathBuf::from).filter(|dir| dir.is_absolute());
        given.or_else(|| Some(self.homes().next()?.join(fallback)))
    }

    /// Where a path that is usually relative to the home is, if an XDG variable moves it.
    pub fn moved_by_xdg(&self, usual: &Path) -> Option<PathBuf> {
        let usual = usual.as_os_str().as_bytes();
        XDG_DIRS.iter().find_map(|(variable, base)| {
            let is_base = usual == &base.as_bytes()[..base.len() - 1];
            let rest = if is_base { &[] } else { usual.strip_prefix(base.as_bytes())? };
            let moved = self.var(variable).map(Path::new).filter(|dir| dir.is_absolute())?;
            Some(moved.join(OsStr::from_bytes(rest)))
        })
    }

    /// The directory of the user's own policy and agent profiles.
    pub fn config_dir(&self) -> Option<PathBuf> {
        Some(self.xdg_dir("XDG_CONFIG_HOME", ".config")?.join("sandbox-run"))
    }

    /// The root of our state: `--state-dir`, or the usual place.
    pub fn state_dir(&self, given: Option<&Path>) -> Option<PathBuf> {
        let usual = || Some(self.xdg_dir("XDG_STATE_HOME", ".local/state")?.join("sandbox-run"));
        given.map(|dir| self.locate(dir)).or_else(usual)
    }

    /// A flag's path, from the root. A shell leaves the `~` in `--flag=~/x`.
    pub fn locate(&self, typed: &Path) -> PathBuf {
        let in_home = typed.strip_prefix("~").ok().zip(self.homes().next());
        in_home.map_or_else(|| self.cwd.join(typed), |(rest, home)| home.join(rest))
    }
}

/// Lists this user's runs that leave no state. No sandbox has the host's `/dev/shm`, unless it is granted.
pub fn passing_runs() -> PathBuf {
    format!("/dev/shm/sandbox-run-{}", nix::unistd::geteuid()).into()
}

// `getpwuid` loads NSS modules, which is slow, and crashes a static binary.
fn passwd_home(uid: u32) -> Option<PathBuf> {
    let passwd = std::fs::read("/etc/passwd").ok()?;
    let uid = uid.to_string();
    passwd.split(|&byte| byte == b'\n').find_map(|line| {
        let fields: Vec<_> = line.split(|&byte| byte == b':').map(OsStr::from_bytes).collect();
        match fields[..] {
            [_, _, id, _, _, home, ..] if id == uid.as_str() && home.as_bytes().starts_with(b"/") => Some(home.into()),
            _ => None,
        }
    })
}
