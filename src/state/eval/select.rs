//! Finds the copy that the user means.

use std::path::Path;

use super::store::{CopyDir, Store, StoredCopy};
use crate::error::{Error, Result};
use crate::text::shown;

pub fn load(slot: CopyDir) -> Result<StoredCopy> {
    let record = slot.record()?.ok_or_else(|| Error::new(format!("copy {} is gone", slot.id)))?;
    Ok(StoredCopy { slot, record })
}

/// One at a time, since each holds a descriptor.
pub fn slots(store: Option<&Store>) -> Result<impl Iterator<Item = CopyDir>> {
    let ids = store.map(Store::ids).transpose()?.unwrap_or_default();
    Ok(ids.into_iter().filter_map(move |id| store?.slot(&id).ok()))
}

pub fn by_id(store: Option<&Store>, start: &str) -> Result<CopyDir> {
    let wanted = start.trim().to_ascii_lowercase();
    let mut matches = slots(store)?.filter(|slot| !wanted.is_empty() && slot.id.starts_with(&wanted));
    match (matches.next(), matches.next()) {
        (Some(slot), None) => Ok(slot),
        (Some(_), Some(_)) => Err(unclear(format!("more than one copy has an ID that starts with `{}`", shown(start)))),
        (None, _) => Err(unclear(format!("there is no copy `{}`", shown(start)))),
    }
}

/// The newest copy of the nearest workspace that is, or holds, `place`.
pub fn newest(store: Option<&Store>, place: &Path) -> Result<CopyDir> {
    let around = slots(store)?.flat_map(load).filter(|stored| place.starts_with(stored.workspace_path()));
    let newest = around.max_by_key(|stored| (stored.record.workspace.len(), stored.record.created_ms));
    // A later copy that cannot be read may be the one that is meant.
    let since = newest.as_ref().and_then(|stored| stored.slot.last_written());
    slots(store)?.filter(|slot| slot.last_written() >= since).try_for_each(|slot| slot.record().map(drop))?;
    newest.map(|stored| stored.slot).ok_or_else(|| unclear(format!("there is no copy of {}", shown(place))))
}

fn unclear(message: String) -> Error {
    Error::new(message)
        .help("`sandbox-run changes list` shows the copies, given the run's --state-dir; an unchanged one is not kept")
}
