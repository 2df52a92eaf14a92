//! Turns the flags into the policy's top layer.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::PolicyOptions;
use crate::error::{Error, Result};
use crate::policy::Place;
use crate::policy::document::*;
use crate::policy::forms::{Either, Pushes};
use crate::policy::values::Value;
use crate::text::shown;

impl PolicyOptions {
    pub(super) fn document(&self) -> Result<Document> {
        Ok(Document {
            workspace: Workspace {
                path: scalar("--workspace", &self.workspace),
                mode: scalar("--workspace-mode", &self.workspace_mode),
                history: scalar("--git-history", &self.git_history),
                snapshot: switch("--snapshot", self.snapshot)
                    .or_else(|| scalar("--no-snapshot", &self.no_snapshot.then_some(false))),
            },
            filesystem: Filesystem {
                base: scalar("--base", &self.base),
                rootfs: scalar("--rootfs", &self.rootfs),
                allow_read: paths("--allow-read", &self.allow_read),
                allow_write: paths("--allow-write", &self.allow_write),
                deny_read: paths("--deny-read", &self.deny_read),
                deny_write: paths("--deny-write", &self.deny_write),
                protected: paths("--protect", &self.protect),
                mounts: parsed("--mount", "SRC:DST, SRC:DST:ro or SRC:DST:rw", &self.mount, mount)?,
                sockets: paths("--allow-socket", &self.allow_socket),
                devices: list("--device", &self.device),
            },
            credentials: Credentials {
                stores: Vec::new(),
                allow: paths("--allow-credential", &self.allow_credential),
                secrets: parsed("--secret", "NAME=HOST", &self.secret, secret)?,
            },
            home: Home {
                files: parsed("--home-file", "SRC:DEST", &self.home_file, home_file)?,
                seed: parsed("--seed", "SRC or SRC:DST", &self.seed, seed)?,
                collect: parsed("--collect", "SRC:DEST", &self.collect, collect)?,
                ephemeral: switch("--ephemeral", self.ephemeral),
            },
            env: Env { inherit: switch("--inherit-env", self.inherit_env), ..env(&self.env)? },
            network: Network {
                mode: scalar("--network", &self.network),
                allow: list("--allow-host", &self.allow_host),
                deny: list("--deny-host", &self.deny_host),
                allow_requests: requests("--allow-request", &self.allow_request),
                deny_requests: requests("--deny-request", &self.deny_request),
                host_ports: list("--host-port", &self.host_port),
                publish: list("--publish", &self.publish),
                local_by_address: None,
            },
            git: Git {
                fetch: switch("--allow-fetch", self.allow_fetch),
                push: (!self.allow_push.is_empty()).then(|| Pushes(list("--allow-push", &self.allow_push))),
                forge: None,
                sign: switch("--sign", self.sign),
            },
            limits: Limits {
                memory: scalar("--memory", &self.memory),
                cpus: scalar("--cpus", &self.cpus),
                pids: scalar("--pids", &self.pids),
                timeout: scalar("--timeout", &self.timeout),
                requests: scalar("--max-requests", &self.max_requests),
                require_cgroup: None,
            },
            agent: Agent {
                name: scalar("--agent", &self.agent),
                login: scalar("--login", &self.login),
                mcp: list("--mcp", &self.mcp),
                share_history: switch("--share-history", self.share_history),
                hosted_tools: scalar("--no-hosted-tools", &self.no_hosted_tools.then_some(false)),
                ..Agent::default()
            },
            engine: scalar("--engine", &self.engine),
            nested: switch("--nested", self.nested),
            uid: scalar("--uid", &self.uid),
            audit: switch("--audit", self.audit),
            ..Document::default()
        })
    }
}

fn scalar<T: Clone>(flag: &'static str, value: &Option<T>) -> Scalar<T> {
    value.clone().map(|value| Place::Flag(flag).holding(value))
}

fn switch(flag: &'static str, given: bool) -> Scalar<bool> {
    scalar(flag, &given.then_some(true))
}

fn list<T: Clone>(flag: &'static str, values: &[T]) -> List<T> {
    values.iter().map(|value| Place::Flag(flag).holding(value.clone())).collect()
}

fn paths(flag: &'static str, paths: &[PathBuf]) -> Paths {
    paths.iter().map(|path| Place::Flag(flag).holding(Either::Short(path.clone()))).collect()
}

fn requests(flag: &'static str, rules: &[String]) -> List<Either<RequestRule>> {
    rules.iter().map(|rule| Place::Flag(flag).holding(Either::Short(rule.into()))).collect()
}

fn parsed<T>(
    flag: &'static str,
    form: &str,
    values: &[impl AsRef<OsStr>],
    parse: fn(&[u8]) -> Option<T>,
) -> Result<List<T>> {
    let entry = |value: &OsStr| match parse(value.as_bytes()) {
        Some(entry) => Ok(Place::Flag(flag).holding(entry)),
        None => Err(Error::new(format!("{flag} takes {form}, not `{}`", shown(value)))),
    };
    values.iter().map(|value| entry(value.as_ref())).collect()
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// The two sides of the colon at `at`, if neither is empty.
fn sides(text: &[u8], at: Option<usize>) -> Option<(PathBuf, PathBuf)> {
    let at = at.filter(|&at| at > 0 && at + 1 < text.len())?;
    Some((path(&text[..at]), path(&text[at + 1..])))
}

/// A host path and a path inside. The host's may hold a colon.
fn outside_inside(text: &[u8]) -> Option<(PathBuf, PathBuf)> {
    sides(text, text.iter().rposition(|&byte| byte == b':'))
}

fn mount(text: &[u8]) -> Option<Mount> {
    let writable = text.strip_suffix(b":rw");
    let (source, target) = outside_inside(writable.or_else(|| text.strip_suffix(b":ro")).unwrap_or(text))?;
    Some(Mount { source, target, write: writable.is_some() })
}

fn home_file(text: &[u8]) -> Option<HomeFile> {
    let (source, destination) = outside_inside(text)?;
    Some(HomeFile { destination, source: Some(source), content: None })
}

fn seed(text: &[u8]) -> Option<Either<Seed>> {
    if !text.contains(&b':') {
        return Some(Either::Short(path(text)));
    }
    let (source, target) = outside_inside(text)?;
    Some(Either::Long(Seed { source, target: Some(target), optional: false }))
}

fn collect(text: &[u8]) -> Option<Collect> {
    let (source, destination) = sides(text, text.iter().position(|&byte| byte == b':'))?;
    Some(Collect { source, destination, max_files: None, max_bytes: None })
}

fn secret(text: &[u8]) -> Option<Secret> {
    let (env, hosts) = str::from_utf8(text).ok()?.split_once('=').filter(|(_, hosts)| !hosts.is_empty())?;
    Some(Secret { env: env.to_owned(), hosts: hosts.split(',').map(str::to_owned).collect(), ..Secret::default() })
}

fn env(values: &[OsString]) -> Result<Env> {
    let (mut env, place) = (Env::default(), Place::Flag("--env"));
    for text in values {
        let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let name = parts.next().unwrap_or_default();
        let name = name.to_str().ok_or_else(|| place.error(format!("the name {} is not UTF-8", shown(name))))?;
        match parts.next() {
            Some(value) => env.set.0.push((place.holding(name), Value(value.to_owned()))),
            None => env.pass.push(place.holding(name)),
        }
    }
    Ok(env)
}
