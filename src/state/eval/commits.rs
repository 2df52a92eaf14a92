//! Brings the commits that were made in a copy back to the host, as refs that no branch depends on.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::baseline::Digest;
use super::store::StoredCopy;
use crate::error::{Context, Error, Result};
use crate::host::git::index::Index;
use crate::host::git::layout;
use crate::host::git::objects::ObjectId;
use crate::plan::eval::CopiedRepository;
use crate::state::git::Git;
use crate::sys::files::{Copier, Dir, Type, digest};
use crate::sys::sha256::Sha256;
use crate::text::{hexadecimal, shown};

/// A file of refs that is larger than this is not read.
const LARGEST_REFS: u64 = 1 << 30;
/// A larger file with holes costs the command nothing to make, and would take long to read.
const LARGEST_SPARSE: u64 = 16 << 30;
/// Where an unfinished rebase or merge names the changes that it has put aside.
const AUTOSTASHES: [&str; 3] = ["rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH"];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Repository {
    /// The worktree. This and the next two are relative to the tree.
    pub at: OsString,
    git_dir: OsString,
    common_dir: OsString,
    host_common_dir: OsString,
    /// The commit that a new git directory started at.
    base: Option<String>,
    /// Of the refs at launch.
    refs: Option<Digest>,
    /// Of the config and hooks, and of what was staged. A copy from an older version has neither.
    settings: Option<Digest>,
    staged: Option<Digest>,
    /// How long `HEAD`'s reflog was at launch. Unset in a copy from an older version.
    log_bytes: Option<usize>,
}

impl Repository {
    pub fn new(
        tree: &Dir,
        planned: &CopiedRepository,
        git_dir: PathBuf,
        common_dir: PathBuf,
        base: Option<String>,
    ) -> Self {
        let (at, host_common_dir) = (planned.at.clone().into(), planned.common_dir.clone().into());
        let log_bytes = Some(read(tree, &git_dir.join("logs/HEAD")).map_or(0, |log| log.len()));
        let (git_dir, common_dir) = (git_dir.into(), common_dir.into());
        let new = Self {
            at,
            git_dir,
            common_dir,
            host_common_dir,
            base,
            refs: None,
            settings: None,
            staged: None,
            log_bytes,
        };
        Self { refs: new.digest_refs(tree).ok(), ..new }
    }

    /// Runs once the copy is made in full. `top` is the path of `tree`.
    pub fn remember_state(&mut self, tree: &Dir, top: &Path) {
        (self.settings, self.staged) = (self.digest_settings(tree).ok(), self.digest_staged(tree, top));
    }

    pub fn has_new_settings(&self, tree: &Dir) -> bool {
        self.settings.is_some() && self.digest_settings(tree).ok() != self.settings
    }

    pub fn has_staged(&self, tree: &Dir, top: &Path) -> bool {
        self.staged.is_some() && self.digest_staged(tree, top) != self.staged
    }

    /// The paths whose staged content is in neither their file nor `HEAD`, and so would go with the copy.
    pub fn only_staged(&self, stored: &StoredCopy, tree: &Dir) -> Result<Vec<PathBuf>> {
        let is_gone = matches!(tree.find(Path::new(&self.git_dir).join("index")), Ok(None));
        if is_gone || !self.has_staged(tree, &stored.slot.tree_path()) {
            return Ok(Vec::new());
        }
        let (copy, _) = self.gits(stored, tree)?;
        let empty_tree = || copy.lines("hash-object -t tree --stdin", "").map(|lines| lines.concat());
        let head = copy.commits(["HEAD"])?.pop().flatten().map_or_else(empty_tree, Ok)?;
        let listing = copy.run(&format!("diff-index --cached -z --no-renames --diff-filter=AM {head}"), "")?;
        let fields = Vec::from_iter(listing.split(|&byte| byte == 0));
        let lost = |[change, name]: &[&[u8]; 2]| {
            let [_, [b'1', b'0', ..], _, object, _] = Vec::from_iter(change.split(|&byte| byte == b' '))[..] else {
                return None;
            };
            let (path, object) = (Path::new(&self.at).join(OsStr::from_bytes(name)), ObjectId::parse(object)?);
            let is_in_file = read(tree, &path).is_some_and(|text| object.names("blob", &text));
            (!is_in_file).then_some(path)
        };
        Ok(fields.as_chunks().0.iter().filter_map(lost).collect())
    }

