//! Gives a name inside to a user whom only a directory service knows, since its daemon is out of reach there.

use super::extras::{Extras, PlacementKind};
use super::inputs::Inputs;
use crate::origin::Origin;
use crate::plan::view::Content;

/// The line that the host's name services have for an id, in `passwd` or `group`. It takes a process.
pub type AccountSearch = fn(&str, u32) -> Option<String>;

pub fn name(inputs: &Inputs, search: AccountSearch, extras: &mut Extras) {
    let Inputs { caller, engine, .. } = inputs;
    if caller.has_passwd_line || !engine.capabilities.has_mounts() || inputs.image.is_some() {
        return;
    }
    for (database, id, id_inside) in [("passwd", caller.uid, engine.uid), ("group", caller.gid, caller.gid)] {
        let Some(line) = search(database, id) else { return };
        let (path, id_inside) = (format!("/etc/{database}"), id_inside.to_string());
        // The second field may hold the password's hash, and a group's fourth all its members.
        let line = match line.trim_end().split(':').collect::<Vec<_>>()[..] {
            [name, _, _, ref rest @ ..] if rest.len() == 4 => format!("{name}:x:{id_inside}:{}\n", rest.join(":")),
            [name, _, _, _] => format!("{name}:x:{id_inside}:\n"),
            _ => return,
        };
        let Ok(mut text) = std::fs::read(&path) else { return };
        text.extend(text.last().is_some_and(|&last| last != b'\n').then_some(b'\n'));
        text.extend(line.bytes());
        let file = PlacementKind::File { content: Content::Bytes(text), writable: false };
        extras.place(path, file, Origin::BuiltIn("your account"));
    }
}
