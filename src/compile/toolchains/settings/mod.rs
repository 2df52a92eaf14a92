//! The user's settings for package managers and other tools: private copies and variables, less their secrets.

mod filter;
mod syntax;

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::compile::env::is_passed;
use crate::compile::extras::{Extras, PlacementKind};
use crate::compile::links;
use crate::compile::rules::Rules;
use crate::error::{Error, Result};
use crate::host::git::file;
use crate::host::paths::{FileKind, joined};
use crate::host::toolchains::expand;
use crate::origin::Origin;
use crate::plan::access::{Effect, Right};
use crate::plan::network::{Mode, Network, Target};
use crate::plan::view::Content;
use crate::policy;
use crate::text::{listed, quoted, shown};
use filter::{Filter, Findings};
use syntax::Syntax;

const ORIGIN: Origin = Origin::BuiltIn("your settings for tools");

const MAX_BYTES: u64 = 1 << 20;

/// No syntax reads this, so the tool stops where it would otherwise turn to the public registry.
const STAND_IN: &str = "] sandbox-run could not read this file of yours\n";

/// `policies/tool-settings.json`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ToolSettings {
    files: Vec<SettingsFile>,
    secret: Vec<String>,
    proxies: Vec<String>,
    proxy_variables: Vec<String>,
    variables: Vec<String>,
    editor_variables: Vec<String>,
    desktop_editors: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct SettingsFile {
    path: PathBuf,
    moved_by: Vec<String>,
    syntax: Syntax,
    keep: Vec<String>,
    dropped: Vec<String>,
    certificates: Vec<String>,
    home_option: Option<(String, String)>,
    from_variable: Option<(String, String)>,
}

struct Carrier<'a> {
    data: &'a ToolSettings,
    rules: &'a Rules<'a>,
    network: &'a Network,
    /// The files and variables that lost the login for a registry in reach.
    without_login: Vec<PathBuf>,
    without_proxy: Vec<PathBuf>,
}

impl ToolSettings {
    pub fn load() -> Result<Self> {
        policy::data::load!("tool-settings.json")
    }

    pub fn needs_desktop(&self, editor: &[u8]) -> bool {
        let editor = String::from_utf8_lossy(editor);
        let program = editor.split_whitespace().next().and_then(|word| word.rsplit('/').next());
        self.desktop_editors.iter().any(|name| Some(name.as_str()) == program)
    }

    /// `in_trees` are the settings inside toolchains that are hidden for a secret. The access tree is final.
    pub fn carry(&self, rules: &Rules, network: &Network, in_trees: &[PathBuf], extras: &mut Extras) -> Result<()> {
        let mut carrier = Carrier { data: self, rules, network, without_login: Vec::new(), without_proxy: Vec::new() };
        for spec in &self.files {
            for (source, targets) in carrier.places(spec) {
                carrier.copy(spec, &source, targets, extras)?;
            }
            carrier.add_variable(spec, extras);
        }
        let name = |path: &Path| path.file_name()?.to_str().map(|name| name.trim_start_matches('.').to_owned());
        for source in in_trees {
            if let Some(spec) = self.files.iter().find(|spec| name(&spec.path) == name(source)) {
                carrier.copy(spec, source, vec![source.clone()], extras)?;
            }
        }
        carrier.variables(extras)?;
        carrier.explain_losses(&mut extras.notes);
        Ok(())
    }
}

