//! The generated git config: who the caller is, and nothing that holds or fetches a secret.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::{Configs, GitData, hooks};
use crate::compile::extras::{Extras, PlacementKind};
use crate::compile::inputs::Inputs;
use crate::compile::secret_shapes::SecretShapes;
use crate::compile::toolchains::ToolSettings;
use crate::error::{Error, Result};
use crate::host::git::config::{self, ConfigEntry};
use crate::host::git::file;
use crate::host::paths::FileKind;
use crate::origin::Origin;
use crate::plan::access::{Access, Effect, Right, Rule};
use crate::plan::view::{Content, GENERATED_DIR};
use crate::policy::or_default;
use crate::text::{listed, shown};

const ORIGIN: Origin = Origin::BuiltIn("the generated git config");

const GLOBAL: &str = "GIT_CONFIG_GLOBAL";
/// Variables that make git look for the user's config somewhere else.
const MOVES_CONFIG: [&str; 2] = ["XDG_CONFIG_HOME", GLOBAL];

/// Files beside the config that git reads: the usual name, and the setting that names another.
const IGNORE: (&str, &str) = ("ignore", "core.excludesfile");
const ATTRIBUTES: (&str, &str) = ("attributes", "core.attributesfile");

const CERTIFICATES: &str = "http.sslcainfo";

pub struct Settings<'a> {
    pub inputs: &'a Inputs<'a>,
    pub access: &'a Access,
    pub configs: &'a Configs,
}