    fn digest_settings(&self, tree: &Dir) -> io::Result<Digest> {
        let shared =
            ["config", "hooks", "info/exclude", "info/attributes"].map(|name| Path::new(&self.common_dir).join(name));
        digest_all(tree, shared.into_iter().chain([Path::new(&self.git_dir).join("config.worktree")]).collect())
    }

    /// Not of the index's bytes, which a mere `git status` changes.
    fn digest_staged(&self, tree: &Dir, top: &Path) -> Option<Digest> {
        // So that no link lies on the way.
        tree.dir(&self.git_dir).ok()?;
        let mut hash = Sha256::new();
        Index::read(&top.join(&self.git_dir)).ok()?.staged().flatten().for_each(|part| hash.update(part));
        Some(hash.finalize())
    }

    pub fn host_common_dir(&self) -> &Path {
        self.host_common_dir.as_ref()
    }

    /// Whether the command may have committed. It runs no git, so a run's end cannot hang on what was left there.
    pub fn has_moved(&self, tree: &Dir) -> bool {
        let is_gone = matches!(tree.find(Path::new(&self.git_dir).join("HEAD")), Ok(None));
        !is_gone && (self.digest_refs(tree).ok() != self.refs || !self.left_detached(tree).is_empty())
    }

    /// The commits that were made on a detached `HEAD`, and that a checkout then left behind.
    fn left_detached(&self, tree: &Dir) -> Vec<String> {
        let log = read(tree, &Path::new(&self.git_dir).join("logs/HEAD")).unwrap_or_default();
        let new = String::from_utf8_lossy(self.log_bytes.and_then(|old| log.get(old..)).unwrap_or_default());
        let entries = Vec::from_iter(new.lines().filter_map(|line| Some(line.split_once('\t')?.1)));
        let left = |pair: &[&str]| {
            let from = pair[1].strip_prefix("checkout: moving from ").filter(|_| !pair[0].starts_with("checkout"))?;
            ObjectId::parse(from.split(' ').next()?.as_bytes()).map(|commit| commit.text())
        };
        entries.windows(2).filter_map(left).collect()
    }

    /// A submodule's commit may be on none of its refs, while a commit of the superproject's names it.
    pub fn has_left_commits(&self, tree: &Dir) -> bool {
        let (log, git_dir) = (Path::new("logs/HEAD"), Path::new(&self.git_dir));
        let on_host = || read(&Dir::open(self.host_common_dir()).ok()?, log);
        !self.at.is_empty()
            && self.git_dir == self.common_dir
            && read(tree, &git_dir.join(log)).is_some_and(|own| Some(own) != on_host())
    }

    /// The git directories of submodules that were worked in, and that are none of `known`, since they were not checked
    /// out at launch. Their commits have no way back. Each is relative to the tree.
    pub fn unknown_submodules(&self, stored: &StoredCopy, tree: &Dir, known: &[Self]) -> Vec<PathBuf> {
        let (top, own) = (stored.slot.tree_path(), Path::new(&self.common_dir));
        let host = Dir::open(self.host_common_dir()).ok();
        let is_worked_in = |git_dir: &Path| {
            let log = git_dir.join("logs/HEAD");
            let on_host = host.as_ref().zip(log.strip_prefix(own).ok()).and_then(|(host, log)| read(host, log));
            let (log, on_host) = (read(tree, &log).unwrap_or_default(), on_host.unwrap_or_default());
            let new = String::from_utf8_lossy(log.strip_prefix(&on_host[..]).unwrap_or(&log)).into_owned();
            new.lines()
                .filter_map(|line| line.split_once('\t'))
                .any(|(_, what)| !what.starts_with("clone") && !what.starts_with("checkout"))
        };
        let (mut pending, mut found) = (vec![own.to_owned()], Vec::new());
        while let Some(parent) = pending.pop() {
            let inner = layout::inner_git_dirs(&top.join(&parent));
            for git_dir in inner.iter().filter_map(|it| it.strip_prefix(&top).ok()) {
                let is_known = || known.iter().any(|it| it.git_dir == git_dir);
                if git_dir.starts_with(parent.join("modules")) && !is_known() && tree.dir(git_dir).is_ok() {
                    found.extend(is_worked_in(git_dir).then(|| git_dir.to_owned()));
                    pending.push(git_dir.into());
                }
            }
        }
        found
    }

