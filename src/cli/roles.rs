//! `sandbox-run roles`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde_json::{Value, json};

use super::output::{Colour, note, print, print_json};
use super::places::StateDir;
use crate::error::{Context, Error, Result};
use crate::guard::records::held;

use crate::state::roles::{self, Listed};
use crate::text::{counted, shown};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    state_dir: StateDir,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the roles that have a home
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a role's directory
    Path { name: String },
    /// Delete roles, with their sessions and logins
    Remove {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
}

/// Returns the exit status.
pub fn run(arguments: Arguments) -> Result<u8> {
    let directory = arguments.state_dir.resolved()?.join("roles");
    let listed = roles::list(&directory)?;
    match arguments.action.unwrap_or(Action::List { json: false }) {
        Action::List { json: false } => print(table(&listed))?,
        Action::List { json: true } => {
            print_json(&json!({ "version": 1, "roles": Vec::from_iter(listed.iter().map(as_json)) }))?
        }
        Action::Path { name } => {
            print([find(&listed, &name, &directory)?.directory.as_os_str().as_bytes(), b"\n"].concat())?
        }
        Action::Remove { mut names } => {
            names.sort();
            names.dedup();
            for role in names.iter().map(|name| find(&listed, name, &directory)).collect::<Result<Vec<_>>>()? {
                remove(role, &arguments.state_dir)?;
            }
        }
    }
    Ok(0)
}

/// Keeps its held changes. They are work on the user's files, which the user has not yet seen.
pub fn remove(role: &Listed, state_dir: &StateDir) -> Result<()> {
    let Listed { name, directory, workspace, is_in_use, .. } = role;
    let root = state_dir.resolved()?;
    let moved = if *is_in_use { Ok(0) } else { held::move_all(directory, &root) };
    let count = moved.with_context(|| format!("cannot keep what {name} has held"))?;
    if count > 0 {
        let list = state_dir.hint("guarded list", workspace.as_ref().map(Path::new));
        note(format!("kept {} of the role {name}; see `{list}`", counted(count, "held change")));
    }
    roles::remove(&root.join("roles"), name)
}

fn find<'a>(listed: &'a [Listed], name: &str, directory: &Path) -> Result<&'a Listed> {
    listed.iter().find(|role| role.name == name).ok_or_else(|| {
        Error::new(format!("there is no role `{}` in {}", shown(name), shown(directory)))
            .help("a role is made by its first run; `sandbox-run roles list` shows them")
    })
}

fn as_json(Listed { name, directory, workspace, last_used, is_in_use }: &Listed) -> Value {
    let last_used = last_used.map(|time| humantime::format_rfc3339_seconds(time).to_string());
    json!({ "name": name, "path": shown(directory), "workspace": workspace, "lastUsed": last_used, "inUse": is_in_use })
}

fn table(listed: &[Listed]) -> String {
    let width = listed.iter().map(|role| role.name.len()).max().unwrap_or(0);
    let row = |role: &Listed| {
        let used = match role.last_used {
            _ if role.is_in_use => Colour::Green.paint(format!("{:20}", "in use")),
            Some(time) => Colour::Dim.paint(humantime::format_rfc3339_seconds(time)),
            None => String::new(),
        };
        let workspace = shown(role.workspace.as_deref().unwrap_or_default());
        format!("{:width$}  {used}  {workspace}", role.name).trim_end().to_owned() + "\n"
    };
    listed.iter().map(row).collect()
}
