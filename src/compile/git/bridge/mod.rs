//! `--allow-fetch`, `--allow-push` and `--sign`: what is granted, and what a user should know about it.

mod inside;
mod outside;

use super::Configs;
use crate::compile::extras::Extras;
use crate::compile::inputs::Inputs;
use crate::error::{Error, Result};
use crate::host::caller::Caller;
use crate::host::git::Repository;
use crate::host::git::config::{self, ConfigEntry, Loader};
use crate::host::git::remotes::{self, Address, Purpose};
use crate::host::paths::Resolver;
use crate::origin::{Origin, Sourced};
use crate::plan::Plan;
use crate::plan::access::{Access, Right};
use crate::plan::bridge::{Bridge, Pushable, Remote};
use crate::plan::network::{Network, Target};
use crate::policy::values::Push;
use crate::policy::{Git, History, or_default};
use crate::report::HostUse;
use crate::text::{listed, shown};

/// A run may have written the repository's config, so these count only in the user's.
const FOR_REMOTES: [&str; 5] = ["core.sshcommand", "credential.*", "http.*", "remote.uploadpack", "remote.receivepack"];
const FOR_SIGNING: [&str; 4] = ["user.signingkey", "gpg.format", "gpg.program", "gpg.defaultkeycommand"];

/// Also gives the settings that lead git inside to the bridge.
pub(super) fn compile(
    inputs: &Inputs,
    access: &Access,
    configs: &Configs,
    extras: &mut Extras,
) -> Result<(Option<Bridge>, Vec<ConfigEntry>)> {
    let asked = &inputs.policy.git;
    if !or_default(&asked.sign) {
        extras.notes.extend(unsigned(inputs, access, configs));
    }
    let Some(origin) = asked.first_grant() else { return Ok((None, Vec::new())) };
    check_means(inputs, access).map_err(|error| error.origin(origin))?;
    let loader = super::loader(inputs);
    let user = [configs.user.entries.clone(), loader.in_environment()].concat();
    let mut bridge = Bridge { fetch: asked.fetches().is_some(), push: pushable(asked)?, ..Bridge::default() };
    let mut remotes = if bridge.fetch { remotes::list(&loader, &user) } else { Vec::new() };
    remotes.retain(|remote| remote.purpose != Purpose::Push || bridge.push.is_some());
    let planned = |it: &remotes::Remote| Remote {
        name: it.name.clone(),
        url: remotes::public(&it.url),
        is_for_push: it.purpose == Purpose::Push,
    };
    bridge.remotes = remotes.iter().map(planned).collect();
    if let Some(origin) = asked.fetches().filter(|_| remotes.is_empty()) {
        extras.notes.push(format!("{origin} has no effect: the workspace has no remote over HTTPS or SSH"));
    }
    let is_cut = inputs.is_copy() && or_default(&inputs.policy.workspace.history) == History::Head;
    if let Some(origin) = asked.fetches().filter(|_| is_cut && !remotes.is_empty()) {
        let error = Error::new("cannot fetch or push: a copy with HEAD's history alone has no remotes").origin(origin);
        return Err(error.help("add --git-history all"));
    }
    if let Some(sign) = asked.sign.as_ref().filter(|sign| sign.value) {
        bridge.sign = Some(signature_format(&user).map_err(|error| error.origin(&sign.origin))?);
        if config::last(&configs.own.entries, "commit.gpgsign").is_some_and(|value| !config::is_true(value)) {
            extras.notes.push("this repository turns commit.gpgSign off, so only `git commit -S` signs".into());
        }
    }
    extras.notes.extend(passed_over(&bridge, &user, &configs.own.entries));
    bridge.outside = outside::choose(inputs, access, &bridge, &configs.user, &user).map_err(|it| it.origin(origin))?;
    let settings = inside::place(inputs, &bridge, &remotes, &user, extras);
    Ok((Some(bridge), settings))
}

/// Git's requests do not pass the gateway, so a deny of their host does not stop them.
pub fn denied_remote(bridge: &Bridge, network: &Network) -> Option<String> {
    bridge.remotes.iter().find_map(|remote| {
        let target = target_of(&remote.url)?;
        let deny = &network.deny.iter().find(|rule| rule.host.covers(&target))?.origin;
        let name = shown(&remote.name);
        Some(format!("{deny} does not keep git from the remote {name}; for that, drop --allow-fetch and --allow-push"))
    })
}

