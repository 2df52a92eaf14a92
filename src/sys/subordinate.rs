//! The ids that the administrator has lent to a user, and the set-id programs that map them.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::unistd::{Pid, getegid, geteuid};
use serde::Serialize;

use super::accounts::{read, rows};

/// The caller's `PATH` may lead into a write root.
const PROGRAM_DIRECTORIES: [&str; 3] = ["/usr/bin", "/bin", "/run/wrappers/bin"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Subordinate {
    pub uids: Range,
    pub gids: Range,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Range {
    start: u32,
    count: u32,
}

impl Subordinate {
    /// Unset if the caller has none, or no way to use them.
    pub fn of_caller() -> Option<Self> {
        let (uid, passwd) = (geteuid().to_string(), read("/etc/passwd"));
        let listed = rows(&passwd).find(|fields| fields.get(2) == Some(&&*uid)).map(|fields| fields[0].to_owned());
        // For a user from a directory service. The programs check it themselves.
        let name = listed.or_else(|| std::env::var("USER").ok()).unwrap_or_default();
        let range = |kind: &str| {
            program(kind)?;
            let lent = read(format!("/etc/sub{kind}"));
            let own = rows(&lent).filter_map(|fields| match fields[..] {
                [user, start, count] if user == name || user == uid => {
                    Some(Range { start: start.parse().ok()?, count: count.parse().ok()? })
                }
                _ => None,
            });
            own.filter(|range| range.count > 0 && range.is_ours(kind)).max_by_key(|range| range.count)
        };
        let may_set_id = nix::sys::prctl::get_no_new_privs() == Ok(false);
        Some(Self { uids: range("uid")?, gids: range("gid")? }).filter(|_| may_set_id)
    }

    /// In the new user namespace of `process`, the caller becomes 0 and these ids follow. The error is for a person.
    pub fn map(self, process: Pid) -> Result<(), String> {
        for (kind, own, lent) in [("uid", geteuid().as_raw(), self.uids), ("gid", getegid().as_raw(), self.gids)] {
            let numbers = [process.as_raw() as u32, 0, own, 1, 1, lent.start, lent.count].map(|it| it.to_string());
            let mut command = Command::new(program(kind).ok_or(format!("new{kind}map is missing"))?);
            let output = command.args(numbers).env_clear().stdin(Stdio::null()).output();
            let output = output.map_err(|cause| format!("new{kind}map: {cause}"))?;
            if !output.status.success() {
                return Err(String::from_utf8_lossy(&output.stderr).trim().into());
            }
        }
        Ok(())
    }
}

impl Range {
    pub fn contains(self, id: u32) -> bool {
        id.checked_sub(self.start).is_some_and(|offset| offset < self.count)
    }

    /// A container may have the file of a host whose ids it lacks.
    fn is_ours(self, kind: &str) -> bool {
        let (start, end) = (u64::from(self.start), u64::from(self.start) + u64::from(self.count));
        own_ids(kind).iter().any(|ours| ours.start <= start && end <= ours.end)
    }
}

/// The ids that exist in our user namespace. `kind` is `uid` or `gid`.
pub fn own_ids(kind: &str) -> Vec<std::ops::Range<u64>> {
    let map = read(format!("/proc/self/{kind}_map"));
    let numbers: Vec<u64> = map.split_whitespace().filter_map(|number| number.parse().ok()).collect();
    numbers.chunks_exact(3).map(|line| line[0]..line[0] + line[2]).collect()
}

fn program(kind: &str) -> Option<PathBuf> {
    PROGRAM_DIRECTORIES.iter().map(|dir| Path::new(dir).join(format!("new{kind}map"))).find(|file| file.is_file())
}