    fn digest_refs(&self, tree: &Dir) -> io::Result<Digest> {
        let (git_dir, common_dir) = (Path::new(&self.git_dir), Path::new(&self.common_dir));
        let mut pending: Vec<_> = ["packed-refs", "refs", "reftable"].map(|name| common_dir.join(name)).into();
        pending.push(git_dir.join("HEAD"));
        pending.extend(AUTOSTASHES.map(|name| git_dir.join(name)));
        let worktrees = common_dir.join("worktrees");
        if tree.find(&worktrees)?.is_some_and(|stat| stat.is_dir()) {
            let mut heads: Vec<_> = tree
                .dir(&worktrees)?
                .entries()?
                .into_iter()
                .map(|(name, _)| worktrees.join(name).join("HEAD"))
                .collect();
            heads.sort();
            pending.extend(heads);
        }
        digest_all(tree, pending)
    }

    /// Fails unless the host can get a branch of that name. One that an earlier `apply` made for this copy will do.
    pub fn check_branch(&self, stored: &StoredCopy, tree: &Dir, branch: &str) -> Result<()> {
        let ((copy, host), name) = (self.gits(stored, tree)?, format!("refs/heads/{branch}"));
        let refuse = |why: &str| {
            Err(Error::new(format!("nothing was written, since `{}` {why}", shown(branch))).help("choose another name"))
        };
        let branches = host.lines("for-each-ref --format=%(objectname):%(refname) refs/heads", "")?;
        let is_word = !branch.contains(char::is_whitespace) && !branch.starts_with('-') && branch != "HEAD";
        if !is_word || host.run(&format!("check-ref-format {name}"), "").is_err() {
            return refuse("cannot be the name of a branch");
        }
        let head = copy.commits(["HEAD"])?.pop().flatten();
        for (commit, other) in branches.iter().filter_map(|line| line.split_once(':')) {
            let overlaps = Path::new(other).starts_with(&name) || Path::new(&name).starts_with(other);
            if overlaps && (other != name || Some(commit) != head.as_deref()) {
                return refuse(&format!("clashes with the branch {}", shown(other.trim_start_matches("refs/heads/"))));
            }
        }
        Ok(())
    }

    /// One for the copy's repository, and one for the host's.
    fn gits(&self, stored: &StoredCopy, tree: &Dir) -> Result<(Git, Git)> {
        let (engine, host_dir) = (&stored.record.engine, Path::new(&self.host_common_dir));
        let common_dir = stored.slot.tree_path().join(&self.common_dir);
        // A link in either place would put another directory into git's sandbox.
        tree.dir(&self.common_dir).with_context(|| format!("cannot open {}", shown(&common_dir)))?;
        Dir::open(host_dir).with_context(|| format!("cannot open {}", shown(host_dir)))?;
        let copy = Git::new(engine, &common_dir, &stored.slot.tree_path().join(&self.git_dir));
        Ok((copy, Git::new(engine, host_dir, host_dir).writing()))
    }

    /// Returns the refs that it made: `branch` or `refs/sandbox-run/ID` for `HEAD`, and `refs/sandbox-run/ID-NAME` for
    /// the others.
    pub fn bring_back(&self, stored: &StoredCopy, tree: &Dir, branch: Option<&str>) -> Result<Vec<String>> {
        let (copy, host) = self.gits(stored, tree)?;
        self.bring_back_lfs_objects(tree).context("cannot bring back the objects of Git LFS")?;
        let put_aside = AUTOSTASHES.iter().filter_map(|name| read(tree, &Path::new(&self.git_dir).join(name)));
        let mut tips = tips(&copy, put_aside.filter_map(|text| ObjectId::parse(text.trim_ascii())))?;
        let left = copy.commits(self.left_detached(tree))?.into_iter().flatten();
        tips.extend(left.map(|commit| (format!("-reflog/{commit}"), commit)));
        if self.has_left_commits(tree) {
            tips.extend(left_commits(&copy)?);
        }
        let mut seen: HashSet<_> = self.base.iter().cloned().collect();
        tips.retain(|(_, commit)| seen.insert(commit.clone()));
        let lines = |tips: &[(String, String)]| String::from_iter(tips.iter().map(|(_, commit)| format!("{commit}\n")));
        let wanted = lines(&tips);
        if wanted.is_empty() {
            return bring_back_tags(&copy, &host, &stored.slot.id);
        }
        let history = copy.lines("rev-list --stdin", &wanted)?;
        let shared: Vec<_> = host.commits(&history)?.into_iter().flatten().collect();
        if shared.len() < history.len() {
            let shared: String = shared.iter().map(|commit| format!("^{commit}\n")).collect();
            copy.send("--revs", format!("{wanted}{shared}"), &host, "--strict")?;
            // One that it still lacks is older than a shallow history's end, and so is not the command's.
            let mut arrived = host.commits(wanted.lines())?.into_iter();
            tips.retain(|_| arrived.next().flatten().is_some());
        }
        // Not "what was just sent": after a crash the objects may be there, and the refs not.
        // And the refs of an earlier apply may be about to move.
        let on_no_ref = format!("rev-list --stdin --not --exclude=refs/sandbox-run/{}* --all --reflog", stored.slot.id);
        let unreachable: HashSet<_> = host.lines(&on_no_ref, lines(&tips))?.into_iter().collect();
        let (mut names, mut updates) = (Vec::new(), String::new());
        for (suffix, commit) in tips {
            if let Some(branch) = branch.filter(|_| suffix.is_empty()) {
                // An earlier `apply` may have given the commits a ref already, or this very branch.
                let name = format!("refs/heads/{branch}");
                let on_no_branch = "rev-list --max-count=1 --stdin --not --branches --remotes --tags";
                if !host.lines(on_no_branch, format!("{commit}\n"))?.is_empty() {
                    updates += &format!("create {name}\0{commit}\0");
                    names.push(name);
                } else if host.commits([&name])? == [Some(commit)] {
                    names.push(name);
                }
            } else if unreachable.contains(&commit) && !suffix.starts_with("-tags/") {
                let name = format!("refs/sandbox-run/{}{suffix}", stored.slot.id);
                updates += &format!("update {name}\0{commit}\0\0");
                names.push(name);
            }
        }
        host.run("update-ref --no-deref -z --stdin", updates)?;
        Ok([names, bring_back_tags(&copy, &host, &stored.slot.id)?].concat())
    }

