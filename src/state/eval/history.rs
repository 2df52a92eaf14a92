//! Gives each repository in a copy a git directory of its own.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::commits::Repository;
use super::copying::{TreeCopier, TreePair};
use super::making::is_lock;
use super::visible::VisiblePaths;
use crate::error::{Context, Error, Result};
use crate::host::git::config::{self, ConfigEntry};
use crate::host::git::layout;
use crate::plan::Plan;
use crate::plan::eval::{CopiedHistory, CopiedRepository, WorkspaceCopy};
use crate::state::git::Git;
use crate::sys::files::Dir;
use crate::text::shown;

/// What a linked worktree takes from the common directory. The rest there belongs to the main worktree.
const SHARED: [&str; 10] =
    ["config", "hooks", "info", "lfs", "logs", "objects", "packed-refs", "refs", "rr-cache", "shallow"];
const NOT_SHARED: [&str; 5] = ["info/sparse-checkout", "logs/HEAD", "refs/bisect", "refs/rewritten", "refs/worktree"];

/// What ties a git directory to its old place, and to other worktrees.
const TIES: [&str; 5] = ["commondir", "gitdir", "locked", "modules", "worktrees"];

/// Deltas that the repository has are reused, and no time goes into finding more.
const FAST: &str = "--window=0 --compression=1";

pub struct HistoryCopier<'a> {
    pub plan: &'a Plan,
    pub copy: &'a WorkspaceCopy,
    pub tree: &'a Dir,
    pub visible: &'a VisiblePaths,
    pub copying: &'a TreeCopier<'a>,
}

impl HistoryCopier<'_> {
    pub fn give(&self, planned: &CopiedRepository) -> Result<Repository> {
        let in_copy = |dir: &Path| match (planned.history, dir.strip_prefix(&self.plan.workspace)) {
            (CopiedHistory::InPlace, Ok(path)) => path.to_owned(),
            _ => planned.at.join(".git"),
        };
        let (git_dir, common_dir) = (in_copy(&planned.git_dir), in_copy(&planned.common_dir));
        let (engine, tree) = (self.plan.engine.flag(), &self.copy.tree);
        let git = Git::new(engine, &tree.join(&common_dir), &tree.join(&git_dir)).writing();
        let mut base = None;
        match planned.history {
            CopiedHistory::InPlace => {}
            CopiedHistory::Absorbed => self.absorb(planned)?,
            CopiedHistory::Head | CopiedHistory::Fresh => {
                base = self.cut(planned, &git).map_err(|it| advise(planned, it))?
            }
        }
        if !planned.absent.is_empty() {
            // Otherwise git would list them as deleted, and `git add -A` would commit that.
            let listed = git.run("ls-files -z", "")?;
            let is_absent = |name: &&[u8]| path_of(name).ancestors().any(|path| planned.absent.contains(path));
            let absent: Vec<_> = records(&listed).filter(is_absent).collect();
            git.run("update-index --skip-worktree -z --stdin", absent.concat())?;
        }
        Ok(Repository::new(self.tree, planned, git_dir, common_dir, base))
    }

    /// Merges the git directory and the common one into a plain `.git`.
    fn absorb(&self, planned: &CopiedRepository) -> Result<()> {
        let step = || format!("cannot copy {}", shown(&planned.git_dir));
        let to = &self.make_dot_git(planned).with_context(step)?;
        let copy = |path: &Path, takes: &(dyn Fn(&Path) -> bool + Sync)| {
            let (from, visible) = (&Dir::open(path).with_context(step)?, VisiblePaths::new(&self.plan.access, path));
            self.copying.tree(&TreePair { path, from, to }, |path| takes(path) && visible.shows(path) && !is_lock(path))
        };
        let within = |path: &Path, list: &[&str]| list.iter().any(|name| path.starts_with(name));
        if planned.git_dir != planned.common_dir {
            copy(&planned.common_dir, &|path| within(path, &SHARED) && !within(path, &NOT_SHARED))?;
        }
        let is_free = |path: &Path| to.find(path).is_ok_and(|there| there.is_none_or(|there| there.is_dir()));
        copy(&planned.git_dir, &|path| !within(path, &TIES) && is_free(path))?;
        for name in ["config", "config.worktree"] {
            if let Some(text) = to.read(name).with_context(step)?.and_then(|text| for_plain_dot_git(&text)) {
                to.write(name, &text).with_context(step)?;
            }
        }
        Ok(())
    }

    /// Makes a repository of what `HEAD` reaches, or of its visible files alone. Returns the commit that it starts at.
    fn cut(&self, planned: &CopiedRepository, git: &Git) -> Result<Option<String>> {
        let host = Git::new(self.plan.engine.flag(), &planned.common_dir, &planned.git_dir);
        // This names HEAD even if its commit cannot be read, which must not pass for an empty repository.
        let mut facts = host.lines("rev-parse --show-object-format --revs-only HEAD", "")?.into_iter();
        let (object_format, head) = (facts.next().unwrap_or_default(), facts.next());
        let branch = host.run("branch --show-current", "")?.trim_ascii_end().to_vec();
        let step = || format!("cannot make a git directory in {}", shown(self.copy.tree.join(&planned.at)));
        let dot_git = self.make_dot_git(planned).with_context(step)?;
        lay_out(&dot_git, planned, &object_format, &branch).with_context(step)?;
        let Some(head) = head else { return Ok(None) };

        let protected = self.copy.protected.iter().filter(|(common_dir, _)| *common_dir == planned.common_dir);
        let protected: Vec<_> = protected.map(|(_, path)| path.as_path()).collect();
        let (base, mut refs) = if planned.history == CopiedHistory::Fresh || host.ever_tracked(&head, &protected)? {
            (self.commit_afresh(planned, &host, &head, git)?, Vec::new())
        } else {
            let index_options = if is_partial(planned) { "--promisor" } else { "" };
            host.send(&format!("--revs --missing=allow-promisor {FAST}"), format!("{head}\n"), git, index_options)?;
            if planned.common_dir.join("shallow").exists() {
                let ends = host.run(&format!("rev-list --max-parents=0 {head}"), "")?;
                dot_git.write("shallow", &ends).with_context(step)?;
            }
            git.run(&format!("read-tree {head}"), "")?;
            let tags = past_tags(&host, &head)?;
            (head, tags)
        };
        if branch.is_empty() {
            dot_git.write("HEAD", format!("{base}\n").as_bytes()).with_context(step)?;
        } else {
            refs.extend([base.as_bytes(), b" refs/heads/", &branch, b"\n"].concat());
        }
        dot_git.write("packed-refs", &refs).with_context(step)?;
        Ok(Some(base))
    }

    fn commit_afresh(&self, planned: &CopiedRepository, host: &Git, head: &str, git: &Git) -> Result<String> {
        let (mut index, mut blobs) = (Vec::new(), Vec::new());
        let listing = host.run_on(&format!("ls-tree -r -z --full-tree {head}"), "", &[&planned.prefix.join(".")])?;
        // Each record is `MODE TYPE OBJECT\tPATH`.
        for record in records(&listing) {
            let (about, name) = record.split_at(record.iter().position(|&byte| byte == b'\t').map_or(0, |tab| tab + 1));
            let Ok(path) = path_of(name).strip_prefix(&planned.prefix) else { continue };
            if self.visible.shows(&planned.at.join(path)) {
                index.extend([about, path.as_os_str().as_bytes(), b"\0"].concat());
                if let [_, b"blob", object] = about.trim_ascii_end().split(|&byte| byte == b' ').collect::<Vec<_>>()[..]
                {
                    blobs.extend([object, b"\n"].concat());
                }
            }
        }
        host.send(FAST, blobs, git, "")?;
        git.run("update-index -z --index-info", index)?;
        let tree = git.lines("write-tree", "")?.concat();
        Ok(git.lines(&format!("commit-tree {tree}"), "Start\n")?.concat())
    }

    fn make_dot_git(&self, planned: &CopiedRepository) -> io::Result<Dir> {
        self.tree.make_dirs(planned.at.join(".git"), 0o777)
    }
}

