//! What becomes of a suspect: the user's version stays, and the command's is set aside and held.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use nix::errno::Errno;

use super::snapshot::Snapshot;
use super::{State, Suspect, Watch, disk};
use crate::events::{Guarded, Replacement};
use crate::guard::records::Records;
use crate::guard::settings;
use crate::guard::shadows::Shadows;
use crate::guard::version::Version;
use crate::plan::quarantine::{AtLaunch, GuardReason};
use crate::text::{quoted, shown};

const NOT_KEPT: &str = "it was a link, could not be read, or lay past the first 4 MiB";

/// A file that git is writing is not yet the user's version.
const SETTLING: Duration = Duration::from_millis(100);

type Versions = Vec<(PathBuf, Version)>;

impl Watch<'_> {
    pub(super) fn deal_with(
        &mut self,
        suspects: Vec<Suspect>,
        at_exit: bool,
        shadows: &mut Shadows,
        records: &mut Records,
    ) -> Vec<Guarded> {
        if at_exit {
            self.reserves.clear();
        }
        let (earlier, mut due) = (std::mem::take(&mut self.unsettled), Vec::new());
        for suspect in suspects {
            for (suspect, versions) in self.commands_part(suspect, records) {
                let since = earlier.get(&suspect.path).copied().unwrap_or_else(Instant::now);
                let may_be_partial = suspect.purpose == GuardReason::Listed || suspect.original != Version::Missing;
                if !at_exit && may_be_partial && since.elapsed() < SETTLING {
                    self.unsettled.insert(suspect.path, since);
                } else {
                    due.push((suspect, versions));
                }
            }
        }
        let (mut due, mut findings) = (due.into_iter().peekable(), Vec::new());
        while let Some((suspect, versions)) = due.next() {
            // A shadow would hide the rest from us, so it comes with the last one. It then shows them all.
            let is_last = due.peek().is_none_or(|(next, _)| next.path.parent() != suspect.path.parent());
            findings.extend(self.set_aside(suspect, versions, at_exit, is_last, shadows, records));
        }
        findings
    }

    fn adopt(&self, guarded: &Path, versions: &Versions, shadows: &mut Shadows, records: &mut Records) -> bool {
        let Some(place) = shadows.place_for(guarded, versions) else { return false };
        // The shadow takes any other file there for one that we have not seen yet.
        for state in &self.states {
            let State::Unheld(originals) = state else { continue };
            originals.below(place).for_each(|(path, version)| records.vouch(path, version));
        }
        shadows.adopt(place, versions, records)
    }

    /// The suspect less the user's files in it, each part with the files that it holds.
    fn commands_part(&mut self, suspect: Suspect, records: &mut Records) -> Vec<(Suspect, Versions)> {
        let Suspect { path, purpose, .. } = &suspect;
        let is_dot_env = self.plan.dot_env.files.contains(path)
            || suspect.stand_in.as_ref().is_some_and(|it| it.kind == Replacement::Commented);
        if *purpose != GuardReason::Denied && self.plan.lifted.contains(path) {
            return Vec::new();
        } else if !purpose.may_have_shadow() || is_dot_env {
            return vec![(suspect, Vec::new())];
        }
        let changed = path.symlink_metadata().map(|meta| Duration::new(meta.ctime() as u64, meta.ctime_nsec() as u32));
        let is_granted = changed.is_ok_and(|changed| records.was_granted(path, UNIX_EPOCH + changed));
        // One with a second name could be changed by that.
        let is_alone = |path: &Path| path.symlink_metadata().is_ok_and(|meta| meta.nlink() == 1);
        let mut is_users = |(path, it): &(PathBuf, Version)| is_granted || is_alone(path) && records.is_users(path, it);
        // A mark makes a plugin of all that is beside it.
        let is_mark = self.plan.patterns.iter().any(|it| it.mark.as_ref().is_some_and(|mark| path.ends_with(mark)));
        if let Some(plugin) = path.parent().filter(|_| is_mark) {
            let files = Vec::from_iter(Snapshot::of(plugin));
            let is_the_users = !files.is_empty() && files.iter().all(is_users);
            let marks = Vec::from_iter(Snapshot::of(path));
            return Vec::from_iter((!is_the_users).then_some((suspect, marks)));
        }
        let (users, commands): (Versions, Versions) = Snapshot::of(path).into_iter().partition(&mut is_users);
        if users.is_empty() {
            let is_empty_directory = commands.is_empty() && *purpose == GuardReason::Listed;
            return Vec::from_iter((!is_empty_directory).then_some((suspect, commands)));
        }
        users.into_iter().for_each(|(path, version)| self.keep_as_original(path, version, records));
        commands.into_iter().map(|file| (Suspect::new(&file.0, *purpose), vec![file])).collect()
    }

    fn keep_as_original(&mut self, path: PathBuf, version: Version, records: &mut Records) {
        let Some(index) = self.guarding(&path) else { return };
        match &mut self.states[index] {
            State::Unheld(snapshot) => {
                snapshot.below(&path).for_each(|(path, replaced)| records.vouch(path, replaced));
                snapshot.insert(path, version);
            }
            state => *state = State::Unheld(Snapshot::from_iter([(path, version)])),
        }
    }

    /// The plan's innermost file that is, or holds, `path`.
    fn guarding(&self, path: &Path) -> Option<usize> {
        let around = self
            .plan
            .files
            .iter()
            .enumerate()
            .filter(|(_, it)| path.starts_with(&it.path) && it.purpose.may_have_shadow());
        around.max_by_key(|(_, file)| file.path.as_os_str().len()).map(|(index, _)| index)
    }

    fn set_aside(
        &mut self,
        Suspect { path, purpose, stand_in, original }: Suspect,
        versions: Versions,
        at_exit: bool,
        is_last: bool,
        shadows: &mut Shadows,
        records: &mut Records,
    ) -> Vec<Guarded> {
        let had_original = original != Version::Missing;
        if !at_exit && self.plan.files.iter().any(|file| file.at_launch == AtLaunch::Held && file.path == path) {
            disk::unmount(&path);
        }
        if had_original {
            // The command may have filled the disk.
            self.reserves.clear();
            versions.iter().for_each(|(file, version)| records.disown(file, version));
        }
        let (renamed, unplaced) = match disk::set_aside(&path, stand_in.as_ref()) {
            // Another run in the same workspace was faster.
            Err(Errno::ENOENT) => return Vec::new(),
            // A guard was mounted on it meanwhile. At exit it is gone.
            Err(Errno::EBUSY | Errno::EROFS) if !at_exit => return Vec::new(),
            Err(errno) => (Err(errno), had_original.then(|| errno.desc().to_owned())),
            Ok((name, Err(error))) => (Ok(name), Some(error.to_string())),
            Ok((name, Ok(()))) => (Ok(name), (had_original && stand_in.is_none()).then(|| NOT_KEPT.to_owned())),
        };
        let placed = stand_in.filter(|_| unplaced.is_none());
        if let (Ok(name), Some(index)) = (&renamed, self.guarding(&path)) {
            versions.iter().for_each(|(file, _)| records.leave_unseen(file));
            let is_adopted =
                !at_exit && is_last && self.adopt(&self.plan.files[index].path, &versions, shadows, records);
            if is_adopted && placed.is_some() && disk::remove_beside(&path, name).is_ok() {
                return Vec::new();
            }
            let base = placed.as_ref().map_or(Version::Missing, |it| Version::file(it.mode, it.bytes.as_slice()));
            for (file, version) in versions.iter().filter(|_| !is_adopted) {
                // The renamed file keeps it, whatever becomes of this.
                let _ = records.settle(
                    file,
                    &base,
                    version,
                    purpose == GuardReason::GitConfig && settings::is_repositorys_own(file),
                );
            }
        }
        if !self.reported.insert((path.clone(), renamed.is_ok())) {
            return Vec::new();
        }
        let replacement = placed.map(|placed| placed.kind);
        let finding = match renamed {
            // The new file has every line. A second one would hold its secrets under a name that git does not ignore.
            Ok(name) if replacement == Some(Replacement::Commented) && disk::remove_beside(&path, &name).is_ok() => {
                Guarded::Commented { path: shown(&path) }
            }
            Ok(name) => Guarded::Quarantined {
                path: shown(&path),
                new_name: shown(name),
                replacement,
                fix: (purpose != GuardReason::Denied)
                    .then(|| format!("--allow-write {}", quoted(records.on_host(&path)))),
            },
            Err(errno) => Guarded::NotQuarantined { path: shown(&path), cause: errno.desc().into() },
        };
        let unplaced = unplaced.map(|cause| Guarded::NotRestored { path: shown(&path), cause, saved_as: None });
        [finding].into_iter().chain(unplaced).collect()
    }
}
