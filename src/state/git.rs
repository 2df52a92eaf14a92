//! Runs git in a sandbox of its own. A repository's config can name programs, so git never runs outside one.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Output, Stdio};

use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::plan::walls::EngineName;
use crate::text::shown;

/// Makes our own executable a confined git. A `Confinement` as JSON follows, and then the command.
pub const ARGUMENT: &str = "confined-git";

#[derive(Serialize, Deserialize)]
pub struct Confinement {
    /// Its name, as a copy's record has it.
    pub engine: String,
    pub writes: bool,
}

const GIT: &[&str] = &["git", "--work-tree=.", "--literal-pathspecs", "--no-replace-objects"];

const SETTINGS: &[&str] = &[
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.logAllRefUpdates=false",
    "maintenance.auto=false",
    "user.name=sandbox-run",
    "user.email=sandbox-run@localhost",
];

/// A git that sees one repository's common directory, and no network.
pub struct Git {
    confinement: Confinement,
    common_dir: PathBuf,
    git_dir: PathBuf,
}

impl Git {
    /// `git_dir` lies in `common_dir`, which also stands in as the worktree.
    pub fn new(engine: &str, common_dir: &Path, git_dir: &Path) -> Self {
        let confinement = Confinement { engine: engine.into(), writes: false };
        Self { confinement, common_dir: common_dir.into(), git_dir: git_dir.into() }
    }

    pub fn writing(mut self) -> Self {
        self.confinement.writes = true;
        self
    }

    /// Returns what git printed. `line` is split at spaces.
    pub fn run(&self, line: &str, input: impl AsRef<[u8]>) -> Result<Vec<u8>> {
        self.run_on(line, input, &[])
    }

    pub fn run_on(&self, line: &str, input: impl AsRef<[u8]>, paths: &[&Path]) -> Result<Vec<u8>> {
        self.check(line, feed(self.start(line, paths, Stdio::piped())?, input.as_ref()))
    }

    pub fn lines(&self, line: &str, input: impl AsRef<[u8]>) -> Result<Vec<String>> {
        Ok(String::from_utf8_lossy(&self.run(line, input)?).lines().map(String::from).collect())
    }

    /// For each name, the commit that it leads to, if the repository has one.
    pub fn commits(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Option<String>>> {
        let input: String = names.into_iter().map(|name| format!("{}^{{commit}}\n", name.as_ref())).collect();
        if input.is_empty() {
            return Ok(Vec::new());
        }
        let answers = self.lines("cat-file --buffer --batch-check=%(objectname)", input)?.into_iter();
        Ok(answers.map(|answer| answer.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(answer)).collect())
    }

    /// Whether any of the `commits`, one to a line, or an ancestor of one holds any of the `paths`.
    pub fn ever_tracked(&self, commits: &str, paths: &[&Path]) -> Result<bool> {
        // Arguments can hold any name, which lines of input cannot, but only so many.
        for paths in paths.chunks(200).filter(|_| !commits.is_empty()) {
            if !self.run_on("rev-list --max-count=1 --full-history --stdin", commits, paths)?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Packs the objects that `input` selects, and hands the pack to `receiver`.
    pub fn send(
        &self,
        pack_options: &str,
        input: impl AsRef<[u8]>,
        receiver: &Self,
        index_options: &str,
    ) -> Result<()> {
        let input = input.as_ref();
        let pack = format!("pack-objects -q --stdout --delta-base-offset {pack_options}");
        let index = format!("index-pack --stdin {index_options}");
        let mut packer = self.start(&pack, &[], Stdio::piped())?;
        let indexer = receiver.start(&index, &[], packer.stdout.take().map_or_else(Stdio::null, Stdio::from));
        let (packed, indexed) = std::thread::scope(|scope| {
            let packed = scope.spawn(|| self.check(&pack, feed(packer, input)));
            let indexed = indexer.and_then(|indexer| receiver.check(&index, indexer.wait_with_output()));
            (packed.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), indexed)
        });
        match (packed, indexed) {
            // Either failure causes the other, and nothing tells which came first.
            (Err(first), Err(second)) => Err(Error::new(format!("{first}\n  {second}"))),
            (packed, indexed) => packed.and(indexed).map(drop),
        }
    }

    fn start(&self, line: &str, paths: &[&Path], stdin: Stdio) -> Result<Child> {
        let mut command = crate::sys::own_command();
        // The last tells a launch that it is inside a sandbox of ours already.
        let kept = ["PATH", "HOME", "SANDBOX_RUN"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        command.env_clear().envs(kept).current_dir(&self.common_dir);
        command.arg(ARGUMENT).arg(serde_json::to_string(&self.confinement).context("cannot confine git")?);
        command.args(GIT).arg("--git-dir").arg(&self.git_dir);
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(line.split_whitespace());
        command.args((!paths.is_empty()).then_some("--")).args(paths);
        let started = command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        started.with_context(|| format!("cannot start git in {}", shown(&self.common_dir)))
    }

    fn check(&self, line: &str, output: std::io::Result<Output>) -> Result<Vec<u8>> {
        let output = output.context("cannot wait for git")?;
        match output.status.code() {
            Some(0) => Ok(output.stdout),
            Some(127) => Err(Error::new("this needs git, which is not on PATH").help("install git")),
            _ => {
                let words = String::from_utf8_lossy(&output.stderr);
                let mut words: Vec<_> = words.lines().map(|line| shown(OsStr::new(line.trim()))).collect();
                words.dedup();
                words.truncate(6);
                let name = line.split(' ').next().unwrap_or(line);
                Err(Error::new(format!("git {name} failed in {}: {}", shown(&self.git_dir), words.join("; "))))
            }
        }
    }
}

/// The index of the first path that any commit holds, also one that no ref leads to.
pub fn first_in_history(engine: EngineName, common_dir: &Path, paths: &[&Path]) -> Result<Option<usize>> {
    let git = Git::new(engine.flag(), common_dir, common_dir);
    let objects =
        git.lines("cat-file --batch-all-objects --unordered --batch-check=%(objecttype):%(objectname)", "")?;
    let commits: String =
        objects.iter().filter_map(|line| Some(format!("{}\n", line.strip_prefix("commit:")?))).collect();
    if !git.ever_tracked(&commits, paths)? {
        return Ok(None);
    }
    let (mut first, mut end) = (0, paths.len());
    while end - first > 1 {
        let middle = first.midpoint(end);
        if git.ever_tracked(&commits, &paths[first..middle])? { end = middle } else { first = middle }
    }
    Ok(Some(first))
}

fn feed(mut child: Child, input: &[u8]) -> std::io::Result<Output> {
    let stdin = child.stdin.take();
    std::thread::scope(|scope| {
        // If git stops reading, its exit status says why.
        let writer = scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
        let output = child.wait_with_output();
        let _ = writer.join();
        output
    })
}
