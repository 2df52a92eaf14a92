//! Lays one document on top of a policy: lists add up, and for a scalar the last wins.

use std::cell::Cell;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use super::document::{self, Document, List, PathEntry, Paths, Scalar};
use super::forms::Either;
use super::tree::{MAX_RULES, too_many_rules};
use super::{
    At, Collect, Device, HomeFile, HomeFileSource, Mount, PathRule, Policy, Secret, SecretSource, Seed, Setting,
    Surroundings,
};
use crate::error::{Error, Result};
use crate::origin::Sourced;
use crate::text::shown;

/// How one document's paths are read.
pub struct Layer<'a> {
    around: Surroundings<'a>,
    /// Where relative paths start. Empty leaves them relative, and so to the workspace.
    start: &'a Path,
    /// The entries of every list so far, those of lower layers too.
    rules: Cell<usize>,
    is_built_in: bool,
}

impl<'a> Layer<'a> {
    pub fn of_file(around: Surroundings<'a>) -> Self {
        Self { around, start: Path::new(""), rules: Cell::new(0), is_built_in: false }
    }

    pub fn of_built_in(around: Surroundings<'a>) -> Self {
        Self { is_built_in: true, ..Self::of_file(around) }
    }

    pub fn of_flags(around: Surroundings<'a>) -> Self {
        Self { start: around.cwd, ..Self::of_file(around) }
    }

    /// Merges every key but `extends` and `roles`, which are layers of their own.
    pub fn merge(&self, document: &Document, policy: &mut Policy) -> Result<()> {
        // Everything is taken apart by name here, so a new key does not compile until it is merged.
        let Document {
            workspace,
            filesystem,
            credentials,
            home,
            env,
            network,
            git,
            limits,
            agent,
            expect,
            engine,
            nested,
            uid,
            audit,
            schema: _,
            version: _,
            extends: _,
            roles: _,
        } = document;
        self.rules.set(policy.rule_count);
        self.workspace(workspace, &mut policy.workspace)?;
        self.filesystem(filesystem, &mut policy.filesystem)?;
        self.credentials(credentials, &mut policy.credentials)?;
        self.home(home, &mut policy.home)?;
        self.expect(expect, &mut policy.expect)?;
        self.env(env, &mut policy.env)?;
        self.network(network, &mut policy.network)?;
        merge_git(git, &mut policy.git)?;
        merge_limits(limits, &mut policy.limits);
        merge_agent(agent, self.is_built_in, &mut policy.agent);
        if let Some(uid) = uid.as_ref().filter(|uid| uid.value == u32::MAX) {
            return Err(uid.place.error(format!("{} is not a valid uid", uid.value)));
        }
        set(&mut policy.uid, uid);
        set(&mut policy.engine, engine);
        set(&mut policy.nested, nested);
        set(&mut policy.audit, audit);
        policy.rule_count = self.rules.get();
        if policy.rule_count > MAX_RULES { Err(too_many_rules()) } else { Ok(()) }
    }

    fn workspace(&self, from: &document::Workspace, to: &mut super::Workspace) -> Result<()> {
        let document::Workspace { path, mode, history, snapshot } = from;
        if let Some(path) = path {
            let absolute = Self::of_flags(self.around).path(path).map_err(|error| error.origin(&path.place))?;
            to.path = Some(path.sourced(absolute));
        }
        set(&mut to.mode, mode);
        set(&mut to.history, history);
        set(&mut to.snapshot, snapshot);
        Ok(())
    }

