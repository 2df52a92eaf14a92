//! `sandbox-run ps`.

use crate::cli::output::{Colour, Table, note, print, print_json, shortened};
use crate::cli::places::StateDir;
use crate::error::Result;
use crate::state::runs::{Run, Runs, VERSION};
use crate::text::command_line;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    state_dir: StateDir,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let runs = Runs::open(&arguments.state_dir.resolved()?)?.list();
    if arguments.json {
        print_json(&serde_json::json!({ "version": VERSION, "runs": runs }))?;
    } else if runs.is_empty() {
        note("no sandbox is running");
    } else {
        let mut table = Table::new(["ID", "NAME", "STARTED", "REFUSED", "PORTS", "ROLE", "WORKSPACE", "COMMAND"]);
        runs.into_iter().for_each(|run| table.add(row(run)));
        print(table.render())?;
    }
    Ok(0)
}

fn row(Run { id, name, role, workspace, command, started, refused, ports, .. }: Run) -> [(String, Option<Colour>); 8] {
    let ports: Vec<_> = ports.iter().map(|port| format!("{}:{}", port.outer, port.inner)).collect();

    let seconds = started.split_once('.').map_or(started.clone(), |(seconds, _)| format!("{seconds}Z"));
    [
        (id, None),
        (name.unwrap_or_default(), Some(Colour::Cyan)),
        (seconds, Some(Colour::Dim)),
        (refused.to_string(), (refused > 0).then_some(Colour::Red)),
        (ports.join(","), Some(Colour::Green)),
        (role.unwrap_or_default(), None),
        (workspace, None),
        (shortened(&command_line(&command)), None),
    ]
}
