//! The user's git config and environment as they were at launch, and the programs that start from them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde::{Deserialize, Serialize};

use super::packets::fail;
use crate::host::caller::Caller;
use crate::host::git::config::{ConfigEntry, Loader};
use crate::host::git::remotes::{self, Purpose, Remote, Web};
use crate::host::paths::Resolver;
use crate::plan::bridge::Bridge;
use crate::text::shown;

/// Git's other variables name a repository, a config or a trace.
const GIT_VARIABLES: [&str; 3] = ["GIT_SSH", "GIT_SSL_", "GIT_ASKPASS"];
const FIXED_VARIABLES: [(&str, &str); 5] = [
    ("GIT_TERMINAL_PROMPT", "0"),
    // With none, GnuPG's agent would ask on the terminal that it was started from. On `/dev/null` itself it spins.
    ("GPG_TTY", "/dev/null/none"),
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("GIT_CONFIG_GLOBAL", "/dev/null"),
    ("PWD", "/"),
];

/// It holds secrets, so it is no part of the plan.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub plan: Bridge,
    pub remotes: Vec<Remote>,
    pub settings: Vec<Setting>,
    env: Vec<(OsString, OsString)>,
}

#[derive(Serialize, Deserialize)]
pub struct Setting {
    pub key: String,
    pub subsection: Option<String>,
    pub value: String,
}

impl Setup {
    pub fn read(plan: &Bridge, caller: &Caller) -> Self {
        let outside = &plan.outside;
        let (git_dir, common_dir) =
            (outside.git_dir.as_ref().map(Path::new), outside.common_dir.as_ref().map(Path::new));
        let loader = Loader { caller, paths: &Resolver::default(), git_dir, common_dir };
        let user = [loader.load_shared().entries, loader.in_environment()].concat();
        let mut remotes = remotes::list(&loader, &user);
        remotes.retain(|remote| {
            let (url, is_for_push) = (remotes::public(&remote.url), remote.purpose == Purpose::Push);
            plan.remotes.iter().any(|planned| planned.url == url && planned.is_for_push == is_for_push)
        });
        let passes = |name: &OsString| {
            let text = name.to_string_lossy();
            !outside.withheld.contains(name)
                && (!text.starts_with("GIT_") || GIT_VARIABLES.iter().any(|start| text.starts_with(start)))
        };
        let mut env: BTreeMap<_, _> = caller.env.clone().into_iter().filter(|(name, _)| passes(name)).collect();
        env.extend(FIXED_VARIABLES.map(|(name, value)| (name.into(), value.into())));
        env.extend([("PATH".into(), outside.search_path.clone()), ("TMPDIR".into(), outside.scratch.clone())]);
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        let setting =
            |it: ConfigEntry| Setting { key: it.key, subsection: it.subsection.map(text), value: text(it.value) };
        Self {
            plan: plan.clone(),
            remotes,
            settings: user.into_iter().map(setting).collect(),
            env: Vec::from_iter(env),
        }
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.env.iter().find(|(own, value)| own == name && !value.is_empty())?.1.to_str()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        Some(&self.settings.iter().rfind(|it| it.key == key && it.subsection.is_none())?.value)
    }

    /// The values of `key` that hold for `url`, the one that wins last.
    pub fn for_url(&self, key: &str, url: &str) -> Vec<&str> {
        let covers = |scope: &str| {
            let Some((scope, web)) = Web::parse(scope).zip(Web::parse(url)) else { return false };
            let (wanted, own) = (scope.origin(), web.origin());
            let is_in_domain = |(scheme, domain): (&str, &str)| {
                own.strip_prefix(scheme).and_then(|host| host.strip_suffix(domain)).is_some_and(|it| !it.contains('.'))
            };
            let rest = web.path.strip_prefix(scope.path.trim_end_matches('/'));
            (wanted == own || wanted.split_once('*').is_some_and(is_in_domain))
                && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let mut found: Vec<_> =
            self.settings.iter().filter(|it| it.key == key && it.subsection.as_deref().is_none_or(covers)).collect();
        found.sort_by_key(|it| it.subsection.as_ref().map(String::len));
        found.into_iter().map(|it| it.value.as_str()).collect()
    }

    pub fn path(&self, value: &str) -> PathBuf {
        let in_home = value.strip_prefix("~/").zip(self.variable("HOME"));
        in_home.map_or_else(|| value.into(), |(rest, home)| Path::new(home).join(rest))
    }

    /// It inherits the worker's session, which has no terminal, and its directory, which is the root.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.env.iter().cloned());
        command
    }

    pub fn shell(&self, line: &str) -> Command {
        let mut command = self.command("/bin/sh");
        command.args(["-c", line, "sh"]);
        command
    }

    /// Only git gets the settings, which may hold a token: ssh can be told to send its environment on.
    pub fn git(&self, arguments: &[&str]) -> Command {
        let mut command = self.command("git");
        command.args(arguments);
        // So that git, also one that a helper starts, reads what held in the repository without being in it.
        let is_needed =
            |it: &&Setting| ["credential.", "http.", "core.askpass"].iter().any(|key| it.key.starts_with(key));
        let needed: Vec<_> = self.settings.iter().filter(is_needed).collect();
        for (number, Setting { key, subsection, value }) in needed.iter().enumerate() {
            let key = subsection.as_ref().map_or(key.clone(), |name| key.replacen('.', &format!(".{name}."), 1));
            command.env(format!("GIT_CONFIG_KEY_{number}"), key).env(format!("GIT_CONFIG_VALUE_{number}"), value);
        }
        command.env("GIT_CONFIG_COUNT", needed.len().to_string());
        command
    }
}

pub fn run(command: &mut Command, input: &[u8]) -> io::Result<Output> {
    let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut process =
        started.or_else(|error| fail(format!("cannot start {}: {error}", shown(command.get_program()))))?;
    let stdin = process.stdin.take();
    std::thread::scope(|scope| {
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
        process.wait_with_output()
    })
}
