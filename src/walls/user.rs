//! The user that `exec --user` names, by the sandbox's own `/etc/passwd` and `/etc/group`.

use std::ffi::OsString;

use nix::unistd::{Gid, Uid, geteuid, setgid, setgroups, setuid};

use crate::error::{Error, Result};
use crate::sys::accounts::{read, rows};
use crate::text::shown;

pub struct User {
    name: String,
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
    home: String,
    login: Option<String>,
}

impl User {
    /// Unset for the run's own user. `name` can be a number, which needs no account.
    pub fn find(name: &str) -> Result<Option<Self>> {
        let (passwd, group) = (read("/etc/passwd"), read("/etc/group"));
        let accounts = || rows(&passwd).filter(|row| row.len() >= 6);
        let account = accounts().find(|row| row[0] == name).or_else(|| accounts().find(|row| row[2] == name));
        let [login, uid, gid, home] = account.map_or(["", name, name, "/"], |row| [row[0], row[2], row[3], row[5]]);
        let (Ok(uid), Ok(gid)) = (uid.parse().map(Uid::from_raw), gid.parse().map(Gid::from_raw)) else {
            return Err(refusal(name, "the sandbox's /etc/passwd has no such user").help("add it there, or give a uid"));
        };
        let login = (!login.is_empty()).then(|| login.to_owned());
        let is_member = |members: &str| members.split(',').any(|member| Some(member) == login.as_deref());
        let others = rows(&group).filter(|row| row.len() == 4 && is_member(row[3]));
        let groups = [gid].into_iter().chain(others.filter_map(|row| row[2].parse().ok().map(Gid::from_raw))).collect();
        Ok((uid != geteuid()).then(|| Self { name: name.into(), uid, gid, groups, home: home.into(), login }))
    }

    pub fn variables(&self) -> [(OsString, OsString); 3] {
        let login = self.login.as_ref().unwrap_or(&self.name);
        [("HOME", &self.home), ("USER", login), ("LOGNAME", login)].map(|(name, value)| (name.into(), value.into()))
    }

    /// It takes no power that the run's own commands lack.
    pub fn switch(&self) -> Result<()> {
        setgroups(&self.groups).and_then(|()| setgid(self.gid)).and_then(|()| setuid(self.uid)).map_err(|_| {
            refusal(&self.name, "this sandbox cannot change to that user")
                .help("that takes a run with --rootfs and --uid 0, by root or by a user who has subordinate ids")
        })
    }
}

fn refusal(name: &str, why: &str) -> Error {
    Error::new(format!("cannot run as {}: {why}", shown(name)))
}