    /// A commit holds only a pointer to such a file. Each is named by its SHA-256, and one that is not stays back.
    fn bring_back_lfs_objects(&self, tree: &Dir) -> io::Result<()> {
        let (host, copier) = (Dir::open(self.host_common_dir())?, Copier::default());
        let in_copy = |path: &Path| Path::new(&self.common_dir).join(path);
        let mut directories = vec![PathBuf::from("lfs/objects")];
        for _ in 0..2 {
            let below = |path: &PathBuf| {
                let entries = tree.entries_of(in_copy(path)).into_iter().flatten();
                Vec::from_iter(entries.filter(|(name, _)| name.len() == 2).map(|(name, _)| path.join(name)))
            };
            directories = directories.iter().flat_map(below).collect();
        }
        for directory in directories {
            for (name, _) in tree.entries_of(in_copy(&directory)).unwrap_or_default() {
                let path = directory.join(&name);
                let Ok((source, stat)) = tree.file(in_copy(&path)) else { continue };
                if host.find(&path)?.is_some() || stat.has_holes() && stat.size > LARGEST_SPARSE {
                    continue;
                }
                let hash = hexadecimal(&digest(tree, &in_copy(&path), Type::File)?);
                if path == Path::new("lfs/objects").join(&hash[..2]).join(&hash[2..4]).join(&hash) {
                    let fill = |file: &mut File| copier.copy(&source, &stat, file).and_then(|()| file.sync_all());
                    host.make_dirs(&directory, 0o777)?.replace(&name, 0o666, fill)?;
                }
            }
        }
        Ok(())
    }
}

/// Gives each tag that the host lacks a ref, which keeps its message. The host has got the commits by now.
fn bring_back_tags(copy: &Git, host: &Git, id: &str) -> Result<Vec<String>> {
    const LIST: &str = "for-each-ref --format=%(objectname):%(refname) refs/tags";
    let listed = copy.lines(LIST, "")?;
    let (objects, names): (Vec<_>, Vec<_>) = listed.iter().filter_map(|line| line.split_once(':')).unzip();
    let (commits, on_host) = (copy.commits(&objects)?, host.commits(&names)?);
    let hosts_own: HashSet<_> = host.lines(LIST, "")?.into_iter().collect();
    let new = objects.into_iter().zip(names).zip(commits.into_iter().zip(on_host));
    let new = new.filter_map(|((object, name), (commit, on_host))| {
        // A copy with less history has the host's tags without their messages.
        let is_known = hosts_own.contains(&format!("{object}:{name}")) || on_host.as_deref() == Some(object);
        Some(((object, name), commit.filter(|_| !is_known)?))
    });
    let new = Vec::from_iter(new);
    let known = host.commits(new.iter().map(|(_, commit)| commit))?;
    let (mut names, mut wanted, mut updates) = (Vec::new(), String::new(), String::new());
    for (((object, name), commit), _) in new.iter().zip(known).filter(|(_, known)| known.is_some()) {
        let name = name.replacen("refs/", &format!("refs/sandbox-run/{id}-"), 1);
        wanted += &format!("{object}\n^{commit}\n");
        updates += &format!("update {name}\0{object}\0\0");
        names.push(name);
    }
    if !names.is_empty() {
        copy.send("--revs", wanted, host, "--strict")?;
        host.run("update-ref --no-deref -z --stdin", updates)?;
    }
    Ok(names)
}

