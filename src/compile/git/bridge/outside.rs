//! Keeps whatever a sandboxed command can write from choosing what runs outside.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::compile::inputs::Inputs;
use crate::compile::links;
use crate::compile::network::SYSTEM_BUNDLES;
use crate::error::{Error, Result};
use crate::host::git::config::{self, Config, ConfigEntry};
use crate::host::git::remotes::Web;
use crate::host::git::{file, shell};
use crate::host::paths::FileKind;
use crate::plan::access::Access;
use crate::plan::bridge::{Bridge, Outside};
use crate::text::shown;

/// The settings that name a program or a file of keys, for each kind of work.
const FOR_REMOTES: [&str; 7] = [
    "core.sshcommand",
    "core.askpass",
    "credential.helper",
    "http.sslcainfo",
    "http.sslcapath",
    "http.sslcert",
    "http.sslkey",
];
const FOR_SIGNING: [&str; 3] = ["gpg.program", "gpg.defaultkeycommand", "user.signingkey"];
/// The other sections that are read outside, or that bring in more.
const ALSO_READ: [&str; 7] = ["credential.*", "http.*", "url.*", "gpg.*", "ssh.*", "include.*", "includeif.*"];
/// Without one of these, another key or another server would be used.
const NEEDED_VARIABLES: [&str; 4] = ["HOME", "GIT_SSH_COMMAND", "GIT_SSH", "GNUPGHOME"];
/// The lines of ssh's and GnuPG's config that name a program.
const RUNNING_KEYWORDS: [&str; 8] = [
    "proxycommand",
    "match",
    "knownhostscommand",
    "pkcs11provider",
    "securitykeyprovider",
    "agent-program",
    "pinentry-program",
    "scdaemon-program",
];
const MAX_SCRIPT_BYTES: u64 = 256 << 10;
const MAX_INCLUDE_DEPTH: usize = 4;

struct Check<'a> {
    inputs: &'a Inputs<'a>,
    roots: Vec<PathBuf>,
    search_path: Vec<PathBuf>,
}

pub fn choose(
    inputs: &Inputs,
    access: &Access,
    bridge: &Bridge,
    files: &Config,
    user: &[ConfigEntry],
) -> Result<Outside> {
    let caller = inputs.caller;
    let mut check = Check { inputs, roots: links::final_write_roots(inputs, access), search_path: Vec::new() };
    let holds_written_file = |directory: &Path| {
        let directory = inputs.paths.resolve(directory).path;
        check
            .roots
            .iter()
            .any(|root| root.parent() == Some(&directory) && inputs.paths.kind(root) != FileKind::Directory)
    };
    let directories = std::env::split_paths(caller.var("PATH").unwrap_or("/usr/bin:/bin".as_ref()));
    check.search_path =
        directories.filter(|it| it.is_absolute() && !check.is_written(it) && !holds_written_file(it)).collect();
    check.git_settings(bridge, files, user)?;
    check.other_settings(bridge)?;

    let places = ["XDG_RUNTIME_DIR", "TMPDIR"].into_iter().filter_map(|name| caller.var(name)).map(Path::new);
    let is_fit = |it: &&Path| it.is_absolute() && inputs.paths.kind(it) == FileKind::Directory && !check.is_written(it);
    let scratch = places.chain(["/tmp", "/var/tmp", "/dev/shm"].map(Path::new)).find(is_fit);
    let scratch = scratch.ok_or_else(|| {
        Error::new("the command can write every temporary directory").help("set TMPDIR to one that it cannot")
    })?;
    let repository = inputs.repository.as_ref();
    Ok(Outside {
        search_path: std::env::join_paths(&check.search_path).unwrap_or_default(),
        withheld: links::variables_naming(inputs, |path| check.is_written(path)),
        scratch: scratch.into(),
        certificates: SYSTEM_BUNDLES.iter().find(|it| inputs.paths.kind(it.as_ref()).exists()).map(OsString::from),
        git_dir: repository.and_then(|it| it.git_dir.clone()).map(Into::into),
        common_dir: repository.and_then(|it| it.common_dir.clone()).map(Into::into),
    })
}

