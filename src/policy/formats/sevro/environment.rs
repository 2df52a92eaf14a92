//! sevro's `environment`: the names that it refuses, and the variables that paths may use.

use std::collections::HashMap;
use std::ffi::OsString;

use super::{RUNTIME_ROOT, at_most};
use crate::error::Result;
use crate::policy::At;
use crate::policy::formats::Translation;
use crate::policy::formats::translation::variable_name;
use crate::policy::tree::Node;
use crate::policy::values::Value;
use crate::text::shown;

const NAMES: &str = "HOME TMPDIR TMPPREFIX TMP TEMP CODEX_HOME CODEX_THREAD_ID CLAUDE_CONFIG_DIR CLAUDE_EFFORT BASH_ENV \
                     ENV ZDOTDIR NODE_OPTIONS BUN_OPTIONS UV_OFFLINE";
const PREFIXES: &str = "GIT_CONFIG LD_ DYLD_ CLAUDE_CODE_ SEVRO_CODEX_ SEVRO_NATIVE_ SEVRO_CANDIDATE_";
const PARTS: &str = "KEY SECRET TOKEN PASSWORD CREDENTIAL AUTH";

const RUNTIME: &str = "{{sevro.runtime}}";
const MAX_VARIABLES: usize = 64;
const MAX_VALUE_BYTES: usize = 8192;

/// The variables that the file declares.
pub struct Environment(HashMap<String, OsString>);

impl Environment {
    pub fn read(tree: &Node, to: &mut Translation) -> Result<Self> {
        let (mut declared, env) = (HashMap::new(), &mut to.document.env);
        let place = tree.place.under("the format's defaults");
        env.inherit = place.setting(false);
        for name in at_most(MAX_VARIABLES, tree.list("environment.inherit")?)? {
            env.pass.push(allowed(&name)?);
            match to.around.env.get(std::ffi::OsStr::new(&name.value)) {
                Some(value) => drop(declared.insert(name.value, value.clone())),
                None if to.purpose.import => {}
                None => {
                    return Err(name.place.error(format!("the variable {} is not set", name.value)).help("export it"));
                }
            }
        }
        let set = tree.named::<String>("environment.set")?;
        at_most(MAX_VARIABLES, set.iter().map(|(name, _)| name.clone()).collect())?;
        let home = to.around.home().map(|home| home.to_string_lossy().into_owned())?;
        for (name, value) in set {
            if value.len() > MAX_VALUE_BYTES || value.contains('\0') {
                return Err(name.place.error(format!("a value is at most {MAX_VALUE_BYTES} bytes, with no NUL")));
            }
            let value = OsString::from(placed(&value, &home));
            env.set.0.push((allowed(&name)?, Value(value.clone())));
            declared.insert(name.value, value);
        }
        for name in ["UV_OFFLINE", "PYTHONDONTWRITEBYTECODE"].into_iter().filter(|name| !declared.contains_key(*name)) {
            env.set.0.push((place.holding(name), Value("1".into())));
        }
        Ok(Self(declared))
    }

    pub fn expand(&self, path: &At<String>) -> Result<OsString> {
        let mut pieces = path.split("${");
        let mut expanded = OsString::from(pieces.next().unwrap_or_default());
        for piece in pieces {
            let (name, rest) = piece.split_once('}').unwrap_or(("", piece));
            let value = self.0.get(name).filter(|value| !value.is_empty()).ok_or_else(|| {
                let error = path.place.error(format!("cannot expand {}", shown(&path.value)));
                error.help("a ${NAME} must be declared under `environment`, and not be empty")
            })?;
            expanded.extend([value.as_os_str(), rest.as_ref()]);
        }
        Ok(expanded)
    }
}

/// The runtime root's `home` and `tmp` are the sandbox's own.
fn placed(value: &str, home: &str) -> String {
    let mut pieces = value.split(RUNTIME);
    let mut placed = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let after =
            |name| piece.strip_prefix(name).filter(|rest: &&str| rest.is_empty() || rest.starts_with(['/', ':']));
        let own = after("/home").map(|rest| [home, rest]).or(after("/tmp").map(|rest| ["/tmp", rest]));
        placed.extend(own.unwrap_or([RUNTIME_ROOT, piece]));
    }
    placed
}

fn allowed(name: &At<String>) -> Result<At<String>> {
    let (name, upper) = (variable_name(name)?, name.to_ascii_uppercase());
    let is_refused = NAMES.split(' ').any(|own| upper == own)
        || PREFIXES.split(' ').any(|prefix| upper.starts_with(prefix))
        || PARTS.split(' ').any(|part| upper.contains(part));
    if is_refused || name.len() > 128 {
        let error = name.place.error(format!("sevro refuses the variable {}", name.value));
        return Err(error.help("it keeps out its own names, and those that load code or may hold a secret"));
    }
    Ok(name)
}