impl Carrier<'_> {
    /// Each existing file of `spec`, and where the tool will look for it inside.
    fn places(&self, spec: &SettingsFile) -> Vec<(PathBuf, Vec<PathBuf>)> {
        let (inputs, caller) = (self.rules.inputs, self.rules.inputs.caller);
        let moved = spec.moved_by.iter().find_map(|place| {
            let (variable, rest) = place[1..].split_once('/').unwrap_or((&place[1..], ""));
            Some((variable, caller.cwd.join(caller.var(variable)?).join(rest).components().collect()))
        });
        let usual = || Some(("XDG_CONFIG_HOME", expand(&spec.path, caller)?));
        let Some((variable, named)): Option<(_, PathBuf)> = moved.or_else(usual) else { return Vec::new() };
        let mut sources = match named.parent().filter(|_| named.file_stem() == Some(OsStr::new("*"))) {
            Some(directory) if inputs.paths.kind(directory) == FileKind::Directory => {
                let files = file::children(directory).map(|(path, _)| path);
                files.filter(|path| path.extension() == named.extension()).collect()
            }
            Some(_) => Vec::new(),
            None => vec![named],
        };
        sources.retain(|source| inputs.paths.kind(source) == FileKind::File);
        sources.sort();
        let with_targets = |source: PathBuf| {
            let mut target = self.usual_target(spec);
            if target.file_stem() == Some(OsStr::new("*")) {
                target.set_file_name(source.file_name().unwrap_or_default());
            }
            let stays_moved = source != target && caller.var(variable).is_some() && is_passed(inputs, variable);
            let targets = [target].into_iter().chain(stays_moved.then(|| source.clone())).collect();
            (source, targets)
        };
        sources.into_iter().map(with_targets).collect()
    }

    fn copy(
        &mut self,
        spec: &SettingsFile,
        named: &Path,
        mut targets: Vec<PathBuf>,
        extras: &mut Extras,
    ) -> Result<()> {
        let Rules { inputs, access, write_roots, .. } = self.rules;
        let source = inputs.paths.resolve(named);
        let is_readable = access.allows(&source.path, Right::Read);
        // A store hides the file for its secrets alone. Any other rule is the user's word on all of it.
        let is_denied = |path: &Path| {
            access.covering(None, path).iter().any(|rule| matches!(rule.effect, Effect::DenyRead | Effect::Protected))
        };
        targets.retain(|target| !self.shows_the_hosts(target));
        if targets.is_empty() || !is_readable && (is_denied(&source.path) || is_denied(named)) {
            return Ok(());
        }
        let planted = links::planted(write_roots, &source).filter(|_| !links::within(write_roots, &source.path));
        let planted = planted.or_else(|| links::astray(inputs, named, &source).find(|_| !is_readable));
        let bytes = match planted {
            Some(link) => Err(format!("the link {} lies where a sandboxed command can write", shown(&link.path))),
            None => match file::read(&source.path, MAX_BYTES) {
                // The tool cannot read it outside either.
                Err(cause) if cause.kind() == ErrorKind::PermissionDenied => return Ok(()),
                read => read.map_err(|cause| cause.to_string()),
            },
        };
        let is_users = !links::within(write_roots, &source.path);
        let mut filter = Filter::new(self.data, spec, self.rules, self.network, &extras.withheld_env, is_users)?;
        let text = match bytes.and_then(|bytes| spec.syntax.filtered(&bytes, &mut filter)) {
            Ok(text) => text,
            Err(why) => self.stand_in(spec, named, &why, &mut extras.notes)?,
        };
        let Findings { lost_secret, lost_proxy, certificates } = filter.findings;
        extras.certificates.extend(certificates);
        self.without_login.extend((lost_secret && self.reaches_a_url_in(&text)).then(|| named.into()));
        self.without_proxy.extend(lost_proxy.then(|| named.into()));
        if text.is_empty() {
            return Ok(());
        }
        let is_listed = inputs.caller.has_passwd_line && inputs.engine.uid == inputs.caller.uid;
        if let Some((variable, option)) = &spec.home_option
            && !(is_listed && inputs.caller.account_home.as_ref() == Some(&inputs.home))
            && !is_passed(inputs, variable)
        {
            extras.set_env(variable, [option.as_ref(), inputs.home.as_os_str()].join(OsStr::new("")), ORIGIN);
        }
        targets.into_iter().for_each(|target| place_copy(target, text.clone(), extras));
        Ok(())
    }

    fn add_variable(&self, spec: &SettingsFile, extras: &mut Extras) {
        let is_set = |(variable, _): &&(String, String)| extras.env.iter().any(|set| set.name == variable.as_str());
        let Some((variable, setting)) = spec.from_variable.as_ref().filter(is_set) else { return };
        let (target, line) = (self.usual_target(spec), format!("{setting}=${{{variable}}}\n"));
        match extras.placements.iter_mut().find(|copy| copy.target == target).map(|copy| &mut copy.what) {
            Some(PlacementKind::File { content: Content::Bytes(text), .. }) => text.extend(line.bytes()),
            _ if self.shows_the_hosts(&target) => {}
            _ => place_copy(target, line, extras),
        }
    }

    fn usual_target(&self, spec: &SettingsFile) -> PathBuf {
        joined(&self.rules.inputs.home, spec.path.strip_prefix("~").unwrap_or(&spec.path))
    }

    /// Whether the policy shows a file of the host's there, as it is.
    fn shows_the_hosts(&self, target: &Path) -> bool {
        let Rules { inputs, access, .. } = self.rules;
        let real = inputs.paths.resolve(target);
        let is_granted = access.allows(target, Right::Read) && access.allows(&real.path, Right::Read);
        let is_mounted = inputs.aliases.iter().any(|alias| target.starts_with(&alias.target));
        is_granted && real.kind.exists() || is_mounted && access.hiding(&real.path).is_none()
    }

    /// What takes the place of a file that cannot be copied.
    fn stand_in(&self, spec: &SettingsFile, named: &Path, why: &str, notes: &mut Vec<String>) -> Result<String> {
        let may_name_registry = spec.keep.is_empty();
        // These tools pass over any line that they do not understand.
        if may_name_registry && spec.syntax == Syntax::Lines && self.network.mode != Mode::None {
            let message = format!("cannot copy {}, which may name a private registry: {why}", shown(named));
            return Err(Error::new(message).help(format!("to run without it, use --deny-read {}", quoted(named))));
        }
        notes.push(format!("{} is left out: {why}", shown(named)));
        Ok(if may_name_registry { STAND_IN.into() } else { String::new() })
    }

    fn variables(&mut self, extras: &mut Extras) -> Result<()> {
        let (data, inputs) = (self.data, self.rules.inputs);
        let of_proxies = data.proxy_variables.iter().filter(|_| self.network.mode == Mode::Host);
        let patterns: Vec<_> = data.variables.iter().chain(of_proxies).chain(&data.editor_variables).collect();
        for (name, value) in &inputs.caller.env {
            let Some(name) = name.to_str().filter(|name| patterns.iter().any(|it| matches(it, name))) else { continue };
            let is_withheld = extras.withheld_env.iter().any(|withheld| withheld == name);
            if !is_withheld && is_passed(inputs, name) || data.needs_desktop(value.as_encoded_bytes()) {
                continue;
            }
            let (spec, value) = (SettingsFile::default(), value.to_string_lossy());
            let filter = Filter::new(data, &spec, self.rules, self.network, &[], false)?;
            match filter.without_secrets(&value) {
                text if text == value => extras.pass_env(name, ORIGIN),
                text => {
                    self.without_login.extend(self.reaches_a_url_in(&text).then(|| name.into()));
                    extras.set_env(name, text, ORIGIN);
                }
            }
        }
        Ok(())
    }

    fn reaches_a_url_in(&self, text: &str) -> bool {
        let words = text.split(|c: char| c.is_whitespace() || "\"'=,|<>+".contains(c));
        let mut targets = words.filter(|word| word.contains("://")).filter_map(|url| Target::parse(url).ok());
        targets.any(|target| self.network.admit(&target).is_ok())
    }

    fn explain_losses(&self, notes: &mut Vec<String>) {
        if !self.without_login.is_empty() {
            notes.push(format!(
                "the logins in {} stay outside; if a registry asks for one, use --secret, --allow-credential FILE or --env NAME",
                listed(&self.without_login)
            ));
        }
        if !self.without_proxy.is_empty() && self.network.upstream.https.is_none() {
            let files = listed(&self.without_proxy);
            notes.push(format!("the proxy in {files} is not used; to send connections through it, export HTTPS_PROXY"));
        }
    }
}

fn place_copy(target: PathBuf, text: String, extras: &mut Extras) {
    extras.place(target, PlacementKind::File { content: Content::Bytes(text.into()), writable: true }, ORIGIN);
}

/// In either case. `pattern` may hold one `*`.
fn matches(pattern: &str, name: &str) -> bool {
    let is = |part: Option<&str>, wanted| part.is_some_and(|part| part.eq_ignore_ascii_case(wanted));
    match pattern.split_once('*') {
        _ if !is(name.get(..2), &pattern[..2]) => false,
        Some((start, end)) => {
            is(name.get(..start.len()), start) && is(name.get(name.len().saturating_sub(end.len())..), end)
        }
        None => name.eq_ignore_ascii_case(pattern),
    }
}
