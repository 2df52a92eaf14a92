//! `changes list`.

use bytesize::ByteSize;
use serde::Serialize;

use crate::cli::output::{self, Table};
use crate::error::Result;
use crate::state::eval::select;
use crate::state::eval::store::Store;
use crate::text::{counted, shown};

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
        return output::print_json(&serde_json::json!({ "version": 1, "copies": rows }));
    } else if rows.is_empty() {
        output::say("there are no copies; --workspace-mode copy makes one");
        return Ok(());
    }
    let mut table = Table::new(["ID", "CREATED", "CHANGED", "SIZE", "WORKSPACE", "COMMAND"]);
    for Row { id, state, created, changed, bytes, workspace, command, .. } in rows {
        let changed = changed.map_or_else(|| state.into(), |count| counted(count, "path"));
        let cells = [id, created, changed, ByteSize(bytes).to_string(), workspace, output::shortened(&command)];
        table.add(cells.map(|text| (text, None)));
    }
    output::print(table.render())
}