    fn filesystem(&self, from: &document::Filesystem, to: &mut super::Filesystem) -> Result<()> {
        let document::Filesystem {
            base,
            rootfs,
            allow_read,
            allow_write,
            deny_read,
            deny_write,
            protected,
            mounts,
            sockets,
            devices,
        } = from;
        set(&mut to.base, base);
        if let Some(rootfs) = rootfs {
            to.rootfs = Some(rootfs.sourced(self.path(rootfs).map_err(|error| error.origin(&rootfs.place))?));
        }
        self.rules(&mut to.allow_read, allow_read)?;
        self.rules(&mut to.allow_write, allow_write)?;
        self.rules(&mut to.deny_read, deny_read)?;
        self.rules(&mut to.deny_write, deny_write)?;
        self.rules(&mut to.protected, protected)?;
        self.add(&mut to.sockets, sockets, |entry| self.rule(entry, false))?;
        self.add(&mut to.mounts, mounts, |mount| {
            let document::Mount { source, target, write } = &mount.value;
            Ok(Mount {
                source: self.path(source)?,
                target: self.path(target)?,
                write: *write,
                origin: mount.place.origin(),
            })
        })?;
        self.add(&mut to.devices, devices, |device| {
            let is_gpu = device.as_os_str().eq_ignore_ascii_case("gpu");
            Ok(device.sourced(if is_gpu { Device::Gpu } else { Device::Node(self.path(device)?) }))
        })
    }

    fn credentials(&self, from: &document::Credentials, to: &mut super::Credentials) -> Result<()> {
        let document::Credentials { stores, allow, secrets } = from;
        self.rules(&mut to.stores, stores)?;
        self.add(&mut to.allow, allow, |entry| self.rule(entry, false))?;
        self.add(&mut to.secrets, secrets, |secret| self.secret(secret))?;
        for secret in &to.secrets[to.secrets.len() - secrets.len()..] {
            if let SecretSource::File(path) = &secret.source {
                let (path, origin) = (path.into(), secret.origin.clone());
                to.stores.push(PathRule { path, glob: None, optional: true, best_effort: false, origin });
            }
        }
        Ok(())
    }

    fn secret(&self, secret: &At<document::Secret>) -> Result<Secret> {
        let document::Secret { env, hosts, from, optional, ttl } = &secret.value;
        let env = variable_name(env)?;
        let wrong = |what: &str| Err(Error::new(format!("the secret {} {what}", shown(&env))));
        let text = |path: PathBuf| {
            path.into_os_string().into_string().map_err(|path| Error::new(format!("{} is not UTF-8", shown(path))))
        };
        let word = |word: &String| match word.starts_with("~/") {
            true => text(self.around.expand(word.as_ref())?),
            false => Ok(word.clone()),
        };
        let source = match from.as_ref().map(|from| (&from.file, from.command.as_deref())) {
            _ if hosts.is_empty() => return wrong("has no host to go to"),
            None if ttl.is_some() => return wrong("has a `ttl`, but no `from` to fetch it again"),
            None => SecretSource::Env,
            Some((Some(file), None)) => SecretSource::File(text(self.path(file)?)?),
            Some((None, Some(argv @ [program, ..]))) if !program.is_empty() => {
                SecretSource::Command(argv.iter().map(word).collect::<Result<_>>()?)
            }
            Some(_) => return wrong("needs either a `file` or a `command` with a program in `from`, and not both"),
        };
        let (ttl, origin) = (ttl.map(|time| time.0), secret.place.origin());
        Ok(Secret { env, hosts: hosts.clone(), source, optional: *optional, ttl, origin })
    }

    fn home(&self, from: &document::Home, to: &mut super::Home) -> Result<()> {
        let document::Home { files, seed, collect, ephemeral } = from;
        set(&mut to.ephemeral, ephemeral);
        self.add(&mut to.files, files, |file| self.home_file(file))?;
        self.add(&mut to.seed, seed, |seed| self.seed(seed))?;
        self.add(&mut to.collect, collect, |collect| {
            let document::Collect { source, destination, max_files, max_bytes } = &collect.value;
            Ok(Collect {
                source: self.around.in_home(source)?,
                destination: self.path(destination)?,
                is_directory: ends_with_slash(destination),
                max_files: max_files.map(NonZeroU64::get),
                max_bytes: max_bytes.map(|size| size.0),
                origin: collect.place.origin(),
            })
        })
    }

    fn home_file(&self, file: &At<document::HomeFile>) -> Result<HomeFile> {
        let document::HomeFile { destination, source, content } = &file.value;
        let from = match (source, content) {
            (Some(source), None) => HomeFileSource::File(self.path(source)?),
            (None, Some(content)) => HomeFileSource::Content(content.clone()),
            _ => return Err(Error::new("a home file needs either `source` or `content`, and not both")),
        };
        let name = source.as_ref().filter(|_| ends_with_slash(destination)).and_then(|source| source.file_name());
        let destination = PathBuf::from_iter(self.around.in_home(destination)?.iter().chain(name));
        if destination.as_os_str().is_empty() {
            return Err(Error::new("a home file's destination must name a file, not the home itself"));
        }
        Ok(HomeFile { destination, from, origin: file.place.origin() })
    }