/// A config less the settings that put the worktree elsewhere. Unset if it is malformed.
fn for_plain_dot_git(text: &[u8]) -> Option<Vec<u8>> {
    let placing = config::parse(text)?.into_iter().filter(|it| it.is("core.bare") || it.is("core.worktree"));
    let not_bare = ConfigEntry { key: "core.bare".into(), subsection: None, value: b"false".into() };
    config::edit(text, &Vec::from_iter(placing), &[not_bare])
}

fn lay_out(dot_git: &Dir, planned: &CopiedRepository, object_format: &str, branch: &[u8]) -> io::Result<()> {
    for path in ["hooks", "info", "objects/info", "objects/pack", "refs/heads", "refs/tags"] {
        dot_git.make_dirs(path, 0o777)?;
    }
    let format = match object_format {
        "sha256" => "[core]\n\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n",
        _ => "[core]\n\trepositoryformatversion = 0\n",
    };
    // Git puts up with missing objects only if a remote has promised them.
    let promise = if is_partial(planned) { "[remote \"origin\"]\n\tpromisor = true\n" } else { "" };
    dot_git.write("config", &[format.as_bytes(), promise.as_bytes(), &planned.settings].concat())?;
    dot_git
        .write("HEAD", &[&b"ref: refs/heads/"[..], if branch.is_empty() { b"main" } else { branch }, b"\n"].concat())?;
    match Dir::open(&planned.common_dir)?.read("info/exclude") {
        Ok(Some(patterns)) => dot_git.dir("info")?.write("exclude", &patterns),
        _ => Ok(()),
    }
}

/// Whether the repository was cloned with `--filter`.
fn is_partial(planned: &CopiedRepository) -> bool {
    let packs = Dir::open(&planned.common_dir.join("objects/pack")).and_then(|packs| packs.entries());
    packs.is_ok_and(|packs| packs.iter().any(|(name, _)| name.as_bytes().ends_with(b".promisor")))
}

/// Lines of `packed-refs` for the tags that `head` reaches, since builds take their version from them.
/// Each names its commit directly: a tag's own object, with its message, is not reachable from `HEAD`.
fn past_tags(host: &Git, head: &str) -> Result<Vec<u8>> {
    let names = host.lines(&format!("for-each-ref --format=%(refname) --merged={head} refs/tags"), "")?;
    let commits = host.commits(&names)?;
    let lines = names.iter().zip(commits).filter_map(|(name, commit)| Some(format!("{} {name}\n", commit?)));
    Ok(lines.collect::<String>().into())
}

fn advise(planned: &CopiedRepository, error: Error) -> Error {
    let alternates = layout::alternates_file(&planned.common_dir);
    if !alternates.exists() {
        return error;
    }
    let file = shown(alternates);
    error.help(format!("the repository borrows objects from another; run `git repack -a -d` and remove {file}"))
}

/// What git printed with `-z`, each record with its NUL.
fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split_inclusive(|&byte| byte == 0)
}

fn path_of(record: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(record.strip_suffix(b"\0").unwrap_or(record)))
}