impl Settings<'_> {
    /// `ignored` holds the patterns that follow the user's own.
    pub fn place(
        &self,
        data: &GitData,
        ignored: Vec<u8>,
        to_bridge: Vec<ConfigEntry>,
        extras: &mut Extras,
    ) -> Result<()> {
        let inputs = self.inputs;
        data.variables.iter().for_each(|name| extras.pass_env(name, ORIGIN));
        let mut entries = self.entries(data);
        entries.extend(self.habits(data, &mut extras.notes)?);
        entries.extend(hooks::entry(inputs, self.access, self.configs)?);
        extras.certificates.extend(self.certificates());

        let usual = inputs.home.join(".config/git");
        let leaves_home = is_role_alone_in_home(inputs, extras);
        let is_taken = leaves_home || self.is_taken(&usual.join("config"));
        let directory = match inputs.engine.capabilities.has_mounts() {
            _ if !is_taken => usual.clone(),
            false => inputs.home.with_file_name("run/git"),
            true => Path::new(GENERATED_DIR).join("git"),
        };
        let signs = or_default(&inputs.policy.git.sign);
        if signs && inputs.set_value(GLOBAL).is_some() {
            let error =
                Error::new(format!("cannot sign commits: the policy sets {GLOBAL}, so git would not be told to"));
            return Err(error.help("bring that config in with --home-file FILE:.gitconfig"));
        }
        // Git would read that file after ours.
        let may_lose_signing = signs && self.is_asked_for(&inputs.home.join(".gitconfig"));
        if is_taken || self.is_moved() || may_lose_signing {
            extras.set_env(GLOBAL, directory.join("config"), ORIGIN);
            extras.fixed_env.extend(inputs.set_value(GLOBAL).is_none().then(|| GLOBAL.into()));
            let naming = |key, path: PathBuf| ConfigEntry::new(key, path.into_os_string().into_vec());
            entries.extend([IGNORE, ATTRIBUTES].map(|(name, key)| naming(key, directory.join(name))));
            // With that variable set, git would pass over a config that the policy brings in.
            let own = [usual.join("config"), inputs.home.join(".gitconfig")];
            let own = own.into_iter().filter(|own| leaves_home || self.is_asked_for(own));
            entries.extend(own.map(|own| naming("include.path", own)));
        }
        entries.extend(to_bridge);
        // Git renames over its config, which a mount point in a role's home would stop.
        if !is_taken && extras.placements.iter().any(|placement| placement.target == inputs.home) {
            extras.place(&directory, PlacementKind::PrivateDirectory, ORIGIN);
        }
        let files = [
            ("config", config::render(&entries)),
            (IGNORE.0, [self.users_file(IGNORE, &mut extras.notes).unwrap_or_default(), ignored].concat()),
            (ATTRIBUTES.0, self.users_file(ATTRIBUTES, &mut extras.notes).unwrap_or_default()),
        ];
        for (name, bytes) in files.into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
            let file = PlacementKind::File { content: Content::Bytes(bytes), writable: !is_taken };
            extras.place(directory.join(name), file, ORIGIN);
        }
        Ok(())
    }

    /// The user's aliases, editor and the like. They are commands, and a command may hold a key.
    fn habits(&self, data: &GitData, notes: &mut Vec<String>) -> Result<Vec<ConfigEntry>> {
        let is_habit = |entry: &&ConfigEntry| data.habits.iter().any(|pattern| entry.is(pattern));
        let mut habits: Vec<_> = self.configs.user.entries.iter().filter(is_habit).cloned().collect();
        let is_denied =
            |file: &PathBuf| self.access.hiding(&self.inputs.paths.resolve(file).path).is_some_and(Rule::is_explicit);
        if habits.is_empty() || !self.inputs.shares_config() {
            return Ok(Vec::new());
        } else if let Some(file) = self.configs.user.files.iter().find(|file| is_denied(file) && file.exists()) {
            notes.push(format!("git's aliases and editor are left out, since {} is hidden", shown(file)));
            return Ok(Vec::new());
        }
        let (shapes, tools, mut with_secrets) = (SecretShapes::load()?, ToolSettings::load()?, Vec::new());
        habits.retain(|entry| !(entry.key.ends_with(".editor") && tools.needs_desktop(&entry.value)));
        for entry in &mut habits {
            let (mut value, before) = (String::from_utf8_lossy(&entry.value).into(), with_secrets.len());
            shapes.remove_from(&mut value, &entry.key, &mut with_secrets);
            if with_secrets.len() > before {
                entry.value = value.as_str().unwrap_or_default().into();
            }
        }
        notes.extend((!with_secrets.is_empty()).then(|| {
            format!("a secret is cut out of git's {}; keep it in a variable, and use --secret", listed(&with_secrets))
        }));
        Ok(habits)
    }

    fn certificates(&self) -> impl Iterator<Item = PathBuf> {
        let Self { inputs, configs, .. } = self;
        let named =
            configs.user.entries.iter().filter(|it| it.key == CERTIFICATES && !configs.may_be_planted(inputs, &it.key));
        named.filter_map(|entry| config::path(OsStr::from_bytes(&entry.value), &inputs.workspace, inputs.caller))
    }

    fn entries(&self, data: &GitData) -> Vec<ConfigEntry> {
        let is_carried =
            |entry: &&ConfigEntry| data.carried.iter().chain(&data.filters).any(|pattern| entry.is(pattern));
        // What the repository includes may be out of view, where git passes over it without a word.
        let Configs { user, own } = self.configs;
        let is_hidden = |file: &PathBuf| self.access.hiding(&self.inputs.paths.resolve(file).path).is_some();
        let included = if own.included.is_empty() || own.files.iter().any(is_hidden) { &[][..] } else { &own.included };
        let carried = user.entries.iter().chain(included).filter(is_carried).cloned();
        data.generated.iter().map(|(key, value)| ConfigEntry::new(key, value.as_str())).chain(carried).collect()
    }

    /// Its content enters the sandbox, so it is held to the rules of an automatic grant.
    fn users_file(&self, (name, key): (&str, &str), notes: &mut Vec<String>) -> Option<Vec<u8>> {
        let Self { inputs, access, configs: Configs { user, .. } } = self;
        let path = match config::last(&user.entries, key) {
            Some(value) => config::path(value, &inputs.workspace, inputs.caller)?,
            None => inputs.caller.xdg_dir("XDG_CONFIG_HOME", ".config")?.join("git").join(name),
        };
        let resolved = Some(inputs.paths.resolve(&path)).filter(|resolved| resolved.kind == FileKind::File)?;
        let is_planted = |link: &Path| link.starts_with(&inputs.workspace) || access.allows(link, Right::Write);
        let decision = access.decide(&resolved.path, Right::Read);
        let is_hidden = decision.rule.is_some_and(|rule| rule.effect.hides());
        let bytes = match !decision.allowed && (is_hidden || resolved.links.iter().any(|link| is_planted(&link.path))) {
            true => Err("it is hidden, or a link in a write root leads to it".into()),
            false => file::read(&resolved.path, config::MAX_BYTES).map_err(|cause| cause.to_string()),
        };
        // A rule of the user's that hides it speaks for itself.
        let is_asked_for = decision.rule.is_some_and(|rule| rule.effect == Effect::DenyRead);
        let note =
            |why: &String| notes.extend((!is_asked_for).then(|| format!("git's {} is left out: {why}", shown(&path))));
        bytes.inspect_err(note).ok()
    }

    /// Whether the policy shows or hides something else at `path`.
    fn is_taken(&self, path: &Path) -> bool {
        self.access.decide(path, Right::Read).rule.is_some_and(|rule| rule.effect != Effect::Private)
            || self.targets().any(|target| path.starts_with(target))
    }

    /// Whether the policy names this config file or git's own directory, and not just a tree that happens to hold it.
    fn is_asked_for(&self, path: &Path) -> bool {
        let names = |named: &Path| named == path || path.parent() == Some(named) && named.ends_with("git");
        let typed = self.inputs.policy.filesystem.allow_read.iter().map(|grant| &grant.path);
        let matched = self.access.rules().filter(|it| it.effect.grants() && it.is_explicit()).map(|it| &it.path);
        typed.chain(matched).any(|named| names(named)) || self.targets().any(|named| names(&named))
    }

    fn targets(&self) -> impl Iterator<Item = PathBuf> {
        let Inputs { policy, home, .. } = self.inputs;
        let files = policy.home.files.iter().map(|file| &file.destination);
        let seeds = policy.home.seed.iter().map(|seed| seed.target.as_ref().unwrap_or(&seed.source));
        files.chain(seeds).chain(policy.filesystem.mounts.iter().map(|mount| &mount.target)).map(|path| home.join(path))
    }

    fn is_moved(&self) -> bool {
        let env = &self.inputs.policy.env;
        let may_pass = |name| {
            or_default(&env.inherit) || env.pass.iter().any(|pass| pass.value == name || pass.value.contains('*'))
        };
        MOVES_CONFIG.into_iter().any(|name| {
            self.inputs.set_value(name).is_some() || may_pass(name) && self.inputs.caller.var(name).is_some()
        })
    }
}

/// Without mounts, a file of ours in the home would keep the role's directory from being the home itself. A role that has
/// a `.gitconfig` still gets ours there, or `git config --global` would no longer write to the role's.
fn is_role_alone_in_home(inputs: &Inputs, extras: &Extras) -> bool {
    let mut in_home = extras.placements.iter().filter(|it| it.target.starts_with(&inputs.home)).map(|it| &it.what);
    !inputs.engine.capabilities.has_mounts()
        && inputs.policy.home.files.is_empty()
        && matches!(
            (in_home.next(), in_home.next()),
            (Some(PlacementKind::RoleDirectory(role)), None) if !inputs.paths.kind(&role.join(".gitconfig")).exists()
        )
}
