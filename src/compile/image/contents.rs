//! The files and variables that make the caller at home on an image.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::Image;
use crate::compile::extras::{Extras, PlacementKind};
use crate::compile::inputs::Inputs;
use crate::compile::links;
use crate::compile::network::hosts_file;
use crate::compile::rules::Rules;
use crate::host::git::file;
use crate::origin::Origin;
use crate::plan::access::{Authority, Right, Rule};
use crate::plan::network::{Mode, Network};
use crate::plan::view::Content;
use crate::sys::accounts::rows;

const ORIGIN: Origin = Origin::BuiltIn("the image");
const MOST_LINKS: usize = 256;

pub fn add(image: &Image, rules: &Rules, network: &Network, is_agent: bool, extras: &mut Extras) {
    let inputs = rules.inputs;
    if !network.mode.has_gateway() {
        place_resolver(rules, network, extras);
    }
    let root_files = image.facts.root_files.iter().filter(|_| inputs.engine.uid == 0);
    for (path, text) in root_files.filter(|(path, _)| path.parent().is_some_and(|directory| image.has(directory))) {
        place(path, text.clone(), extras);
    }
    let own_shell = inputs.caller.var("SHELL").map(PathBuf::from).filter(|shell| shell.is_absolute());
    let shell = own_shell.iter().chain(&image.facts.shells).find(|shell| image.has(shell));
    let (name, home) = account(image, inputs, shell.map_or(Path::new("/bin/sh"), |shell| shell), extras);
    home.inspect(|home| link_home(image, rules, home, extras));

    // An agent's hooks are found there, also if the policy sets the image's `PATH`.
    if is_agent || !inputs.policy.env.set.iter().any(|set| set.value.0 == "PATH") {
        extras.last_on_path = shown_on_path(image, rules);
    }
    let mut variables = vec![("PATH", OsString::from(image.search_path()))];
    variables.extend(["USER", "LOGNAME"].map(|variable| (variable, name.clone().into())));
    variables.extend(shell.map(|shell| ("SHELL", shell.into())));
    if !image.facts.locales.iter().any(|locales| image.has(locales)) {
        let names = inputs.defaults.env.iter().filter(|name| *name == "LANG" || name.starts_with("LC_"));
        let is_missing = |locale: &OsStr| !matches!(locale.to_str(), Some("C" | "POSIX" | "C.UTF-8" | "C.utf8"));
        let missing = names.filter(|name| inputs.caller.var(name).is_some_and(is_missing));
        variables.extend(missing.map(|name| (name.as_str(), "C.UTF-8".into())));
    }
    for (variable, value) in variables {
        if !inputs.policy.env.pass.iter().any(|passed| passed.value == variable) {
            extras.set_env(variable, value, ORIGIN);
        }
    }
}

fn place(path: impl Into<PathBuf>, text: impl Into<Vec<u8>>, extras: &mut Extras) {
    extras.place(path, PlacementKind::File { content: Content::Bytes(text.into()), writable: false }, ORIGIN);
}

/// An image has those of the machine that built it, or empty ones.
fn place_resolver(Rules { inputs, access, .. }: &Rules, network: &Network, extras: &mut Extras) {
    place("/etc/hosts", hosts_file(network), extras);
    for path in ["/etc/hosts", "/etc/resolv.conf"].into_iter().filter(|_| network.mode == Mode::Host) {
        let source = inputs.paths.resolve(path.as_ref()).path;
        if let (None, Ok(text)) = (access.hiding(&source), std::fs::read(&source)) {
            place(path, text, extras);
        }
    }
}

/// Images keep toolchains and shell settings in the user's home. A role's home is left alone, since it outlasts the run.
fn link_home(image: &Image, Rules { inputs, access, .. }: &Rules, home: &Path, extras: &mut Extras) {
    let home = image.paths.resolve(&Path::new("/").join(home)).path;
    let rules = access.rules().filter(|rule| rule.effect.grants() || rule.is_explicit()).map(|rule| rule.path.clone());
    let taken: Vec<_> = rules
        .chain(extras.placements.iter().map(|placement| placement.target.clone()))
        .chain(inputs.aliases.iter().map(|alias| alias.target.clone()))
        .chain(inputs.policy.home.files.iter().map(|file| inputs.home.join(&file.destination)))
        .collect();
    if home.parent().is_none() || taken.contains(&inputs.home) || access.allows(&inputs.home, Right::Read) {
        return;
    }
    for (path, _) in file::children(&image.on_host(&home)).take(MOST_LINKS) {
        let name = path.file_name().unwrap_or_default();
        let link = inputs.home.join(name);
        if !taken.iter().any(|path| path.starts_with(&link)) {
            extras.place(link, PlacementKind::Link(home.join(name)), ORIGIN);
        }
    }
}

/// Those of the caller's directories that something is shown in.
fn shown_on_path(image: &Image, Rules { inputs, access, .. }: &Rules) -> Vec<PathBuf> {
    let is_shown = |directory: &PathBuf| {
        let path = inputs.paths.resolve(directory).path;
        let is_in_it =
            |rule: &Rule| rule.effect.grants() && rule.authority != Authority::System && rule.path.starts_with(&path);
        !links::within(&image.facts.relocated, &path)
            && (access.allows(&path, Right::Read) || access.rules().any(is_in_it))
    };
    let callers = std::env::split_paths(inputs.caller.var("PATH").unwrap_or_default());
    callers.filter(|directory| directory.is_absolute()).filter(is_shown).collect()
}

/// Adds the user and the group where the image lacks them. Gives the user's name, and the home in the image.
fn account(image: &Image, inputs: &Inputs, shell: &Path, extras: &mut Extras) -> (String, Option<PathBuf>) {
    let (uid, gid) = (inputs.engine.uid, if inputs.engine.uid == 0 { 0 } else { inputs.caller.gid });
    let is_plain = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    let callers = inputs.caller.var("USER").and_then(OsStr::to_str).filter(is_plain);
    let wanted = if uid == 0 { "root" } else { callers.unwrap_or("user") };
    let field = |path: &Path| path.to_string_lossy().replace([':', '\n'], "_");
    let mut name_in = |path: &str, id: u32, rest: String| {
        let (text, id) = (image.text(path).unwrap_or_default(), id.to_string());
        if let Some(fields) = rows(&text).find(|fields| fields.get(2) == Some(&&*id) && is_plain(&fields[0])) {
            return (fields[0].to_owned(), fields.get(5).map(PathBuf::from));
        }
        let name = if rows(&text).any(|fields| fields[0] == wanted) { format!("{wanted}{id}") } else { wanted.into() };
        let lines: String = text.lines().flat_map(|line| [line, "\n"]).collect();
        place(path, format!("{lines}{name}:x:{id}:{rest}\n"), extras);
        (name, None)
    };
    name_in("/etc/group", gid, String::new());
    name_in("/etc/passwd", uid, format!("{gid}::{}:{}", field(&inputs.home), field(shell)))
}