    fn seed(&self, seed: &At<Either<document::Seed>>) -> Result<Seed> {
        let (source, target, optional) = match &seed.value {
            Either::Short(source) => (source, None, false),
            Either::Long(document::Seed { source, target, optional }) => (source, target.as_ref(), *optional),
        };
        let target = target.map(|target| match self.around.expand(target)? {
            absolute if absolute.is_absolute() && !target.starts_with("~") => Ok(absolute),
            _ => self.around.in_home(target),
        });
        Ok(Seed { source: self.path(source)?, target: target.transpose()?, optional, origin: seed.place.origin() })
    }

    fn expect(&self, from: &document::Expect, to: &mut super::Expect) -> Result<()> {
        let document::Expect { read, write, hosts, denied } = from;
        for (to, from) in [(&mut to.read, read), (&mut to.write, write), (&mut to.denied, denied)] {
            self.add(to, from, |path| Ok(path.sourced(self.path(path)?)))?;
        }
        self.add(&mut to.hosts, hosts, copied)
    }

    fn rules(&self, to: &mut Vec<PathRule>, from: &Paths) -> Result<()> {
        self.add(to, from, |entry| self.rule(entry, true))
    }

    fn rule(&self, entry: &At<Either<PathEntry>>, takes_globs: bool) -> Result<PathRule> {
        let (written, &PathEntry { optional, literal, ref except, best_effort, path: _ }) = match &entry.value {
            Either::Short(path) => (path, &PathEntry::default()),
            Either::Long(long) => (&long.path, long),
        };
        let (path, glob) = match takes_globs && !literal {
            true => self.around.expand_glob(written, except)?,
            false => (self.around.expand(written)?, None),
        };
        if glob.is_none() && !except.is_empty() {
            return Err(Error::new(format!("`except` needs a glob, and {} is a plain path", shown(written)))
                .help("to make an exception below a directory, add a deeper rule"));
        }
        Ok(PathRule { path: self.placed(&path), glob, optional, best_effort, origin: entry.place.origin() })
    }

    fn path(&self, written: &Path) -> Result<PathBuf> {
        Ok(self.placed(&self.around.expand(written)?))
    }

    fn placed(&self, path: &Path) -> PathBuf {
        self.start.components().chain(path.components()).collect()
    }

    fn env(&self, from: &document::Env, to: &mut super::Env) -> Result<()> {
        let document::Env { pass, set: values, drop, inherit } = from;
        set(&mut to.inherit, inherit);
        self.rules.update(|count| count + values.0.len());
        for (name, value) in &values.0 {
            let checked = variable_name(name).map_err(|error| error.origin(&name.place))?;
            to.set.push(name.sourced((checked, value.0.clone())));
        }
        self.add(&mut to.pass, pass, |name| Ok(name.sourced(variable_name(name)?)))?;
        self.add(&mut to.drop, drop, |name| Ok(name.sourced(variable_name(name)?)))
    }

    fn network(&self, from: &document::Network, to: &mut super::Network) -> Result<()> {
        let document::Network {
            mode,
            allow,
            deny,
            allow_requests,
            deny_requests,
            host_ports,
            publish,
            local_by_address,
        } = from;
        set(&mut to.mode, mode);
        set(&mut to.local_by_address, local_by_address);
        self.add(&mut to.allow, allow, copied)?;
        self.add(&mut to.deny, deny, copied)?;
        self.add(&mut to.allow_requests, allow_requests, copied)?;
        self.add(&mut to.deny_requests, deny_requests, |rule| match &rule.value {
            Either::Long(long) if long.mutations.as_ref().is_some_and(Vec::is_empty) => {
                let help = "name those that may not run; to let none run, give an allow rule the empty list";
                Err(Error::new("a deny with an empty list of `mutations` denies nothing").help(help))
            }
            _ => copied(rule),
        })?;
        self.add(&mut to.host_ports, host_ports, copied)?;
        self.add(&mut to.publish, publish, copied)
    }

