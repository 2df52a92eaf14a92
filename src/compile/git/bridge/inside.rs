//! The settings that make git inside use our helpers. No URL changes, so `git remote -v` and `gh` see the real ones.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::compile::extras::{Extras, PlacementKind};
use crate::compile::inputs::Inputs;
use crate::host::git::config::{self, ConfigEntry};
use crate::host::git::remotes::{Purpose, Remote, public};
use crate::origin::Origin;
use crate::plan::bridge::{Bridge, HELPER};
use crate::plan::view::Content;
use crate::text::forwarding_script;

const ORIGIN: Origin = Origin::BuiltIn("git's way to the bridge");
/// Of the remote helper, and of the transfer agent for Git LFS.
const NAME: &str = "sandbox-run";
/// Keeps Git LFS from trying ssh, and tells its transfers for these remotes from any other.
const LFS_STAND_IN: &str = "https://sandbox-run.invalid/";

pub fn place(
    inputs: &Inputs,
    bridge: &Bridge,
    remotes: &[Remote],
    user: &[ConfigEntry],
    extras: &mut Extras,
) -> Vec<ConfigEntry> {
    let mut files = Files { inputs, extras };
    let mut settings = Vec::new();
    if !remotes.is_empty() {
        settings.extend(files.for_remotes(remotes));
    }
    if let Some(format) = &bridge.sign {
        let signer = |(format, program)| entry("gpg.program", format, files.script(program, &["sign", program]));
        settings.extend([("openpgp", "gpg"), ("x509", "gpgsm"), ("ssh", "ssh-keygen")].map(signer));
        let fixed = [("gpg.format", format.as_str()), ("user.signingkey", NAME), ("commit.gpgsign", "true")];
        settings.extend(fixed.map(|(key, value)| ConfigEntry::new(key, value)));
        settings.extend(user.iter().filter(|it| it.is("tag.gpgsign") || it.is("tag.forcesignannotated")).cloned());
    }
    settings
}

struct Files<'a> {
    inputs: &'a Inputs<'a>,
    extras: &'a mut Extras,
}

impl Files<'_> {
    fn for_remotes(&mut self, remotes: &[Remote]) -> Vec<ConfigEntry> {
        let mut settings = vec![
            // An alias is found whatever a login shell does to `PATH`.
            ConfigEntry::new(&format!("alias.remote-{NAME}"), [b"!", &self.script("remote", &["remote"])[..]].concat()),
            entry("protocol.allow", NAME, "always"),
            entry("lfs.path", format!("customtransfer.{NAME}"), self.script("lfs", &["lfs"])),
            // Each agent would log in by itself.
            entry("lfs.concurrent", format!("customtransfer.{NAME}"), "false"),
        ];
        let (mut by_repository, has_lfs) = (BTreeMap::<_, Vec<_>>::new(), self.has_lfs(remotes));
        for remote in remotes {
            let submodule = (remote.purpose == Purpose::Submodule).then_some(&remote.name);
            let entries = by_repository.entry(submodule).or_default();
            let new = of_remote(remote, has_lfs || submodule.is_some());
            entries.extend(Vec::from_iter(new.into_iter().filter(|entry| !entries.contains(entry))));
        }
        for (number, (submodule, entries)) in by_repository.into_iter().enumerate() {
            let file = self.add(&format!("remotes-{number}"), Content::Bytes(config::render(&entries)));
            settings.extend(self.conditions(submodule).into_iter().map(|it| entry("includeif.path", it, file.clone())));
        }
        settings
    }

    /// A run can write `.lfsconfig`, so the server that it names gets no login, and must not be swapped for another.
    fn has_lfs(&mut self, remotes: &[Remote]) -> bool {
        let tracked = self.inputs.repository.as_ref().and_then(|it| config::read(&it.worktree.join(".lfsconfig")));
        let names_server = tracked.iter().flatten().any(|entry| entry.key.ends_with("url"));
        let is_unconfirmed = names_server && remotes.iter().all(|remote| remote.lfs_url.is_none());
        self.extras.notes.extend(is_unconfirmed.then(|| {
            "the LFS server in .lfsconfig does not get your login; if you trust it, run `git config lfs.url URL`".into()
        }));
        !is_unconfirmed
    }

    /// For `includeIf`: the git directories of the repository, or of one of its submodules.
    fn conditions(&self, submodule: Option<&String>) -> Vec<Vec<u8>> {
        let Some(repository) = &self.inputs.repository else { return Vec::new() };
        let of_copy = self.inputs.is_copy().then(|| self.inputs.inside(&repository.worktree).join(".git"));
        let tops = repository.common_dir.iter().chain(&of_copy).map(|top| literal(top));
        let below = submodule.map(|name| literal(&Path::new("/modules").join(name))).unwrap_or_default();
        tops.flat_map(|top| ["", "/worktrees/*"].map(|it| [b"gitdir:", &top[..], it.as_bytes(), &below].concat()))
            .collect()
    }

    fn script(&mut self, name: &str, arguments: &[&str]) -> Vec<u8> {
        let program = self.inputs.generated_dir().join("bin").join(NAME);
        let words: Vec<_> =
            [program].into_iter().chain([&HELPER].into_iter().chain(arguments).map(PathBuf::from)).collect();
        self.add(name, Content::Script(forwarding_script("Git calls this. The work is done outside.", &words)))
    }

    /// Gives its path.
    fn add(&mut self, name: &str, content: Content) -> Vec<u8> {
        let path = self.inputs.generated_dir().join("git-helpers").join(name);
        self.extras.place(&path, PlacementKind::File { content, writable: false }, ORIGIN);
        path.as_os_str().as_bytes().into()
    }
}

fn of_remote(remote: &Remote, has_lfs: bool) -> Vec<ConfigEntry> {
    let name = if remote.purpose == Purpose::Submodule { "origin" } else { &remote.name };
    let mut entries = vec![entry("remote.vcs", name, NAME)];
    // The user's own rules stay outside, since they may hold a token.
    if public(&remote.url) != remote.written && public(&remote.written) == remote.written {
        let key = if remote.is_push_alias { "url.pushinsteadof" } else { "url.insteadof" };
        entries.push(entry(key, public(&remote.url), remote.written.as_str()));
    }
    if has_lfs {
        entries.push(entry("remote.lfsurl", name, LFS_STAND_IN));
        for url in remote.lfs_url.iter().map(|url| public(url)).chain([LFS_STAND_IN.into()]) {
            entries.push(entry("lfs.standalonetransferagent", url.as_str(), NAME));
            entries.push(entry("lfs.locksverify", url, "false"));
        }
    }
    entries
}

fn entry(key: &str, subsection: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> ConfigEntry {
    ConfigEntry { subsection: Some(subsection.into()), ..ConfigEntry::new(key, value) }
}

/// The pattern that matches `path`. A section's name cannot hold a new line.
fn literal(path: &Path) -> Vec<u8> {
    let escaped = |&byte: &u8| match byte {
        b'\n' => vec![b'?'],
        b'*' | b'?' | b'[' | b'\\' => vec![b'\\', byte],
        _ => vec![byte],
    };
    path.as_os_str().as_bytes().iter().flat_map(escaped).collect()
}