/// Unset unless it is a file of a size that can be held.
fn read(tree: &Dir, path: &Path) -> Option<Vec<u8>> {
    tree.find(path).ok()?.filter(|stat| stat.size <= LARGEST_REFS)?;
    tree.read(path).ok()?
}

/// Of the names and contents of all the files at or below `pending`.
fn digest_all(tree: &Dir, mut pending: Vec<PathBuf>) -> io::Result<Digest> {
    let mut hash = Sha256::new();
    while let Some(path) = pending.pop() {
        match tree.find(&path)? {
            Some(stat) if stat.is_dir() => {
                let mut names = tree.dir(&path)?.entries()?;
                names.sort_by(|a, b| a.0.cmp(&b.0));
                pending.extend(names.into_iter().map(|(name, _)| path.join(name)));
            }
            Some(stat) if stat.size > LARGEST_REFS => return Err(io::ErrorKind::FileTooLarge.into()),
            Some(stat) if stat.kind() != Type::Special => {
                hash.update(path.as_os_str().as_bytes());
                hash.update(digest(tree, &path, stat.kind())?);
            }
            _ => {}
        }
    }
    Ok(hash.finalize())
}

/// `HEAD`, the refs but the remotes', the stashes and the worktrees, each as the end of a ref's name and a commit.
fn tips(git: &Git, autostashes: impl Iterator<Item = ObjectId>) -> Result<Vec<(String, String)>> {
    let mut refs = git.lines("for-each-ref --format=%(objectname):%(refname)", "")?;
    refs.retain(|line| !line.contains(":refs/remotes/") && !line.contains(":refs/prefetch/"));
    // Of several names for one commit, the first is kept.
    refs.sort_by_key(|line| !line.contains(":refs/heads/"));
    let mut named = vec![(String::new(), "HEAD".to_owned())];
    for (object, name) in refs.iter().filter_map(|line| line.split_once(':')) {
        if name == "refs/stash" {
            let stashes = git.lines("rev-list --walk-reflogs refs/stash", "")?.into_iter().enumerate();
            named.extend(stashes.map(|(number, commit)| (format!("-stash/{number}"), commit)));
        } else {
            named.push((name.replacen("refs/", "-", 1), object.to_owned()));
        }
    }
    let worktrees = git.lines("worktree list --porcelain", "")?;
    let heads = worktrees.iter().filter_map(|line| line.strip_prefix("HEAD "));
    named.extend(heads.enumerate().map(|(number, commit)| (format!("-worktree/{number}"), commit.to_owned())));
    named.extend(autostashes.enumerate().map(|(number, commit)| (format!("-autostash/{number}"), commit.text())));
    let commits = git.commits(named.iter().map(|(_, revision)| revision))?;
    let tips = named.into_iter().zip(commits).filter_map(|((suffix, _), commit)| match commit {
        Some(commit) => Some(Ok((suffix, commit))),
        // `HEAD` may be unborn, and a tag may name a file.
        None => Some(Err(Error::new(format!("cannot read the branch {}", shown(suffix.strip_prefix("-heads/")?))))),
    });
    tips.collect()
}

/// The last commit of each line of work that only `HEAD`'s reflog holds, as `tips` gives them.
fn left_commits(git: &Git) -> Result<Vec<(String, String)>> {
    // An unborn `HEAD` has no log to walk.
    let visited = git.lines("rev-list --walk-reflogs HEAD", "").unwrap_or_default();
    let visited = String::from_iter(visited.iter().map(|commit| format!("{commit}\n")));
    let left = git.lines("rev-list --parents --stdin --not --all", visited)?;
    let parents: HashSet<_> = left.iter().flat_map(|line| line.split(' ').skip(1)).collect();
    let last = left.iter().filter_map(|line| line.split(' ').next()).filter(|commit| !parents.contains(commit));
    Ok(last.map(|commit| (format!("-reflog/{commit}"), commit.to_owned())).collect())
}