    fn add<T, U>(&self, to: &mut Vec<U>, from: &List<T>, convert: impl Fn(&At<T>) -> Result<U>) -> Result<()> {
        self.rules.update(|count| count + from.len());
        for entry in from {
            to.push(convert(entry).map_err(|error| error.origin(&entry.place))?);
        }
        Ok(())
    }
}

fn merge_git(from: &document::Git, to: &mut super::Git) -> Result<()> {
    let document::Git { fetch, push, forge, sign } = from;
    set(&mut to.forge, forge);
    set(&mut to.fetch, fetch);
    set(&mut to.sign, sign);
    // So that a glob narrows the `github` policy.
    if let Some(push) = push {
        to.push = push.0.iter().map(|entry| entry.sourced(entry.value.clone())).collect();
    }
    match fetch.as_ref().filter(|fetch| !fetch.value) {
        Some(fetch) if push.is_some() && to.pushes().is_some() => {
            let error = Error::new("git cannot push without being able to fetch").origin(&fetch.place);
            return Err(error.help("drop git.fetch, or set git.push to false"));
        }
        Some(_) => to.push.clear(),
        None => {}
    }
    Ok(())
}

fn merge_limits(from: &document::Limits, to: &mut super::Limits) {
    let document::Limits { memory, cpus, pids, timeout, requests, require_cgroup } = from;
    set_as(&mut to.requests, requests, |count| count.get());
    set_as(&mut to.memory, memory, |size| size.0);
    set_as(&mut to.cpus, cpus, |cpus| cpus.0);
    set_as(&mut to.pids, pids, |count| count.get());
    set_as(&mut to.timeout, timeout, |time| time.0);
    set(&mut to.require_cgroup, require_cgroup);
}

fn merge_agent(from: &document::Agent, is_built_in: bool, to: &mut super::Agent) {
    let was_asked = to.hosted_tools.as_ref().is_some_and(|set| !set.value) && !to.hosted_tools_is_default;
    let document::Agent { name, login, share_config, trust_workspace, mcp, share_history, briefing, hosted_tools } =
        from;
    set(&mut to.hosted_tools, hosted_tools);
    if hosted_tools.is_some() {
        // A default does not weaken what a lower layer has asked for.
        to.hosted_tools_is_default = is_built_in && !was_asked;
    }
    set(&mut to.briefing, briefing);
    set(&mut to.name, name);
    set(&mut to.login, login);
    set(&mut to.share_config, share_config);
    set(&mut to.trust_workspace, trust_workspace);
    to.mcp.extend(mcp.iter().map(|name| name.sourced(name.value.clone())));
    set(&mut to.share_history, share_history);
}

fn variable_name(name: &str) -> Result<String> {
    match name.split_once('=') {
        // What follows may be a secret, so it is not repeated.
        Some((name, _)) => Err(Error::new(format!("a variable's name cannot hold `=`: {}=...", shown(name)))
            .help("to give a value, use env.set")),
        None if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c.is_control() || c == ',') => {
            Err(Error::new(format!("`{}` is not a variable's name", shown(name))).help("give one name at a time"))
        }
        None if name.starts_with('!') => {
            Err(Error::new(format!("`{}` is not a variable's name", shown(name))).help("leave one out with env.drop"))
        }
        None => Ok(name.to_owned()),
    }
}

fn set<T: Clone>(to: &mut Setting<T>, from: &Scalar<T>) {
    set_as(to, from, T::clone);
}

fn set_as<T, U>(to: &mut Setting<U>, from: &Scalar<T>, convert: impl Fn(&T) -> U) {
    if let Some(from) = from {
        *to = Some(from.sourced(convert(from)));
    }
}

fn copied<T: Clone>(entry: &At<T>) -> Result<Sourced<T>> {
    Ok(entry.sourced(entry.value.clone()))
}

fn ends_with_slash(written: &Path) -> bool {
    written.as_os_str().as_encoded_bytes().ends_with(b"/")
}
