//! The command's environment, built from nothing.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::engine::EngineChoice;
use super::extras::Extras;
use super::inputs::Inputs;
use super::system::OWN;
use crate::error::{Error, Result};
use crate::origin::{Origin, Sourced};
use crate::plan::Variable;
use crate::plan::access::Authority::{self, System, User};
use crate::policy::or_default;
use crate::text::shown;

pub fn runtime_dir(engine: &EngineChoice) -> PathBuf {
    engine.scratch.as_ref().map_or_else(|| format!("/run/user/{}", engine.uid).into(), |dir| dir.join("run"))
}

/// The variables, and the names that the policy drops.
pub fn compile(inputs: &Inputs, home: &Path, extras: &Extras) -> Result<(Vec<Variable>, Vec<OsString>)> {
    let Inputs { defaults, engine, .. } = inputs;
    let (policy, callers) = (&inputs.policy.env, &inputs.caller.env);
    let mut env = BTreeMap::<OsString, (Option<OsString>, Authority, Origin)>::new();
    let mut pass = |name: &OsStr, authority, origin: &Origin| {
        if callers.contains_key(name) && !extras.withheld_env.iter().any(|withheld| name == withheld.as_str()) {
            env.insert(name.into(), (None, authority, origin.clone()));
        }
    };
    if let Some(inherit) = policy.inherit.as_ref().filter(|inherit| inherit.value) {
        callers.keys().for_each(|name| pass(name, User, &inherit.origin));
    }
    defaults.env.iter().for_each(|name| pass(name.as_ref(), System, &Origin::BuiltIn("the defaults")));
    extras
        .env
        .iter()
        .filter(|variable| variable.value.is_none())
        .for_each(|variable| pass(&variable.name, variable.authority, &variable.origin));
    for pattern in &policy.pass {
        let matches = matcher(pattern)?;
        callers.keys().filter(|name| matches(name)).for_each(|name| pass(name, User, &pattern.origin));
    }
    for variable in extras.env.iter().filter(|variable| variable.value.is_some()) {
        env.insert(variable.name.clone(), (variable.value.clone(), variable.authority, variable.origin.clone()));
    }
    let dropping = policy.drop.iter().map(matcher).collect::<Result<Vec<_>>>()?;
    let is_fixed = |name: &OsStr| extras.fixed_env.iter().any(|fixed| name == fixed.as_str());
    let dropped: Vec<_> =
        env.keys().filter(|name| !is_fixed(name) && dropping.iter().any(|matches| matches(name))).cloned().collect();
    env.retain(|name, _| dropped.binary_search(name).is_err());

    let temporary: PathBuf = engine.scratch.as_ref().map_or_else(|| "/tmp".into(), |dir| dir.join("tmp"));
    // As the caller spells it, since programs compare it with paths that they have stored.
    let spelled = inputs.caller.home.clone().filter(|own| inputs.paths.resolve(own).path == home);
    let home = spelled.unwrap_or_else(|| home.into());
    let ours = [
        ("HOME", home),
        ("TMPDIR", temporary.clone()),
        ("XDG_RUNTIME_DIR", runtime_dir(engine)),
        ("SANDBOX_RUN", "1".into()),
    ];
    for Sourced { value: (name, value), origin } in policy.set.iter().filter(|set| !is_fixed(set.value.0.as_ref())) {
        if ours.iter().any(|(own, _)| own == name) {
            return Err(Error::new(format!("cannot set {name}: the sandbox sets it"))
                .origin(origin)
                .help(format!("let the command change it: -- env {name}=... COMMAND")));
        }
        env.insert(name.into(), (Some(value.clone()), User, origin.clone()));
    }
    if let Some((Some(path), ..)) = env.get_mut(OsStr::new("PATH")) {
        extras.last_on_path.iter().for_each(|last| path.extend([OsStr::new(":"), last.as_os_str()]));
    }
    let mut amend = |name: &str, change: &dyn Fn(Option<&OsStr>) -> Option<OsString>| {
        let (value, authority, origin) = env.get(OsStr::new(name)).cloned().unwrap_or((None, System, OWN));
        let old = value.as_deref().or(inputs.caller.var(name).filter(|_| env.contains_key(OsStr::new(name))));
        if let Some(new) = change(old).filter(|new| Some(&**new) != old) {
            env.insert(name.into(), (Some(new), authority, origin));
        }
    };
    if let Some(first) = &extras.first_on_path {
        amend("PATH", &|old| Some([first.as_os_str(), old?].join(OsStr::new(":"))));
    }
    let mut java_options = extras.java_options.clone();
    if engine.scratch.is_some() {
        amend("PATH", &|old| std::env::join_paths(std::env::split_paths(old?).map(|it| inputs.inside(&it))).ok());
        // These ignore TMPDIR, and `/tmp` is closed.
        amend("TMUX_TMPDIR", &|old| Some(old.unwrap_or(temporary.as_os_str()).into()));
        java_options.push(java_option("java.io.tmpdir", &temporary));
    }
    if !java_options.is_empty() {
        let ours = || java_options.iter().map(OsString::as_os_str);
        amend("JAVA_TOOL_OPTIONS", &|old| Some(Vec::from_iter(ours().chain(old)).join(" ".as_ref())));
    }
    env.extend(ours.map(|(name, value)| (name.into(), (Some(value.into()), System, OWN))));
    let variables =
        env.into_iter().map(|(name, (value, authority, origin))| Variable { name, value, authority, origin });
    Ok((variables.collect(), dropped))
}

pub fn java_option(property: &str, path: &Path) -> OsString {
    OsString::from_iter([format!("-D{property}=").as_ref(), path.as_os_str()])
}

/// Whether the policy itself asks for this variable of the caller's, though it may drop it too.
pub fn is_asked(inputs: &Inputs, name: &str) -> bool {
    or_default(&inputs.policy.env.inherit) || is_among(&inputs.policy.env.pass, name)
}

pub fn is_passed(inputs: &Inputs, name: &str) -> bool {
    is_asked(inputs, name) && !is_among(&inputs.policy.env.drop, name)
}

fn is_among(patterns: &[Sourced<String>], name: &str) -> bool {
    patterns.iter().any(|pattern| matcher(pattern).is_ok_and(|matches| matches(name.as_ref())))
}

pub fn matcher(pattern: &Sourced<String>) -> Result<impl Fn(&OsStr) -> bool> {
    let glob = pattern.value.contains(['*', '?', '[', '{']).then(|| globset::Glob::new(&pattern.value)).transpose();
    let glob = glob.map_err(|error| {
        Error::new(shown(error.to_string())).origin(&pattern.origin).help("write a name, or a glob such as AWS_*")
    })?;
    let glob = glob.map(|glob| glob.compile_matcher());
    Ok(move |name: &OsStr| glob.as_ref().map_or(name == pattern.value.as_str(), |glob| glob.is_match(name)))
}