impl Check<'_> {
    fn git_settings(&self, bridge: &Bridge, files: &Config, user: &[ConfigEntry]) -> Result<()> {
        let for_remotes = FOR_REMOTES.iter().filter(|_| !bridge.remotes.is_empty());
        let keys: Vec<_> = for_remotes.chain(FOR_SIGNING.iter().filter(|_| bridge.sign.is_some())).collect();
        let is_read = |entry: &ConfigEntry| keys.iter().copied().chain(&ALSO_READ).any(|key| entry.is(key));
        for file in files.files.iter().filter(|file| self.is_written(file)) {
            if config::read(&self.inputs.paths.resolve(file).path).is_some_and(|entries| entries.iter().any(is_read)) {
                self.path(file, "your git config")?;
            }
        }
        for entry in user.iter().filter(|entry| keys.iter().any(|key| entry.is(key))) {
            let value = String::from_utf8_lossy(&entry.value);
            self.command(value.trim_start_matches('!'), &format!("git's {}", entry.key))?;
            if entry.is("credential.helper") {
                self.command(&format!("git-credential-{value}"), "git's credential.helper")?;
            }
        }
        for (name, value) in NEEDED_VARIABLES.iter().filter_map(|name| Some((name, self.inputs.caller.var(name)?))) {
            self.command(&value.to_string_lossy(), name)?;
        }
        self.command("git ssh ssh-keygen gpg gpgsm", "PATH")
    }

    /// Those that ssh and GnuPG read by themselves, each time that they start.
    fn other_settings(&self, bridge: &Bridge) -> Result<()> {
        let caller = self.inputs.caller;
        if bridge.remotes.iter().any(|remote| Web::parse(&remote.url).is_none()) {
            let files = caller.homes().map(|home| home.join(".ssh/config")).chain(["/etc/ssh/ssh_config".into()]);
            files.into_iter().try_for_each(|file| self.settings_file(&file, file.parent().unwrap_or(&file), 0))?;
        }
        if bridge.sign.as_ref().is_some_and(|format| format != "ssh") {
            let homes = caller.var("GNUPGHOME").map(PathBuf::from).into_iter();
            for home in homes.chain(caller.homes().map(|home| home.join(".gnupg"))) {
                let names = ["gpg.conf", "gpgsm.conf", "gpg-agent.conf"];
                names.iter().try_for_each(|name| self.settings_file(&home.join(name), &home, 0))?;
            }
        }
        Ok(())
    }

    /// A relative `Include` starts at `base`.
    fn settings_file(&self, path: &Path, base: &Path, depth: usize) -> Result<()> {
        self.path(path, "your config")?;
        let text = file::read(&self.inputs.paths.resolve(path).path, config::MAX_BYTES).unwrap_or_default();
        for line in String::from_utf8_lossy(&text).lines() {
            let (keyword, rest) = line.trim().split_once([' ', '\t', '=']).unwrap_or_default();
            let (keyword, rest) = (keyword.to_lowercase(), rest.trim_start_matches([' ', '\t', '=']));
            if RUNNING_KEYWORDS.contains(&keyword.as_str()) {
                self.command(rest, &shown(path))?;
            } else if keyword == "include" && depth < MAX_INCLUDE_DEPTH {
                for named in shell::commands(rest).iter().flatten().filter_map(|word| self.expanded(word, base)) {
                    let is_glob = |it: &Path| it.as_os_str().as_bytes().iter().any(|byte| b"*?[".contains(byte));
                    let top = named.ancestors().find(|it| !is_glob(it)).unwrap_or(&named);
                    let below = file::children(top).map(|(child, _)| child).filter(|_| top != named);
                    below.chain([top.into()]).try_for_each(|file| self.settings_file(&file, base, depth + 1))?;
                }
            }
        }
        Ok(())
    }

    /// Any word of it may be the program, or a script for it.
    fn command(&self, text: &str, whose: &str) -> Result<()> {
        let words = shell::commands(text).concat();
        let inner = words.iter().flat_map(|word| word.split([' ', '=']));
        for word in words.iter().map(String::as_str).chain(inner).chain([text]).filter(|word| !word.is_empty()) {
            // The programs outside start in the root.
            let named = self.expanded(word, Path::new("/")).filter(|_| word.contains('/'));
            let on_path = self.search_path.iter().map(|directory| directory.join(word));
            let found = || on_path.into_iter().find(|program| self.inputs.paths.kind(program).exists());
            let program = named.or_else(found);
            let interpreter = program.as_deref().and_then(|program| self.interpreter(program));
            program.iter().chain(&interpreter).try_for_each(|path| self.path(path, whose))?;
        }
        Ok(())
    }

    /// As that of a helper which was installed from a project's virtual environment.
    fn interpreter(&self, program: &Path) -> Option<PathBuf> {
        let script = file::read(&self.inputs.paths.resolve(program).path, MAX_SCRIPT_BYTES).ok()?;
        let name = script.strip_prefix(b"#!")?.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
        Some(Path::new("/").join(OsStr::from_bytes(name)))
    }

    fn expanded(&self, word: &str, base: &Path) -> Option<PathBuf> {
        let in_home =
            ["$HOME/", "${HOME}/", "%d/"].iter().find_map(|home| Some(format!("~/{}", word.strip_prefix(home)?)));
        config::path(in_home.as_deref().unwrap_or(word).as_ref(), base, self.inputs.caller)
    }

    fn path(&self, path: &Path, whose: &str) -> Result<()> {
        if !self.is_written(path) {
            return Ok(());
        }
        let what = format!("{whose} leads to {}, which a sandboxed command can write", shown(path));
        Err(Error::new(format!("cannot fetch, push or sign for the command: {what}"))
            .help("move it out of the workspace and of all else that is granted for writing"))
    }

    fn is_written(&self, path: &Path) -> bool {
        let resolved = self.inputs.paths.resolve(path);
        let is_device = resolved.kind == FileKind::Device;
        links::planted(&self.roots, &resolved).is_some() || !is_device && links::within(&self.roots, &resolved.path)
    }
}