/// A hint for a run that was refused the host of a remote. Allowing that host gives git no credentials.
pub fn refused_remote(plan: &Plan, caller: &Caller, refused: &[HostUse]) -> Option<String> {
    let paths = Resolver::default();
    let Repository { git_dir, common_dir, .. } = Repository::enclosing(&plan.workspace, &paths)?;
    let loader = Loader { caller, paths: &paths, git_dir: git_dir.as_deref(), common_dir: common_dir.as_deref() };
    remotes::list(&loader, &loader.load_shared().entries).iter().find_map(|remote| {
        let target = target_of(&remote.url)?;
        refused.iter().find(|it| it.host == target.host.bare() && [0, target.port].contains(&it.port))?;
        let (host, name) = (target.host, shown(&remote.name));
        Some(format!(
            "{host} is git's remote {name}; to reach it with your credentials, use --allow-fetch or --allow-push"
        ))
    })
}

fn target_of(url: &str) -> Option<Target> {
    match Address::parse(url)? {
        Address::Http(web) => Target::from_authority(web.host, if web.scheme == "http" { 80 } else { 443 }),
        Address::Ssh { destination, port, .. } => {
            Target::from_authority(destination.rsplit('@').next()?, port.unwrap_or(22))
        }
    }
}

/// Git's helpers inside are our own program.
fn check_means(inputs: &Inputs, access: &Access) -> Result<()> {
    let cannot = |why: String| Error::new(format!("cannot fetch, push or sign for the command: {why}"));
    inputs.engine.check_own_sockets()?;
    let Some(program) = inputs.offered_program() else {
        return Err(cannot("the library has no program to put inside".into()).help("run the sandbox-run binary"));
    };
    let Some(rule) = access.hiding(program) else { return Ok(()) };
    Err(cannot(format!("git needs {}, which {} hides", shown(program), rule.origin)).help("install it somewhere else"))
}

fn pushable(asked: &Git) -> Result<Option<Pushable>> {
    let mut pushable = Pushable::default();
    for Sourced { value, origin } in &asked.push {
        match value {
            Push::Nothing => {}
            Push::AllButDefault => pushable.all_but_default = true,
            Push::Matching(glob) => pushable.globs.push(checked_glob(glob, origin)?),
        }
    }
    pushable.globs.sort();
    pushable.globs.dedup();
    Ok(asked.pushes().map(|_| pushable))
}

fn checked_glob(glob: &str, origin: &Origin) -> Result<String> {
    let whole = Pushable::whole(glob);
    let refuse = |why: String| {
        let error = Error::new(format!("cannot push to `{}`: {}", shown(glob), shown(why)));
        error.origin(origin).help("write a branch or a glob, such as agent/* or refs/tags/v*")
    };
    Pushable::matcher(&whole).map_err(refuse)?;
    Ok(whole)
}

fn signature_format(user: &[ConfigEntry]) -> Result<String> {
    let format = config::last(user, "gpg.format").map_or("openpgp".into(), shown);
    let has = |key| user.iter().any(|entry| entry.key == key && !entry.value.is_empty());
    match format.as_str() {
        "ssh" if has("user.signingkey") || has("gpg.defaultkeycommand") => Ok(format),
        "openpgp" | "x509" if has("user.signingkey") || has("user.email") => Ok(format),
        "ssh" | "openpgp" | "x509" => Err(Error::new("cannot sign: your own git config names no key")
            .help("name one with `git config --global user.signingKey KEY`; the repository's config does not count")),
        _ => Err(Error::new(format!("cannot sign: your gpg.format is `{format}`")).help("use ssh, openpgp or x509")),
    }
}

fn passed_over(bridge: &Bridge, user: &[ConfigEntry], own: &[ConfigEntry]) -> Option<String> {
    let for_remotes = FOR_REMOTES.iter().filter(|_| !bridge.remotes.is_empty());
    let keys: Vec<_> = for_remotes.chain(FOR_SIGNING.iter().filter(|_| bridge.sign.is_some())).collect();
    let differs = |entry: &&ConfigEntry| keys.iter().any(|key| entry.is(key)) && !user.contains(entry);
    let mut names: Vec<_> = own.iter().filter(differs).map(|entry| &entry.key).collect();
    names.dedup();
    (!names.is_empty()).then(|| {
        format!(
            "the repository's {} is not used outside; set it in your own git config, under includeIf if need be",
            listed(&names)
        )
    })
}

fn unsigned(inputs: &Inputs, access: &Access, Configs { user, own }: &Configs) -> Option<String> {
    let is_on = |config: &config::Config| config::last(&config.entries, "commit.gpgsign").map(config::is_true);
    let note = match is_on(own) {
        Some(true) => {
            "this repository signs its commits, and no key is inside; use --sign, or git commit --no-gpg-sign"
        }
        None if is_on(user)? => "you sign your commits, and those made inside are unsigned; to sign them, use --sign",
        _ => return None,
    };
    let can_commit = access.allows(inputs.repository.as_ref()?.git_dir.as_ref()?, Right::Write);
    // `sign: false` says that the user knows.
    (can_commit && inputs.policy.git.sign.is_none() && inputs.shares_config()).then(|| note.into())
}
