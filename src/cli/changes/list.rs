//! `changes list`.

use bytesize::ByteSize;
use serde::Serialize;

use crate::cli::output::{self, Colour};
use crate::error::Result;
use crate::state::eval::select;
use crate::state::eval::store::Store;
use crate::text::{counted, shown};

const COMMAND_WIDTH: usize = 60;

#[derive(Serialize)]
struct Row {
    id: String,
    /// `finished`, `running`, or `interrupted` if the runner was killed.
    state: &'static str,
    created: String,
    changed: Option<usize>,
    /// On the disk.
    bytes: u64,
    workspace: String,
    tree: String,
    command: String,
    #[serde(skip)]
    created_ms: u64,
}

pub fn print(store: Option<&Store>, json: bool) -> Result<()> {
    let mut rows = Vec::new();
    for slot in select::slots(store)? {
        let Some(record) = slot.record().inspect_err(|error| output::say(error)).ok().flatten() else { continue };
        rows.push(Row {
            state: match record.changed {
                Some(_) => "finished",
                None if slot.is_in_use() => "running",
                None => "interrupted",
            },
            created: output::timestamp(record.created_ms),
            changed: record.changed,
            bytes: slot.dir.disk_usage(),
            workspace: shown(&record.workspace),
            tree: shown(slot.tree_path()),
            command: record.command,
            created_ms: record.created_ms,
            id: slot.id,
        });
    }
    rows.sort_by_key(|row| std::cmp::Reverse(row.created_ms));
    if json {
        return output::print(format!("{:#}\n", serde_json::json!({ "version": 1, "copies": rows })));
    } else if rows.is_empty() {
        output::say("there are no copies; --workspace-mode copy makes one");
        return Ok(());
    }
    let width = rows.iter().map(|row| row.workspace.chars().count()).max().unwrap_or(0);
    let line = |[id, created, changed, size, workspace, command]: [&str; 6]| {
        format!("{id:12}  {created:20}  {changed:12}  {size:>10}  {workspace:width$}  {command}")
    };
    let mut table = Colour::Bold.paint(line(["ID", "CREATED", "CHANGED", "SIZE", "WORKSPACE", "COMMAND"])) + "\n";
    for row in &rows {
        let changed = row.changed.map_or_else(|| row.state.into(), |count| counted(count, "path"));
        let command: String = row.command.chars().take(COMMAND_WIDTH).collect();
        table += &(line([&row.id, &row.created, &changed, &ByteSize(row.bytes).to_string(), &row.workspace, &command])
            + "\n");
    }
    output::print(table)
}
